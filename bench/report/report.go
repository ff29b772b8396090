// Package report prints the benchmarks' results as Markdown.
package report

import (
	"fmt"
	"strings"
)

// PrintTable prints a table with the given row and column names.
func PrintTable(title string, rows, columns []string, formatCell func(row, column int) string) {
	fmt.Printf("\n| %s | %s |\n|---|%s\n", title, strings.Join(columns, " | "), strings.Repeat("--:|", len(columns)))
	for row, name := range rows {
		fmt.Printf("| %s |", name)
		for column := range columns {
			fmt.Printf(" %s |", formatCell(row, column))
		}
		fmt.Println()
	}
}

// FormatPercent formats a fraction as a percentage with two decimals.
func FormatPercent(fraction float64) string { return fmt.Sprintf("%.2f%%", 100*fraction) }

package simulation

import (
	"flag"
	"testing"

	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/bench/report"
)

var (
	isFull         = flag.Bool("full", false, "run every scenario, and all libraries, instead of a sample")
	libraryFilter  = flag.String("libraries", "", "run only the libraries whose name contains one of these words, as in fusebox,bare")
	firstSeed      = flag.Uint64("seed", 30000, "the first seed")
	rateFactor     = flag.Float64("rate-factor", 1, "multiply the call rate of each host fault by this")
	durationFactor = flag.Float64("duration-factor", 1, "multiply the duration of each host fault by this")
	fractionFactor = flag.Float64("fraction-factor", 1, "multiply the error rate and the capacity in each host fault by this")
	svgDirectory   = flag.String("svg", "", "write the charts to this directory")
)

const fuseboxName = "fusebox"

func filterLibraries(all ...library.Library) []library.Library {
	return library.Select(*libraryFilter, all...)
}

// selectLibraries is filterLibraries with -full. A sample runs only the first library.
func selectLibraries(all ...library.Library) []library.Library {
	if !*isFull {
		return all[:1]
	}
	return filterLibraries(all...)
}

func printTable(title string, libraries []library.Library, rows []string, formatCell func(row, column int) string) {
	report.PrintTable(title, rows, library.ListNames(libraries), formatCell)
}

func assertAtMost(t *testing.T, measure string, actual, bound float64) {
	t.Helper()
	if actual > bound {
		t.Errorf("%s is %.4g, expected at most %.4g", measure, actual, bound)
	}
}

func assertAtLeast(t *testing.T, measure string, actual, bound float64) {
	t.Helper()
	if actual < bound {
		t.Errorf("%s is %.4g, expected at least %.4g", measure, actual, bound)
	}
}

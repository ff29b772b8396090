package chart

import "slices"

// Bars is a table of bars, each from zero. Its first row is highlighted.
type Bars struct {
	Title, Note string
	Rows        []Label
	Columns     []Column
}

// Label is a name, with a remark beneath it.
type Label struct{ Name, Note string }

// Column has a value for each row.
type Column struct {
	Label
	Values []float64
	Format func(float64) string
}

// SVG draws the table.
func (b Bars) SVG() []byte {
	const (
		labelWidth, valueWidth = 190.0, 72.0
		rowHeight, barHeight   = 44.0, 20.0
		top                    = headHeight + 44
	)
	height := rowHeight * float64(len(b.Rows))
	c := newCanvas(top+height+margin/2, b.Title, b.Note)
	c.rect("shade", margin/2, top, width-margin, rowHeight)
	classes := func(row int) (bar, text string) {
		if row == 0 {
			return "ours", "ours strong"
		}
		return "bar", ""
	}
	for i, row := range b.Rows {
		_, class := classes(i)
		y := top + rowHeight*float64(i)
		c.text(class, margin, y+19, row.Name)
		c.text("note", margin, y+35, row.Note)
	}
	columnWidth := (width - 2*margin - labelWidth) / float64(len(b.Columns))
	for j, column := range b.Columns {
		x := margin + labelWidth + columnWidth*float64(j)
		c.text("strong", x, top-26, column.Name)
		c.text("note", x, top-10, column.Note)
		c.rect("rule", x-1, top, 1, height)
		for i, value := range column.Values {
			bar, text := classes(i)
			y, length := top+rowHeight*(float64(i)+0.5), 0.0
			if value > 0 {
				length = max(value/slices.Max(column.Values)*(columnWidth-valueWidth), 1)
			}
			c.rect(bar, x, y-barHeight/2, length, barHeight)
			c.text(text, x+length+6, y+5, column.Format(value))
		}
	}
	return c.finish()
}

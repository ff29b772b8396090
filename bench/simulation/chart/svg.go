// Package chart draws the charts of the docs as SVG. Each paints its own
// background, light or dark as the reader prefers, so it reads on any page.
package chart

import (
	"fmt"
	"html"
	"strings"
)

const (
	width  = 840.0
	margin = 24.0
)

const style = `
text { font: 14px -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: var(--ink) }
svg { --paper: #fff; --rule: #d1d9e0; --shade: #eff2f5; --ink: #1f2328; --soft: #59636e; --bar: #a5aeb8; --ours: #0969da; --bad: #cf222e }
@media (prefers-color-scheme: dark) {
svg { --paper: #0d1117; --rule: #3d444d; --shade: #1c232d; --ink: #f0f6fc; --soft: #9198a1; --bar: #59636e; --ours: #4493f8; --bad: #f85149 }
}
.paper { fill: var(--paper); stroke: var(--rule) }
.title { font-size: 18px; font-weight: 600 }
.strong { font-weight: 600 }
.note { font-size: 12px; fill: var(--soft) }
.middle { text-anchor: middle }
.end { text-anchor: end }
.rule { fill: var(--rule) }
.shade { fill: var(--shade) }
.bar { fill: var(--bar) }
.ours { fill: var(--ours) }
.bad { fill: var(--bad) }
`

type canvas struct{ strings.Builder }

// headHeight is the height that newCanvas takes for the title and its note.
const headHeight = 76.0

func newCanvas(height float64, title, note string) *canvas {
	c := new(canvas)
	c.printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]g" height="%[2]g" viewBox="0 0 %[1]g %[2]g" role="img">`, width, height)
	c.printf("\n<title>%s</title>\n<style>%s</style>\n", html.EscapeString(title), style)
	c.printf(`<rect class="paper" x="0.5" y="0.5" width="%g" height="%g" rx="6"/>`+"\n", width-1, height-1)
	c.text("title", margin, margin+12, title)
	c.text("note", margin, margin+32, note)
	return c
}

func (c *canvas) printf(format string, args ...any) { fmt.Fprintf(&c.Builder, format, args...) }

func (c *canvas) text(class string, x, y float64, text string) {
	c.printf(`<text class="%s" x="%.1f" y="%.1f">%s</text>`+"\n", class, x, y, html.EscapeString(text))
}

func (c *canvas) rect(class string, x, y, width, height float64) {
	if width > 0 && height > 0 {
		c.printf(`<rect class="%s" x="%.1f" y="%.1f" width="%.1f" height="%.1f"/>`+"\n", class, x, y, width, height)
	}
}

func (c *canvas) finish() []byte { return []byte(c.String() + "</svg>\n") }

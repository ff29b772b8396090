package chart

import (
	"fmt"
	"math"
	"slices"
	"time"
)

// Timeline shows, one lane above the other and on one scale, the attempts that
// reach a host and the calls that fail. Times count from the start of the fault.
type Timeline struct {
	Title, Note string
	From, To    time.Duration
	// Fault is how long it lasts, Bin the width of a bar, and Tick the gap between labels.
	Fault, Bin, Tick time.Duration
	Lanes            []Lane
}

// Lane is one library's run.
type Lane struct {
	Label
	Attempts, Failures []time.Duration
}

const (
	plotLeft, plotRight    = margin + 40, width - margin - 8
	laneHeight, plotHeight = 128.0, 90.0
)

// SVG draws the lanes.
func (t Timeline) SVG() []byte {
	const top = headHeight + 22
	bottom := top + laneHeight*float64(len(t.Lanes))
	c := newCanvas(bottom+48, t.Title, t.Note)
	for i, key := range []Label{{"bar", "attempts at the host"}, {"bad", "failed calls, as they began"}, {"shade", "the fault"}} {
		x := margin + 200*float64(i)
		c.rect(key.Name, x, headHeight-2, 12, 12)
		c.text("note", x+18, headHeight+8, key.Note)
	}
	var peak float64
	for _, lane := range t.Lanes {
		peak = max(peak, slices.Max(t.perSecond(lane.Attempts)), slices.Max(t.perSecond(lane.Failures)))
	}
	const step = 200 // so that the scale's end and its middle are round
	for i, lane := range t.Lanes {
		t.drawLane(c, lane, top+laneHeight*float64(i+1), step*math.Ceil(peak/step))
	}
	for at := t.From.Truncate(t.Tick); at <= t.To; at += t.Tick {
		c.rect("rule", t.x(at), bottom, 1, 5)
		c.text("note middle", t.x(at), bottom+18, fmt.Sprintf("%g s", at.Seconds()))
	}
	c.text("note middle", (plotLeft+plotRight)/2, bottom+36, "time since the fault began")
	return c.finish()
}

func (t Timeline) drawLane(c *canvas, lane Lane, floor, scale float64) {
	c.text("strong", plotLeft, floor-plotHeight-10, lane.Name)
	c.text("end", plotRight, floor-plotHeight-10, lane.Note)
	c.rect("shade", t.x(0), floor-plotHeight, t.x(t.Fault)-t.x(0), plotHeight)
	for _, share := range []float64{0, 0.5, 1} {
		c.rect("rule", plotLeft, floor-share*plotHeight, plotRight-plotLeft, 0.5)
		c.text("note end", plotLeft-6, floor-share*plotHeight+4, fmt.Sprintf("%g/s", share*scale))
	}
	// Failures are narrower, so that the attempts show behind them.
	bin := t.x(t.Bin) - t.x(0)
	bars := func(class string, times []time.Duration, inset float64) {
		for i, rate := range t.perSecond(times) {
			height := rate / scale * plotHeight
			c.rect(class, plotLeft+bin*float64(i)+inset, floor-height, bin-2*inset, height)
		}
	}
	bars("bar", lane.Attempts, 0.5)
	bars("bad", lane.Failures, bin/3)
}

func (t Timeline) x(at time.Duration) float64 {
	return plotLeft + (plotRight-plotLeft)*float64(at-t.From)/float64(t.To-t.From)
}

func (t Timeline) perSecond(times []time.Duration) []float64 {
	rates := make([]float64, (t.To-t.From)/t.Bin)
	for _, at := range times {
		if bin := int((at - t.From) / t.Bin); at >= t.From && bin < len(rates) {
			rates[bin] += 1 / t.Bin.Seconds()
		}
	}
	return rates
}

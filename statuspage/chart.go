package statuspage

import (
	"fmt"
	"strings"
	"time"
)

// chart is a circuit's last minutes, in steps, the oldest first.
type chart struct {
	End         time.Time         `json:"end"`
	StepSeconds float64           `json:"step_seconds"`
	Successes   [stepCount]uint32 `json:"successes"`
	Failures    [stepCount]uint32 `json:"failures"`
	Throttled   [stepCount]uint32 `json:"throttled"`
	Rejections  [stepCount]uint32 `json:"rejections"`
}

// newChart returns nil if there is nothing but successes to show.
func newChart(p *timeline) *chart {
	if !p.hasNonSuccess() {
		return nil
	}
	c := &chart{End: p.end, StepSeconds: step.Seconds()}
	for i, n := range p.steps {
		c.Successes[i], c.Failures[i], c.Throttled[i], c.Rejections[i] = n[succeeded], n[failed], n[throttled], n[rejected]+n[overloaded]
	}
	return c
}

// layer is the bars of one result, as an SVG path of vertical strokes.
type layer struct {
	Name, Path string
	Total      uint64
}

// Layers stacks the bars in a box that is steps wide and 100 high.
func (c *chart) Layers() []layer {
	const (
		height       = 100
		minBarHeight = 8 // so that one failure shows among thousands of calls
	)
	layers := []layer{{Name: "failures"}, {Name: "throttled"}, {Name: "rejections"}, {Name: "successes"}}
	series := []*[stepCount]uint32{&c.Failures, &c.Throttled, &c.Rejections, &c.Successes}
	maxTotal := uint64(1)
	for i := range stepCount {
		maxTotal = max(maxTotal, uint64(c.Successes[i])+uint64(c.Failures[i])+uint64(c.Throttled[i])+uint64(c.Rejections[i]))
	}
	var stacked [stepCount]uint64
	for l, counts := range series {
		var path strings.Builder
		for i, n := range counts {
			if n == 0 {
				continue
			}
			bar := min(max(uint64(n)*height/maxTotal, minBarHeight), height-stacked[i])
			fmt.Fprintf(&path, "M%d.5 %dv-%d", i, height-stacked[i], bar)
			stacked[i] += bar
			layers[l].Total += uint64(n)
		}
		layers[l].Path = path.String()
	}
	return layers
}

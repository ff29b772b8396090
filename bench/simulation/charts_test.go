package simulation

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/bench/simulation/chart"
)

func writeChart(t *testing.T, name string, svg []byte) {
	if err := os.WriteFile(filepath.Join(*svgDirectory, name), svg, 0o644); err != nil {
		t.Fatal(err)
	}
}

// drawComparison shows each library, but of the peers with a breaker only the one that loses least.
func drawComparison(t *testing.T, libraries []library.Library, results [][]comparison) {
	isPeerBreaker := func(j int) bool { return j > 0 && libraries[j].HasBreaker }
	var best int
	for j := range libraries {
		if isPeerBreaker(j) && (best == 0 || summarize(results[j]).lossRate < summarize(results[best]).lossRate) {
			best = j
		}
	}
	lost := chart.Column{
		Label:  chart.Label{Name: "Calls lost", Note: "mean of the scenarios"},
		Format: func(v float64) string { return fmt.Sprintf("%.1f%%", 100*v) },
	}
	duplicates := chart.Column{
		Label:  chart.Label{Name: "Duplicate writes", Note: "POSTs that arrived again"},
		Format: formatThousands,
	}
	load := chart.Column{
		Label:  chart.Label{Name: "Load on the host", Note: "attempts per call"},
		Format: func(v float64) string { return fmt.Sprintf("%.2f", v) },
	}
	var rows []chart.Label
	for j, c := range libraries {
		if isPeerBreaker(j) && j != best {
			continue
		}
		s := summarize(results[j])
		rows = append(rows, newLabel(c, j == best && j > 0))
		lost.Values, duplicates.Values = append(lost.Values, s.lossRate), append(duplicates.Values, float64(s.duplicateCount))
		load.Values = append(load.Values, s.load)
	}
	writeChart(t, "comparison.svg", chart.Bars{
		Title: fmt.Sprintf("%d generated scenarios, each with a fault", len(results[0])),
		Note:  "Restarts, outages, random errors, and broken routes, tenants and items, under streams of calls and workers. Shorter is better.",
		Rows:  rows, Columns: []chart.Column{lost, duplicates, load},
	}.SVG())
}

func formatThousands(v float64) string {
	n := int(v)
	if n < 1000 {
		return fmt.Sprint(n)
	}
	return fmt.Sprintf("%s,%03d", formatThousands(float64(n/1000)), n%1000)
}

func newLabel(c library.Library, bestBreaker bool) chart.Label {
	name, variant, tuned := strings.Cut(c.Name, ", ")
	switch {
	case bestBreaker:
		return chart.Label{Name: "best other breaker", Note: strings.Replace(c.Name, " ", ", open for ", 1)}
	case tuned:
		return chart.Label{Name: name, Note: "resending " + variant}
	case c.Name == library.Bare().Name:
		return chart.Label{Name: "bare http.Client", Note: "no retries, no breaker"}
	}
	return chart.Label{Name: name, Note: "defaults"}
}

func TestDrawTimelines(t *testing.T) {
	if *svgDirectory == "" {
		t.Skip("pass -svg DIR")
	}
	const stream = "200 GETs a second, each with a deadline of 5 s. "
	drawTimeline(t, "restart.svg", Restart, chart.Timeline{
		Title: "A restart of 2 s", Note: stream + "The host refuses connections.",
		From: -2 * time.Second, To: 10 * time.Second, Bin: 200 * time.Millisecond, Tick: time.Second,
	})
	drawTimeline(t, "outage.svg", Outage, chart.Timeline{
		Title: "An outage of 45 s", Note: stream + "The host answers 503.",
		From: -faultStart, To: Outage.Duration + 25*time.Second, Bin: time.Second, Tick: 10 * time.Second,
	})
}

func drawTimeline(t *testing.T, file string, s HostFault, timeline chart.Timeline) {
	timeline.Fault = s.Duration
	for _, c := range library.Defaults()[:3] {
		run, lane := runOnce(t, s, High, c, *firstSeed), chart.Lane{}
		for _, at := range run.listAttemptTimes() {
			lane.Attempts = append(lane.Attempts, at-faultStart)
		}
		for _, call := range run.Calls.Lost() {
			lane.Failures = append(lane.Failures, call.Start-faultStart)
		}
		lane.Name = strings.Replace(c.Name, " ", ", open for ", 1)
		lane.Note = fmt.Sprintf("%s calls failed; %.2g attempts per call during the fault", formatThousands(float64(len(lane.Failures))), run.ComputeScore().Load)
		timeline.Lanes = append(timeline.Lanes, lane)
	}
	writeChart(t, file, timeline.SVG())
}

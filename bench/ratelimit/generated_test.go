package ratelimit

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"testing"

	"github.com/fusebox/fusebox/bench/report"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// hostScore has the means over the hosts with one defect, unless a field is a maximum.
type hostScore struct {
	lost, rejections, p99Seconds float64
	timeRatio, maxTimeRatio      float64 // of the batch, to the least possible time for its successes
	otherDelayed                 float64 // the fraction of the calls under another limit
}

func (s hostScore) String() string {
	return fmt.Sprintf("%s; %.3f; %.1f s; %.2fx; %.2fx; %s",
		report.FormatPercent(s.lost), s.rejections, s.p99Seconds, s.timeRatio, s.maxTimeRatio, report.FormatPercent(s.otherDelayed))
}

func scoreHost(t *testing.T, h generatedHost, wrap func(http.RoundTripper) http.RoundTripper) hostScore {
	batch, other := h.run(t, wrap)
	all := slices.Concat(batch, other)
	ratio := batch[len(batch)-1].End.Seconds() / h.computeMinTime(len(batch)-len(batch.Lost())).Seconds()
	return hostScore{
		lost: all.Fraction((*sim.Call).Failed), rejections: rejectionsPerJob.compute(scenario{}, all), p99Seconds: all.LatencyQuantile(0.99).Seconds(),
		timeRatio: ratio, maxTimeRatio: ratio, otherDelayed: other.Fraction((*sim.Call).Delayed),
	}
}

func combineScores(scores []hostScore) (mean hostScore) {
	count := float64(len(scores))
	for _, s := range scores {
		mean = hostScore{
			mean.lost + s.lost/count, mean.rejections + s.rejections/count, mean.p99Seconds + s.p99Seconds/count,
			mean.timeRatio + s.timeRatio/count, max(mean.maxTimeRatio, s.maxTimeRatio), mean.otherDelayed + s.otherDelayed/count,
		}
	}
	return mean
}

// defectBounds are fusebox's bounds for the hosts with one defect.
type defectBounds struct {
	defect                                  defect
	maxTimeRatio, maxWorstRatio, maxDelayed float64
}

// The targets are 1.2x the least possible time on the mean, 2x at worst, and 2% of other calls
// delayed. A bound above its target records a known shortfall.
var allDefects = []defectBounds{
	{noDefect, 1.2, 2, 0.02},
	{noCounter, 1.2, 2, 0.02},
	{swappedRefill, 1.2, 2, 0.02},
	{notEnforced, 1.2, 2, 0.02},
	{overstatedCounter, 1.2, 2, 0.02},
	{alwaysExhausted, 1.4, 6, 0.1}, // a write cannot test the counter, so it waits for one reset
	{staleCounter, 1.7, 4.5, 0.02}, // the same, in each window that begins with a stale zero
	{noisyCounter, 1.2, 2, 0.12},   // two counters can seem to be one
	{hiddenTenant, 1.2, 2, 0.55},
	{hiddenNoCounter, 1.2, 3.5, 0.9},
}

// A host is worse than with polite retries if it loses minExtraLost more of its calls. That is
// allowed for maxWorseFraction of them: a limit with a wrong counter can pass for random rejections.
const minExtraLost, maxWorseFraction = 0.005, 0.03

func TestGeneratedHosts(t *testing.T) {
	var rows []string
	var cells [][2]hostScore
	for _, bounds := range allDefects {
		if !isRowSelected(string(bounds.defect)) {
			continue
		}
		var scores, politeScores []hostScore
		var worseCount float64
		for n := range cmp.Or(*hostCount, chooseCount(12, 100)) {
			h := generateHost(bounds.defect, *firstSeed+uint64(n))
			score, polite := scoreHost(t, h, defaultFusebox.Wrap), scoreHost(t, h, wrapPoliteRetries)
			if score.lost > polite.lost+minExtraLost {
				worseCount++
				t.Logf("%s, %v:\nfusebox: %v\npolite retries: %v", h.defect, h, score, polite)
			}
			scores, politeScores = append(scores, score), append(politeScores, polite)
		}
		mean := combineScores(scores)
		if worseCount > math.Ceil(maxWorseFraction*float64(len(scores))) {
			t.Errorf("%s: %v of %d hosts lose more calls than with polite retries", bounds.defect, worseCount, len(scores))
		}
		if mean.timeRatio > bounds.maxTimeRatio || mean.maxTimeRatio > bounds.maxWorstRatio || mean.otherDelayed > bounds.maxDelayed {
			t.Errorf("%v is beyond the bounds %+v", mean, bounds)
		}
		rows, cells = append(rows, string(bounds.defect)), append(cells, [2]hostScore{mean, combineScores(politeScores)})
	}
	report.PrintTable("Calls lost; rejections a call; p99 latency; batch time, mean; worst; other calls delayed", rows, []string{"fusebox", "polite retries"},
		func(row, column int) string { return cells[row][column].String() })
}

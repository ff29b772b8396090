package simulation

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

func runOnce(t *testing.T, fault HostFault, traffic Traffic, l library.Library, seed uint64) Run {
	return Run{HostFault: fault, Traffic: traffic, Calls: sim.Run(t, fault.NewScenario(traffic, seed), l.Wrap)}
}

// computeMeanScore averages over the seeds of traffic, with the factor flags applied.
func computeMeanScore(t *testing.T, fault HostFault, traffic Traffic, l library.Library) (mean Score) {
	fault.Duration = time.Duration(float64(fault.Duration) * *durationFactor)
	fault.Capacity *= *fractionFactor
	if fault.ErrorRate < 1 {
		fault.ErrorRate *= *fractionFactor
	}
	traffic.Rate *= *rateFactor
	n := float64(traffic.Seeds)
	for i := range uint64(traffic.Seeds) {
		s := runOnce(t, fault, traffic, l, *firstSeed+i).ComputeScore()
		mean = Score{mean.Lost + s.Lost/n, mean.Load + s.Load/n, mean.FailureLatency + s.FailureLatency/n, mean.MeanLatency + s.MeanLatency/n, mean.P99Latency + s.P99Latency/n}
	}
	return mean
}

// selectTraffic returns the kinds of traffic to run. The first is the one whose load is reported.
func selectTraffic() []Traffic {
	if !*isFull {
		return []Traffic{{Name: "50/s", Rate: 50, Transports: 1, Seeds: 1}}
	}
	return []Traffic{High, Low, Fleet}
}

func TestHostFaults(t *testing.T) {
	libraries := selectLibraries(library.Defaults()...)
	if !*isFull {
		libraries = append(libraries, library.Retryable(), library.Gobreaker(time.Second, 0))
	}
	var names []string
	scores := make([][][]Score, len(HostFaults)) // by fault, library and traffic
	totalLost := make([]float64, len(libraries))
	for i, fault := range HostFaults {
		names, scores[i] = append(names, fault.Name), make([][]Score, len(libraries))
		for j, l := range libraries {
			for _, traffic := range selectTraffic() {
				score := computeMeanScore(t, fault, traffic, l)
				scores[i][j] = append(scores[i][j], score)
				totalLost[j] += score.Lost
			}
		}
	}
	printTable("Lost, in seconds of traffic", libraries, append(slices.Clone(names), "**all**"), func(i, j int) string {
		if i == len(HostFaults) {
			return fmt.Sprintf("**%.1f**", totalLost[j])
		}
		var terms []string
		for _, score := range scores[i][j] {
			terms = append(terms, fmt.Sprintf("%.1f", score.Lost))
		}
		return strings.Join(terms, " + ")
	})
	printTable("At "+selectTraffic()[0].Name+": load; latency in s (mean, p99, mean of failed calls)", libraries, names, func(i, j int) string {
		s := scores[i][j][0]
		return fmt.Sprintf("%.3f; %.2f, %.2f, %.2f", s.Load, s.MeanLatency, s.P99Latency, s.FailureLatency)
	})

	if libraries[0].Name != fuseboxName {
		return
	}
	minBreakerRatio, minRetryRatio, maxLoad, maxOutageLoad := 2.5, 1.4, 1.6, 0.035
	if !*isFull { // one short run is noisier, and the retry budget's initial balance weighs more
		minBreakerRatio, minRetryRatio, maxLoad, maxOutageLoad = 2, 1.2, 1.75, 0.06
	}
	for j, l := range libraries[1:] {
		measure, ratio := "calls lost by "+l.Name+" over those lost by fusebox", totalLost[j+1]/totalLost[0]
		if l.HasBreaker {
			assertAtLeast(t, measure, ratio, minBreakerRatio)
		} else if l.Name == library.Retryable().Name {
			assertAtLeast(t, measure, ratio, minRetryRatio)
		}
	}
	for i, name := range names {
		assertAtMost(t, name+": attempts per call", scores[i][0][0].Load, maxLoad)
		if fault := HostFaults[i]; fault.IsOutage && !fault.Hangs {
			assertAtMost(t, name+": attempts per call", scores[i][0][0].Load, maxOutageLoad)
		}
	}
}

func TestWorkersKeepTheirThroughputWithAHungHost(t *testing.T) {
	libraries := selectLibraries(library.Defaults()...)
	cases := []struct {
		workerCount   int
		method        string
		minThroughput float64
	}{{1, http.MethodGet, 0.55}, {1, http.MethodPost, 0.42}, {16, http.MethodGet, 0.92}, {16, http.MethodPost, 0.92}}
	if !*isFull {
		cases = cases[:1]
	}
	var rows []string
	for _, c := range cases {
		rows = append(rows, fmt.Sprintf("%d workers, %s", c.workerCount, c.method))
	}
	printTable("Throughput at the healthy host", libraries, rows, func(i, j int) string {
		var throughput float64
		synctest.Test(t, func(*testing.T) {
			throughput = MeasureThroughputWithHungHost(libraries[j], cases[i].workerCount, cases[i].method)
		})
		if libraries[j].Name == fuseboxName {
			assertAtLeast(t, rows[i]+": throughput", throughput, cases[i].minThroughput)
		}
		return fmt.Sprintf("%.0f%%", 100*throughput)
	})
}

func TestQueueingAndMixedLatency(t *testing.T) {
	defaults := library.Defaults()
	libraries := selectLibraries(slices.Insert(defaults, 1, library.Failsafe(time.Second, library.Extras{Limiter: true}))...)
	faults, traffics := append([]HostFault{Overload}, MixedLatency...), selectTraffic()
	var rows []string
	for _, fault := range faults {
		for _, traffic := range traffics {
			rows = append(rows, fault.Name+", "+traffic.Name)
		}
	}
	printTable("Lost, in seconds of traffic; mean latency in s", libraries, rows, func(i, j int) string {
		fault := faults[i/len(traffics)]
		score := computeMeanScore(t, fault, traffics[i%len(traffics)], libraries[j])
		if libraries[j].Name == fuseboxName {
			maxLost := 0.1
			if fault == Overload {
				maxLost = 14.5
			}
			assertAtMost(t, rows[i]+": seconds of traffic lost", score.Lost, maxLost)
		}
		return fmt.Sprintf("%.1f; %.2f", score.Lost, score.MeanLatency)
	})
}

func TestHedgingCutsASlowTail(t *testing.T) {
	hedged := library.Fusebox("fusebox + Hedge", fusebox.Config{Policy: fusebox.Policy{Hedge: &fusebox.Hedge{Quantile: 0.95}}})
	libraries := selectLibraries(hedged, library.Failsafe(time.Second, library.Extras{Hedge: true}), library.Bare())
	traffic := selectTraffic()[0]
	printTable("Slow tail: p99, load", libraries, []string{traffic.Name}, func(_, j int) string {
		score := computeMeanScore(t, SlowTail, traffic, libraries[j])
		if libraries[j].Name == hedged.Name {
			assertAtMost(t, "p99 latency in s", score.P99Latency, 0.1)
			assertAtMost(t, "attempts per call", score.Load, 1.08)
		}
		return fmt.Sprintf("%.0f ms, %.3f", score.P99Latency*1000, score.Load)
	})
}

// A bare client does not react to faults, so its scores can be computed from the scenario.
func TestBareClientHasTheExpectedScores(t *testing.T) {
	for _, tt := range []struct {
		fault        HostFault
		expectedLost float64
	}{
		{Restart, 2}, {Outage, 0},
		{HostFault{Duration: 20 * time.Second, ErrorRate: 0.3}, 6},
		{HostFault{Duration: 20 * time.Second, Capacity: 0.7}, 1.5}, // it serves 62.5% of the demand
	} {
		score := runOnce(t, tt.fault, High, library.Bare(), 1).ComputeScore()
		if math.Abs(score.Lost-tt.expectedLost) > 0.4 || math.Abs(score.Load-1) > 0.03 {
			t.Errorf("%+v: %+v, expected %v lost at a load of 1", tt.fault, score, tt.expectedLost)
		}
	}
}

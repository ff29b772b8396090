package simulation

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// namedScenario is a row of a table. Each run needs a new scenario, since faults keep state.
type namedScenario struct {
	name  string
	build func() sim.Scenario
}

// newOpenLoop is 100 GETs a second at a quick host, for a minute.
func newOpenLoop(faults ...sim.Fault) sim.Scenario {
	return sim.Scenario{
		Seed: *firstSeed, Latency: 20 * time.Millisecond, ErrorLatency: 2 * time.Millisecond, NetworkDelay: 5 * time.Millisecond,
		Rate: 100, Duration: time.Minute, Deadline: deadline, Routes: 2, Tenants: 3, Faults: faults,
	}
}

func listPartialFailures() (all []namedScenario) {
	const failure = http.StatusInternalServerError
	for _, fraction := range []float64{0.75, 0.9} {
		add := func(name string, writes float64, fault sim.Fault) {
			all = append(all, namedScenario{fmt.Sprintf("%s, %.0f%%", name, 100*fraction), func() sim.Scenario {
				w := newOpenLoop(fault)
				w.Writes = writes
				return w
			}})
		}
		add("one route", 0, sim.BrokenRoutes(faultStart, fraction, failure, "reports"))
		add("two routes", 0, sim.BrokenRoutes(faultStart, fraction, failure, "reports", "search"))
		add("a tenant", 0, sim.BrokenTenant(faultStart, fraction, failure))
		add("all writes", fraction, sim.BrokenWrites(faultStart, failure))
		add("a route, with POSTs", 1, sim.BrokenRoutes(faultStart, fraction, failure, "reports"))
	}
	return all
}

const outageDuration = 45 * time.Second

// listDeadHosts get calls that differ in route, credential, method and id, so that a
// breaker with fault isolation has subsets to probe.
func listDeadHosts() (all []namedScenario) {
	for _, failure := range []sim.Failure{http.StatusServiceUnavailable, http.StatusInternalServerError, sim.Refuse, sim.Hang} {
		all = append(all, namedScenario{fmt.Sprint("dead, ", failure), func() sim.Scenario {
			w := newOpenLoop(sim.Down(faultStart, outageDuration, failure))
			w.Rate, w.Duration, w.Routes, w.Writes = 200, 80*time.Second, 3, 0.2
			return w
		}})
	}
	return all
}

func listLowHeadroom() (all []namedScenario) {
	for _, tt := range []struct{ rate, capacity float64 }{{50, 1.8}, {200, 1.8}, {500, 1.8}, {200, 1.3}} {
		all = append(all, namedScenario{fmt.Sprintf("low headroom, %.0f/s, capacity %.1fx", tt.rate, tt.capacity), func() sim.Scenario {
			w := newOpenLoop(sim.Down(faultStart, 2*time.Second, sim.Refuse), sim.LoadShedding(0, sim.Forever, tt.capacity*tt.rate))
			w.Rate, w.Duration, w.Writes = tt.rate, 30*time.Second, 1.0/3
			return w
		}})
	}
	return all
}

// The slow host restarts when even its slowest calls have completed a few times.
const slowRestart, slowRecovery = 150 * time.Second, slowRestart + time.Second

func listSlowHosts() (all []namedScenario) {
	for _, latency := range []time.Duration{2 * time.Second, 8 * time.Second, 50 * time.Second} {
		add := func(name string, writes float64, fault sim.Fault) {
			all = append(all, namedScenario{fmt.Sprintf("%v %s", latency, name), func() sim.Scenario {
				w := newOpenLoop(fault)
				w.Latency, w.Deadline, w.Rate, w.Duration, w.Writes = latency, 10*latency, 20, 2*slowRestart, writes
				return w
			}})
		}
		add("GETs", 0, sim.Down(slowRestart, time.Second, sim.Refuse))
		add("POSTs", 1, sim.Down(slowRestart, time.Second, sim.Refuse))
		add("GETs, killed in flight", 0, sim.Crash(slowRestart, time.Second, sim.Refuse))
		add("POSTs, killed in flight", 1, sim.Crash(slowRestart, time.Second, sim.Refuse))
	}
	return all
}

func findNamedScenario(t *testing.T, name string) sim.Scenario {
	for _, group := range [][]namedScenario{listPartialFailures(), listLowHeadroom(), listSlowHosts(), listDeadHosts()} {
		for _, n := range group {
			if strings.Contains(n.name, name) {
				return n.build()
			}
		}
	}
	t.Fatalf("no scenario is named %q", name)
	return sim.Scenario{}
}

// measure is a figure of one run, with its upper bound for fusebox.
type measure struct {
	name, format string
	bound        float64
	compute      func(sim.Calls) float64
}

// runNamedScenarios prints the measures for each scenario and library. Without -full, it runs
// only the scenario at sampleIndex.
func runNamedScenarios(t *testing.T, scenarios []namedScenario, sampleIndex int, measures ...measure) {
	if !*isFull {
		scenarios = scenarios[sampleIndex : sampleIndex+1]
	}
	measures = append(measures, measure{"mean latency in s", "%.2f", math.Inf(1), func(calls sim.Calls) float64 { return calls.Healthy().MeanLatency().Seconds() }})
	libraries := selectLibraries(library.WithWrites()...)
	var rows, titles []string
	for _, s := range scenarios {
		rows = append(rows, s.name)
	}
	for _, m := range measures {
		titles = append(titles, m.name)
	}
	printTable(strings.Join(titles, "; "), libraries, rows, func(i, j int) string {
		calls := sim.Run(t, scenarios[i].build(), libraries[j].Wrap)
		var cells []string
		for _, m := range measures {
			value := m.compute(calls)
			cells = append(cells, fmt.Sprintf(m.format, value))
			if libraries[j].Name == fuseboxName {
				assertAtMost(t, rows[i]+": "+m.name, value, m.bound)
			}
		}
		return strings.Join(cells, "; ")
	})
}

func countLostSince(start time.Duration) func(sim.Calls) float64 {
	return func(calls sim.Calls) float64 { return float64(len(calls.Since(start).Lost())) }
}

func TestPartialFailureSparesHealthyCalls(t *testing.T) {
	runNamedScenarios(t, listPartialFailures(), 5,
		measure{"% of healthy calls lost", "%.2f", 0.2, func(calls sim.Calls) float64 {
			return 100 * calls.Since(faultStart).Healthy().Fraction((*sim.Call).Failed)
		}},
		measure{"% delayed", "%.2f", 5, func(calls sim.Calls) float64 {
			return 100 * calls.Since(faultStart).Healthy().Fraction((*sim.Call).Delayed)
		}},
		measure{"attempts per failing call", "%.2f", 0.15, func(calls sim.Calls) float64 {
			return calls.Since(faultStart).AlwaysFailing().AttemptsPerCall()
		}})
}

func TestRestartWithLowHeadroom(t *testing.T) {
	runNamedScenarios(t, listLowHeadroom(), 0,
		measure{"% of calls lost", "%.2f", 0.5, func(calls sim.Calls) float64 { return 100 * calls.Fraction((*sim.Call).Failed) }},
		measure{"duplicates", "%.0f", 0, func(calls sim.Calls) float64 { return float64(len(calls.Filter((*sim.Call).Duplicated))) }})
}

func TestRestartOfASlowHost(t *testing.T) {
	runNamedScenarios(t, listSlowHosts(), 7,
		measure{"calls lost after the recovery", "%.0f", 0, countLostSince(slowRecovery)},
		measure{"in all", "%.0f", math.Inf(1), countLostSince(0)})
}

func TestDeadHostGetsFewAttempts(t *testing.T) {
	const recovery = faultStart + outageDuration
	computeLoad := func(calls sim.Calls) float64 {
		return calls.Since(faultStart).Filter(func(c *sim.Call) bool { return c.End < recovery }).AttemptsPerCall()
	}
	lostAfterRecovery := measure{"calls lost after the recovery", "%.0f", 3 * 200, countLostSince(recovery)} // 3 s of traffic
	scenarios := listDeadHosts()
	hangIndex := len(scenarios) - 1
	runNamedScenarios(t, scenarios[:hangIndex], 0, measure{"attempts per call", "%.3f", 0.04, computeLoad}, lostAfterRecovery)
	// A hang shows only at the first deadline, and all calls until then are sent.
	runNamedScenarios(t, scenarios[hangIndex:], 0, measure{"attempts per call", "%.3f", 0.15, computeLoad}, lostAfterRecovery)
}

func TestSequentialCallerOutlastsARestart(t *testing.T) {
	libraries := selectLibraries(library.WithWrites()...)
	cases := []struct {
		writes      float64
		deadline    time.Duration
		failure     sim.Failure
		minDuration time.Duration
	}{
		{0, 0, sim.Refuse, 14 * time.Second}, {1, 0, sim.Refuse, 14 * time.Second},
		{0, 30 * time.Second, sim.Refuse, 14 * time.Second}, {0, 0, http.StatusServiceUnavailable, 500 * time.Millisecond},
	}
	rows := []string{"GETs, refused", "POSTs, refused", "GETs with a deadline of 30 s, refused", "GETs, 503"}
	runCount := uint64(2)
	if *isFull {
		runCount = 20
	}
	printTable("The longest restart without a lost call", libraries, rows, func(i, j int) string {
		const step, maxDuration = 500 * time.Millisecond, 30 * time.Second
		losesCalls := func(duration time.Duration) bool {
			for run := range runCount {
				s := newOpenLoop(sim.Down(time.Second, duration, cases[i].failure))
				s.Seed, s.Workers, s.Jobs, s.Writes, s.Deadline = *firstSeed+run, 1, 60, cases[i].writes, cases[i].deadline
				if len(sim.Run(t, s, libraries[j].Wrap).Lost()) > 0 {
					return true
				}
			}
			return false
		}
		var longest time.Duration
		for longest < maxDuration && !losesCalls(longest+step) {
			longest += step
		}
		if libraries[j].Name == fuseboxName {
			assertAtLeast(t, rows[i]+": longest restart in s", longest.Seconds(), cases[i].minDuration.Seconds())
		}
		return longest.String()
	})
}

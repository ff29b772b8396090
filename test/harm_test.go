package test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// faultAt leaves time for the host to respond successfully first.
const faultAt = 5 * time.Second

// newOpenLoopScenario is a stream of GETs at a quick host.
func newOpenLoopScenario(rate float64, faults ...sim.Fault) sim.Scenario {
	return sim.Scenario{
		Seed: 1, Latency: 20 * ms, ErrorLatency: 3 * ms, Routes: 2, Tenants: 2,
		Rate: rate, Duration: 25 * time.Second, Deadline: 10 * time.Second, Faults: faults,
	}
}

// newBatchScenario is workers without deadlines, who fetch a queue of items from a quick host.
func newBatchScenario(workers, jobs int, faults ...sim.Fault) sim.Scenario {
	return sim.Scenario{Seed: 1, Latency: 20 * ms, ErrorLatency: 3 * ms, Workers: workers, Jobs: jobs, Faults: faults}
}

func withWriteShare(share float64, w sim.Scenario) sim.Scenario {
	w.Writes = share
	return w
}

func withLatency(latency time.Duration, w sim.Scenario) sim.Scenario {
	w.Latency = latency
	return w
}

func withIDsInQuery(w sim.Scenario) sim.Scenario {
	w.IDs = sim.InQuery
	return w
}

// runEachScenario runs the scenarios with the zero Config. No write may arrive twice in any.
func runEachScenario(t *testing.T, scenarios []sim.Scenario, check func(t *testing.T, w sim.Scenario, calls sim.Calls)) {
	for i, w := range scenarios {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Log(w)
			calls := sim.Run(t, w, wrapWithDefaults)
			assert.Zero(t, len(calls.Filter((*sim.Call).Duplicated)), "duplicates")
			check(t, w, calls)
		})
	}
}

func assertNothingIsLost(t *testing.T, _ sim.Scenario, calls sim.Calls) {
	assert.Zero(t, len(calls.Lost()), "lost, of %d", len(calls.Healthy()))
}

func TestBadItemsDoNotCostABatchItsGoodOnes(t *testing.T) {
	runEachScenario(t, []sim.Scenario{
		newBatchScenario(8, 2000, sim.BrokenItems(500, 50, 500)),
		newBatchScenario(1, 300, sim.BrokenItems(100, 20, 500)),
		newBatchScenario(32, 1000, sim.BrokenItems(300, 100, 502)),
		newBatchScenario(8, 600, sim.BrokenItems(0, 30, 500)),
		withIDsInQuery(newBatchScenario(8, 600, sim.BrokenItems(200, 50, 500))),
		withWriteShare(1, newBatchScenario(8, 600, sim.BrokenItems(200, 50, 500))),
		withLatency(5*time.Second, newBatchScenario(8, 600, sim.BrokenItems(200, 50, 500))),
	}, func(t *testing.T, w sim.Scenario, calls sim.Calls) {
		assert.LessOrEqual(t, len(calls.Lost()), w.Jobs/50, "lost")
	})
}

func TestABrokenPartCostsNoHealthyCall(t *testing.T) {
	runEachScenario(t, []sim.Scenario{
		withWriteShare(1, newOpenLoopScenario(20, sim.BrokenRoutes(faultAt, 0.5, 500, "reports"))),
		withWriteShare(1, newOpenLoopScenario(20, sim.BrokenTenant(faultAt, 0.5, 500))),
		withWriteShare(1, newOpenLoopScenario(20, sim.BrokenRoutes(0, 0.5, 500, "reports"))),
		withWriteShare(0.8, newOpenLoopScenario(20, sim.BrokenWrites(faultAt, 503))),
		newOpenLoopScenario(40, sim.BrokenRoutes(faultAt, 0.9, 502, "reports", "search")),
		newOpenLoopScenario(20, sim.BrokenRoutes(faultAt, 0.8, sim.Hang, "reports")),
		withIDsInQuery(newOpenLoopScenario(40, sim.BrokenTenant(faultAt, 0.9, 500))),
		newBatchScenario(1, 300, sim.BrokenRoutes(time.Second, 0.8, 500, "reports")),
		withWriteShare(0.3, newBatchScenario(16, 1000, sim.BrokenTenant(200*ms, 0.7, 500))),
		withLatency(3*time.Second, withWriteShare(1, newOpenLoopScenario(20, sim.BrokenRoutes(faultAt, 0.5, 500, "reports")))),
	}, assertNothingIsLost)
}

func TestABrokenPartIsSparedAndDelaysNoOther(t *testing.T) {
	runEachScenario(t, []sim.Scenario{
		newOpenLoopScenario(100, sim.BrokenRoutes(faultAt, 0.75, 500, "reports")),
		newOpenLoopScenario(100, sim.BrokenRoutes(faultAt, 0.9, 500, "reports", "search")),
		newOpenLoopScenario(100, sim.BrokenTenant(faultAt, 0.8, 503)),
		withWriteShare(0.8, newOpenLoopScenario(100, sim.BrokenWrites(faultAt, 500))),
	}, func(t *testing.T, _ sim.Scenario, calls sim.Calls) {
		settled := calls.Since(2 * faultAt)
		assert.Less(t, settled.AlwaysFailing().AttemptsPerCall(), 0.15, "attempts a call on the part")
		assert.Less(t, settled.Healthy().Fraction((*sim.Call).Delayed), 0.02, "delayed")
	})
}

func TestLongPollsThatEndByTheirDeadlineCostNoOtherCall(t *testing.T) {
	runEachScenario(t, []sim.Scenario{
		newOpenLoopScenario(20, sim.LongPolls(faultAt, 10, 3*time.Second)),
		newOpenLoopScenario(2, sim.LongPolls(0, 10, 5*time.Second)),
		withWriteShare(1, newOpenLoopScenario(5, sim.LongPolls(time.Second, 40, time.Second))),
		newBatchScenario(1, 800, sim.LongPolls(time.Second, 10, 2*time.Second)),
		withLatency(10*time.Second, newBatchScenario(4, 100, sim.LongPolls(0, 12, 30*time.Second))),
	}, assertNothingIsLost)
}

func TestLongPollsThemselvesAreSent(t *testing.T) {
	runEachScenario(t, []sim.Scenario{
		newOpenLoopScenario(20, sim.LongPolls(faultAt, 10, 2*time.Second)),
		withWriteShare(1, newOpenLoopScenario(5, sim.LongPolls(time.Second, 12, 3*time.Second))),
		newBatchScenario(1, 1500, sim.LongPolls(time.Second, 10, 2*time.Second)),
	}, func(t *testing.T, _ sim.Scenario, calls sim.Calls) {
		assert.Less(t, calls.AlwaysFailing().Fraction(func(c *sim.Call) bool { return len(c.Attempts) == 0 }), 0.1, "polls that were rejected")
	})
}

func TestASlowHostLosesNoCallOnceItIsBack(t *testing.T) {
	const restart, length = 2 * time.Minute, time.Second
	var scenarios []sim.Scenario
	for _, latency := range []time.Duration{2 * time.Second, 8 * time.Second, 50 * time.Second} {
		for _, writes := range []float64{0, 1} {
			for _, fault := range []sim.Fault{
				sim.Down(restart, length, sim.Refuse), sim.Crash(restart, length, sim.Refuse), sim.Crash(restart+700*ms, 300*ms, 503),
			} {
				w := withWriteShare(writes, withLatency(latency, newOpenLoopScenario(3, fault)))
				w.Duration, w.Deadline = restart+time.Minute, 10*latency
				scenarios = append(scenarios, w)
			}
		}
	}
	runEachScenario(t, scenarios, func(t *testing.T, w sim.Scenario, calls sim.Calls) {
		assertNothingIsLost(t, w, calls.Since(restart+length))
	})
}

func TestHeldCallsDoNotKnockOverAHostThatHasJustReturned(t *testing.T) {
	restart := sim.Down(faultAt, 2*time.Second, sim.Refuse)
	runEachScenario(t, []sim.Scenario{
		withWriteShare(0.33, newOpenLoopScenario(100, restart, sim.LoadShedding(0, sim.Forever, 180))),
		withWriteShare(1, newOpenLoopScenario(100, restart, sim.LoadShedding(0, sim.Forever, 200))),
	}, func(t *testing.T, _ sim.Scenario, calls sim.Calls) {
		assert.LessOrEqual(t, len(calls.Lost()), 3, "lost")
	})
}

func TestWorkersOutlastARestart(t *testing.T) {
	restart := sim.Down(time.Second, 8*time.Second, sim.Refuse)
	runEachScenario(t, []sim.Scenario{
		newBatchScenario(1, 100, restart), withWriteShare(1, newBatchScenario(1, 100, restart)),
		newBatchScenario(3, 300, restart), withWriteShare(0.5, newBatchScenario(16, 1500, restart)),
	}, assertNothingIsLost)
}

func TestADeadRouteBehindARedirectIsSpared(t *testing.T) {
	for name, target := range map[string]func(id string) string{
		"one page":     func(string) string { return "/login" },
		"a page each":  func(id string) string { return "/files/" + id },
		"in the query": func(id string) string { return "/download?id=" + id },
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			var requestCount atomic.Int32
			r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
				if id, ok := strings.CutPrefix(req.URL.Path, "/links/"); ok {
					return status(302, "Location", target(id)).after(5 * ms)(req)
				}
				if strings.HasPrefix(req.URL.Path, "/items/") {
					return healthy(req)
				}
				requestCount.Add(1)
				return status(500).after(5 * ms)(req)
			}), fusebox.Config{})
			const calls = 2000
			lost := runOpenLoop(calls, 10*ms, func(i int) result {
				r.get(fmt.Sprint(api, "links/", i))
				return r.get(fmt.Sprint(api, "items/", i))
			})

			assert.Zero(t, lost)
			assert.Less(t, int(requestCount.Load()), calls/4, "attempts on the dead route")
		})
	}
}

func TestAPeerReportCostsNoCallOfAReplicaWhoseSlowCallsSucceed(t *testing.T) {
	for _, latency := range []time.Duration{time.Second, 5 * time.Second, 40 * time.Second} {
		runWithFakeClock(t, latency.String(), func(t *testing.T) {
			r := newTestClient(t, status(200).after(latency), fusebox.Config{})
			found := latency + time.Second
			lost := runOpenLoop(int(2*found/(100*ms))+50, 100*ms, func(int) result {
				if age := r.elapsed() - found; age > 0 && age < found {
					r.ApplyPeerReport(fusebox.PeerReport{Host: "api.test:443", Down: true, Age: age, ProbePause: time.Second})
				}
				return r.do(r.request("POST", api, nil))
			})

			assert.Zero(t, lost)
		})
	}
}

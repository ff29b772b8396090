package ratelimit

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/bench/report"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

type limitKind struct {
	style  sim.Style
	refill sim.Refill
}

func (k limitKind) String() string { return fmt.Sprint(k.style, ", ", k.refill) }

func (k limitKind) hasCounter() bool { return k.style != sim.RetryAfter && k.style != sim.Bare }

func (k limitKind) newQuota(perSecond float64, period time.Duration) *sim.Quota {
	return &sim.Quota{Style: k.style, Refill: k.refill, Limit: max(int(perSecond**rateFactor*period.Seconds()), 1), Period: period}
}

var (
	allKinds = []limitKind{
		{sim.IETF, sim.FixedWindow}, {sim.RateLimit, sim.SlidingWindow}, {sim.GitHub, sim.FixedWindow},
		{sim.Discord, sim.AnchoredWindow}, {sim.Reddit, sim.FixedWindow}, {sim.OpenAI, sim.TokenBucket}, {sim.Anthropic, sim.TokenBucket},
		{sim.RetryAfter, sim.FixedWindow}, {sim.RetryAfter, sim.TokenBucket}, {sim.Bare, sim.FixedWindow}, {sim.Bare, sim.TokenBucket},
	}
	mainKinds = []limitKind{allKinds[0], allKinds[5], allKinds[7], allKinds[10]}
)

type scenario struct {
	sim.Scenario
	quota *sim.Quota
}

// newBatch has forty workers share two minutes' worth of jobs.
func newBatch(quota *sim.Quota, writes float64) scenario {
	return scenario{quota: quota, Scenario: sim.Scenario{
		Seed: *firstSeed, Latency: 100 * time.Millisecond, ErrorLatency: 5 * time.Millisecond, NetworkDelay: 10 * time.Millisecond,
		Workers: 40, Jobs: int(120 * quota.PerSecond()), Writes: writes, Faults: []sim.Fault{quota.Fault(nil)},
	}}
}

// generateBatch draws a limit, and a batch that would exceed it by 1.5 to 30 times.
func generateBatch(kind limitKind, seed uint64, writes float64) scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	period, rate := drawOne[time.Duration](random, 1, 1, 2, 5, 10, 30, 60)*time.Second, drawLogUniform(random, 2, 100)
	if period > 10*time.Second {
		rate = drawLogUniform(random, 1, 15)
	}
	s := newBatch(kind.newQuota(rate, period), writes)
	s.Seed, s.Routes, s.Deadline = seed, 1+random.IntN(3), 2*time.Minute
	s.Workers, s.Jobs = min(int(drawLogUniform(random, 2, 80)), s.quota.Limit), max(s.Jobs, 10*s.quota.Limit, 1000)
	s.Latency = min(toDuration(float64(s.Workers)/s.quota.PerSecond()/drawLogUniform(random, 1.5, 30)), period/3)
	s.ErrorLatency, s.NetworkDelay = min(toDuration(drawLogUniform(random, 0.002, 0.1)), s.Latency), toDuration(drawLogUniform(random, 0.001, 0.03))
	return s
}

// run gives each of the transports that share a limit its share as the known rate.
func (s scenario) run(t *testing.T, libraryIndex int) sim.Calls {
	return sim.Run(t, s.Scenario, selectLibraries(s.quota.PerSecond() / float64(max(s.Clients, 1)))[libraryIndex].Wrap)
}

// measure is one figure of a run.
type measure struct {
	name, format string
	isFloor      bool // its bound is a minimum
	compute      func(scenario, sim.Calls) float64
}

var (
	lostPercent      = measure{"calls lost", "%.2f%%", false, func(_ scenario, calls sim.Calls) float64 { return 100 * calls.Fraction((*sim.Call).Failed) }}
	rejectionsPerJob = measure{"rejections a call", "%.3f", false, func(_ scenario, calls sim.Calls) float64 {
		return calls.AttemptsPerCall() - 1 + calls.Fraction((*sim.Call).Failed)
	}}
	// utilization is the successes, out of all that the limit allowed until the last attempt.
	utilization = measure{"limit used", "%.1f%%", true, func(s scenario, calls sim.Calls) float64 {
		periodCount := findLastAttempt(calls).Seconds() / s.quota.Period.Seconds()
		if s.quota.Refill != sim.TokenBucket {
			periodCount = math.Floor(periodCount)
		}
		return 100 * float64(len(calls)-len(calls.Lost())) / ((periodCount + 1) * float64(s.quota.Limit))
	}}
	p99Latency = measure{"p99 latency", "%.1f s", false, func(_ scenario, calls sim.Calls) float64 { return calls.LatencyQuantile(0.99).Seconds() }}
	maxLatency = measure{"longest call", "%.1f s", false, func(_ scenario, calls sim.Calls) float64 {
		return slices.MaxFunc(calls, func(a, b *sim.Call) int { return cmp.Compare(a.Latency(), b.Latency()) }).Latency().Seconds()
	}}
	totalTime = measure{"time", "%.0f s", false, func(_ scenario, calls sim.Calls) float64 { return findLastAttempt(calls).Seconds() }}

	batchMeasures = []measure{lostPercent, rejectionsPerJob, utilization, p99Latency}
)

func findLastAttempt(calls sim.Calls) (last time.Duration) {
	for _, c := range calls {
		last = max(last, slices.Max(append(c.Attempts, 0)))
	}
	return last
}

// experiment is a table with a column for each library. A cell has the mean of each measure over runCount runs.
type experiment[Row fmt.Stringer] struct {
	rows        []Row
	measures    []measure
	runCount    int
	newScenario func(row Row, run int) scenario
	// getBounds returns fusebox's bounds for the first measures.
	getBounds func(Row) []float64
}

func (e experiment[Row]) run(t *testing.T) {
	var rowNames, measureNames []string
	e.rows = slices.DeleteFunc(slices.Clone(e.rows), func(row Row) bool { return !isRowSelected(row.String()) })
	for _, row := range e.rows {
		rowNames = append(rowNames, row.String())
	}
	for _, m := range e.measures {
		measureNames = append(measureNames, m.name)
	}
	libraries, runCount := selectLibraries(0), max(e.runCount, 1)
	report.PrintTable(t.Name()+": "+strings.Join(measureNames, "; "), rowNames, library.ListNames(libraries), func(row, column int) string {
		means := make([]float64, len(e.measures))
		for run := range runCount {
			s := e.newScenario(e.rows[row], run)
			calls := s.run(t, column)
			for i, m := range e.measures {
				means[i] += m.compute(s, calls) / float64(runCount)
			}
		}
		var cell []string
		for i, m := range e.measures {
			cell = append(cell, fmt.Sprintf(m.format, means[i]))
		}
		for i, bound := range e.getBounds(e.rows[row]) {
			if m := e.measures[i]; libraries[column].Name == defaultFusebox.Name && (m.isFloor && means[i] < bound || !m.isFloor && means[i] > bound) {
				t.Errorf("%s: %s is %s, beyond the bound of %v", rowNames[row], m.name, cell[i], bound)
			}
		}
		return strings.Join(cell, "; ")
	})
}

// runForReadsAndWrites passes the fraction of calls that are POSTs. A sample has only GETs.
func runForReadsAndWrites(t *testing.T, test func(t *testing.T, writes float64)) {
	t.Run("GET", func(t *testing.T) { test(t, 0) })
	if *isFull {
		t.Run("POST", func(t *testing.T) { test(t, 1) })
	}
}

// getBatchBounds allows for a lost job with each rejection of a POST.
func getBatchBounds(writes, maxRejections, minUtilization float64) []float64 {
	return []float64{max(100*writes*maxRejections, 0.1), maxRejections, minUtilization}
}

func TestBatch(t *testing.T) {
	runForReadsAndWrites(t, func(t *testing.T, writes float64) {
		experiment[limitKind]{
			rows: allKinds, measures: batchMeasures,
			newScenario: func(k limitKind, _ int) scenario { return newBatch(k.newQuota(50, time.Second), writes) },
			getBounds: func(k limitKind) []float64 {
				if k.hasCounter() {
					return getBatchBounds(writes, 0.002, 96)
				}
				return getBatchBounds(writes, 0.012, 90)
			},
		}.run(t)
	})
}

func TestGeneratedBatches(t *testing.T) {
	runCount := cmp.Or(*hostCount, 8)
	runForReadsAndWrites(t, func(t *testing.T, writes float64) {
		experiment[limitKind]{
			rows: allKinds, measures: batchMeasures, runCount: runCount,
			newScenario: func(k limitKind, run int) scenario {
				return generateBatch(k, *firstSeed+uint64(slices.Index(allKinds, k)*runCount+run), writes)
			},
			getBounds: func(k limitKind) []float64 {
				if k.hasCounter() {
					return getBatchBounds(writes, 0.01, 95)
				}
				return getBatchBounds(writes, 0.042, 90)
			},
		}.run(t)
	})
}

func TestEightTransports(t *testing.T) {
	experiment[limitKind]{
		rows: mainKinds, measures: batchMeasures, runCount: 3,
		newScenario: func(k limitKind, run int) scenario {
			s := newBatch(k.newQuota(50, time.Second), 0)
			s.Seed, s.Clients = s.Seed+uint64(run), 8
			return s
		},
		getBounds: func(k limitKind) []float64 {
			switch k.style {
			case sim.OpenAI:
				return []float64{0.1, 0.02, 97}
			case sim.IETF:
				return []float64{0.3, 0.11, 81}
			}
			return []float64{2, 0.6, 83}
		},
	}.run(t)
}

func TestOtherTenantsAndRoutes(t *testing.T) {
	isLimited := func(c *sim.Call) bool { return c.Tenant == "tenant0" && c.Route == "items0" }
	experiment[limitKind]{
		rows: mainKinds,
		measures: []measure{{"lost or delayed", "%.2f%%", false, func(_ scenario, calls sim.Calls) float64 {
			others := calls.Filter(func(c *sim.Call) bool { return !isLimited(c) })
			return 100 * others.Fraction(func(c *sim.Call) bool { return c.Failed() || c.Delayed() })
		}}},
		newScenario: func(k limitKind, _ int) scenario {
			s := newBatch(k.newQuota(25, time.Second), 0)
			s.Tenants, s.Routes, s.Faults = 2, 2, []sim.Fault{s.quota.Fault(isLimited)}
			return s
		},
		getBounds: func(limitKind) []float64 { return []float64{0} },
	}.run(t)
}

// The limit changes after a minute, and the batch takes 120 s at best.
func TestChangingLimit(t *testing.T) {
	for _, change := range []struct{ factor, maxTime float64 }{{0.25, 160}, {3, 150}} {
		t.Run(fmt.Sprint("times ", change.factor), experiment[limitKind]{
			rows: mainKinds, measures: []measure{lostPercent, rejectionsPerJob, totalTime, p99Latency},
			newScenario: func(k limitKind, _ int) scenario {
				s := newBatch(k.newQuota(40, time.Second), 0)
				newLimit := int(change.factor * float64(s.quota.Limit))
				s.Jobs = 60 * (s.quota.Limit + newLimit)
				s.Faults = slices.Insert(s.Faults, 0, sim.Fault{OnAttempt: func(a *sim.Attempt) {
					if a.At >= time.Minute {
						s.quota.Limit = newLimit
					}
				}})
				return s
			},
			getBounds: func(limitKind) []float64 { return []float64{0.1, 0.03, change.maxTime} },
		}.run)
	}
}

func TestOpenLoopAtTwiceTheLimit(t *testing.T) {
	for _, tt := range []struct {
		deadline time.Duration
		bounds   []float64
	}{{5 * time.Second, []float64{51, 5, 0.52}}, {0, []float64{37.5, 62, 0.39}}} {
		t.Run(fmt.Sprint("deadline ", tt.deadline), experiment[limitKind]{
			rows: mainKinds, measures: []measure{lostPercent, maxLatency, rejectionsPerJob},
			newScenario: func(k limitKind, _ int) scenario {
				s := newBatch(k.newQuota(20, time.Second), 0)
				s.Workers, s.Rate, s.Duration, s.Deadline = 0, 2*s.quota.PerSecond(), 3*time.Minute, tt.deadline
				return s
			},
			getBounds: func(limitKind) []float64 { return tt.bounds },
		}.run)
	}
}

type randomRejections struct {
	fraction         float64
	retryAfter       string
	maxLost, maxSlow float64
}

func (r randomRejections) String() string {
	return fmt.Sprintf("%.0f%%, Retry-After %q", 100*r.fraction, r.retryAfter)
}

// Each row pools open-loop loads of 3, 10, 30 and 100 calls a second, with equal weights.
func TestRandomRejections(t *testing.T) {
	rates := []float64{3, 10, 30, 100}
	experiment[randomRejections]{
		rows: []randomRejections{
			{0.03, "", 0.05, 0.1}, {0.1, "", 0.1, 0.5}, {0.2, "", 0.4, 1}, {0.3, "", 1.2, 2},
			{0.03, "1", 0.05, 0.5}, {0.1, "1", 0.1, 1}, {0.2, "1", 0.4, 3}, {0.3, "1", 1.2, 7},
		},
		measures: []measure{lostPercent, {"slower than 2.5 s", "%.2f%%", false, func(_ scenario, calls sim.Calls) float64 {
			return 100 * calls.Fraction(func(c *sim.Call) bool { return c.Latency() > 2500*time.Millisecond })
		}}, p99Latency},
		runCount: chooseCount(1, 3) * len(rates),
		newScenario: func(r randomRejections, run int) scenario {
			addRetryAfter := sim.Fault{OnAttempt: func(a *sim.Attempt) {
				if a.Status == http.StatusTooManyRequests && r.retryAfter != "" {
					a.Header.Set("Retry-After", r.retryAfter)
				}
			}}
			return scenario{quota: &sim.Quota{Limit: math.MaxInt32, Period: time.Second}, Scenario: sim.Scenario{
				Seed: *firstSeed + uint64(run), Latency: 20 * time.Millisecond, ErrorLatency: 2 * time.Millisecond, NetworkDelay: 5 * time.Millisecond,
				Rate: rates[run%len(rates)] * *rateFactor, Duration: time.Minute, Deadline: 10 * time.Second, Routes: 2,
				Faults: []sim.Fault{sim.Flaky(0, r.fraction, http.StatusTooManyRequests), addRetryAfter},
			}}
		},
		getBounds: func(r randomRejections) []float64 { return []float64{r.maxLost, r.maxSlow} },
	}.run(t)
}

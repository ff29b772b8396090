package test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

func TestOpenLoopLoadStopsWaitingAfterTheGracePeriod(t *testing.T) {
	const outageStart, runTime = time.Second, 17 * time.Second
	arrivals := map[string]func(rng *rand.Rand, meanGap float64, i int) float64{
		"even":    func(_ *rand.Rand, meanGap float64, _ int) float64 { return meanGap },
		"Poisson": func(rng *rand.Rand, meanGap float64, _ int) float64 { return meanGap * rng.ExpFloat64() },
		"fan-out": func(_ *rand.Rand, meanGap float64, i int) float64 { return meanGap * 10 * float64(i%10/9) },
	}
	for name, nextGap := range arrivals {
		for _, c := range []struct {
			rate     float64
			deadline time.Duration
			dead     responder
		}{{30, 150 * ms, status(503)}, {30, 2500 * ms, closedPort}, {100, 200 * ms, status(503)}, {300, time.Second, status(503)}, {50, time.Hour, closedPort}} {
			runWithFakeClock(t, fmt.Sprint(name, c.rate, c.deadline), func(t *testing.T) {
				r := newTestClient(t, healthy.until(outageStart, c.dead.after(3*ms)), fusebox.Config{})
				var callCount, slowCount atomic.Int32
				var wg sync.WaitGroup
				rng := rand.New(rand.NewPCG(1, 2))
				for i := 0; r.elapsed() < runTime; i++ {
					isMeasured := r.elapsed() >= outageStart+5*time.Second
					wg.Go(func() {
						_, duration := measureCall(func() result { return r.doWithTimeout(c.deadline, r.request("GET", api, nil)) })
						if isMeasured {
							callCount.Add(1)
						}
						if isMeasured && duration > 100*ms {
							slowCount.Add(1)
						}
					})
					time.Sleep(time.Duration(nextGap(rng, float64(time.Second)/c.rate, i)))
				}
				wg.Wait()
				assert.Less(t, float64(slowCount.Load())/float64(callCount.Load()), 0.02)
			})
		}
	}
}

// runWorkers returns the number of jobs that failed, and the duration of the longest.
func runWorkers(workerCount, jobCount int, call func() result) (failedCount int, longest time.Duration) {
	var mu sync.Mutex // guards the results and jobCount
	var wg sync.WaitGroup
	for worker := range workerCount {
		wg.Go(func() {
			time.Sleep(time.Duration(worker) * ms)
			mu.Lock()
			defer mu.Unlock()
			for jobCount > 0 {
				jobCount--
				mu.Unlock()
				got, duration := measureCall(call)
				mu.Lock()
				longest = max(longest, duration)
				if got.code != 200 {
					failedCount++
				}
			}
		})
	}
	wg.Wait()
	return failedCount, longest
}

func TestWorkersWhoseFirstCallsHangLoseAsFewAsWithABareClient(t *testing.T) {
	const jobCount, outage = 1500, 70 * time.Second
	for _, method := range []string{"GET", "POST"} {
		for _, c := range [][2]int{{1, 6}, {2, 6}, {8, 6}, {25, 6}, {1, 1}, {4, 1}, {8, 2}, {25, 3}, {10, 20}} {
			workerCount, deadline := c[0], time.Duration(c[1])*time.Second
			runWithFakeClock(t, fmt.Sprint(method, workerCount, deadline), func(t *testing.T) {
				r := newTestClient(t, hang.until(outage, healthy), fusebox.Config{})
				failedCount, _ := runWorkers(workerCount, jobCount, func() result { return r.doWithTimeout(deadline, r.request(method, api, nil)) })
				bareFailedCount := workerCount * int(outage/deadline+1)
				assert.LessOrEqual(t, failedCount, bareFailedCount+jobCount*3/100)
			})
		}
	}
}

func TestATightLoopIsHeldNoLongerThanItsFailuresTake(t *testing.T) {
	for name, c := range map[string]struct {
		host   responder
		policy fusebox.Policy
	}{"504": {host: status(504).after(2 * time.Second)}, "AttemptTimeout": {hang, fusebox.Policy{AttemptTimeout: 2 * time.Second}}} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newClientWithPolicy(t, healthy.until(time.Second, c.host), c.policy)
			_, longest := runWorkers(8, 1000, func() result { return r.get(api) })
			assert.Less(t, longest, 25*time.Second)
			assert.Greater(t, r.elapsed(), 2*time.Minute, "the job queue is not failed in a moment")
			assert.Less(t, len(r.sent()), 700)
		})
	}
}

// inboundContext is that of a request that an http.Server is serving.
func inboundContext(t *testing.T) context.Context {
	return context.WithValue(t.Context(), http.ServerContextKey, new(http.Server))
}

func TestACallThatServesARequestWaitsOnlyForTheGracePeriod(t *testing.T) {
	for _, workerCount := range []int{1, 8} {
		runWithFakeClock(t, fmt.Sprint(workerCount), func(t *testing.T) {
			r := newTestClient(t, respondInSequence(status(200), closedPort), fusebox.Config{})
			require.Equal(t, ok200, r.get(api))
			_, longest := runWorkers(workerCount, workerCount, func() result { return r.do(r.request("GET", api, nil).WithContext(inboundContext(t))) })
			assert.InDelta(t, 3, longest.Seconds(), 0.1)
		})
	}
	runWithFakeClock(t, "unless it is detached", func(t *testing.T) {
		r := newTestClient(t, respondInSequence(status(200), closedPort.until(10*time.Second, healthy)), fusebox.Config{})
		require.Equal(t, ok200, r.get(api))
		assert.Equal(t, ok200, r.do(r.request("GET", api, nil).WithContext(context.WithoutCancel(inboundContext(t)))))
	})
}

func TestTheReleaseSpeedsUpWhileTheHostKeepsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const recoveryAt = 3500 * ms
		r := newTestClient(t, healthy.until(time.Second, closedPort.until(recoveryAt, healthy)), fusebox.Config{})
		var totalWait atomic.Int64
		assert.Zero(t, runOpenLoop(2000, 5*ms, func(int) result {
			isAfterRecovery := r.elapsed() >= recoveryAt
			got, duration := measureCall(func() result { return r.doWithTimeout(10*time.Second, r.request("GET", api, nil)) })
			if isAfterRecovery {
				totalWait.Add(int64(duration - 20*ms))
			}
			return got
		}))
		assert.Less(t, time.Duration(totalWait.Load()), 120*time.Second, "at a constant rate it is over 600 s")
	})
}

func TestARetryKeepsItsPositionInTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(503).after(ms), status(200).after(time.Second)), fusebox.Policy{Backoff: fastBackoff, Limit: &fusebox.Limit{Max: 1}})
		var firstDuration time.Duration
		runOpenLoop(10, time.Microsecond, func(i int) result {
			got, duration := measureCall(func() result { return r.get(api) })
			if i == 0 {
				firstDuration = duration
			}
			return got
		})
		assert.Equal(t, 2*time.Second+ms, firstDuration, "only the call that took its slot is ahead of it")
	})
}

func TestARouteMayNameAFailoverOrigin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, respondByHost(map[string]responder{"api.test": status(503), "": hang}), fusebox.Config{
			Policy: fusebox.Policy{MaxAttempts: 2},
			Hosts: map[string]fusebox.Policy{
				"api.test":     {Failover: []string{"standby.test"}},
				"standby.test": {Routes: map[string]fusebox.Policy{"standby.test/reports/": {AttemptTimeout: time.Second}}},
			},
		})
		r.get(api + "reports/1")
		assert.Equal(t, time.Second, r.elapsed())
	})
}

func TestOpenErrorWrapsWhyTheHostIsUnreachable(t *testing.T) {
	const secret = "hunter2"
	notFound := &net.DNSError{Err: "no such host", Name: "api.test", IsNotFound: true}
	for name, c := range map[string]struct {
		err      error
		hasCause func(error) bool
	}{
		"refused":   {errRefused, func(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) }},
		"DNS":       {notFound, func(err error) bool { dns, ok := errors.AsType[*net.DNSError](err); return ok && dns.IsNotFound }},
		"a timeout": {&net.OpError{Op: "dial", Err: os.ErrDeadlineExceeded}, nil},
		"a reset":   {errReset, nil},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newClientWithPolicy(t, failure(fmt.Errorf("GET /?token=%s: %w", secret, c.err)), fusebox.Policy{Breaker: newFixedBreaker(1, time.Hour)})
			r.get(api)
			err := r.get(api).err
			require.ErrorIs(t, err, fusebox.ErrCircuitOpen)
			assert.False(t, os.IsTimeout(err))
			assert.NotContains(t, err.Error(), secret)
			open, _ := errors.AsType[*fusebox.OpenError](err)
			if c.hasCause == nil {
				assert.NoError(t, open.Cause)
			} else {
				assert.True(t, c.hasCause(err))
			}
		})
	}
}

func TestResetOfEveryHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, respondInSequence(exhaustedFor(200, 8*time.Second), status(200), closedPort), fusebox.Config{})
		r.do(r.request("POST", api, nil))
		require.NoError(t, r.ForceOpen("*.example", time.Hour))
		require.NoError(t, r.Reset(" * "))
		assert.Equal(t, ok200, r.do(r.request("POST", api, nil)))
		assert.Zero(t, r.elapsed(), "the rate limit is gone")
		assert.Len(t, r.Status(), 1, "and so is the override")

		require.NoError(t, r.Reset("*"))
		require.ErrorIs(t, r.get(api).err, syscall.ECONNREFUSED)
		assert.Less(t, r.elapsed(), 2*time.Second, "a closed port is no restart")
	})
}

// BenchmarkProbe times one failed probe beside a number of waiting calls.
func BenchmarkProbe(b *testing.B) {
	for _, waiterCount := range []int{100, 10_000, 100_000} {
		b.Run(fmt.Sprint(waiterCount), func(b *testing.B) {
			probed := make(chan struct{})
			ctx, cancel := context.WithCancel(b.Context())
			transport := fusebox.MustNew(fusebox.Config{
				Policy: fusebox.Policy{WaitOut: time.Hour, Backoff: fastBackoff, Breaker: newFixedBreaker(1, time.Hour)},
				Base: responder(func(req *http.Request) (*http.Response, error) {
					select {
					case probed <- struct{}{}:
					case <-ctx.Done():
					}
					return status(503)(req)
				}),
			})
			req, _ := http.NewRequestWithContext(ctx, "GET", api, nil)
			var wg sync.WaitGroup
			defer wg.Wait()
			defer cancel()
			waitForHeld := func(count int) {
				for len(transport.Status()) == 0 || transport.Status()[0].Held < count {
					time.Sleep(ms)
				}
			}
			wg.Go(func() { readResult(transport.RoundTrip(req)) })
			<-probed
			waitForHeld(1)
			for range waiterCount - 1 {
				wg.Go(func() { readResult(transport.RoundTrip(req)) })
			}
			waitForHeld(waiterCount)
			require.NoError(b, transport.Update(fusebox.Policy{WaitOut: time.Hour, Backoff: fastBackoff, Breaker: newFixedBreaker(1, time.Nanosecond)}, nil))
			for b.Loop() {
				<-probed
			}
		})
	}
}

func BenchmarkForceOpen(b *testing.B) {
	for _, hostCount := range []int{1000, 4000} {
		b.Run(fmt.Sprint(hostCount), func(b *testing.B) {
			for b.Loop() {
				transport := fusebox.MustNew(fusebox.Config{})
				for i := range hostCount {
					require.NoError(b, transport.ForceOpen(fmt.Sprintf("https://host%d.test", i), time.Second))
				}
			}
		})
	}
}

func TestALoneWorkerOutlastsAnOutageOfErrors(t *testing.T) {
	calls := sim.Run(t, newBatchScenario(1, 1500, sim.Down(10*time.Second, 12*time.Second, 503)), wrapWithDefaults)
	assert.Less(t, len(calls.Lost()), 50)
}

func TestAFewOpenLoopCallsASecondFailFastToo(t *testing.T) {
	calls := sim.Run(t, newOpenLoopScenario(3, sim.Down(time.Second, time.Minute, 503)), wrapWithDefaults).Since(10 * time.Second)
	assert.Less(t, calls.LatencyQuantile(0.85), 100*ms)
}

func TestWorkersAreNotHeldForLongByABrokenRoute(t *testing.T) {
	runWithFakeClock(t, "eight", func(t *testing.T) {
		r := newClientWithPolicy(t, status(503).after(3*ms).underPrefix("/bad", healthy), fusebox.Policy{})
		runOpenLoop(8, 0, func(worker int) result {
			for i := range 40 {
				_, duration := measureCall(func() result { return r.get(api + []string{"bad", "good"}[(worker+i)%2]) })
				assert.Less(t, duration, 6*time.Second)
			}
			return ok200
		})
	})
}

func TestWorkersThatArrivedAtOnceAreReleasedGradually(t *testing.T) {
	runWithFakeClock(t, "forty", func(t *testing.T) {
		r := newClientWithPolicy(t, status(503).until(2*time.Second, status(200).after(time.Minute)), fusebox.Policy{MaxAttempts: 100})
		for range 5 {
			r.do(r.request("POST", api, nil))
		}
		require.Zero(t, runOpenLoop(40, 0, func(int) result { return r.get(api) }))
		sent := r.sent()
		assert.Greater(t, sent[len(sent)-1]-sent[len(sent)-30], 100*ms)
	})
}

func TestATightLoopIsHeldWhenFastFailuresTurnIntoAHang(t *testing.T) {
	runWithFakeClock(t, "four workers", func(t *testing.T) {
		host := healthy.until(time.Second, status(503).until(3*time.Second, status(504).after(2*time.Second).until(time.Minute, healthy)))
		r := newClientWithPolicy(t, host, fusebox.Policy{})
		var lostCount atomic.Int32
		runOpenLoop(4, 0, func(int) result {
			for range 500 {
				if r.get(api).code != 200 {
					lostCount.Add(1)
				}
			}
			return ok200
		})
		assert.Less(t, lostCount.Load(), int32(200))
	})
}

func TestARouteThatRecoversSlowerThanItsHostIsNotCutOff(t *testing.T) {
	runWithFakeClock(t, "reads", func(t *testing.T) {
		route := hang.until(30*time.Second, status(200).after(3*time.Second))
		r := newClientWithPolicy(t, route.underPrefix("/reports", healthy), fusebox.Policy{MaxAttempts: 1, AttemptTimeout: 4 * time.Second})
		runOpenLoop(200, 200*ms, func(i int) result { return r.get(api + []string{"reports", "items"}[i%2]) })
		for _, e := range r.eventsOf(fusebox.EventAttempt) {
			if e.Reason == fusebox.ReasonTimeout {
				require.Equal(t, 4*time.Second, e.Duration)
			}
		}
		assert.NotEmpty(t, r.eventsOf(fusebox.EventPartClosed))
	})
}

func wrapWithDefaults(base http.RoundTripper) http.RoundTripper {
	return fusebox.MustNew(fusebox.Config{Base: base})
}

func TestAnInteractiveCallDoesNotWaitWithTheWorkers(t *testing.T) {
	runWithFakeClock(t, "eight", func(t *testing.T) {
		r := newClientWithPolicy(t, healthy.until(time.Second, status(503).until(12*time.Second, healthy)), fusebox.Policy{})
		var workers sync.WaitGroup
		defer workers.Wait()
		workers.Go(func() { runWorkers(8, 1000, func() result { return r.get(api) }) })
		time.Sleep(7 * time.Second)
		_, duration := measureCall(func() result { return r.do(r.request("GET", api, nil).WithContext(inboundContext(t))) })
		assert.Less(t, duration, time.Second)
	})
}

func TestSequentialWritesThatKeepFailingWaitOnlyEarlyInTheOutage(t *testing.T) {
	for _, code := range []int{500, 503} {
		for name, host := range map[string]responder{
			"a route": status(code).underPrefix("/reports", status(200)), "a host": status(code), "a host that was healthy": respondInSequence(status(200), status(code)),
		} {
			runWithFakeClock(t, fmt.Sprint(name, code), func(t *testing.T) {
				r := newClientWithPolicy(t, host, fusebox.Policy{})
				for range 100 {
					if name == "a route" {
						r.get(api + "items")
					}
					r.do(r.request("POST", api+"reports", nil))
				}
				assert.Less(t, r.elapsed(), map[bool]time.Duration{false: 4 * time.Second, true: 16 * time.Second}[name == "a host that was healthy"])
			})
		}
	}
}

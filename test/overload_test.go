package test

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

// The servers of these tests can serve one call per serviceTime.
const serviceTime = 20 * ms

// newQueueingServer has one FIFO queue, and also works on abandoned requests. If maxQueueTime is
// set, it responds 503 instead of queueing for longer, which costs a fifth of a call.
func newQueueingServer(maxQueueTime time.Duration) responder {
	var mu sync.Mutex // guards freeAt
	var freeAt time.Time
	return func(req *http.Request) (*http.Response, error) {
		mu.Lock()
		wait := max(time.Until(freeAt), 0)
		respond, work := status(200).after(wait+serviceTime), serviceTime
		if maxQueueTime > 0 && wait > maxQueueTime {
			respond, work = status(503).after(ms), min(serviceTime/5, max(maxQueueTime+serviceTime-wait, 0))
		}
		freeAt = time.Now().Add(wait + work)
		mu.Unlock()
		return respond(req)
	}
}

// runAtTwiceTheCapacity returns the goodput of calls with a timeout of 2 s, as a fraction of the capacity.
func runAtTwiceTheCapacity(r *testClient, duration time.Duration) float64 {
	count := int(2 * duration / serviceTime)
	lost := runOpenLoop(count, serviceTime/2, func(int) result { return r.doWithTimeout(2*time.Second, r.request("GET", api, nil)) })
	return float64(count-lost) / float64(count/2)
}

// startOverload returns once a limit stands. The overload goes on until the test ends, for duration.
func startOverload(t *testing.T, r *testClient, duration time.Duration) {
	var load sync.WaitGroup
	t.Cleanup(load.Wait)
	load.Go(func() { runAtTwiceTheCapacity(r, duration) })
	time.Sleep(5 * time.Second)
	require.NotZero(t, r.host().Overload)
}

func withOptions(req *http.Request, options fusebox.RequestOptions) *http.Request {
	return req.WithContext(fusebox.WithRequestOptions(req.Context(), options))
}

func TestAQueueingHostGetsAConcurrencyLimitUntilItRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, newQueueingServer(0), fusebox.Config{})
		assert.Greater(t, runAtTwiceTheCapacity(r, 20*time.Second), 0.97)
		host, starts := r.host(), r.eventsOf(fusebox.EventOverloadStart)
		require.Len(t, starts, 1)
		assert.Greater(t, starts[0].Overload.Latency, 250*ms)
		assert.InDelta(t, 13, host.Overload.Max, 4, "the calls that fit an eighth of the timeout")
		assert.Equal(t, host.Overload.Max, host.Limit)
		assert.Zero(t, host.Failures)

		assert.Zero(t, runOpenLoop(120, 100*ms, func(int) result { return r.get(api) }))
		assert.Zero(t, r.host().Overload)
		assert.Len(t, r.eventsOf(fusebox.EventOverloadEnd), 1)
	})
}

func TestASheddingHostGetsARateLimitAndItsCircuitStaysClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, newQueueingServer(100*ms), fusebox.Config{})
		assert.Greater(t, runAtTwiceTheCapacity(r, 30*time.Second), 0.94)
		overload := r.host().Overload
		assert.InDelta(t, 60, overload.PerSecond, 20)
		assert.Greater(t, overload.FailureRate, 0.4)
		assert.Less(t, len(r.sent()), 2000, "attempts, for 3,000 calls")
	})
}

func TestWithoutAnEnforcedAdaptiveLimitNoCallWaitsForOne(t *testing.T) {
	for name, tt := range map[string]struct {
		policy     fusebox.Policy
		isReported bool
	}{
		"the zero Limit": {fusebox.Policy{Limit: &fusebox.Limit{}}, false},
		"LongPoll":       {fusebox.Policy{LongPoll: fusebox.On}, false},
		"Shadow":         {fusebox.Policy{Mode: fusebox.Shadow}, true},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newClientWithPolicy(t, newQueueingServer(0), tt.policy)
			runAtTwiceTheCapacity(r, 3*time.Second)
			assert.NotContains(t, r.reasons(fusebox.EventHold), fusebox.ReasonOverloaded)
			assert.Equal(t, tt.isReported, len(r.eventsOf(fusebox.EventOverloadStart)) > 0)
		})
	}
}

func TestUnderAnInferredLimit(t *testing.T) {
	send := func(r *testClient, ctx context.Context, options fusebox.RequestOptions) (result, time.Duration) {
		return measureCall(func() result { return r.do(withOptions(r.request("GET", api, nil).WithContext(ctx), options)) })
	}
	low := fusebox.RequestOptions{Priority: fusebox.PriorityLow}
	for name, test := range map[string]func(*testing.T, *testClient){
		"a call of high priority hardly waits": func(t *testing.T, r *testClient) {
			got, latency := send(r, t.Context(), fusebox.RequestOptions{Priority: fusebox.PriorityHigh})
			assert.Equal(t, ok200, got)
			assert.Less(t, latency, 400*ms)
		},
		"a call of low priority is shed": func(t *testing.T, r *testClient) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			got, latency := send(r, ctx, low)
			assert.ErrorIs(t, got.err, fusebox.ErrOverloaded)
			assert.Equal(t, 1500*ms, latency)
		},
		"a call is sent when its MaxWait ends": func(t *testing.T, r *testClient) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			got, latency := send(r, ctx, fusebox.RequestOptions{Priority: fusebox.PriorityLow, MaxWait: time.Second})
			assert.Equal(t, ok200, got)
			assert.InDelta(t, 1.3, latency.Seconds(), 0.2)
		},
		"an interactive call without a deadline is sent after 3 s": func(t *testing.T, r *testClient) {
			got, latency := send(r, context.WithValue(t.Context(), http.ServerContextKey, new(http.Server)), low)
			assert.Equal(t, ok200, got)
			assert.InDelta(t, 3.3, latency.Seconds(), 0.2)
		},
		"Reset removes it": func(t *testing.T, r *testClient) {
			require.NoError(t, r.Reset("api.test"))
			synctest.Wait()
			assert.Zero(t, r.host().Overload)
			assert.Zero(t, r.host().Queued)
		},
		"an Update to the zero Limit removes it": func(t *testing.T, r *testClient) {
			require.NoError(t, r.Update(fusebox.Policy{Limit: &fusebox.Limit{}}, nil))
			synctest.Wait()
			assert.Zero(t, r.host().Overload)
			assert.Zero(t, r.host().Queued)
		},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newTestClient(t, newQueueingServer(0), fusebox.Config{})
			startOverload(t, r, 10*time.Second)
			test(t, r)
		})
	}
	runWithFakeClock(t, "any other call without a deadline is sent after a minute", func(t *testing.T) {
		r := newTestClient(t, newQueueingServer(0), fusebox.Config{})
		startOverload(t, r, 70*time.Second)
		got, latency := send(r, t.Context(), low)
		assert.Equal(t, ok200, got)
		assert.InDelta(t, 60.3, latency.Seconds(), 0.2)
	})
	runWithFakeClock(t, "Queue bounds the waiting calls", func(t *testing.T) {
		r := newClientWithPolicy(t, newQueueingServer(0), fusebox.Policy{Limit: &fusebox.Limit{Adaptive: true, Queue: 5}})
		startOverload(t, r, 6*time.Second)
		assert.InDelta(t, 4.5, r.host().Queued, 0.5)
	})
}

func TestCallsThatWaitForEachOtherDoNotDeadlockUnderALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r *testClient
		queue := newQueueingServer(0)
		r = newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/outer" {
				time.Sleep(100 * ms)
				return r.client.Get(api)
			}
			return queue(req)
		}), fusebox.Config{})
		runAtTwiceTheCapacity(r, 5*time.Second)
		require.NotZero(t, r.host().Overload)
		start := time.Now()
		assert.Zero(t, runOpenLoop(20, 0, func(int) result { return r.get(api + "outer") }))
		assert.Less(t, time.Since(start), 10*time.Second)
	})
}

func TestAnOutageUnderALimitOpensTheCircuit(t *testing.T) {
	for name, failed := range map[string]responder{"503": status(503), "hang": hang} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newTestClient(t, newQueueingServer(100*ms).until(6*time.Second, failed), fusebox.Config{})
			startOverload(t, r, 15*time.Second)
			time.Sleep(9 * time.Second)
			assert.ErrorIs(t, r.doWithTimeout(time.Second, r.request("GET", api, nil)).err, fusebox.ErrCircuitOpen)
		})
	}
}

func TestWithWaitOutABurstCompletesAtTheRateOfASheddingHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 3000
		r := newClientWithPolicy(t, newQueueingServer(100*ms), fusebox.Policy{WaitOut: 10 * time.Minute})
		assert.Zero(t, runOpenLoop(count, 0, func(int) result { return r.get(api) }))
		assert.Less(t, r.elapsed(), count*serviceTime*5/4)
	})
}

func TestAHostThatIsNotOverloadedGetsNoLimit(t *testing.T) {
	assertNoLimit := func(t *testing.T, r *testClient) {
		assert.NotContains(t, r.reasons(fusebox.EventHold), fusebox.ReasonOverloaded)
		assert.Zero(t, r.host().Limit)
	}
	get := func(r *testClient) func(int) result {
		return func(int) result { return r.doWithTimeout(2*time.Second, r.request("GET", api, nil)) }
	}
	for name, respond := range map[string]func() responder{
		"30x slower": func() responder { return status(200).after(30*ms).until(5*time.Second, status(200).after(900*ms)) },
		"a hang":     func() responder { return healthy.until(5*time.Second, hang.until(10*time.Second, healthy)) },
		"an outage":  func() responder { return healthy.until(5*time.Second, status(503).until(7*time.Second, healthy)) },
		"slow failures": func() responder {
			return healthy.until(5*time.Second, status(504).after(time.Second).until(10*time.Second, healthy))
		},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newTestClient(t, respond(), fusebox.Config{})
			runOpenLoop(1000, 15*ms, get(r))
			assertNoLimit(t, r)
		})
	}
	runWithFakeClock(t, "workers that fill a queue", func(t *testing.T) {
		r := newTestClient(t, newQueueingServer(0), fusebox.Config{})
		runOpenLoop(80, 0, func(int) (last result) {
			for range 10 {
				last = get(r)(0)
				assert.Equal(t, ok200, last)
			}
			return last
		})
		assertNoLimit(t, r)
	})
	runWithFakeClock(t, "slower calls, and then open streams", func(t *testing.T) {
		r := newTestClient(t, status(200).after(10*ms).until(100*ms, status(200).after(30*ms)), fusebox.Config{})
		for range 20 {
			r.get(api)
		}
		for range 3 {
			resp, err := r.client.Get(api)
			require.NoError(t, err)
			defer resp.Body.Close()
		}
		assert.Equal(t, ok200, r.get(api))
		assertNoLimit(t, r)
	})
	runWithFakeClock(t, "slow uploads", func(t *testing.T) {
		r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
			if req.Body != nil {
				_, _ = io.Copy(io.Discard, req.Body)
			}
			return healthy(req)
		}), fusebox.Config{})
		assert.Zero(t, runOpenLoop(100, 100*ms, func(i int) result {
			return r.do(r.request("POST", api, io.MultiReader(readerFunc(func([]byte) (int, error) {
				time.Sleep(time.Duration(i) * 300 * ms)
				return 0, io.EOF
			}), strings.NewReader("x"))))
		}))
		assertNoLimit(t, r)
	})
}

func TestAFlakyHostGetsFewTrialsAndNoLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex // guards random
		random := rand.New(rand.NewPCG(1, 2))
		r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
			mu.Lock()
			code := []int{200, 200, 503}[random.IntN(3)]
			mu.Unlock()
			return status(code).after(10 * ms)(req)
		}), fusebox.Config{})
		runOpenLoop(3000, 20*ms, func(int) result { return r.doWithTimeout(5*time.Second, r.request("POST", api, nil)) })
		assert.Empty(t, r.eventsOf(fusebox.EventOverloadStart))
		assert.NotContains(t, r.reasons(fusebox.EventRejection), fusebox.ReasonOverloaded)
		delayed := slices.DeleteFunc(r.reasons(fusebox.EventHold), func(reason fusebox.Reason) bool { return reason != fusebox.ReasonOverloaded })
		assert.Less(t, len(delayed), 300)
	})
}

func TestARunOfTimeoutsAmongLaterSuccessesOpensNoCircuit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := status(200).after(1500 * ms)
		r := newTestClient(t, slow.until(3*time.Second, hang.until(3100*ms, slow.until(3200*ms, healthy))), fusebox.Config{})
		runOpenLoop(330, 10*ms, func(int) result { return r.doWithTimeout(2*time.Second, r.request("POST", api, nil)) })
		assert.Empty(t, r.eventsOf(fusebox.EventTransition))
	})
}

func TestStatusShowsSinceWhenAHostIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, healthy.until(time.Second, hang), fusebox.Config{})
		r.get(api)
		assert.Zero(t, r.host().SilentSince)
		time.Sleep(time.Minute)
		start := time.Now()
		time.AfterFunc(time.Second, func() {
			assert.Equal(t, 1, r.host().InFlight)
			assert.WithinDuration(t, start, r.host().SilentSince, 0)
		})
		r.doWithTimeout(2*time.Second, r.request("GET", api, nil))
	})
}

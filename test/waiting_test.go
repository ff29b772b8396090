package test

import (
	"math"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

const forever time.Duration = math.MaxInt64

// openCircuit opens the circuit of api, which must be failing, with calls that do not wait.
func (r *testClient) openCircuit() {
	r.Helper()
	for range 5 {
		r.do(r.request("GET", api, nil).WithContext(fusebox.NoRetry(r.Context())))
	}
}

// startCalls starts n calls, and returns a function that waits for them and counts those without a 200.
func startCalls(n int, call func(i int) result) (lost func() int) {
	done := make(chan int)
	go func() { done <- runOpenLoop(n, 0, call) }()
	synctest.Wait()
	return func() int { return <-done }
}

func TestACallWaitsOutAForceThatBeganDuringAProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(503).until(ms, status(200).after(time.Second)), fusebox.Policy{WaitOut: time.Hour})
		r.openCircuit()
		time.Sleep(time.Second)
		probe := startCalls(1, func(int) result { return r.get(api) })
		require.Equal(t, breaker.HalfOpen, r.host().State)
		require.NoError(t, r.ForceOpen("api.test", time.Minute))
		require.Equal(t, ok200, r.get(api)) // a call that spins would stop the bubble's clock
		require.Zero(t, probe())
		require.Equal(t, time.Minute+2*time.Second, r.elapsed())
	})
}

func TestTheReleaseOfAFewHeldCallsDelaysNoCallForLong(t *testing.T) {
	for name, c := range map[string]struct{ grace, outage, longest time.Duration }{
		"default grace": {0, 2500 * ms, 3 * time.Second},
		"long grace":    {time.Hour, 30 * time.Minute, 15 * time.Second},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			policy := fusebox.Policy{MaxAttempts: 10_000, Backoff: fastBackoff, Breaker: &breaker.Config{Grace: c.grace}}
			r := newClientWithPolicy(t, status(503).until(c.outage, status(200)), policy)
			r.openCircuit()
			var held sync.WaitGroup
			defer held.Wait()
			for range 4 {
				held.Go(func() { assert.Equal(t, ok200, r.get(api)) })
				time.Sleep(c.outage / 4)
			}
			for r.host().State != breaker.Closed {
				time.Sleep(ms)
			}
			back := time.Now()
			require.Zero(t, runOpenLoop(200, 0, func(int) result { return r.get(api) }))
			held.Wait()
			require.LessOrEqual(t, time.Since(back), c.longest)
		})
	}
}

func TestALongGraceDoesNotKeepWritesFromAHostThatIsBack(t *testing.T) {
	for _, grace := range []time.Duration{time.Hour, forever} {
		runWithFakeClock(t, grace.String(), func(t *testing.T) {
			r := newClientWithPolicy(t, status(503).until(time.Second, status(200)), fusebox.Policy{Breaker: &breaker.Config{Grace: grace}})
			post := func() result { return r.do(r.request("POST", api, strings.NewReader("x"))) }
			for len(r.eventsOf(fusebox.EventTransition)) == 0 {
				post()
			}
			require.Equal(t, ok200, post())
			require.LessOrEqual(t, r.elapsed(), time.Minute)
		})
	}
}

func TestNoCallIsHeldBeyondAnExplicitGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const grace, answerTime = time.Second, 90 * ms
		r := newClientWithPolicy(t, status(503).after(answerTime), fusebox.Policy{MaxAttempts: 1, Breaker: &breaker.Config{Grace: grace}})
		r.openCircuit()
		opened := time.Now()
		runOpenLoop(200, 0, func(int) result { return r.get(api) })
		require.LessOrEqual(t, time.Since(opened), grace+answerTime)
	})
}

func TestHeldCallsFollowAnUpdate(t *testing.T) {
	runWithFakeClock(t, "a new Limit applies to them", func(t *testing.T) {
		var inFlight, excess atomic.Int32
		r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
			if inFlight.Add(1) > 2 {
				excess.Add(1)
			}
			defer inFlight.Add(-1)
			return status(200).after(time.Second)(req)
		}), fusebox.Policy{WaitOut: time.Hour})
		require.NoError(t, r.ForceOpen("api.test", time.Minute))
		lost := startCalls(20, func(int) result { return r.get(api) })
		require.NoError(t, r.Update(fusebox.Policy{WaitOut: time.Hour, Limit: &fusebox.Limit{Max: 2}}, nil))
		require.Zero(t, lost())
		require.Zero(t, excess.Load())
	})
	runWithFakeClock(t, "Shadow lets them go", func(t *testing.T) {
		policy := fusebox.Policy{WaitOut: time.Hour, Breaker: newFixedBreaker(5, 30*time.Minute)}
		r := newClientWithPolicy(t, status(503).until(ms, status(200)), policy)
		r.openCircuit()
		lost := startCalls(20, func(int) result { return r.get(api) })
		time.Sleep(time.Second)
		policy.Mode = fusebox.Shadow
		require.NoError(t, r.Update(policy, nil))
		require.Zero(t, lost())
		require.Equal(t, time.Second, r.elapsed())
	})
}

// newClientWithOpenPart returns a client whose route /bad has a circuit of its own, which is open. The route works again.
func newClientWithOpenPart(t *testing.T, policy fusebox.Policy) *testClient {
	t.Helper()
	bad := status(500).until(ms, status(200))
	r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
		if req.URL.Path == "/bad" {
			return bad(req)
		}
		return status(200)(req)
	}), policy)
	for len(r.eventsOf(fusebox.EventPartOpened)) == 0 {
		r.do(r.request("GET", api+"bad", nil).WithContext(fusebox.NoRetry(r.Context())))
		require.Equal(t, ok200, r.get(api+"good"))
	}
	time.Sleep(ms)
	return r
}

func TestTheControlsReachCallsThatAPartHolds(t *testing.T) {
	policy := func(mode fusebox.Mode, reset time.Duration) fusebox.Policy {
		return fusebox.Policy{Mode: mode, WaitOut: 2 * time.Hour, Breaker: &breaker.Config{ResetTimeout: reset}}
	}
	for name, control := range map[string]func(*testClient) error{
		"Reset":                  func(r *testClient) error { return r.Reset("api.test") },
		"Shadow":                 func(r *testClient) error { return r.Update(policy(fusebox.Shadow, time.Hour), nil) },
		"a shorter ResetTimeout": func(r *testClient) error { return r.Update(policy(fusebox.Enforce, time.Second), nil) },
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newClientWithOpenPart(t, policy(fusebox.Enforce, time.Hour))
			lost := startCalls(1, func(int) result { return r.get(api + "bad") })
			time.Sleep(5 * time.Minute)
			require.Equal(t, ok200, r.get(api+"good"))
			assert.Equal(t, 1, r.host().Held)
			require.NoError(t, control(r))
			require.Zero(t, lost())
			require.Less(t, r.elapsed(), 6*time.Minute)
		})
	}
}

func TestATransitionCostsQueuedCallsNoTurn(t *testing.T) {
	for _, mode := range []fusebox.Mode{fusebox.Enforce, fusebox.Shadow} {
		runWithFakeClock(t, mode.String(), func(t *testing.T) {
			fail := status(503)
			r := newClientWithPolicy(t, respondInSequence(status(200), fail, fail, fail, fail, fail, status(200)),
				fusebox.Policy{Mode: mode, MaxAttempts: 1, WaitOut: time.Hour, Limit: &fusebox.Limit{PerSecond: 10}})
			runOpenLoop(200, 0, func(int) result { return r.get(api) })
			require.NotEmpty(t, r.eventsOf(fusebox.EventTransition))
			require.Less(t, r.elapsed(), 22*time.Second)
		})
	}
}

func TestForceOpenRejectsAtOnceTheCallsThatWaitForTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(200), fusebox.Policy{Limit: &fusebox.Limit{PerSecond: 1}})
		require.Equal(t, ok200, r.get(api))
		lost := startCalls(50, func(int) result {
			got := r.get(api)
			assert.ErrorIs(t, got.err, fusebox.ErrCircuitOpen)
			return got
		})
		require.NoError(t, r.ForceOpen("api.test", time.Hour))
		require.Equal(t, 50, lost())
		require.Zero(t, r.elapsed())
	})
}

func TestTheLongestDurationsMeanForEver(t *testing.T) {
	const year = 365 * 24 * time.Hour
	runWithFakeClock(t, "ForceOpen and WaitOut", func(t *testing.T) {
		r := newClientWithPolicy(t, status(200), fusebox.Policy{WaitOut: forever})
		time.Sleep(time.Second)
		require.NoError(t, r.ForceOpen("api.test:443", forever))
		time.Sleep(time.Second)
		lost := startCalls(3, func(int) result { return r.get(api) })
		time.Sleep(year)
		require.Empty(t, r.sent())
		require.NoError(t, r.Reset("api.test"))
		require.Zero(t, lost())
	})
	runWithFakeClock(t, "ResetTimeout", func(t *testing.T) {
		r := newClientWithPolicy(t, status(503), fusebox.Policy{Breaker: newFixedBreaker(5, forever)})
		time.Sleep(time.Second)
		r.openCircuit()
		time.Sleep(year)
		var open *fusebox.OpenError
		require.ErrorAs(t, r.get(api).err, &open)
		require.Greater(t, time.Until(open.RetryAt), year)
	})
	runWithFakeClock(t, "the age of a report", func(t *testing.T) {
		r := newClientWithPolicy(t, status(503), fusebox.Policy{})
		r.ApplyPeerReport(fusebox.PeerReport{Host: "api.test:443", Down: true, Age: forever})
		time.Sleep(time.Second)
		require.True(t, r.host().Since.Before(r.start))
	})
}

func TestTheControlsReachCallsWhenTheTableIsFull(t *testing.T) {
	config := fusebox.Config{MaxHosts: 1, Policy: fusebox.Policy{Backoff: second, WaitOut: 2 * time.Hour}}
	runWithFakeClock(t, "a reset frees a call that waits out a force on a wildcard", func(t *testing.T) {
		r := newTestClient(t, status(200), config)
		require.NoError(t, r.ForceOpen("*.test", time.Hour))
		lost := startCalls(1, func(int) result { return r.get(api) })
		require.Equal(t, ok200, r.get("https://other.example/"))
		require.NoError(t, r.Reset("*.test"))
		require.Zero(t, lost())
		require.Zero(t, r.elapsed())
	})
	runWithFakeClock(t, "a force stops the retry of a call whose circuit was evicted", func(t *testing.T) {
		r := newTestClient(t, respondInSequence(status(503), status(200)), config)
		lost := startCalls(1, func(int) result { return r.get(api) })
		require.Equal(t, ok200, r.get("https://other.example/"))
		require.NotEmpty(t, r.eventsOf(fusebox.EventEviction))
		require.NoError(t, r.ForceOpen("api.test", time.Hour))
		require.Zero(t, lost())
		require.Equal(t, []time.Duration{0, 0, time.Hour}, r.sent())
	})
}

func TestShadowCountsTheSuccessesThatItWouldHaveRejected(t *testing.T) {
	r := newClientWithPolicy(t, respondInSequence(status(503), status(200)), fusebox.Policy{Mode: fusebox.Shadow, MaxAttempts: 1, Breaker: newFixedBreaker(1, time.Hour)})
	for range 11 {
		r.get(api)
	}
	require.Equal(t, breaker.Open, r.host().State)
	require.EqualValues(t, 1, r.host().Failures)
	require.EqualValues(t, 10, r.host().Successes)
}

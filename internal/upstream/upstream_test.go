package upstream

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/match"
	"github.com/fusebox/fusebox/internal/table"
)

var (
	serverError = classify.Verdict{Unhealthy: true, Reason: classify.ReasonStatus}
	timedOut    = classify.Verdict{Unhealthy: true, Reason: classify.ReasonTimeout}
	unreachable = classify.Verdict{Unhealthy: true, Reason: classify.ReasonConnect}
)

// testRegistry is a registry in virtual time, and the circuit of "api.test" in it.
type testRegistry struct {
	*testing.T
	*Registry
	api *Circuit
}

// runWithRegistry gives a policy without a Breaker one that opens at the first failure, for an hour.
func runWithRegistry(t *testing.T, policy Policy, test func(testRegistry)) {
	t.Helper()
	if policy.Breaker == nil {
		policy.Breaker = &circuit.Config{FailureThreshold: 1, ResetTimeout: time.Hour}
	}
	synctest.Test(t, func(t *testing.T) {
		w := testRegistry{T: t, Registry: NewRegistry(Policies{General: &policy}, 2, false)}
		w.api = w.resolve("https://api.test")
		test(w)
	})
}

func (w testRegistry) newRequest(target string) *admission.Request {
	req, err := http.NewRequestWithContext(w.Context(), "GET", target, nil)
	require.NoError(w, err)
	return &admission.Request{HTTP: req, Start: time.Now()}
}

func (w testRegistry) resolve(target string) *Circuit {
	req := w.newRequest(target).HTTP
	return w.Resolve(req, req.URL, "")
}

func (w testRegistry) permitFor(request *admission.Request) *Permit {
	w.Helper()
	var permit Permit
	require.Zero(w, w.api.TryAdmit(&permit, request))
	permit.RecordSend()
	return &permit
}

func (w testRegistry) newPermit() *Permit { return w.permitFor(w.newRequest("https://api.test")) }

func (w testRegistry) tryAdmit() Denial {
	var permit Permit
	defer permit.Release()
	return w.api.TryAdmit(&permit, w.newRequest("https://api.test"))
}

// queue has a call wait for a permit, and returns once it does.
func (w testRegistry) queue(then func(*Permit, Denial)) {
	go func() {
		var permit Permit
		then(&permit, w.api.Admit(&permit, w.newRequest("https://api.test")))
	}()
	synctest.Wait()
}

func (p *Permit) finish(result *classify.Result) {
	result.Request = p.req
	p.RecordResult(result, nil, 1, false)
}

func (w testRegistry) forceOpen(hosts string, d time.Duration) { w.Force(w.pattern(hosts), true, d) }

func (w testRegistry) pattern(hosts string) match.Pattern {
	p, err := match.Parse(hosts)
	require.NoError(w, err)
	return p
}

func newResult(verdict classify.Verdict) *classify.Result {
	return &classify.Result{Response: &http.Response{StatusCode: 200, Body: http.NoBody}, Verdict: verdict}
}

func newSuccess() *classify.Result { return newResult(classify.Verdict{}) }

// breakOnePath has "/broken" fail until it is a part of its own.
func (w testRegistry) breakOnePath() {
	for i := 0; !w.api.isolation().HasParts(); i++ {
		require.Less(w, i, 100)
		w.permitFor(w.newRequest("https://api.test/fine")).finish(newSuccess())
		w.permitFor(w.newRequest("https://api.test/broken")).finish(newResult(serverError))
	}
}

func TestTheCacheOfTheLastHostNeverGivesAnotherCircuit(t *testing.T) {
	runWithRegistry(t, Policy{}, func(w testRegistry) {
		assert.Same(w, w.api, w.resolve("https://API.test:443"))
		assert.Equal(w, "api.test:80", w.resolve("http://api.test").Host)
		for i := range 4 {
			w.Find(&url.URL{Host: fmt.Sprint(i, ".test")}, "", "")
		}
		assert.NotSame(w, w.api, w.resolve("https://api.test"), "it has been evicted")
	})
}

func TestACircuitIsRankedByItsState(t *testing.T) {
	open := func(w testRegistry) { w.newPermit().finish(newResult(serverError)) }
	for name, c := range map[string]struct {
		policy   Policy
		prepare  func(testRegistry)
		expected table.Rank
	}{
		"unused":               {prepare: func(testRegistry) {}, expected: table.Idle},
		"used":                 {prepare: func(w testRegistry) { w.resolve("https://api.test") }, expected: table.Used},
		"open":                 {prepare: open, expected: table.Stateful},
		"open and asked for":   {prepare: func(w testRegistry) { open(w); w.tryAdmit() }, expected: table.Pinned},
		"asked for long ago":   {prepare: func(w testRegistry) { open(w); w.tryAdmit(); time.Sleep(time.Minute) }, expected: table.Stateful},
		"broken in part":       {Policy{Blame: true, Breaker: new(circuit.Config)}, testRegistry.breakOnePath, table.Stateful},
		"holding a slot":       {Policy{Limit: Limit{Max: 1}}, func(w testRegistry) { w.newPermit() }, table.Pinned},
		"done with its slot":   {Policy{Limit: Limit{Max: 1}}, func(w testRegistry) { w.newPermit().Release() }, table.Idle},
		"forced":               {prepare: func(w testRegistry) { w.forceOpen("api.test", time.Hour) }, expected: table.Pinned},
		"forced by a wildcard": {prepare: func(w testRegistry) { w.forceOpen("*.test", time.Hour) }, expected: table.Idle},
	} {
		runWithRegistry(t, c.policy, func(w testRegistry) {
			c.prepare(w)
			assert.Equal(w, c.expected, w.api.EvictionRank(), name)
		})
	}
}

func TestTheManyPartitionsOfOneHostDoNotEvictAnother(t *testing.T) {
	r := NewRegistry(Policies{General: &Policy{Breaker: new(circuit.Config)}}, 8, true)
	quiet := r.Find(&url.URL{Host: "quiet.test"}, "", "")
	for i := range 100 {
		r.Find(&url.URL{Host: "api.test"}, fmt.Sprint(i), "")
	}
	assert.Same(t, quiet, r.Find(&url.URL{Host: "quiet.test"}, "", ""))

	for i := range 100 {
		r.Find(&url.URL{Host: fmt.Sprint(i, ".test")}, "", "")
	}
	assert.LessOrEqual(t, len(r.sharedHosts.byName), 8, "a host leaves with its last circuit")
}

func TestOnlyFirstAttemptsAndSuccessesPayForRetries(t *testing.T) {
	policy := Policy{RetryBudget: 1, Breaker: &circuit.Config{FailureThreshold: 99, ResetTimeout: time.Hour}}
	for _, c := range []struct {
		failures int
		result   *classify.Result
		expected bool
	}{{0, newSuccess(), true}, {1, newSuccess(), false}, {0, newResult(serverError), false}, {0, &classify.Result{}, false}} {
		runWithRegistry(t, policy, func(w testRegistry) {
			for w.api.TryPayForRetry() {
				continue
			}
			call := w.newRequest("https://api.test")
			call.FailureCount = c.failures
			w.permitFor(call).finish(c.result)
			assert.Equal(w, c.expected, w.api.TryPayForRetry(), "%+v", c)
		})
	}
}

func TestARetryIsFreeWhileTheCircuitHoldsItBack(t *testing.T) {
	for _, shadow := range []bool{false, true} {
		runWithRegistry(t, Policy{Shadow: shadow}, func(w testRegistry) {
			for w.api.TryPayForRetry() {
				continue
			}
			w.newPermit().finish(newResult(serverError))
			assert.Equal(w, !shadow, w.api.TryPayForRetry())
			assert.Equal(w, !shadow, w.api.WillReject(w.newRequest("https://api.test"), time.Now().Add(time.Second)))
		})
	}
}

func TestOnlyTimeSpentOnTheHostMakesACallSlow(t *testing.T) {
	policy := Policy{Limit: Limit{Max: 1}, Breaker: &circuit.Config{FailureThreshold: 1, ResetTimeout: time.Hour, SlowCall: time.Second}}
	runWithRegistry(t, policy, func(w testRegistry) {
		upload, result := w.newPermit(), newSuccess()
		w.queue(func(queued *Permit, denial Denial) {
			if assert.Zero(w, denial) {
				queued.finish(newSuccess())
			}
		})
		time.Sleep(time.Minute)
		result.Facts.HostSince = time.Now()
		upload.finish(result)
		synctest.Wait()
		require.Zero(w, w.api.lastFailure().Count)

		slow := w.newPermit()
		time.Sleep(time.Minute)
		slow.finish(newSuccess())
		assert.Equal(w, classify.ReasonSlow, w.api.lastFailure().Reason)
	})
}

func TestALongPollThatTimesOutFailsOnlyIfItWasNeverSent(t *testing.T) {
	for _, unsent := range []bool{false, true} {
		runWithRegistry(t, Policy{LongPoll: true}, func(w testRegistry) {
			w.newPermit().finish(&classify.Result{Verdict: timedOut, Facts: attempt.Facts{Unsent: unsent}})
			assert.Equal(w, !unsent, w.api.Breaker.IsClosed())
		})
	}
}

func TestACallThatExpiredUnsentCountsOnlyAgainstAHostThatNeverAnswered(t *testing.T) {
	runWithRegistry(t, Policy{}, func(w testRegistry) {
		w.newPermit().RecordExpiredBeforeSend()
		assert.False(w, w.api.Breaker.IsClosed())
	})
	runWithRegistry(t, Policy{}, func(w testRegistry) {
		w.newPermit().finish(newSuccess())
		w.newPermit().RecordExpiredBeforeSend()
		assert.True(w, w.api.Breaker.IsClosed())
	})
}

func TestABodyThatBreaksCountsUnlessItsCallerHasGone(t *testing.T) {
	for _, gone := range []bool{false, true} {
		runWithRegistry(t, Policy{Limit: Limit{Max: 1}}, func(w testRegistry) {
			call, result := w.newRequest("https://api.test"), newSuccess()
			ctx, cancel := context.WithCancel(w.Context())
			defer cancel()
			call.HTTP = call.HTTP.WithContext(ctx)
			result.Response.Body = io.NopCloser(io.MultiReader(strings.NewReader("a"), iotest.ErrReader(io.ErrUnexpectedEOF)))
			w.permitFor(call).finish(result)
			assert.Equal(w, classify.ReasonOverloaded, w.tryAdmit().Reason, "the body holds the slot")
			if gone {
				cancel()
			}
			_, err := io.ReadAll(result.Response.Body)
			require.Error(w, err)
			assert.Equal(w, gone, w.api.lastFailure().Count == 0)
			assert.Zero(w, w.api.status().Concurrency.InFlightCount)
		})
	}
}

func TestAQueuedCallAsksAgainOnceTheCircuitHasOpened(t *testing.T) {
	for name, open := range map[string]func(testRegistry, *Permit){
		"by a failure": func(_ testRegistry, inFlight *Permit) { inFlight.finish(newResult(serverError)) },
		"by a force":   func(w testRegistry, _ *Permit) { w.forceOpen("api.test", time.Hour) },
	} {
		runWithRegistry(t, Policy{Limit: Limit{Max: 1}}, func(w testRegistry) {
			inFlight, denials := w.newPermit(), make(chan Denial, 1)
			w.queue(func(_ *Permit, denial Denial) { denials <- denial })
			open(w, inFlight)
			synctest.Wait()
			require.Len(w, denials, 1, name)
			assert.Equal(w, classify.ReasonOpen, (<-denials).Reason, name)
		})
	}
}

func TestTheQueueForARateIsBounded(t *testing.T) {
	runWithRegistry(t, Policy{Limit: Limit{PerSecond: 0.001, Queue: 2}}, func(w testRegistry) {
		w.newPermit()
		for range 2 {
			require.True(w, w.tryAdmit().CanWait)
			w.queue(func(*Permit, Denial) {})
		}
		assert.Equal(w, Denial{Reason: classify.ReasonOverloaded}, w.tryAdmit())
	})
}

func TestAFailureFromBeforeAnOutageDoesNotOpenTheCircuitAgain(t *testing.T) {
	runWithRegistry(t, Policy{}, func(w testRegistry) {
		late := w.newPermit()
		w.newPermit().finish(newResult(serverError))
		time.Sleep(time.Hour)
		w.newPermit().finish(newSuccess())
		late.finish(newResult(serverError))
		assert.True(w, w.api.Breaker.IsClosed())
	})
}

func TestResetClosesABrokenPart(t *testing.T) {
	runWithRegistry(t, Policy{Blame: true, Breaker: new(circuit.Config)}, func(w testRegistry) {
		w.breakOnePath()
		w.Reset(w.pattern("api.test"))
		assert.Empty(w, w.api.status().Parts)
	})
}

func TestTheEndOfAForceIsReportedWithoutACall(t *testing.T) {
	runWithRegistry(t, Policy{}, func(w testRegistry) {
		w.forceOpen("api.test", time.Minute)
		causes := make(chan circuit.Cause, 9)
		w.Watchers.Add(func(e event.Event) { causes <- e.Cause })
		time.Sleep(time.Minute + time.Second)
		require.Len(w, causes, 1)
		assert.Equal(w, circuit.CauseExpired, <-causes)
	})
}

func TestFailingSinceLastsUntilAMinuteWithoutAFailure(t *testing.T) {
	runWithRegistry(t, Policy{Breaker: &circuit.Config{FailureThreshold: 99}}, func(w testRegistry) {
		began := time.Now()
		for range 2 {
			w.newPermit().finish(newResult(serverError))
			w.newPermit().finish(newSuccess())
			time.Sleep(recoveryTime - time.Second)
			assert.Equal(w, began, w.api.status().Failed.Since)
		}
		time.Sleep(time.Second)
		assert.Zero(w, w.api.status().Failed.Since)
	})
}

func TestDownSinceIsSetOnlyForAHostThatHasResponded(t *testing.T) {
	runWithRegistry(t, Policy{Breaker: &circuit.Config{FailureThreshold: 99}}, func(w testRegistry) {
		w.newPermit().finish(&classify.Result{Verdict: unreachable})
		assert.Zero(w, w.api.DownSince())
		w.newPermit().finish(newSuccess())
		start := time.Now()
		for range 2 {
			w.newPermit().finish(&classify.Result{Verdict: unreachable})
			time.Sleep(time.Second)
			assert.Equal(w, start, w.api.DownSince())
		}
	})
}

func TestFailuresWithoutASuccessKeepTheirStart(t *testing.T) {
	runWithRegistry(t, Policy{Breaker: &circuit.Config{FailureThreshold: 99}}, func(w testRegistry) {
		start := time.Now()
		for range 3 {
			w.newPermit().finish(newResult(serverError))
			time.Sleep(75 * time.Second)
			assert.Equal(w, start, w.api.status().Failed.Since)
		}
	})
}

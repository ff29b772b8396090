package test

import (
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// delayResponses lets the host count a request at once, and respond later.
func delayResponses(next responder, getDelay func(*http.Request) time.Duration) responder {
	return func(req *http.Request) (*http.Response, error) {
		defer time.Sleep(getDelay(req))
		return next(req)
	}
}

func TestSlowAttemptsAreNotCountedTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quota := enforceQuota(&sim.Quota{Style: sim.RateLimit, Refill: sim.FixedWindow, Limit: 20, Period: 10 * time.Second})
		r := newClientWithPolicy(t, delayResponses(quota, func(req *http.Request) time.Duration {
			delay, _ := time.ParseDuration(req.Header.Get("Delay"))
			return delay
		}), fusebox.Policy{})
		r.callInSequence(1, "POST", api)
		time.Sleep(11 * time.Second)
		r.callInSequence(1, "POST", api)
		go runOpenLoop(9, 0, func(int) result { return r.do(r.request("POST", api, nil, "Delay", "5s")) })
		time.Sleep(time.Second)

		start := time.Now()
		assert.Zero(t, r.callInSequence(10, "POST", api))
		assert.Equal(t, 100*ms, time.Since(start))
		time.Sleep(5 * time.Second)
	})
}

func TestANewWindowIsProbedByOneCallASecondUntilAResponseArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(exhaustedFor(200, 5*time.Second), status(200).after(time.Minute)), fusebox.Policy{})
		r.callInSequence(1, "POST", api)
		runOpenLoop(3, 0, func(int) result { return r.do(r.request("POST", api, nil)) })
		assert.InDeltaSlice(t, []float64{0, 5, 6, 7}, toSeconds(r.sent()), 0.1)
	})
}

func toSeconds(durations []time.Duration) (seconds []float64) {
	for _, duration := range durations {
		seconds = append(seconds, duration.Seconds())
	}
	return seconds
}

func TestARouteIsPacedOnceItsResponsesHaveACounter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		withCounter := func(remaining string) responder { return status(200, "RateLimit", `"a";t=5;r=`+remaining) }
		r := newClientWithPolicy(t, respondInSequence(withCounter("3"), withCounter("2"), status(200), withCounter("1"), withCounter("0")), fusebox.Policy{})
		for _, path := range []string{"a", "b", "c", "c", "a"} {
			r.callInSequence(1, "POST", api+path)
		}
		assert.InDelta(t, 5, r.measureCall(r.request("POST", api+"c", nil)).Seconds(), 0.1)
	})
}

func TestAWindowUnderABucketsHeaderNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, enforceQuota(&sim.Quota{Style: sim.OpenAI, Refill: sim.FixedWindow, Limit: 20, Period: 5 * time.Second}), fusebox.Policy{})
		assert.Equal(t, 1, r.callInSequence(200, "POST", api))
	})
}

func TestAStaleZeroAtTheStartOfAWindowIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		withCounter := func(remaining string) responder { return status(200, "RateLimit", `"a";t=5;r=`+remaining) }
		r := newClientWithPolicy(t, respondInSequence(withCounter("1"), withCounter("0"), withCounter("0"), withCounter("9")), fusebox.Policy{})
		r.callInSequence(4, "POST", api)
		assert.InDelta(t, 5, r.elapsed().Seconds(), 0.1)
	})
}

func TestAttemptsInFlightBeforeTheFirstResponseAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quota := enforceQuota(&sim.Quota{Style: sim.RateLimit, Refill: sim.FixedWindow, Limit: 20, Period: 5 * time.Second})
		r := newClientWithPolicy(t, respondInSequence(quota, quota.after(100*ms)), fusebox.Policy{})
		assert.Zero(t, runOpenLoop(15, 0, func(int) result { // only the first is counted before the rest of these are sent
			if first := r.do(r.request("POST", api, nil)); first.code != http.StatusOK || r.elapsed() > 50*ms {
				return first
			}
			assert.Zero(t, runOpenLoop(15, 0, func(int) result { return r.do(r.request("POST", api, nil)) }))
			return ok200
		}))
	})
}

func TestABucketWhoseResetPassesBeforeItsResponseArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quota := enforceQuota(&sim.Quota{Style: sim.Anthropic, Refill: sim.TokenBucket, Limit: 20, Period: 2 * time.Second})
		r := newClientWithPolicy(t, delayResponses(quota, func(*http.Request) time.Duration { return 4 * time.Second }), fusebox.Policy{})
		r.callInSequence(1, "POST", api)
		assert.Zero(t, runOpenLoop(30, 0, func(int) result { return r.do(r.request("POST", api, nil)) }))
	})
}

func TestACallThatTestsAWindowIsNotLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, enforceQuota(&sim.Quota{Style: sim.RateLimit, Refill: sim.FixedWindow, Limit: 20, Period: 8 * time.Second}), fusebox.Policy{})
		var workers sync.WaitGroup
		for range 4 {
			workers.Go(func() { assert.Zero(t, r.callInSequence(25, "GET", api)) })
		}
		time.Sleep(11 * time.Second)
		assert.Equal(t, ok200, r.get(api))
		workers.Wait()
	})
}

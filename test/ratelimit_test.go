package test

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// enforceQuota responds by a quota, after 10 ms.
func enforceQuota(q *sim.Quota) responder {
	var mu sync.Mutex // guards q
	return func(req *http.Request) (*http.Response, error) {
		header := http.Header{}
		mu.Lock()
		code := q.Admit(time.Now(), header)
		mu.Unlock()
		resp, err := status(code).after(10 * ms)(req)
		if err == nil {
			resp.Header = header
		}
		return resp, err
	}
}

func exhaustedFor(code int, d time.Duration, header ...string) responder {
	return status(code, append(header, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.FormatInt(time.Now().Add(d).Unix(), 10))...)
}

// measureCall returns failure long a call took.
func (r *testClient) measureCall(req *http.Request) time.Duration {
	start := time.Now()
	r.do(req)
	return time.Since(start)
}

func TestACallWaitsAsLongAsItIsAsked(t *testing.T) {
	for name, rejection := range map[string]func() responder{
		"a fraction":       func() responder { return status(429, "Retry-After", "2.5") },
		"milliseconds":     func() responder { return status(429, "Retry-After", "3", "retry-after-ms", "2500") },
		"a reset":          func() responder { return status(429, "RateLimit-Remaining", "0", "RateLimit-Reset", "2.5") },
		"GitHub's 403":     func() responder { return status(403, "Retry-After", "2.5") },
		"an exhausted 403": func() responder { return status(403, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "2.5") },
		"a 503":            func() responder { return status(503, "Retry-After", "2.5") },
		"tokens that end": func() responder {
			return status(429, "x-ratelimit-remaining-tokens", "0", "x-ratelimit-reset-tokens", "2.5s")
		},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newClientWithPolicy(t, respondInSequence(rejection(), status(200)), fusebox.Policy{})
			assert.Equal(t, ok200, r.get(api))
			assert.Equal(t, []time.Duration{0, 2500 * ms}, r.sent())
		})
	}
}

func TestALongWaitMeansOneRequest(t *testing.T) {
	for name, rejection := range map[string]func() responder{
		"a reset in an hour": func() responder { return exhaustedFor(429, time.Hour) },
		"by 403":             func() responder { return exhaustedFor(403, time.Hour) },
		"an absurd reset":    func() responder { return status(429, "RateLimit", `"a";r=0;t=`+strings.Repeat("9", 30)) },
		"an absurd wait":     func() responder { return status(429, "Retry-After", strings.Repeat("9", 30)) },
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newClientWithPolicy(t, rejection(), fusebox.Policy{})
			for range 3 {
				assert.Contains(t, []int{403, 429}, r.get(api).code, "each gets the host's own response")
			}
			assert.Equal(t, []time.Duration{0, 0, 0}, r.sent())
		})
	}
}

func TestMaxRetryAfterBoundsPausesInAll(t *testing.T) {
	for name, tt := range map[string]struct {
		setting, deadline time.Duration
		asked             string
		expected          int
	}{
		"10 s by default":              {asked: "4", expected: 3},
		"a minute under a deadline":    {deadline: time.Hour, asked: "30", expected: 3},
		"but no more":                  {deadline: time.Hour, asked: "61", expected: 1},
		"a setting means what it says": {setting: 10 * time.Second, deadline: time.Hour, asked: "30", expected: 1},
		"Off has no cap":               {setting: fusebox.Off, asked: "3600", expected: 4},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newClientWithPolicy(t, status(429, "Retry-After", tt.asked), fusebox.Policy{MaxRetryAfter: tt.setting})
			if r.client.Timeout = tt.deadline; assert.Equal(t, 429, r.get(api).code) {
				assert.Len(t, r.sent(), tt.expected)
			}
		})
	}
	runWithFakeClock(t, "also for calls that wait behind others", func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(200), status(429, "Retry-After", "4").after(ms)), fusebox.Policy{})
		r.get(api)
		runOpenLoop(40, ms, func(int) result { return r.get(api) })
		assert.Less(t, r.elapsed(), 12*time.Second)
	})
}

func TestCallsThatGetRetryAfterAreSpreadOut(t *testing.T) {
	for _, code := range []int{429, 403} {
		runWithFakeClock(t, strconv.Itoa(code), func(t *testing.T) {
			r := newClientWithPolicy(t, status(code, "Retry-After", "2").after(ms).until(time.Second, status(200)), fusebox.Policy{})
			assert.Zero(t, runOpenLoop(100, 0, func(int) result { return r.doWithTimeout(5*time.Second, r.request("GET", api, nil)) }))
			retries := r.sent()[100:]
			require.Len(t, retries, 100)
			assert.GreaterOrEqual(t, retries[0], 2*time.Second)
			assert.Greater(t, retries[99]-retries[0], 250*ms)
		})
	}
	runWithFakeClock(t, "503", func(t *testing.T) {
		r := newClientWithPolicy(t, status(503, "Retry-After", "2").after(ms).until(time.Second, status(200)), fusebox.Policy{Breaker: newFixedBreaker(100, time.Second)})
		assert.Zero(t, runOpenLoop(25, 0, func(int) result { return r.get(api) }))
		assert.Len(t, slices.Compact(r.sent()[25:]), 25)
	})
}

func TestAPauseHoldsOnlyTheCallsThatItConcerns(t *testing.T) {
	for name, tt := range map[string]struct {
		url      string
		header   []string
		expected time.Duration
	}{
		"another item":      {url: "items/3", expected: 5 * time.Second},
		"another route":     {url: "health"},
		"another key":       {url: "items/3", header: []string{"X-Api-Key", "b"}},
		"a gateway's user":  {url: "items/3", header: []string{"X-Forwarded-For", "192.0.2.7"}},
		"another partition": {url: "items/3", header: []string{"Model", "small"}},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			rejection := status(429, "Retry-After", "5")
			r := newTestClient(t, respondInSequence(rejection, rejection, status(200)), fusebox.Config{Partition: func(req *http.Request) string { return req.Header.Get("Model") }})
			r.do(r.request("POST", api+"items/1", nil, "X-Api-Key", "a"))
			r.do(r.request("POST", api+"items/2", nil, "X-Api-Key", "a"))
			assert.Equal(t, tt.expected, r.measureCall(r.request("POST", api+tt.url, nil, append([]string{"X-Api-Key", "a"}, tt.header...)...)))
		})
	}
}

func TestQuotasOfOneCredentialAreKeptApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		isExhausted, count := false, 0
		r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
			count++
			remaining := strconv.Itoa(20 - count)
			switch route, _, _ := strings.Cut(req.URL.Path[1:], "/"); {
			case route == "static":
				return status(200)(req)
			case route == "search":
				return status(200, "X-RateLimit-Resource", "search", "X-RateLimit-Remaining", remaining, "X-RateLimit-Reset", "60")(req)
			case isExhausted:
				return exhaustedFor(200, 5*time.Second, "X-RateLimit-Resource", "core")(req)
			}
			return status(200, "X-RateLimit-Resource", "core", "X-RateLimit-Remaining", remaining, "X-RateLimit-Reset", "5")(req)
		}), fusebox.Policy{})
		for _, path := range []string{"repos/a", "users/b", "search/code?q=1", "search/issues?q=2", "static/1", "static/2"} {
			r.do(r.request("POST", api+path, nil))
		}
		isExhausted = true
		r.do(r.request("POST", api+"orgs/c", nil))
		assert.Zero(t, r.measureCall(r.request("POST", api+"search/code?q=3", nil)), "another quota")
		assert.Zero(t, r.measureCall(r.request("POST", api+"static/3", nil)), "no quota")
		assert.Equal(t, 5*time.Second, r.measureCall(r.request("POST", api+"gists/d", nil)))
	})
}

func TestCallsWithinAnAnnouncedQuotaNeverWait(t *testing.T) {
	for style, refill := range map[sim.Style]sim.Refill{sim.GitHub: sim.FixedWindow, sim.IETF: sim.AnchoredWindow, sim.OpenAI: sim.TokenBucket, sim.Anthropic: sim.TokenBucket} {
		runWithFakeClock(t, string(style), func(t *testing.T) {
			r := newClientWithPolicy(t, enforceQuota(&sim.Quota{Style: style, Refill: refill, Limit: 100, Period: time.Minute}), fusebox.Policy{})
			for range 4 {
				for range 3 {
					assert.Zero(t, runOpenLoop(30, 0, func(i int) result { return r.get(fmt.Sprint(api, i)) }))
				}
				time.Sleep(2 * time.Minute)
			}
			assert.Empty(t, r.eventsOf(fusebox.EventHold))
			assert.Zero(t, r.host().Throttle)
		})
	}
}

// The calls are POSTs, since a read would be sent to test the limit.
func TestAWaitForAQuotaEnds(t *testing.T) {
	paused := func(t *testing.T, policy fusebox.Policy) *testClient {
		r := newClientWithPolicy(t, respondInSequence(exhaustedFor(200, 8*time.Second), status(200)), policy)
		r.do(r.request("POST", api, nil))
		return r
	}
	runWithFakeClock(t, "at the reset", func(t *testing.T) {
		r := paused(t, fusebox.Policy{})
		assert.Equal(t, 8*time.Second, r.measureCall(r.request("POST", api, nil)))
		assert.Equal(t, []fusebox.Reason{fusebox.ReasonQuota}, r.reasons(fusebox.EventHold))
	})
	runWithFakeClock(t, "when the call is cancelled", func(t *testing.T) {
		r := paused(t, fusebox.Policy{})
		assert.ErrorContains(t, r.doWithCancelAfter(time.Second, r.request("POST", api, nil)).err, "context canceled")
		assert.Equal(t, time.Second, r.elapsed())
		assert.Len(t, r.sent(), 1)
	})
	runWithFakeClock(t, "before it begins, if the deadline is too near", func(t *testing.T) {
		r := paused(t, fusebox.Policy{})
		assert.Equal(t, ok200, r.doWithTimeout(5*time.Second, r.request("POST", api, nil)))
		assert.Zero(t, r.elapsed())
	})
	runWithFakeClock(t, "before it begins, with a standby", func(t *testing.T) {
		r := newTestClient(t, respondByHost(map[string]responder{"api.test": exhaustedFor(200, 8*time.Second), "": status(200)}),
			fusebox.Config{Hosts: map[string]fusebox.Policy{"api.test": {Failover: []string{"standby.test"}}}})
		r.do(r.request("POST", api, nil))
		assert.Zero(t, r.measureCall(r.request("POST", api, nil)))
		assert.Equal(t, []fusebox.Reason{fusebox.ReasonQuota}, r.reasons(fusebox.EventFailover))
	})
	for name, control := range map[string]func(*testClient) error{
		"by Reset":           func(r *testClient) error { return r.Reset("api.test") },
		"when Pacing is off": func(r *testClient) error { return r.Update(fusebox.Policy{Pacing: fusebox.Off}, nil) },
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := paused(t, fusebox.Policy{})
			time.AfterFunc(time.Second, func() { assert.NoError(t, control(r)) })
			assert.Equal(t, time.Second, r.measureCall(r.request("POST", api, nil)))
		})
	}
}

func TestAHostThatOnlyRejectsShowsAsThrottled(t *testing.T) {
	for name, policy := range map[string]fusebox.Policy{"by default": {}, "in Shadow": {Mode: fusebox.Shadow}, "without Pacing": {Pacing: fusebox.Off}} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newClientWithPolicy(t, status(429), policy)
			for range 50 {
				r.do(r.request("POST", api, nil))
			}
			assert.Zero(t, r.elapsed(), "a mock that never accepts anything causes no wait")
			assert.Equal(t, fusebox.Throttle{Since: r.start}, r.host().Throttle)
			assert.EqualValues(t, 50, r.host().Throttled)
			assert.Len(t, r.eventsOf(fusebox.EventThrottled), 1)

			time.Sleep(time.Minute)
			assert.Zero(t, r.host().Throttle)
		})
	}
}

func TestStatusShowsTheRateAndTheWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, enforceQuota(&sim.Quota{Style: sim.GitHub, Refill: sim.FixedWindow, Limit: 20, Period: 10 * time.Second}), fusebox.Policy{})
		actual := make(chan fusebox.Throttle, 1)
		time.AfterFunc(5*time.Second, func() { actual <- r.host().Throttle })
		assert.Zero(t, runOpenLoop(25, 20*ms, func(int) result { return r.do(r.request("POST", api, nil)) }))
		assert.Equal(t, fusebox.Throttle{Since: r.start.Add(400 * ms), Waiting: 5, PerSecond: 2, Until: r.start.Add(10 * time.Second)}, <-actual)
	})
}

func TestNothingIsPacedInShadowOrWithoutPacing(t *testing.T) {
	for name, policy := range map[string]fusebox.Policy{"Shadow": {Mode: fusebox.Shadow}, "Off": {Pacing: fusebox.Off}} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newClientWithPolicy(t, respondInSequence(status(200), exhaustedFor(429, 5*time.Second, "Retry-After", "5")), policy)
			for range 20 {
				r.do(r.request("POST", api, nil))
			}
			assert.Zero(t, r.elapsed())
		})
	}
}

func TestAHostThatAlwaysRejectsStopsBeingPaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(200).until(time.Second, status(429)), fusebox.Policy{})
		for r.elapsed() < 70*time.Second {
			assert.LessOrEqual(t, r.measureCall(r.request("POST", api, nil)), 2*time.Second)
			time.Sleep(10 * ms)
		}
		assert.Zero(t, r.measureCall(r.request("POST", api, nil)))
	})
}

func TestAMockThatRejectsAfterOneSuccessCausesLittleWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(200), status(429)), fusebox.Policy{})
		for range 100 {
			r.do(r.request("POST", api, nil))
		}
		assert.Less(t, r.elapsed(), 3*time.Second)
	})
}

// newQuotaBatch is workers that share a queue of jobs, at a host with a quota.
func newQuotaBatch(q *sim.Quota, writes float64) sim.Scenario {
	return sim.Scenario{
		Seed: 7, Latency: 80 * ms, ErrorLatency: 5 * ms, NetworkDelay: 10 * ms, Workers: 40, Jobs: 2000, Writes: writes,
		Faults: []sim.Fault{q.Fault(func(c *sim.Call) bool { return c.Tenant == "tenant0" && c.Route == "items0" })},
	}
}

func runWithPolicy(t *testing.T, w sim.Scenario, policy fusebox.Policy) sim.Calls {
	return sim.Run(t, w, func(base http.RoundTripper) http.RoundTripper {
		return fusebox.MustNew(fusebox.Config{Base: base, Policy: policy})
	})
}

func findLastEnd(calls sim.Calls) time.Duration {
	return slices.MaxFunc(calls, func(a, b *sim.Call) int { return int(a.End - b.End) }).End
}

func TestABatchOfPOSTsKeepsToItsQuota(t *testing.T) {
	for _, tt := range []struct {
		style      sim.Style
		refill     sim.Refill
		lost, used float64
	}{
		{sim.RateLimit, sim.SlidingWindow, 0.01, 0.88},
		{sim.IETF, sim.AnchoredWindow, 0.005, 0.95}, {sim.GitHub, sim.FixedWindow, 0.005, 0.95}, {sim.Reddit, sim.FixedWindow, 0.01, 0.9},
		{sim.OpenAI, sim.TokenBucket, 0.005, 0.95}, {sim.OpenAI, sim.FixedWindow, 0.01, 0.95}, {sim.Anthropic, sim.TokenBucket, 0.005, 0.95},
		{sim.RetryAfter, sim.FixedWindow, 0.04, 0.8}, {sim.Bare, sim.TokenBucket, 0.03, 0.95}, {sim.Bare, sim.FixedWindow, 0.04, 0.8},
	} {
		t.Run(fmt.Sprint(tt.style, ", ", tt.refill), func(t *testing.T) {
			calls := runWithPolicy(t, newQuotaBatch(&sim.Quota{Style: tt.style, Refill: tt.refill, Limit: 60, Period: time.Second}, 1), fusebox.Policy{})
			assert.Less(t, calls.Fraction((*sim.Call).Failed), tt.lost)
			assert.Greater(t, float64(len(calls)-len(calls.Lost()))/60/findLastEnd(calls).Seconds(), tt.used)
			assert.Empty(t, calls.Filter((*sim.Call).Duplicated))
		})
	}
}

func TestABatchKeepsToItsQuotaBehindALimit(t *testing.T) {
	for style, refill := range map[sim.Style]sim.Refill{sim.IETF: sim.FixedWindow, sim.OpenAI: sim.TokenBucket, sim.Bare: sim.TokenBucket} {
		w := newQuotaBatch(&sim.Quota{Style: style, Refill: refill, Limit: 60, Period: time.Second}, 1)
		w.Workers = 400
		calls := runWithPolicy(t, w, fusebox.Policy{Limit: &fusebox.Limit{Max: 12}})
		assert.Less(t, calls.Fraction((*sim.Call).Failed), 0.03, style)
		assert.Less(t, findLastEnd(calls), 40*time.Second, style)
	}
}

func TestAKnownRateNeedsNoRejection(t *testing.T) {
	w := newQuotaBatch(&sim.Quota{Style: sim.Bare, Refill: sim.TokenBucket, Limit: 60, Period: time.Second}, 1)
	w.Workers = 200
	calls := runWithPolicy(t, w, fusebox.Policy{Limit: &fusebox.Limit{PerSecond: 60}})
	assert.Empty(t, calls.Lost())
	assert.InDelta(t, 2000.0/60, findLastEnd(calls).Seconds(), 0.5)
}

func TestOtherCallsDoNotWaitForAQuota(t *testing.T) {
	for _, style := range []sim.Style{sim.IETF, sim.RetryAfter, sim.Bare} {
		w := newQuotaBatch(&sim.Quota{Style: style, Refill: sim.FixedWindow, Limit: 20, Period: time.Second}, 0)
		w.Tenants, w.Routes = 2, 2
		others := runWithPolicy(t, w, fusebox.Policy{}).Filter(func(c *sim.Call) bool { return c.Tenant != "tenant0" || c.Route != "items0" })
		assert.Zero(t, others.Fraction((*sim.Call).Delayed), style)
	}
}

func TestRandomRejectionsAreNoQuota(t *testing.T) {
	for _, retryAfter := range []string{"", "1"} {
		calls := runWithPolicy(t, sim.Scenario{
			Seed: 7, Latency: 50 * ms, ErrorLatency: 5 * ms, Rate: 40, Duration: time.Minute, Deadline: 10 * time.Second,
			Faults: []sim.Fault{sim.Flaky(0, 0.15, 429), {OnAttempt: func(v *sim.Attempt) { v.Header.Set("Retry-After", retryAfter) }}},
		}, fusebox.Policy{})
		assert.Less(t, calls.Fraction((*sim.Call).Failed), 0.005)
		assert.Less(t, calls.Fraction(func(c *sim.Call) bool { return c.End-c.Start > 2500*ms }), 0.03)
	}
}

func TestWaitsStayBoundedAtTwiceTheQuota(t *testing.T) {
	for deadline, longest := range map[time.Duration]time.Duration{0: 62 * time.Second, 4 * time.Second: 4 * time.Second} {
		w := newQuotaBatch(&sim.Quota{Style: sim.IETF, Refill: sim.FixedWindow, Limit: 5, Period: time.Second}, 0)
		w.Workers, w.Rate, w.Duration, w.Deadline = 0, 10, 4*time.Minute, deadline
		calls := runWithPolicy(t, w, fusebox.Policy{})
		assert.Empty(t, calls.Filter(func(c *sim.Call) bool { return c.Err != nil || c.End-c.Start > longest }))
		assert.Greater(t, len(calls)-len(calls.Lost()), 5*240*95/100)
	}
}

func TestWaitOutCompletesEveryJob(t *testing.T) {
	policy := fusebox.Policy{
		WaitOut: 2 * time.Hour,
		Resend:  &fusebox.Resend{Statuses: []int{429}},
	}
	hourly := func(style sim.Style) sim.Scenario {
		w := newQuotaBatch(&sim.Quota{Style: style, Refill: sim.FixedWindow, Limit: 500, Period: time.Hour}, 1)
		w.Jobs = 900
		return w
	}
	t.Run("an hour's quota, by headers", func(t *testing.T) {
		calls := runWithPolicy(t, hourly(sim.GitHub), policy)
		assert.Empty(t, calls.Lost())
		assert.Less(t, findLastEnd(calls), time.Hour+5*time.Second)
	})
	for style, rejections := range map[sim.Style]float64{sim.RetryAfter: 50, sim.Bare: 250} {
		t.Run("an hour's quota, by "+string(style), func(t *testing.T) {
			calls := runWithPolicy(t, hourly(style), policy)
			assert.Empty(t, calls.Lost())
			assert.Less(t, (calls.AttemptsPerCall()-1)*900, rejections)
			assert.Less(t, findLastEnd(calls), time.Hour+time.Minute)
		})
	}
	for _, failure := range []sim.Failure{sim.Refuse, 503} {
		t.Run(fmt.Sprint("a four-minute outage by ", failure), func(t *testing.T) {
			calls := runWithPolicy(t, sim.Scenario{Seed: 7, Latency: 80 * ms, ErrorLatency: 5 * ms, Workers: 40, Jobs: 2000, Faults: []sim.Fault{sim.Down(time.Second, 4*time.Minute, failure)}}, policy)
			assert.Empty(t, calls.Lost())
			assert.Less(t, (calls.AttemptsPerCall()-1)*2000, 400.0, "attempts during the outage")
			assert.Less(t, findLastEnd(calls), 5*time.Minute)
		})
	}
	runWithFakeClock(t, "until it is cancelled", func(t *testing.T) {
		r := newClientWithPolicy(t, exhaustedFor(429, time.Hour), policy)
		assert.Equal(t, 2, runOpenLoop(2, time.Second, func(int) result { return r.doWithCancelAfter(time.Minute, r.request("GET", api, nil)) }))
		assert.Equal(t, time.Minute+time.Second, r.elapsed())
		assert.Len(t, r.sent(), 1)
	})
	runWithFakeClock(t, "but no longer than it says", func(t *testing.T) {
		r := newClientWithPolicy(t, status(429), fusebox.Policy{WaitOut: 5 * time.Minute})
		assert.Equal(t, 10, runOpenLoop(10, 0, func(int) result { return r.get(api) }))
		assert.InDelta(t, 300, r.elapsed().Seconds(), 15)
	})
}

func TestTenThousandCallsWaitForOneQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: enforceQuota(&sim.Quota{Style: sim.OpenAI, Refill: sim.TokenBucket, Limit: 250, Period: time.Second})})}
		post, start := func(int) result { return readResult(client.Post(api, "", nil)) }, time.Now()
		post(0)
		assert.Less(t, runOpenLoop(10_000, 0, post), 10)
		assert.InDelta(t, 39, time.Since(start).Seconds(), 1)
	})
}

func TestManyCredentialsTakeBoundedMemoryAndKeepAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: respondInSequence(exhaustedFor(200, 5*time.Second), status(200, "RateLimit", `"a";r=9;t=60`))})}
		call := func(user int) {
			req, _ := http.NewRequest("POST", api, nil)
			req.Header.Set("Authorization", strconv.Itoa(user))
			readResult(client.Do(req))
		}
		before, start := measureLiveHeap(), time.Now()
		for user := range 100_000 {
			call(user)
		}
		assert.Less(t, measureLiveHeap()-before, 5<<20)
		call(0)
		assert.Equal(t, 5*time.Second, time.Since(start))

		time.Sleep(10 * time.Minute)
		call(0)
		assert.Less(t, measureLiveHeap()-before, 1<<20, "quotas that are no longer used are forgotten")
		runtime.KeepAlive(client)
	})
}

func TestABatchKeepsToAQuotaOfTokens(t *testing.T) {
	tokens := &sim.Quota{Style: sim.Bare, Refill: sim.TokenBucket, Limit: 3000, Period: time.Minute}
	w := newQuotaBatch(&sim.Quota{Style: sim.OpenAI, Refill: sim.TokenBucket, Limit: 10_000, Period: time.Minute}, 1)
	w.Latency, w.Faults = 300*ms, append(w.Faults, sim.Fault{OnAttempt: func(v *sim.Attempt) {
		for range 1 + v.Call.ID%9 { // five on average
			if tokens.Admit(time.Now(), http.Header{}) != 200 {
				v.Fail(429)
				v.Header.Set("retry-after-ms", "150")
			}
		}
	}})
	calls := runWithPolicy(t, w, fusebox.Policy{Resend: &fusebox.Resend{Statuses: []int{429}}})
	assert.Empty(t, calls.Lost())
	assert.Less(t, calls.AttemptsPerCall(), 1.05)
	assert.Less(t, findLastEnd(calls), 155*time.Second, "140 s at best")
}

func TestEightTransportsShareAQuota(t *testing.T) {
	for style, refill := range map[sim.Style]sim.Refill{sim.OpenAI: sim.TokenBucket, sim.GitHub: sim.FixedWindow} {
		w := newQuotaBatch(&sim.Quota{Style: style, Refill: refill, Limit: 60, Period: time.Second}, 0)
		w.Clients = 8
		calls := runWithPolicy(t, w, fusebox.Policy{})
		assert.Less(t, calls.Fraction((*sim.Call).Failed), 0.01, style)
		assert.Less(t, calls.AttemptsPerCall(), 1.2, style)
		assert.Less(t, findLastEnd(calls), 42*time.Second, style)
	}
}

func TestARejectionThatArrivesAfterTheResetCostsNoWindow(t *testing.T) {
	w := newQuotaBatch(&sim.Quota{Style: sim.GitHub, Refill: sim.FixedWindow, Limit: 30, Period: time.Second}, 1)
	w.Jobs, w.Faults = 600, append(w.Faults, sim.Fault{OnAttempt: func(v *sim.Attempt) {
		if v.Status != 200 {
			v.Latency = 1100 * ms
		}
	}})
	assert.Less(t, findLastEnd(runWithPolicy(t, w, fusebox.Policy{})), 28*time.Second, "20 s at best")
}

func TestSpreadingRetriesAddsNothingBeyondMaxRetryAfterOrWithoutPacing(t *testing.T) {
	for name, policy := range map[string]fusebox.Policy{
		"MaxRetryAfter": {MaxRetryAfter: 4 * time.Second}, "Shadow": {Mode: fusebox.Shadow}, "Off": {Pacing: fusebox.Off},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			policy.Breaker = newFixedBreaker(100, time.Second)
			r := newClientWithPolicy(t, status(503, "Retry-After", "4").after(ms).until(time.Second, status(200)), policy)
			assert.Zero(t, runOpenLoop(25, 0, func(int) result { return r.get(api) }))
			assert.Equal(t, 4*time.Second+ms, r.elapsed())
		})
	}
}

func TestASeriesOfShortPausesIsBoundedAsOne(t *testing.T) {
	runWithFakeClock(t, "without a deadline", func(t *testing.T) {
		r := newClientWithPolicy(t, healthy.until(2*time.Second, status(429, "Retry-After", "1")), fusebox.Policy{})
		runOpenLoop(600, 50*ms, func(int) result {
			got, duration := measureCall(func() result { return r.get(api) })
			assert.Less(t, duration, 20*time.Second)
			return got
		})
	})
}

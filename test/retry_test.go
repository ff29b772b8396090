package test

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
)

func TestOnlyWhatIsSafeIsRetried(t *testing.T) {
	faults := map[string]responder{
		"500": status(500), "429": status(429), "reset": failure(errReset), "bare dial error": failure(errRefused),
		"504": status(504), "timeout": hang, "base's timeout": failure(os.ErrDeadlineExceeded),
	}
	both := &fusebox.Resend{Methods: []string{"PUT", "DELETE"}}
	const always, after429, unlessLate, never = "always", "after a 429", "unless it may land late", "never"
	for _, tt := range []struct {
		expected, method string
		header           []string
		resend           *fusebox.Resend
		mark             func(context.Context) context.Context
	}{
		{expected: always, method: "GET"},
		{expected: always, method: "HEAD"},
		{expected: always, method: "OPTIONS"},
		{expected: always, method: "TRACE"},
		{expected: always, method: "QUERY"},
		{expected: always, method: "GET", header: []string{"If-None-Match", "*"}},
		{expected: always, method: "POST", header: []string{"Idempotency-Key", "k"}},
		{expected: always, method: "PATCH", header: []string{"x-idempotency-key", "k"}},
		{expected: always, method: "POST", mark: fusebox.Idempotent},
		{expected: unlessLate, method: "PUT", resend: &fusebox.Resend{Methods: []string{" put"}}},
		{expected: after429, method: "PUT"},
		{expected: after429, method: "DELETE"},
		{expected: never, method: "POST"},
		{expected: never, method: "POST", resend: both},
		{expected: after429, method: "POST", resend: &fusebox.Resend{Statuses: []int{429, 529}}},
		{expected: never, method: "PATCH"},
		{expected: never, method: "LOCK"},
		{expected: never, method: "POST", header: []string{"Idempotency-Key", " "}},
		{expected: after429, resend: both, method: "PUT", header: []string{"If-None-Match", "*"}},
		{expected: after429, resend: both, method: "PUT", header: []string{"if-match", `"v1"`}},
		{expected: after429, resend: both, method: "DELETE", header: []string{"If-Unmodified-Since", "x"}},
		{expected: never, method: "GET", mark: fusebox.NoRetry},
	} {
		for fault, base := range faults {
			runWithFakeClock(t, fmt.Sprint(tt.method, tt.header, " ", fault), func(t *testing.T) {
				r := newClientWithPolicy(t, respondInSequence(base, status(200)), fusebox.Policy{AttemptTimeout: time.Second, Resend: tt.resend})
				req := r.request(tt.method, api, strings.NewReader("data"), tt.header...)
				if tt.mark != nil {
					req = req.WithContext(tt.mark(req.Context()))
				}
				late := fault == "504" || strings.Contains(fault, "timeout")
				assert.Equal(t, tt.expected == always || tt.expected == unlessLate && !late || tt.expected == after429 && fault == "429", r.do(req).code == 200)
			})
		}
	}
}

func TestRetryAfter(t *testing.T) {
	const noRetry = 0
	for _, tt := range []struct {
		header   []string
		max      time.Duration
		expected time.Duration
	}{
		{header: []string{"Retry-After", "3"}, expected: 3 * time.Second},
		{header: []string{"Retry-After", " 010 "}, expected: 10 * time.Second},
		{header: []string{"Retry-After", "Sat, 01 Jan 2000 00:00:04 GMT"}, expected: 4 * time.Second},
		{header: []string{"Retry-After", "saturday, 01-jan-00 00:00:04 gmt"}, expected: 4 * time.Second},
		{header: []string{"Retry-After", "Sat Jan  1 00:00:04 2000"}, expected: 4 * time.Second},
		{
			header:   []string{"Retry-After", "Mon, 03 Jan 2000 00:00:05 GMT", "Date", "Mon, 03 Jan 2000 00:00:00 GMT"},
			expected: 5 * time.Second,
		},
		{header: []string{"Retry-After", "0"}, expected: time.Second},
		{header: []string{"Retry-After", "-5"}, expected: time.Second},
		{header: []string{"Retry-After", "soon"}, expected: time.Second},
		{header: []string{"Retry-After", "Fri, 31 Dec 1999 00:00:00 GMT"}, expected: time.Second},
		{header: []string{"Retry-After", "3600"}, expected: noRetry},
		{header: []string{"Retry-After", "99999999999999999999999"}, expected: noRetry},
		{header: []string{"Retry-After", "3600"}, max: fusebox.Off, expected: time.Hour},
	} {
		runWithFakeClock(t, tt.header[1], func(t *testing.T) {
			r := newClientWithPolicy(t, respondInSequence(status(429, tt.header...), status(200)), fusebox.Policy{Backoff: second, MaxRetryAfter: tt.max})
			assert.Equal(t, tt.expected != noRetry, r.get(api).code == 200)
			assert.Equal(t, tt.expected, r.elapsed())
		})
	}
}

func TestNoWaitIsBegunThatWouldPassTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(503), status(503), status(200).after(600*ms), status(503)), fusebox.Policy{Backoff: second})
		assert.Equal(t, result{code: 503, body: "Service Unavailable"}, r.doWithTimeout(1500*ms, r.request("GET", api, nil)))
		assert.Equal(t, time.Second, r.elapsed())

		r.get(api)
		assert.Equal(t, 503, r.doWithTimeout(1500*ms, r.request("GET", api, nil)).code)
		assert.Len(t, r.sent(), 4, "the host needs longer than would be left")
		assert.Equal(t, []fusebox.Reason{fusebox.ReasonDeadline, fusebox.ReasonDeadline}, r.reasons(fusebox.EventRetryWithheld))
	})
}

func TestCancellingEndsAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(503), fusebox.Policy{Backoff: second, Breaker: &breaker.Config{FailureThreshold: 1}})
		for _, subject := range []string{"a retry", "an open circuit"} {
			err := r.doWithCancelAfter(20*ms, r.request("GET", api, nil)).err
			assert.ErrorIs(t, err, context.Canceled)
			assert.ErrorContains(t, err, "after waiting 20ms for "+subject)
		}
		assert.Equal(t, 40*ms, r.elapsed())
		time.Sleep(time.Minute)
		assert.Len(t, r.sent(), 1)
	})
}

func TestTheResponseSurvivesARetryThatIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(503), fusebox.Policy{Backoff: second})
		time.AfterFunc(500*ms, func() { assert.NoError(t, r.ForceOpen("api.test", time.Hour)) })
		assert.Equal(t, result{code: 503, body: "Service Unavailable"}, r.get(api))
		assert.Equal(t, []fusebox.Reason{fusebox.ReasonOpen}, r.reasons(fusebox.EventRetryWithheld))
	})
}

func TestBudget(t *testing.T) {
	neverOpens := &breaker.Config{FailureThreshold: 1 << 30}
	// load returns the attempts per call when the first few of each call fail.
	load := func(t *testing.T, budget float64, failures int) float64 {
		r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
			if fusebox.AttemptNumber(req.Context()) <= failures {
				return status(500)(req)
			}
			return status(200)(req)
		}), fusebox.Policy{RetryBudget: budget, Breaker: neverOpens, Backoff: fastBackoff})
		runOpenLoop(2000, ms, func(int) result { return r.get(api) })
		return float64(len(r.sent())) / 2000
	}
	runWithFakeClock(t, "caps the load", func(t *testing.T) { assert.InDelta(t, 1.215, load(t, 0.2, 1), 0.015) })
	runWithFakeClock(t, "stops retries that do not help", func(t *testing.T) { assert.InDelta(t, 1.015, load(t, 0, 4), 0.015) })
	runWithFakeClock(t, "can be lifted", func(t *testing.T) { assert.InDelta(t, 4, load(t, fusebox.Off, 4), 0) })
	runWithFakeClock(t, "is per host and comes back", func(t *testing.T) {
		r := newClientWithPolicy(t, respondByHost(map[string]responder{
			"api.test": status(500).until(time.Minute, respondInSequence(status(500), status(200))),
			"":         respondInSequence(status(500), status(200)),
		}), fusebox.Policy{Breaker: neverOpens, Backoff: fastBackoff})
		runOpenLoop(500, ms, func(int) result { return r.get(api) })
		assert.Zero(t, r.host().Budget)
		assert.Equal(t, ok200, r.get("https://b.test"))
		time.Sleep(time.Minute)
		assert.Equal(t, ok200, r.get(api))
	})
}

func TestALiftedBudgetRunsUpNoDebt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(503), status(200)), fastRetryPolicy)
		r.get(api)
		assert.NoError(t, r.Update(fusebox.Policy{RetryBudget: fusebox.Off}, nil))
		runOpenLoop(100, 0, func(int) result { return r.get(api) })
		assert.Equal(t, 29, r.host().Budget)
	})
}

// Under synctest, timers that are due at once would crash the race detector.
func TestManyRetriesWithoutAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(408), fusebox.Policy{Backoff: backoff.Decay{}, RetryBudget: fusebox.Off})
		runOpenLoop(5000, 0, func(int) result { return r.get(api) })
		assert.Len(t, r.sent(), 4*5000)
		assert.Zero(t, r.elapsed())
	})
}

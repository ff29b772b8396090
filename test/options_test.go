package test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
)

func (r *testClient) doWithOptions(method string, options fusebox.RequestOptions) result {
	return r.do(r.request(method, api, nil).WithContext(fusebox.WithRequestOptions(r.Context(), options)))
}

func TestMaxWaitBoundsEveryKindOfWait(t *testing.T) {
	occupySlot := func(r *testClient) {
		go r.get(api)
		synctest.Wait()
	}
	sendWrite := func(r *testClient) { r.do(r.request("POST", api, nil)) }
	for name, c := range map[string]struct {
		host           func() responder
		policy         fusebox.Policy
		prepare        func(*testClient)
		method         string
		expectedWait   time.Duration
		expectedStatus int
		expectedErr    error
	}{
		"backoff":     {host: func() responder { return status(503) }, policy: fusebox.Policy{Backoff: second}, expectedWait: time.Second, expectedStatus: 503},
		"Retry-After": {host: func() responder { return status(503, "Retry-After", "2") }, expectedStatus: 503},
		"WaitOut": {
			host: func() responder { return status(503) }, policy: fusebox.Policy{WaitOut: time.Hour, Breaker: newFixedBreaker(1, time.Hour)},
			prepare: sendWrite, expectedWait: 1500 * ms, expectedErr: fusebox.ErrCircuitOpen,
		},
		"a configured Limit": {
			host: func() responder { return hang }, policy: fusebox.Policy{Limit: &fusebox.Limit{Max: 1}},
			prepare: occupySlot, expectedWait: 1500 * ms, expectedErr: fusebox.ErrOverloaded,
		},
		"an inferred rate limit": {host: func() responder { return exhaustedFor(200, 8*time.Second) }, prepare: sendWrite, method: "POST", expectedStatus: 200},
	} {
		for _, maxWait := range []time.Duration{1500 * ms, fusebox.NoWait} {
			runWithFakeClock(t, fmt.Sprint(name, maxWait), func(t *testing.T) {
				c.policy.MaxWait = maxWait
				r := newClientWithPolicy(t, c.host(), c.policy)
				if c.prepare != nil {
					c.prepare(r)
				}
				got := r.do(r.request(c.method, api, nil))
				assert.Equal(t, c.expectedStatus, got.code)
				assert.ErrorIs(t, got.err, c.expectedErr)
				assert.Equal(t, max(min(c.expectedWait, maxWait), 0), r.elapsed())
				if c.expectedErr != nil && maxWait > 0 {
					assert.ErrorContains(t, got.err, "after waiting 1.5s")
				}
			})
		}
	}
}

func TestNoWaitAllowsARetryThatNeedsNoDelay(t *testing.T) {
	r := newClientWithPolicy(t, respondInSequence(status(503), status(200)), fusebox.Policy{MaxWait: fusebox.NoWait, Backoff: backoff.Decay{}})
	assert.Equal(t, ok200, r.get(api))
}

func TestAnOptionalDependencyFailsFastWithOneSetting(t *testing.T) {
	for name, dead := range map[string]responder{"503": status(503), "refused": closedPort} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newTestClient(t, respondInSequence(status(200), dead), fusebox.Config{
				Policy: fusebox.Policy{MaxWait: fusebox.NoWait},
				Hosts:  map[string]fusebox.Policy{"api.test": {Breaker: &breaker.Config{SlowCall: time.Second}}},
			})
			runOpenLoop(500, 10*ms, func(int) result {
				got, duration := measureCall(func() result { return r.doWithTimeout(time.Second, r.request("GET", api, nil)) })
				assert.Zero(t, duration)
				return got
			})
			assert.Greater(t, r.host().Rejections, uint64(400))
		})
	}
}

func TestRequestOptionsOverrideThePolicyForTheirCallsOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, hang, fusebox.Policy{MaxAttempts: 2, AttemptTimeout: time.Minute, Backoff: second, Breaker: newFixedBreaker(99, time.Hour)})
		outer := fusebox.WithRequestOptions(t.Context(), fusebox.RequestOptions{AttemptTimeout: time.Second, MaxAttempts: 9})
		inner := fusebox.WithRequestOptions(outer, fusebox.RequestOptions{MaxAttempts: 3})
		assert.ErrorContains(t, r.do(r.request("GET", api, nil).WithContext(inner)).err, "RequestOptions.AttemptTimeout")
		assert.Equal(t, 5*time.Second, r.elapsed())

		assert.Equal(t, time.Second, r.measureCall(r.request("POST", api, nil).WithContext(inner)), "a write is not repeated")
		assert.Equal(t, 2*time.Minute+time.Second, r.measureCall(r.request("GET", api, nil)))
	})
}

func TestInvalidRequestOptionsFailTheCallUnsent(t *testing.T) {
	for expected, options := range map[string]fusebox.RequestOptions{
		"RequestOptions.MaxAttempts is -1":     {MaxAttempts: -1},
		"RequestOptions.AttemptTimeout is -1s": {AttemptTimeout: -time.Second},
		"RequestOptions.MaxWait is -1s":        {MaxWait: -time.Second},
		"use NoWait":                           {MaxWait: fusebox.Off},
		"RequestOptions.Priority is 7":         {Priority: 7},
	} {
		r, body := newTestClient(t, status(200), fusebox.Config{}), &closeCountingBody{Reader: strings.NewReader("x")}
		assert.ErrorContains(t, r.do(r.request("POST", api, body).WithContext(fusebox.WithRequestOptions(t.Context(), options))).err, expected)
		assert.Empty(t, r.sent())
		body.requireClosedOnce(t)
	}
}

func TestHigherPrioritiesLeaveTheQueueFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(200).after(time.Second), fusebox.Policy{Limit: &fusebox.Limit{Max: 1}})
		priorities := []fusebox.Priority{fusebox.PriorityLow, fusebox.PriorityLow, fusebox.PriorityNormal, fusebox.PriorityHigh}
		endTimes := make([]time.Duration, len(priorities))
		runOpenLoop(len(priorities), ms, func(i int) result {
			defer func() { endTimes[i] = r.elapsed() / time.Second }()
			return r.doWithOptions("GET", fusebox.RequestOptions{Priority: priorities[i]})
		})
		assert.Equal(t, []time.Duration{1, 4, 3, 2}, endTimes)
	})
}

func TestOnEventExplainsOneCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := fusebox.MustNew(fusebox.Config{Base: respondInSequence(status(503, "Retry-After", "8").after(time.Second), status(200))})
		r := &testClient{T: t, client: &http.Client{Transport: transport}}
		var events []string
		r.doWithOptions("GET", fusebox.RequestOptions{OnEvent: func(e fusebox.Event) {
			events = append(events, fmt.Sprint(e.Kind, " ", e.StatusCode, e.Duration, e.WaitDuration))
		}})
		r.get(api)
		assert.Equal(t, []string{"attempt 503 1s 0s", "retry 0 8s 0s", "attempt 200 0s 0s", "call_end 200 9s 8s"}, events)
	})
}

func TestAContextErrorAfterAWaitKeepsItsMeaning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(503), fusebox.Policy{Backoff: second})
		cause := errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(500*ms, func() { cancel(cause) })
		err := r.do(r.request("GET", api, nil).WithContext(ctx)).err
		assert.ErrorIs(t, err, cause)
		assert.False(t, os.IsTimeout(err))
	})
}

// newTier returns a service that calls next, and answers 502 if that fails.
func newTier(next responder) responder {
	client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: next})}
	handler := fusebox.WrapHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		req, _ := http.NewRequestWithContext(r.Context(), "GET", api, nil)
		if readResult(client.Do(req)).code != 200 {
			http.Error(w, "upstream failed", http.StatusBadGateway)
		}
	}))
	return func(req *http.Request) (*http.Response, error) {
		// A server's context has none of its client's values.
		ctx, cancel := context.WithCancel(context.WithValue(context.Background(), http.ServerContextKey, new(http.Server)))
		defer cancel()
		recorder := httptest.NewRecorder()
		handler.ServeHTTP(recorder, req.WithContext(ctx))
		return recorder.Result(), nil
	}
}

func TestOnlyTheTierNextToTheFaultRetries(t *testing.T) {
	for name, c := range map[string]struct {
		dead             responder
		expectedRequests int32
	}{"500": {status(500), 4}, "refused": {closedPort, 0}} {
		runWithFakeClock(t, name, func(t *testing.T) {
			var requestCount atomic.Int32
			r := newTestClient(t, newTier(newTier(respondInSequence(status(200), func(req *http.Request) (*http.Response, error) {
				resp, err := c.dead(req)
				if err == nil {
					requestCount.Add(1)
				}
				return resp, err
			}))), fusebox.Config{})
			require.Equal(t, 200, r.get(api).code)
			assert.Equal(t, 502, r.get(api).code)
			assert.Equal(t, c.expectedRequests, requestCount.Load())
			assert.Len(t, r.sent(), 2)
			assert.LessOrEqual(t, r.elapsed(), 3*time.Second)
		})
	}
}

func TestWrapHandlerAdvisesOnlyAfterAFinalFailure(t *testing.T) {
	for name, c := range map[string]struct {
		host     responder
		policy   fusebox.Policy
		status   int
		expected string
	}{
		"after retries":        {host: status(503), status: 500, expected: "false"},
		"at an open circuit":   {host: status(503), policy: fusebox.Policy{Breaker: newFixedBreaker(1, time.Hour)}, status: 503, expected: "false"},
		"a success":            {host: status(200), status: 500},
		"the handler recovers": {host: status(503), status: 200},
		"no retry was allowed": {host: status(503), policy: fusebox.Policy{MaxAttempts: 1}, status: 500},
		"a limit rejected it":  {host: status(200), policy: fusebox.Policy{MaxWait: fusebox.NoWait, Limit: &fusebox.Limit{PerSecond: 1}}, status: 503},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r, recorder := newClientWithPolicy(t, c.host, c.policy), httptest.NewRecorder()
			fusebox.WrapHandler(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				for range 2 {
					r.do(r.request("GET", api, nil).WithContext(req.Context()))
				}
				w.WriteHeader(c.status)
			})).ServeHTTP(recorder, httptest.NewRequest("GET", "/", nil))
			assert.Equal(t, c.expected, recorder.Header().Get("X-Should-Retry"))
		})
	}
}

func TestWrapHandlerKeepsTheWritersAbilities(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		received := make(chan struct{})
		handler := fusebox.WrapHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			hijacker, canHijack := w.(http.Hijacker)
			assert.Equal(t, r.ProtoMajor == 1, canHijack)
			assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)))
			_, _ = io.WriteString(w, "first\n")
			w.(http.Flusher).Flush()
			<-received
			if canHijack {
				conn, _, err := hijacker.Hijack()
				assert.NoError(t, err)
				_ = conn.Close()
			}
		}))
		s := serve(func(_ int, w http.ResponseWriter, r *http.Request) { handler.ServeHTTP(w, r) })
		resp, err := s.Client().Get(s.URL)
		require.NoError(t, err)
		defer resp.Body.Close()
		line, _ := bufio.NewReader(resp.Body).ReadString('\n')
		close(received)
		assert.Equal(t, "first\n", line)
		_, err = io.ReadAll(resp.Body)
		assert.Equal(t, resp.ProtoMajor == 1, err != nil, "a hijacked connection ends without its last chunk")
	})
}

func TestClassifyCanDeclareARateLimit(t *testing.T) {
	for method, expected := range map[string][]time.Duration{"GET": {0, 5 * time.Second}, "POST": {0}} {
		runWithFakeClock(t, method, func(t *testing.T) {
			r := newTestClient(t, respondInSequence(status(403), status(200)), fusebox.Config{
				Classify: func(_ *http.Request, resp *http.Response, _ error, v fusebox.Verdict) fusebox.Verdict {
					if resp.StatusCode == http.StatusForbidden {
						v.Throttled, v.RetryAfter = true, 5*time.Second
					}
					return v
				},
			})
			r.do(r.request(method, api, nil))
			assert.True(t, slices.Equal(expected, r.sent()), r.sent())
			assert.EqualValues(t, 1, r.host().Throttled)
			assert.EqualValues(t, len(expected)-1, r.host().Successes)
		})
	}
}

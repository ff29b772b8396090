package test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

// ambiguousFailures are failures after which the write may still be applied.
var ambiguousFailures = map[string]func(http.ResponseWriter){
	"503":     func(w http.ResponseWriter) { w.WriteHeader(503) },
	"502":     func(w http.ResponseWriter) { w.WriteHeader(502) },
	"dropped": func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
}

func TestAWriteThatMayStillBeRunningReportsItsFailure(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		for name, fail := range ambiguousFailures {
			for _, call := range []string{"PUT /kv/a", "PUT /kv/a?cas=0", "PUT /session/create", "DELETE /kv/a", "PATCH /kv/a"} {
				s := serve(func(hit int, w http.ResponseWriter, _ *http.Request) {
					if hit == 1 {
						fail(w)
					}
				})
				method, path, _ := strings.Cut(call, " ")
				r := newTestClient(t, nil, fusebox.Config{Base: s.base})
				assert.NotEqual(t, 200, r.do(r.request(method, s.URL+path, strings.NewReader("v1"))).code, "%s, %s", call, name)
				assert.EqualValues(t, 1, s.requestCount.Load())
				assert.Equal(t, []fusebox.Reason{fusebox.ReasonUnsafe}, r.reasons(fusebox.EventRetryWithheld))
			}
		}
	})
}

func TestAKeyedWriteIsRetriedOnlyWhereItWent(t *testing.T) {
	charge := func(r *testClient) result {
		return r.do(r.request("POST", api, strings.NewReader("charge"), "Idempotency-Key", "k"))
	}
	for name, fault := range map[string]responder{"503": status(503), "reset": failure(errReset)} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newTestClient(t, respondByHost(map[string]responder{"api.test": respondInSequence(fault, closedPort, respondWithHostName), "": respondWithHostName}), newFailoverConfig("eu.test"))
			assert.Equal(t, "https://api.test", charge(r).body, "also after an attempt that was unsent")
		})
		runWithFakeClock(t, name+", which opens the circuit", func(t *testing.T) {
			config := newFailoverConfig("eu.test")
			config.Policy.Breaker = newFixedBreaker(1, time.Hour)
			r := newTestClient(t, respondByHost(map[string]responder{"api.test": fault, "": respondWithHostName}), config)
			assert.NotEqual(t, 200, charge(r).code)
			assert.Len(t, r.sent(), 1)
		})
		runWithFakeClock(t, name+" at the standby", func(t *testing.T) {
			r := newTestClient(t, respondByHost(map[string]responder{"api.test": respondInSequence(closedPort, respondWithHostName), "": respondInSequence(fault, respondWithHostName)}), newFailoverConfig("eu.test"))
			assert.Equal(t, "https://eu.test", charge(r).body)
		})
	}
}

func TestAKeyedRetryThatMeetsItsOwnFirstAttemptIsTriedAgain(t *testing.T) {
	for name, tt := range map[string]struct {
		base     responder
		header   []string
		expected int
	}{
		"it is still running":    {respondInSequence(failure(errReset), status(409), status(409), status(200)), []string{"Idempotency-Key", "k"}, 200},
		"there was no first":     {respondInSequence(status(409), status(200)), []string{"Idempotency-Key", "k"}, 409},
		"the first was unsent":   {respondInSequence(closedPort, status(409), status(200)), []string{"Idempotency-Key", "k"}, 409},
		"the host says it is so": {respondInSequence(status(503), status(409, "Stripe-Should-Retry", "false"), status(200)), []string{"Idempotency-Key", "k"}, 409},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newTestClient(t, tt.base, fusebox.Config{})
			assert.Equal(t, tt.expected, r.do(r.request("POST", api, strings.NewReader("charge"), tt.header...)).code)
			assert.LessOrEqual(t, int(r.host().Failures), 1, "a 409 is no failure")
		})
	}
}

func TestTheHostsAdviceOnRetryingIsFollowed(t *testing.T) {
	for _, header := range []string{"X-Should-Retry", "Stripe-Should-Retry"} {
		for _, tt := range []struct {
			method, advice string
			code, sent     int
		}{
			{"GET", "false", 500, 1}, {"GET", " False", 429, 1}, {"GET", "maybe", 500, 4},
			{"GET", "true", 400, 4}, {"GET", "true", 200, 1}, {"POST", "true", 500, 1},
		} {
			runWithFakeClock(t, fmt.Sprint(header, tt), func(t *testing.T) {
				r := newTestClient(t, status(tt.code, header, tt.advice), fusebox.Config{})
				assert.Equal(t, tt.code, r.do(r.request(tt.method, api, nil)).code)
				assert.Len(t, r.sent(), tt.sent)
			})
		}
	}
	runWithFakeClock(t, "false forbids a failover too", func(t *testing.T) {
		r := newTestClient(t, status(500, "X-Should-Retry", "false"), newFailoverConfig("eu.test"))
		r.get(api)
		assert.Len(t, r.sent(), 1)
	})
}

func TestAWriteIsSentAgainAfterAStatusThatSaysNothingWasDone(t *testing.T) {
	for code, expected := range map[int]int{421: 200, 425: 200, 423: 200, 529: 200, 408: 408, 429: 429, 503: 503} {
		runWithFakeClock(t, fmt.Sprint(code), func(t *testing.T) {
			r := newTestClient(t, respondInSequence(status(code), status(200)), fusebox.Config{
				Policy: fusebox.Policy{Resend: &fusebox.Resend{Statuses: []int{423, 529}}},
				Hosts:  map[string]fusebox.Policy{"api.test": {MaxAttempts: 2}}, // it inherits
			})
			assert.Equal(t, expected, r.do(r.request("POST", api, strings.NewReader("order"))).code)
		})
	}
}

func TestActivatedHTTPMockReplacesTheDefaultBase(t *testing.T) {
	s := server(t, false)(func(int, http.ResponseWriter, *http.Request) {})
	before, ownBase := newTestClient(t, nil, fusebox.Config{Policy: fastRetryPolicy}), newTestClient(t, nil, fusebox.Config{Base: s.base})
	require.Equal(t, 200, before.get(s.URL).code)

	httpmock.Activate(t)
	after := newTestClient(t, nil, fusebox.Config{Policy: fastRetryPolicy})
	for _, r := range []*testClient{before, after} {
		httpmock.RegisterResponder("DELETE", s.URL, httpmock.NewStringResponder(200, "mock"))
		httpmock.RegisterResponder("GET", s.URL, httpmock.NewStringResponder(503, "").Then(httpmock.NewStringResponder(200, "retried")))
		assert.Equal(t, "mock", r.do(r.request("DELETE", s.URL, nil)).body)
		assert.Equal(t, "retried", r.get(s.URL).body)
		assert.ErrorContains(t, r.do(r.request("POST", s.URL, nil)).err, "no responder found")
	}
	assert.EqualValues(t, 1, s.requestCount.Load())
	assert.Equal(t, result{code: 200}, ownBase.get(s.URL), "a Base is used as it is")

	httpmock.Deactivate()
	assert.Equal(t, result{code: 200}, after.get(s.URL))
}

func TestActivateNonDefaultReplacesFusebox(t *testing.T) {
	r := newTestClient(t, nil, fusebox.Config{})
	httpmock.ActivateNonDefault(r.client)
	defer httpmock.DeactivateAndReset()
	httpmock.RegisterResponder("GET", api, httpmock.NewStringResponder(503, ""))
	assert.Equal(t, 503, r.get(api).code)
	assert.Empty(t, r.Status())
}

func TestWritesBesideAHealthyStandbyAreNotSpentAsProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, respondByHost(map[string]responder{"api.test": status(503).until(time.Minute, respondWithHostName), "": respondWithHostName}), newFailoverConfig("eu.test"))
		var primary atomic.Int32
		post := func(int) result {
			got := r.do(r.request("POST", api, strings.NewReader("order")))
			if got.body == "https://api.test" {
				primary.Add(1)
			}
			return got
		}
		assert.LessOrEqual(t, runOpenLoop(60, time.Second, post), 12, "five open the circuit, and a few probe it")
		assert.Zero(t, runOpenLoop(180, time.Second, post))
		assert.Greater(t, int(primary.Load()), 100, "the primary has its traffic back")
	})
}

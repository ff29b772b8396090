package test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
)

func TestRetriesWaitLongerEachTimeAndEndWithTheLastResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := httpmock.NewMockTransport()
		mock.RegisterResponder("GET", api, httpmock.NewStringResponder(503, "down for repairs"))
		r := newClientWithPolicy(t, mock, fusebox.Policy{Backoff: backoff.Decay{Base: 50 * ms}})
		assert.Equal(t, result{code: 503, body: "down for repairs"}, r.get(api))
		assert.Equal(t, []time.Duration{0, 100 * ms, 300 * ms, 700 * ms}, r.sent())
		assert.Equal(t, 700*ms, r.elapsed(), "no last sleep")
	})
}

func TestEachHostHasItsOwnCircuit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := httpmock.NewMockTransport()
		mock.RegisterResponder("GET", api, httpmock.NewStringResponder(503, "down"))
		mock.RegisterNoResponder(httpmock.NewStringResponder(200, "OK"))
		r := newClientWithPolicy(t, mock, fusebox.Policy{MaxAttempts: 5, Backoff: second, Breaker: newFixedBreaker(2, time.Minute)})

		assert.Equal(t, result{code: 503, body: "down"}, r.get(api), "it was sent, so it is no rejection")
		assert.Len(t, r.sent(), 2)
		assert.Equal(t, time.Second, r.elapsed(), "no wait for a retry that the circuit would refuse")

		err := r.get("https://user:secret@API.test.:443/path").err
		var open *fusebox.OpenError
		require.ErrorAs(t, err, &open)
		assert.Equal(t, fusebox.OpenError{Host: "api.test:443", RetryAt: time.Now().Add(time.Minute)}, *open)
		assert.EqualError(t, open, "fusebox: circuit open for api.test:443")
		assert.False(t, os.IsTimeout(err))
		assert.False(t, open.RetryableError())
		assert.Equal(t, "circuit_open", open.ErrorType())

		for _, other := range []string{"https://other.test/", "http://api.test/", "https://api.test:8443/"} {
			assert.Equal(t, ok200, r.get(other), other)
		}
	})
}

func TestRejectionAfterARedirectSaysSo(t *testing.T) {
	r := newTestClient(t, status(307, "Location", "https://moved.test/"), fusebox.Config{})
	require.NoError(t, r.ForceOpen("moved.test", time.Hour))
	var open *fusebox.OpenError
	require.ErrorAs(t, r.do(r.request("POST", api, strings.NewReader("order"))).err, &open)
	assert.True(t, open.Redirected)
	assert.ErrorContains(t, open, "an earlier request was sent")
}

func TestPartitionsHaveTheirOwnCircuitsAndOneBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, respondInSequence(status(500), status(500), status(200)), fusebox.Config{
			Policy:    fusebox.Policy{Backoff: fastBackoff, Breaker: newFixedBreaker(2, time.Minute)},
			Partition: func(req *http.Request) string { return req.URL.Path },
		})
		r.get(api + "a")
		assert.ErrorContains(t, r.get(api+"a").err, `(partition "/a")`)
		require.NoError(t, r.ForceClosed("other.test", time.Hour))
		assert.Equal(t, breaker.Open, r.host().State)
		assert.Equal(t, 29, r.host().Budget)
		assert.Equal(t, ok200, r.get(api+"b"))
		assert.Equal(t, ok200, r.get(api+"b"))
		assert.Equal(t, 30, r.host().Budget, "/b has paid in for /a")
	})
}

func TestCallsInFlightDoNotMoveAnOpenCircuit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(500).after(time.Second), fusebox.Policy{MaxAttempts: 1, Breaker: newFixedBreaker(1, time.Minute)})
		runOpenLoop(11, 10*ms, func(int) result { return r.get(api) })
		assert.Len(t, r.eventsOf(fusebox.EventTransition), 1)
		assert.Equal(t, r.start.Add(61*time.Second), r.host().NextProbe)
	})
}

func TestAProbeThatHangsIsCancelledOrPanicsDoesNotStick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		panics := func(*http.Request) (*http.Response, error) { panic("base") }
		r := newClientWithPolicy(t, respondInSequence(status(500), hang, panics, hang, status(200)), fusebox.Policy{Breaker: newFixedBreaker(1, time.Second)})
		r.get(api)
		time.Sleep(time.Second)
		assert.ErrorIs(t, r.doWithCancelAfter(ms, r.request("GET", api, nil)).err, context.Canceled)
		body := &closeCountingBody{Reader: strings.NewReader("x")}
		assert.Panics(t, func() { r.do(r.request("POST", api, body)) })
		assert.EqualValues(t, 1, body.closes.Load())
		go r.do(r.request("POST", api, nil))
		time.Sleep(59 * time.Second)
		assert.ErrorIs(t, r.get(api).err, fusebox.ErrCircuitOpen)
		time.Sleep(time.Second)
		assert.Equal(t, ok200, r.get(api))
	})
}

func TestMalformedRequestsGetAnErrorAndAreClosed(t *testing.T) {
	r := newTestClient(t, status(200), fusebox.Config{})
	for expected, invalidate := range map[string]func(*http.Request){
		"nil Request.URL":    func(req *http.Request) { req.URL = nil },
		"nil Request.Header": func(req *http.Request) { req.Header = nil },
		"longer than":        func(req *http.Request) { req.URL.Host = strings.Repeat("a", 2000) },
	} {
		body := &closeCountingBody{Reader: strings.NewReader("x")}
		req := r.request("POST", api, body)
		invalidate(req)
		assert.ErrorContains(t, readResult(r.RoundTrip(req)).err, expected)
		body.requireClosedOnce(t)
	}
	assert.Empty(t, r.sent())
	assert.Empty(t, r.Status())
}

func TestIncompleteResponsesOfABaseAreHandled(t *testing.T) {
	noBody := func(*http.Request) (*http.Response, error) { return &http.Response{StatusCode: 503}, nil }
	assert.Equal(t, result{code: 503}, newClientWithPolicy(t, responder(noBody), fusebox.Policy{Backoff: fastBackoff}).get(api))
	assert.ErrorContains(t, newClientWithPolicy(t, failure(nil), fusebox.Policy{Backoff: fastBackoff}).get(api).err, "neither a response nor an error")
}

func TestTheBaseSeesTheAttemptNumber(t *testing.T) {
	var numbers []int
	r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
		numbers = append(numbers, fusebox.AttemptNumber(req.Context()))
		return nil, errReset
	}), fusebox.Policy{Backoff: fastBackoff})
	err := r.get(api).err
	assert.Same(t, errReset, errors.Unwrap(err), "the base's error, unchanged")
	assert.Equal(t, []int{1, 2, 3, 4}, numbers)
}

func TestBaseIsExposed(t *testing.T) {
	mock := httpmock.NewMockTransport()
	assert.Same(t, mock, fusebox.MustNew(fusebox.Config{Base: mock}).Base())
	assert.IsType(t, new(http.Transport), fusebox.MustNew(fusebox.Config{}).Base())
}

func TestASuccessfulCallWithADeadlineAllocatesOnce(t *testing.T) {
	resp, body := &http.Response{StatusCode: 200}, io.NopCloser(strings.NewReader(""))
	base := responder(func(*http.Request) (*http.Response, error) { resp.Body = body; return resp, nil })
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, "GET", api, nil)
	require.NoError(t, err)
	for _, listener := range []func(fusebox.Event){nil, func(fusebox.Event) {}} {
		transport := fusebox.MustNew(fusebox.Config{Base: base, OnEvent: listener})
		assert.EqualValues(t, 1, testing.AllocsPerRun(100, func() {
			resp, _ := transport.RoundTrip(req)
			_ = resp.Body.Close()
		}))
	}
}

package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

func newFailoverConfig(to ...string) fusebox.Config {
	return fusebox.Config{Hosts: map[string]fusebox.Policy{"api.test": {Failover: to}}}
}

// respondWithHostName answers with the origin that the request went to.
var respondWithHostName responder = func(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: 200, Body: io.NopCloser(strings.NewReader(req.URL.Scheme + "://" + req.URL.Host))}, nil
}

func TestNoReadIsLostWhileTheFirstOriginIsDead(t *testing.T) {
	for name, dead := range map[string]responder{"503": status(503), "refused": closedPort, "hanging": hang} {
		runWithFakeClock(t, name, func(t *testing.T) {
			config := newFailoverConfig("https://dead.test", "eu.test")
			if name == "hanging" {
				config.Policy.AttemptTimeout = 2 * time.Second
			}
			r := newTestClient(t, respondByHost(map[string]responder{"api.test": dead.until(45*time.Second, respondWithHostName), "dead.test": closedPort, "": respondWithHostName}), config)
			assert.Zero(t, runOpenLoop(3000, 20*ms, func(int) result { return r.doWithTimeout(5*time.Second, r.request("GET", api, nil)) }))
			assert.Equal(t, "https://api.test", r.get(api).body, "traffic has returned")
			assert.Greater(t, r.host().Failovers, uint64(2000))
			assert.Equal(t, breaker.Open, r.Status()[1].State, "each origin has its own circuit")
		})
	}
}

func TestAProbeLeavesTimeToFailOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, respondByHost(map[string]responder{"api.test": status(503).until(time.Second, hang), "": healthy}), newFailoverConfig("eu.test"))
		assert.Zero(t, runOpenLoop(600, 100*ms, func(int) result { return r.doWithTimeout(time.Second, r.request("GET", api, nil)) }))
	})
}

func TestAPostFailsOverOnlyIfUnsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, respondByHost(map[string]responder{"api.test": respondInSequence(status(503), failure(errReset), closedPort), "": respondWithHostName}), newFailoverConfig("eu.test"))
		post := func() result {
			return r.do(r.request("POST", api, &closeCountingBody{Reader: strings.NewReader("order")}))
		}
		assert.Equal(t, 503, post().code)
		assert.ErrorIs(t, post().err, errReset)
		assert.Equal(t, "https://eu.test", post().body)
		require.NoError(t, r.ForceOpen("api.test", time.Hour))
		assert.Equal(t, "https://eu.test", post().body)
		assert.Zero(t, r.elapsed())
		assert.Equal(t, []fusebox.Reason{fusebox.ReasonConnect, fusebox.ReasonOpen}, r.reasons(fusebox.EventFailover))

		require.NoError(t, r.ForceOpen("eu.test", time.Hour))
		assert.ErrorContains(t, post().err, "circuit open for api.test:443")
	})
}

func TestHTTPSNeverFailsOverToHTTP(t *testing.T) {
	r := newTestClient(t, respondWithHostName, newFailoverConfig("http://plain.test", "either.test:8080"))
	require.NoError(t, r.ForceOpen("api.test", time.Hour))
	assert.Equal(t, "https://either.test:8080", r.get("https://api.test").body)
	assert.Equal(t, "http://plain.test", r.get("http://api.test").body)
}

func TestAnOriginGetsItsOwnHostAndTheSameRequest(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		first := serve(func(_ int, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) })
		second := serve(func(_ int, w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = fmt.Fprint(w, r.Host, " ", r.URL, " ", r.Header.Get("Authorization"), " ", string(body))
		})
		r := newTestClient(t, first.base, fusebox.Config{Hosts: map[string]fusebox.Policy{first.URL: {Failover: []string{second.URL}, Resend: fastRetryPolicy.Resend}}})
		req := r.request("PUT", first.URL+"/a%2Fb?q=1", strings.NewReader("data"), "Authorization", "key")
		assert.Equal(t, result{code: 200, body: second.Listener.Addr().String() + " /a%2Fb?q=1 key data"}, r.do(req))
		assert.Equal(t, first.Listener.Addr().String(), req.URL.Host)
	})
}

func TestWrongFailoversAreRefused(t *testing.T) {
	_, err := fusebox.New(fusebox.Config{Policy: fusebox.Policy{Failover: []string{"eu.test"}}})
	assert.ErrorContains(t, err, "Policy.Failover is allowed only")
	for _, tt := range [][]string{
		{"names one host", "*.api.test", "eu.test"},
		{"path", "api.test", "https://eu.test/v1"},
		{"userinfo", "api.test", "https://me@eu.test"},
		{"itself", "api.test", "https://API.test/"},
		{"itself", "api.test:8443", "api.test:8443"},
		{"twice", "api.test", "eu.test", "EU.test"},
		{"to http", "https://api.test", "http://eu.test"},
		{"one http or https host", "api.test", "*.eu.test"},
	} {
		_, err := fusebox.New(fusebox.Config{Hosts: map[string]fusebox.Policy{tt[1]: {Failover: tt[2:]}}})
		assert.ErrorContains(t, err, "Failover")
		assert.ErrorContains(t, err, tt[0])
	}
}

func TestFallbackTurnsAFinalErrorIntoAResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errNoCache := errors.New("not cached")
		var offered []error
		r := newTestClient(t, respondInSequence(status(501), hang, failure(errReset)), fusebox.Config{
			Policy: fusebox.Policy{Breaker: newFixedBreaker(3, time.Hour)},
			Fallback: func(req *http.Request, err error) (*http.Response, error) {
				offered = append(offered, err)
				return map[string]*http.Response{"/": {StatusCode: 203}}[req.URL.Path], map[string]error{"/own": errNoCache}[req.URL.Path]
			},
		})
		assert.Equal(t, 501, r.get(api).code)
		assert.ErrorIs(t, r.doWithCancelAfter(ms, r.request("GET", api, nil)).err, context.Canceled)
		assert.Equal(t, result{code: 203}, r.get(api))
		assert.Equal(t, []error{errReset}, offered, "once, and only after the retries")
		assert.ErrorIs(t, r.get(api+"declined").err, fusebox.ErrCircuitOpen)
		assert.ErrorIs(t, r.get(api+"own").err, errNoCache)
		assert.EqualValues(t, 1, r.host().Fallbacks)
	})
}

func TestADeadStandbyDoesNotCostTheRetries(t *testing.T) {
	for name, standby := range map[string]responder{"refused": closedPort, "gone": failure(&net.DNSError{IsNotFound: true})} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newTestClient(t, respondByHost(map[string]responder{"api.test": respondInSequence(status(503), respondWithHostName), "": standby}), newFailoverConfig("eu.test"))
			assert.Equal(t, "https://api.test", r.get(api).body)
		})
	}
}

func TestTrafficReturnsToAHostThatNeedsMostOfTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := status(200).after(3 * time.Second)
		r := newTestClient(t, respondByHost(map[string]responder{"api.test": slow.until(20*time.Second, closedPort.until(50*time.Second, slow)), "": slow}), newFailoverConfig("eu.test"))
		assert.Zero(t, runOpenLoop(100, time.Second, func(int) result { return r.doWithTimeout(5*time.Second, r.request("GET", api, nil)) }))
		assert.Equal(t, breaker.Closed, r.host().State)
	})
}

func TestFallbackCannotSendOnOrCloseTheBody(t *testing.T) {
	r := newTestClient(t, status(200), fusebox.Config{Fallback: func(req *http.Request, _ error) (*http.Response, error) {
		defer req.Body.Close()
		_, err := io.ReadAll(req.Body)
		return nil, err
	}})
	require.NoError(t, r.ForceOpen("api.test", time.Hour))
	body := &closeCountingBody{Reader: strings.NewReader("order")}
	assert.ErrorIs(t, r.do(r.request("POST", api, body)).err, http.ErrBodyReadAfterClose)
	body.requireClosedOnce(t)
}

package test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

func TestLongPollsGetTheirResponses(t *testing.T) {
	for mode, after := range map[fusebox.Mode]time.Duration{fusebox.Enforce: 5 * time.Minute, fusebox.Shadow: time.Hour} {
		runWithFakeClock(t, mode.String(), func(t *testing.T) {
			r := newClientWithPolicy(t, status(200).after(after), fusebox.Policy{Mode: mode})
			assert.Zero(t, runOpenLoop(5, ms, func(int) result { return r.get(api) }))
			assert.Empty(t, r.eventsOf(fusebox.EventTransition))
		})
	}
}

// respondWithBrokenBody answers 200 with a body that fails after a line and a silence.
func respondWithBrokenBody(silence time.Duration) responder {
	return func(*http.Request) (*http.Response, error) {
		cut := readerFunc(func([]byte) (int, error) { time.Sleep(silence); return 0, io.ErrUnexpectedEOF })
		return &http.Response{
			StatusCode: 200, Header: http.Header{}, ContentLength: -1,
			Body: io.NopCloser(io.MultiReader(iotest.OneByteReader(strings.NewReader("data: hello\n\n")), cut)),
		}, nil
	}
}

func TestIdleStreamsThatAProxyCutsLeaveTheCircuitClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, respondWithBrokenBody(5*time.Minute), fusebox.Config{})
		runOpenLoop(20, ms, func(int) result {
			assert.ErrorIs(t, r.get(api).err, io.ErrUnexpectedEOF)
			return ok200
		})

		assert.Empty(t, r.eventsOf(fusebox.EventTransition))
	})
}

func TestBrokenBodiesCountTowardsTheFailureRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var n atomic.Int32
		r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
			if n.Add(1)%5 == 0 {
				return status(200)(req)
			}
			return respondWithBrokenBody(ms)(req)
		}), fusebox.Policy{Breaker: &breaker.Config{FailureRate: 0.2}})
		runOpenLoop(200, 10*ms, func(int) result { return r.get(api) })
		require.NotEmpty(t, r.eventsOf(fusebox.EventTransition))
		assert.Equal(t, breaker.Open, r.eventsOf(fusebox.EventTransition)[0].To)
	})
}

func TestASlowCallHasOneVerdictEverywhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(failure(errReset), status(200), status(200).after(2*time.Second)),
			fusebox.Policy{Breaker: &breaker.Config{FailureThreshold: 2, ResetTimeout: time.Hour, SlowCall: time.Second}})
		for range 3 {
			assert.Equal(t, ok200, r.get(api))
		}
		last := r.eventsOf(fusebox.EventAttempt)[3]
		assert.True(t, last.Unhealthy)
		assert.NotContains(t, []fusebox.Reason{"", fusebox.ReasonNetwork}, last.Reason)
		assert.Equal(t, []fusebox.Reason{last.Reason}, r.reasons(fusebox.EventTransition))
		assert.Equal(t, last.Reason, r.host().LastFailure)
		assert.EqualValues(t, 3, r.host().Failures)
	})
}

func TestABreakerWithoutAConfigHasTheZeroOne(t *testing.T) {
	b, err := breaker.New(nil, nil)
	require.NoError(t, err)
	assert.Equal(t, breaker.Closed, b.Snapshot().State)
}

func TestACallersMistakeIsNoHostFailure(t *testing.T) {
	noopHandler := func(int, http.ResponseWriter, *http.Request) {}
	assertNoFailure := func(t *testing.T, r *testClient, url string, header ...string) {
		for range 3 {
			assert.NotEqual(t, 200, r.do(r.request("GET", url, nil, header...)).code)
		}
		assert.Zero(t, r.host().Failures)
		assert.Empty(t, r.eventsOf(fusebox.EventRetry))
		assert.Equal(t, 200, r.get(url).code)
	}
	for _, setup := range baseSetups {
		for _, size := range []int{8 << 10, 64 << 10} {
			for _, warm := range []bool{true, false} {
				t.Run(fmt.Sprint(setup.name, ", ", size, " bytes of headers, warm: ", warm), func(t *testing.T) {
					t.Parallel() // the server takes a second to hang up
					s := newTestServer(t, noopHandler)
					s.Config.MaxHeaderBytes, s.EnableHTTP2 = 4<<10, true
					s.StartTLS()
					r := setup.newClient(t, s.Client().Transport.(*http.Transport), neverOpenPolicy)
					if warm {
						r.get(s.URL)
					}
					assertNoFailure(t, r, s.URL, "Cookie", strings.Repeat("x", size))
				})
			}
		}
		for _, header := range []string{"Connection", "Upgrade", "Transfer-Encoding"} {
			t.Run(setup.name+", "+header+" over h2c", func(t *testing.T) {
				s := newRelayServer(t, false, nil)(noopHandler)
				assertNoFailure(t, setup.newClient(t, s.base, fusebox.Policy{}), s.URL, header, "other")
			})
		}
	}
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(noopHandler)
		assertNoFailure(t, newTestClient(t, responder(s.Client().Do), fusebox.Config{}), s.URL, "X", "line\nbreak")
	})
}

func TestAnUnusualRequestStillCountsAgainstTheHost(t *testing.T) {
	failed := func(t *testing.T, r *testClient, s *testServer, req *http.Request) {
		assert.Error(t, r.do(req).err)
		assert.EqualValues(t, 4, s.requestCount.Load())
		assert.EqualValues(t, 4, r.host().Failures)
	}
	t.Run("a WebSocket handshake whose proxy gives 503", func(t *testing.T) {
		proxy := server(t, false)(func(_ int, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) })
		address, err := url.Parse(proxy.URL)
		require.NoError(t, err)
		r := newTestClient(t, nil, fusebox.Config{Base: &http.Transport{Proxy: http.ProxyURL(address)}, Policy: neverOpenPolicy})
		failed(t, r, proxy, r.request("GET", "https://127.0.0.1:1/", nil, "Connection", "Upgrade", "Upgrade", "websocket"))
		assert.Equal(t, fusebox.ReasonConnect, r.host().LastFailure)
	})
	t.Run("a stream reset on a request with 17 KB of headers", func(t *testing.T) {
		s := server(t, true)(func(int, http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		r := newClientWithPolicy(t, s.base, neverOpenPolicy)
		failed(t, r, s, r.request("GET", s.URL, nil, "Cookie", strings.Repeat("x", 17<<10)))
	})
}

func TestCallsThatExpireBehindMaxConnsPerHostAreNoHostFailures(t *testing.T) {
	for _, setup := range baseSetups {
		t.Run(setup.name, func(t *testing.T) {
			arrived, release := make(chan struct{}), make(chan struct{})
			s := server(t, false)(func(hit int, _ http.ResponseWriter, _ *http.Request) {
				if hit == 1 {
					close(arrived)
					<-release
				}
			})
			s.base.MaxConnsPerHost = 1
			r := setup.newClient(t, s.base, fusebox.Policy{Breaker: newFixedBreaker(2, time.Hour)})
			if own, ok := r.Base().(*http.Transport); ok {
				own.MaxConnsPerHost = 1
			}
			first := make(chan result)
			go func() { first <- r.get(s.URL) }()
			<-arrived
			assert.Equal(t, 10, runOpenLoop(10, 0, func(int) result { return r.doWithTimeout(100*ms, r.request("GET", s.URL, nil)) }))
			close(release)
			assert.Equal(t, 200, (<-first).code)
			assert.Zero(t, r.host().Failures)
		})
	}
}

func TestARequestWithNoHostGoesStraightToTheBase(t *testing.T) {
	base := new(http.Transport)
	base.RegisterProtocol("file", http.NewFileTransportFS(fstest.MapFS{"a": {Data: []byte("OK")}}))
	r := newTestClient(t, nil, fusebox.Config{Base: base})
	assert.Equal(t, ok200, r.get("file:///a"))
	assert.Equal(t, 404, r.get("file:///b").code)
	assert.ErrorContains(t, r.get("http:///a").err, "http: no Host in request URL")
	assert.EqualError(t, readResult(r.RoundTrip(new(http.Request))).err, "http: nil Request.URL")
	assert.Empty(t, r.Status())
}

// bareConn has only the methods that net/http calls. The others panic.
type bareConn struct {
	net.Conn
	pipe net.Conn
}

func (c bareConn) Read(p []byte) (int, error)  { return c.pipe.Read(p) }
func (c bareConn) Write(p []byte) (int, error) { return c.pipe.Write(p) }
func (c bareConn) Close() error                { return c.pipe.Close() }

func TestAFakeConnectionNeedsOnlyTheMethodsThatNetHTTPCalls(t *testing.T) {
	s := server(t, false)(func(int, http.ResponseWriter, *http.Request) {})
	s.base.DialContext = func(_ context.Context, network, addr string) (net.Conn, error) {
		conn, err := net.Dial(network, addr)
		return bareConn{pipe: conn}, err
	}
	assert.Equal(t, result{code: 200}, newTestClient(t, nil, fusebox.Config{Base: s.base}).get(s.URL))
}

func TestAServerWithOnlyAnOldTLSGetsOneHandshake(t *testing.T) {
	s := newTestServer(t, func(int, http.ResponseWriter, *http.Request) {})
	s.TLS = &tls.Config{MinVersion: tls.VersionTLS11, MaxVersion: tls.VersionTLS11}
	s.StartTLS()
	r := newClientWithPolicy(t, s.Client().Transport, fastRetryPolicy)
	assert.Error(t, r.get(s.URL).err)
	assert.Equal(t, []fusebox.Reason{fusebox.ReasonTLS}, r.reasons(fusebox.EventAttempt))
}

func TestANameThatHasWorkedIsLookedUpAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		missing := failure(&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}})
		r := newTestClient(t, respondInSequence(missing, status(200), missing, status(200)), fusebox.Config{})
		assert.Error(t, r.get(api).err, "it may be mistyped")
		assert.Equal(t, ok200, r.get(api))
		assert.Equal(t, ok200, r.get(api))
	})
}

func TestAMisdirectedRequestIsRetriedOnAnotherConnection(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		for _, setup := range baseSetups {
			var wrong atomic.Value
			s := serve(func(_ int, w http.ResponseWriter, r *http.Request) {
				wrong.CompareAndSwap(nil, r.RemoteAddr)
				if wrong.Load() == r.RemoteAddr {
					w.WriteHeader(421)
				}
				echo(w, r)
			})
			r := setup.newClient(t, s.base, fusebox.Policy{})
			assert.Equal(t, result{code: 200, body: "order"}, r.do(r.request("POST", s.URL, strings.NewReader("order"))), setup.name)
			assert.Zero(t, r.host().Failures)
		}
	})
}

func TestAGRPCStatusInTheHeadersIsClassified(t *testing.T) {
	for code, failures := range map[string]int{"14": 1, "13": 1, "0": 0, "2": 0, "5": 0} {
		runWithFakeClock(t, code, func(t *testing.T) {
			r := newTestClient(t, status(200, "Grpc-Status", code), fusebox.Config{})
			assert.Equal(t, ok200, r.do(r.request("POST", api, strings.NewReader("call"))))
			assert.EqualValues(t, failures, r.host().Failures)
			assert.Len(t, r.sent(), 1)
		})
	}
}

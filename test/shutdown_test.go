package test

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/h2relay"
)

// These tests are about writes that meet a refused stream or a connection that is shutting down.

// runOverEachKnownBase leaves out opaque bases, whose replays fusebox can only allow or cancel.
func runOverEachKnownBase(t *testing.T, test func(t *testing.T, setup baseSetup, secure bool, w write)) {
	runOverEachBase(t, func(t *testing.T, setup baseSetup, secure bool) {
		for _, w := range unsafeWrites[:4] {
			if !setup.opaque {
				test(t, setup, secure, w)
			}
		}
	})
}

func echoRequest(_ int, w http.ResponseWriter, r *http.Request) { echo(w, r) }

func TestAHostThatAlwaysSendsGoAwayGetsFewRequests(t *testing.T) {
	for _, setup := range baseSetups {
		for _, w := range unsafeWrites[1:3] {
			t.Run(setup.name+", "+w.String(), func(t *testing.T) {
				t.Parallel()
				var goAwayCount atomic.Int32
				s := newRelayServer(t, false, func(int) bool { goAwayCount.Add(1); return true })(echoRequest)
				r := setup.newClient(t, s.base, neverOpenPolicy)
				require.Error(t, r.doWithTimeout(time.Minute, w.request(r, s.URL)).err)
				if setup.opaque {
					assert.EqualValues(t, 1, goAwayCount.Load(), "no response has shown which client is in use")
					return
				}
				assert.EqualValues(t, 5+2+2+2, goAwayCount.Load())
				assert.Greater(t, r.elapsed(), 200*ms, "backoff")
				assert.EqualValues(t, 4, r.host().Failures)
			})
		}
	}
}

func TestAWriteThatAGoAwayExcludesSurvivesARefusedDial(t *testing.T) {
	runOverEachKnownBase(t, func(t *testing.T, setup baseSetup, secure bool, w write) {
		for _, warm := range []bool{false, true} {
			var armed, refuseDial atomic.Bool
			s := newRelayServer(t, secure, func(int) bool {
				sendGoAway := armed.Swap(false)
				refuseDial.Store(sendGoAway)
				return sendGoAway
			})(echoRequest)
			refuseDials(s.base, func(int) bool { return refuseDial.Swap(false) })
			r := setup.newClient(t, s.base, fusebox.Policy{Backoff: fastBackoff})
			if warm {
				require.Equal(t, 200, r.get(s.URL).code)
			}
			s.requestCount.Store(0)
			armed.Store(true)
			assert.Equal(t, result{code: 200, body: w.text}, r.do(w.request(r, s.URL)), "%v, warm: %v", w, warm)
			assert.EqualValues(t, 1, s.requestCount.Load())
		}
	})
}

// observedConn reports when the HTTP client closes it.
type observedConn struct {
	net.Conn
	markClosed func()
	closed     chan struct{}
}

func (c *observedConn) Close() error {
	defer c.markClosed()
	return c.Conn.Close()
}

func TestAWriteWhoseConnectionClosesBeforeItsHeadersIsSentAgain(t *testing.T) {
	for _, setup := range baseSetups {
		for _, w := range unsafeWrites {
			for _, warm := range []bool{false, true} {
				s := newRelayServer(t, false, nil)(echoRequest)
				var lastConn atomic.Pointer[observedConn]
				s.base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
					conn, err := new(net.Dialer).DialContext(ctx, network, addr)
					closed := make(chan struct{})
					observed := &observedConn{conn, sync.OnceFunc(func() { close(closed) }), closed}
					lastConn.Store(observed)
					return observed, err
				}
				r := setup.newClient(t, s.base, fusebox.Policy{Backoff: fastBackoff})
				if warm {
					require.Equal(t, 200, r.get(s.URL).code)
				}
				s.requestCount.Store(0)
				breakConn := sync.OnceFunc(func() {
					conn := lastConn.Load()
					_ = conn.Conn.Close()
					<-conn.closed
				})
				ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { breakConn() }})
				got := r.do(w.request(r, s.URL).WithContext(ctx))
				assert.Equal(t, result{code: 200, body: w.text}, got, "%s, %v, warm: %v: %v", setup.name, w, warm, got.err)
				assert.EqualValues(t, 1, s.requestCount.Load())
			}
		}
	}
}

// net/http by itself sleeps for at least 1 s before its second replay.
func TestRefusedStreamsAreResentWithinTheAttemptTimeout(t *testing.T) {
	runOverEachKnownBase(t, func(t *testing.T, setup baseSetup, secure bool, w write) {
		s := newRelayServer(t, secure, nil)(func(hit int, w http.ResponseWriter, r *http.Request) {
			if hit%3 != 0 {
				h2relay.Reset(r, h2relay.RefusedStream)
			}
			echo(w, r)
		})
		r := setup.newClient(t, s.base, fusebox.Policy{MaxAttempts: 1, AttemptTimeout: 990 * ms})
		for _, w := range []write{w, w, {method: "GET"}} {
			assert.Equal(t, result{code: 200, body: w.text}, r.do(w.request(r, s.URL)), w)
		}
	})
}

func TestGoAwaysThatExcludeStreamedBodiesLeaveTheCircuitClosed(t *testing.T) {
	runOverEachBase(t, func(t *testing.T, setup baseSetup, secure bool) {
		var bodyRead atomic.Pointer[chan struct{}]
		s := newRelayServer(t, secure, func(int) bool { <-*bodyRead.Load(); return true })(echoRequest)
		r := setup.newClient(t, s.base, fusebox.Policy{})
		for range 10 {
			read := make(chan struct{})
			bodyRead.Store(&read)
			body := io.MultiReader(strings.NewReader("order"), readerFunc(func([]byte) (int, error) { close(read); return 0, io.EOF }))
			assert.ErrorContains(t, r.do(r.request("POST", s.URL, body)).err, "GOAWAY")
		}
		assert.Zero(t, r.host().Failures)
		assert.Empty(t, r.eventsOf(fusebox.EventTransition))
	})
}

func TestAProtocolThatNeverCallsGotConnGetsAWriteOnce(t *testing.T) {
	s := server(t, true)(echoRequest)
	for name, fault := range map[string]responder{"reset": failure(errReset), "EOF": failure(io.EOF), "timeout": hang} {
		for _, wrap := range []func(http.RoundTripper) http.RoundTripper{func(base http.RoundTripper) http.RoundTripper { return base }, cloneRequests} {
			var sendCount atomic.Int32
			base := &http.Transport{
				TLSClientConfig: &tls.Config{RootCAs: s.base.TLSClientConfig.RootCAs, NextProtos: []string{"h2"}},
				TLSNextProto: map[string]func(string, *tls.Conn) http.RoundTripper{"h2": func(_ string, conn *tls.Conn) http.RoundTripper {
					_ = conn.Close()
					return responder(func(req *http.Request) (*http.Response, error) { sendCount.Add(1); return fault(req) })
				}},
			}
			r := newTestClient(t, nil, fusebox.Config{Base: wrap(base), Policy: fusebox.Policy{Backoff: fastBackoff, AttemptTimeout: time.Second}})
			assert.Error(t, r.do(r.request("POST", s.URL, strings.NewReader("order"))).err)
			assert.Equal(t, []fusebox.Reason{fusebox.ReasonUnsafe}, r.reasons(fusebox.EventRetryWithheld), name)
			waitUntil(t, "the write is sent", func() bool { return sendCount.Load() > 0 })
			assert.EqualValues(t, 1, sendCount.Load(), name)
		}
	}
}

// instrumentedBody wraps a response body as tracing transports do.
type instrumentedBody struct {
	span context.Context
	io.ReadCloser
}

func TestAWrappedResponseBodyIdentifiesTheClientButABufferedOneDoesNot(t *testing.T) {
	for name, tt := range map[string]struct {
		wrapBody func(io.ReadCloser) io.ReadCloser
		expected int
	}{
		"wrapped": {func(body io.ReadCloser) io.ReadCloser {
			return &instrumentedBody{t.Context(), struct{ io.ReadCloser }{body}}
		}, 200},
		"buffered": {func(body io.ReadCloser) io.ReadCloser {
			defer body.Close()
			buffered, _ := io.ReadAll(body)
			return io.NopCloser(strings.NewReader(string(buffered)))
		}, 0},
	} {
		s := newRelayServer(t, false, func(requestNumber int) bool { return requestNumber == 2 })(echoRequest)
		r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
			resp, err := s.base.RoundTrip(req)
			if err == nil {
				resp.Body = tt.wrapBody(resp.Body)
			}
			return resp, err
		}), fusebox.Config{})
		require.Equal(t, 200, r.do(r.request("POST", s.URL, strings.NewReader("first"))).code)
		assert.Equal(t, tt.expected, r.do(r.request("POST", s.URL, strings.NewReader("second"))).code, name)
	}
}

// A dial outlives its request, and keeps that request's trace in its context.
func TestARequestOfABackgroundDialIsNotTakenForAReplay(t *testing.T) {
	resolver := server(t, false)(echoRequest)
	firstArrived, dialStarted, writeArrived, lookupDone := make(chan struct{}), make(chan struct{}), make(chan struct{}), make(chan struct{})
	s := server(t, false)(func(hit int, _ http.ResponseWriter, _ *http.Request) {
		switch hit {
		case 1:
			close(firstArrived)
			<-dialStarted
		case 2:
			close(writeArrived)
			<-lookupDone
		}
	})
	var dialCount atomic.Int32
	s.base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dialCount.Add(1) == 2 {
			close(dialStarted)
			<-writeArrived // on the connection of the first request
			lookup, _ := http.NewRequestWithContext(ctx, "GET", resolver.URL, nil)
			readResult(resolver.base.RoundTrip(lookup))
			close(lookupDone)
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	go func() { readResult(s.Client().Get(s.URL)) }()
	<-firstArrived
	r := newTestClient(t, nil, fusebox.Config{Base: s.base})
	assert.Equal(t, result{code: 200}, r.do(r.request("POST", s.URL, nil)))
	assert.EqualValues(t, 2, s.requestCount.Load())
}

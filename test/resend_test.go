package test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/h2relay"
)

// These are the paths by which net/http sends a request again by itself:
//
//	HTTP/2, RST_STREAM with PROTOCOL_ERROR    any request, by x/net v0.51 and older
//	HTTP/2, RST_STREAM with REFUSED_STREAM    any request; it was not processed
//	HTTP/2, GOAWAY below its stream           any request; it was not processed
//	HTTP/2, a connection found unusable       any request; nothing was written
//	HTTP/1, a reused connection, not written  any request; nothing was written
//	HTTP/1, a reused connection, no answer    a read, or a request with a key header
//	http.Client, 307 and 308                  any request; the host asked for it
//
// Those of fusebox are retries and failovers (writes_test.go), and hedges, which
// are for reads alone (hedge_test.go).

// baseSetup is a way to configure a transport as the base.
type baseSetup struct {
	name      string
	opaque    bool // fusebox sees the transport only through httptrace
	newClient func(*testing.T, *http.Transport, fusebox.Policy) *testClient
}

// cloneRequests passes on a copy of each request, as tracing and OAuth transports do.
func cloneRequests(base http.RoundTripper) http.RoundTripper {
	return responder(func(req *http.Request) (*http.Response, error) {
		ctx, cancel := context.WithCancel(req.Context())
		context.AfterFunc(ctx, cancel)
		return base.RoundTrip(req.Clone(ctx))
	})
}

var baseSetups = []baseSetup{
	{name: "a transport", newClient: func(t *testing.T, base *http.Transport, policy fusebox.Policy) *testClient {
		return newTestClient(t, nil, fusebox.Config{Base: base, Policy: policy})
	}},
	{name: "the default base", newClient: func(t *testing.T, base *http.Transport, policy fusebox.Policy) *testClient {
		r := newClientWithPolicy(t, nil, policy)
		own := r.Base().(*http.Transport)
		own.TLSClientConfig, own.Protocols = base.TLSClientConfig.Clone(), base.Protocols
		if base.DialContext != nil {
			own.DialContext = base.DialContext
		}
		return r
	}},
	{name: "Config.Wrap", newClient: func(t *testing.T, base *http.Transport, policy fusebox.Policy) *testClient {
		return newTestClient(t, nil, fusebox.Config{Base: base, Policy: policy, Wrap: cloneRequests})
	}},
	{name: "a wrapper that passes the request on", opaque: true, newClient: func(t *testing.T, base *http.Transport, policy fusebox.Policy) *testClient {
		t.Cleanup(base.CloseIdleConnections)
		return newClientWithPolicy(t, base, policy)
	}},
	{name: "a wrapper that copies it", opaque: true, newClient: func(t *testing.T, base *http.Transport, policy fusebox.Policy) *testClient {
		t.Cleanup(base.CloseIdleConnections)
		return newTestClient(t, nil, fusebox.Config{Base: cloneRequests(base), Policy: policy})
	}},
}

func runOverEachBase(t *testing.T, test func(t *testing.T, setup baseSetup, secure bool)) {
	for _, setup := range baseSetups {
		t.Run(setup.name, func(t *testing.T) { test(t, setup, false) })
		t.Run(setup.name+" with TLS", func(t *testing.T) { test(t, setup, true) })
	}
}

// neverOpenPolicy keeps the breaker and the budget out of a test that makes many calls fail.
var neverOpenPolicy = fusebox.Policy{Backoff: fastBackoff, RetryBudget: fusebox.Off, Breaker: newFixedBreaker(1_000_000, time.Second)}

// write is a request that must not arrive twice.
type write struct {
	method, text string
	oneShot      bool // it has no GetBody
}

var unsafeWrites = []write{
	{method: "POST"}, {method: "DELETE"}, {method: "POST", text: "small"},
	{method: "PUT", text: strings.Repeat("large ", 10_000)}, {method: "POST", text: "stream", oneShot: true},
}

func (w write) String() string { return fmt.Sprintf("%s of %d bytes", w.method, len(w.text)) }

func (w write) request(r *testClient, url string, header ...string) *http.Request {
	req := r.request(w.method, url, strings.NewReader(w.text), header...)
	if w.oneShot {
		req.GetBody = nil
	}
	return req
}

func TestAWriteWhoseStreamIsResetArrivesOnce(t *testing.T) {
	runOverEachBase(t, func(t *testing.T, setup baseSetup, secure bool) {
		var code atomic.Uint32
		s := newRelayServer(t, secure, nil)(func(_ int, w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if r.Method == "GET" {
				return
			}
			if r.URL.Path == "/hint" {
				w.WriteHeader(http.StatusEarlyHints)
			}
			h2relay.Reset(r, code.Load())
		})
		r := setup.newClient(t, s.base, neverOpenPolicy)
		once := func(w write, path string) {
			before := s.requestCount.Load()
			err := r.do(w.request(r, s.URL+path)).err
			require.Error(t, err)
			assert.True(t, w.oneShot || !strings.Contains(err.Error(), "GetBody"), "respondWithCancelText advice: %v", err)
			require.EqualValues(t, 1, s.requestCount.Load()-before, "%v, code %d, %s", w, code.Load(), path)
		}
		for c := range uint32(h2relay.MaxErrorCode + 1) {
			code.Store(c)
			if c == h2relay.RefusedStream {
				continue
			}
			for _, w := range unsafeWrites {
				once(w, "/")
				if c == h2relay.ProtocolError {
					once(w, "/hint")
					r.get(s.URL) // and now on a connection that has been used
					r.client.Timeout = time.Minute
					once(w, "/")
					r.client.Timeout = 0
				}
			}
		}
	})
}

func TestAReadWhoseStreamIsResetIsSentMaxAttemptsTimes(t *testing.T) {
	runOverEachBase(t, func(t *testing.T, setup baseSetup, secure bool) {
		s := newRelayServer(t, secure, nil)(func(_ int, _ http.ResponseWriter, r *http.Request) { h2relay.Reset(r, h2relay.ProtocolError) })
		r := setup.newClient(t, s.base, neverOpenPolicy)
		for _, req := range []*http.Request{
			r.request("GET", s.URL, nil),
			r.request("POST", s.URL, strings.NewReader("x"), "Idempotency-Key", "k"),
		} {
			s.requestCount.Store(0)
			assert.Error(t, r.doWithTimeout(time.Minute, req).err)
			assert.EqualValues(t, 4, s.requestCount.Load(), req.Method)
		}
	})
}

var singleAttemptPolicy = fusebox.Policy{MaxAttempts: 1}

func TestARefusedStreamIsSentAgainWithinItsAttempt(t *testing.T) {
	runOverEachBase(t, func(t *testing.T, setup baseSetup, secure bool) {
		s := newRelayServer(t, secure, nil)(func(hit int, w http.ResponseWriter, r *http.Request) {
			if hit%2 == 1 {
				h2relay.Reset(r, h2relay.RefusedStream)
			}
			echo(w, r)
		})
		r := setup.newClient(t, s.base, singleAttemptPolicy)
		for _, w := range append(unsafeWrites[:4:4], write{method: "GET"}) {
			assert.Equal(t, result{code: 200, body: w.text}, r.do(w.request(r, s.URL)), w)
		}
		assert.Zero(t, r.host().Failures)
	})
}

func TestARequestThatCrossesAGoAwayIsSentAgainWithinItsAttempt(t *testing.T) {
	runOverEachBase(t, func(t *testing.T, setup baseSetup, secure bool) {
		for _, w := range append(unsafeWrites[:4:4], write{method: "GET"}) {
			var sendGoAway atomic.Bool
			s := newRelayServer(t, secure, func(int) bool { return sendGoAway.Swap(false) })(func(_ int, rw http.ResponseWriter, r *http.Request) {
				assert.EqualValues(t, len(w.text), r.ContentLength)
				assert.Equal(t, w.method == "POST" || w.method == "PUT", r.Header.Get("Content-Length") != "", "the Content-Length header")
				echo(rw, r)
			})
			r := setup.newClient(t, s.base, singleAttemptPolicy)
			if setup.opaque { // a first response shows which HTTP/2 client is in use
				require.Equal(t, 200, r.do(w.request(r, s.URL)).code)
			}
			for range 3 {
				sendGoAway.Store(true)
				s.requestCount.Store(0)
				assert.Equal(t, result{code: 200, body: w.text}, r.do(w.request(r, s.URL)), w)
				assert.EqualValues(t, 1, s.requestCount.Load())
			}
		}
	})
}

// As with nginx, which ends a connection after keepalive_requests.
func TestNoWriteIsLostOrDoubledWhenConnectionsKeepGoingAway(t *testing.T) {
	const workers, each = 16, 12
	runOverEachBase(t, func(t *testing.T, setup baseSetup, secure bool) {
		var seen sync.Map
		s := newRelayServer(t, secure, func(requestNumber int) bool { return requestNumber > 25 })(func(_ int, w http.ResponseWriter, r *http.Request) {
			_, twice := seen.LoadOrStore(r.URL.Path, true)
			assert.False(t, twice)
			echo(w, r)
		})
		r := setup.newClient(t, s.base, neverOpenPolicy)
		r.client.Timeout = time.Minute
		require.Equal(t, 200, r.get(s.URL).code)
		runOpenLoop(workers, 0, func(worker int) result {
			for i := range each {
				w := unsafeWrites[(worker+i)%3]
				got := r.do(w.request(r, fmt.Sprint(s.URL, "/", worker, "/", i)))
				assert.Equal(t, result{code: 200, body: w.text}, got, "%v: %v", w, got.err)
			}
			return ok200
		})

	})
}

func TestABaseMayFollowRedirectsAndSignBodies(t *testing.T) {
	s := newRelayServer(t, true, nil)(func(_ int, w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/reset":
			h2relay.Reset(r, h2relay.ProtocolError)
		case "/old":
			w.Header().Set("Connection", "close")
			http.Redirect(w, r, "/new", http.StatusTemporaryRedirect)
		default:
			echo(w, r)
		}
	})
	inner := &http.Client{Transport: s.base}
	t.Cleanup(inner.CloseIdleConnections)
	r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
		signed, _ := req.GetBody()
		defer signed.Close()
		return inner.Do(req)
	}), neverOpenPolicy)
	for range 2 {
		assert.Equal(t, result{code: 200, body: "order"}, r.do(r.request("POST", s.URL+"/old", strings.NewReader("order"))))
		assert.Error(t, r.do(r.request("POST", s.URL+"/reset", strings.NewReader("order"))).err)
	}
	assert.EqualValues(t, 6, s.requestCount.Load())
}

func TestAWrapperFindsTheRequestAsItWasBeforeAndAfterSendingIt(t *testing.T) {
	for _, traces := range []bool{false, true} {
		s := newRelayServer(t, false, nil)(func(hit int, w http.ResponseWriter, r *http.Request) {
			if hit%2 == 1 {
				w.WriteHeader(401)
			}
			echo(w, r)
		})
		t.Cleanup(s.base.CloseIdleConnections)
		r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
			body, sent := req.Body, req
			if traces {
				sent = req.WithContext(httptrace.WithClientTrace(req.Context(), new(httptrace.ClientTrace)))
			}
			require.NotNil(t, sent.GetBody, "for a signature")
			readResult(s.base.RoundTrip(sent))
			require.Equal(t, body, req.Body)
			again := req.Clone(req.Context())
			again.Body, _ = req.GetBody()
			return s.base.RoundTrip(again)
		}), singleAttemptPolicy)
		for _, w := range unsafeWrites[:3] {
			assert.Equal(t, result{code: 200, body: w.text}, r.do(w.request(r, s.URL)), w)
		}
	}
}

func newHTTP1Server(t *testing.T, secure bool, handle func(int, http.ResponseWriter, *http.Request)) *testServer {
	s := newTestServer(t, handle)
	if secure {
		s.StartTLS()
	} else {
		s.Start()
	}
	s.base = s.Client().Transport.(*http.Transport)
	return s
}

func TestAWriteThatAReusedConnectionDropsArrivesOnce(t *testing.T) {
	runOverEachBase(t, func(t *testing.T, setup baseSetup, secure bool) {
		s := newHTTP1Server(t, secure, func(_ int, _ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if r.Method != "GET" {
				panic(http.ErrAbortHandler)
			}
		})
		r := setup.newClient(t, s.base, neverOpenPolicy)
		for _, w := range unsafeWrites {
			for _, header := range [][]string{nil, {"Idempotency-Key", ""}} {
				runOpenLoop(3, 0, func(int) result { return r.get(s.URL) })
				s.requestCount.Store(0)
				assert.Error(t, r.do(w.request(r, s.URL, header...)).err)
				assert.EqualValues(t, 1, s.requestCount.Load(), "%v %q", w, header)
			}
		}
	})
}

// deadConn fails its next write if it is told to, as one that the host has closed.
type deadConn struct {
	net.Conn
	dead *atomic.Bool
}

func (c deadConn) Write(p []byte) (int, error) {
	if c.dead.Swap(false) {
		return 0, &net.OpError{Op: "write", Net: "tcp", Err: syscall.EPIPE}
	}
	return c.Conn.Write(p)
}

func TestAWriteThatADeadConnectionNeverTookIsSentAgainWithinItsAttempt(t *testing.T) {
	runOverEachBase(t, func(t *testing.T, setup baseSetup, secure bool) {
		s := newHTTP1Server(t, secure, func(_ int, w http.ResponseWriter, r *http.Request) { echo(w, r) })
		var dead atomic.Bool
		s.base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return deadConn{conn, &dead}, err
		}
		r := setup.newClient(t, s.base, singleAttemptPolicy)
		for _, w := range unsafeWrites[:3] {
			require.Equal(t, 200, r.get(s.URL).code)
			dead.Store(true)
			assert.Equal(t, result{code: 200, body: w.text}, r.do(w.request(r, s.URL)), w)
		}
		assert.EqualValues(t, 6, s.requestCount.Load())
	})
}

func TestAStatusDoesNotSpeakForAnEarlierSendByNetHTTP(t *testing.T) {
	primary := newHTTP1Server(t, false, func(hit int, w http.ResponseWriter, _ *http.Request) {
		switch hit {
		case 2:
			panic(http.ErrAbortHandler)
		case 3:
			w.WriteHeader(503)
		}
	})
	standby := newHTTP1Server(t, false, func(int, http.ResponseWriter, *http.Request) {})
	r := newTestClient(t, nil, fusebox.Config{Base: primary.base, Hosts: map[string]fusebox.Policy{
		primary.URL: {Backoff: fastBackoff, Failover: []string{standby.URL}, Resend: &fusebox.Resend{Statuses: []int{503}}},
	}})
	r.get(primary.URL)
	assert.Equal(t, 200, r.do(r.request("POST", primary.URL, strings.NewReader("charge"), "Idempotency-Key", "k")).code)
	assert.Zero(t, standby.requestCount.Load())
}

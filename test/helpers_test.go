package test

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
)

const (
	ms  = time.Millisecond
	api = "https://api.test/"
)

var (
	fastBackoff = backoff.Decay{Base: ms, Rate: 1}
	second      = backoff.Decay{Base: time.Second, Rate: 1}
	errRefused  = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	errReset    = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newFixedBreaker(threshold int, reset time.Duration) *breaker.Config {
	return &breaker.Config{FailureThreshold: threshold, ResetTimeout: reset}
}

// responder is a base made of a function.
type responder func(*http.Request) (*http.Response, error)

func (f responder) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// status answers with a code, and with headers given as name and value.
func status(code int, header ...string) responder {
	return func(req *http.Request) (*http.Response, error) {
		if req.Body != nil {
			_, _ = io.Copy(io.Discard, req.Body)
			_ = req.Body.Close()
		}
		resp := &http.Response{
			StatusCode: code, Header: http.Header{}, Request: req,
			Body: io.NopCloser(strings.NewReader(http.StatusText(code))),
		}
		for pair := range slices.Chunk(header, 2) {
			resp.Header.Set(pair[0], pair[1])
		}
		return resp, nil
	}
}

func failure(err error) responder {
	return func(*http.Request) (*http.Response, error) { return nil, err }
}

func (f responder) after(d time.Duration) responder {
	return func(req *http.Request) (*http.Response, error) {
		select {
		case <-time.After(d):
			return f(req)
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
}

var hang = status(200).after(1000 * time.Hour)

// respondInSequence uses each responder once, and the last from then on.
func respondInSequence(responders ...responder) responder {
	var n atomic.Int32
	return func(req *http.Request) (*http.Response, error) {
		return responders[min(int(n.Add(1)), len(responders))-1](req)
	}
}

// until is f for the time d from now, and then next.
func (f responder) until(d time.Duration, next responder) responder {
	end := time.Now().Add(d)
	return func(req *http.Request) (*http.Response, error) {
		if time.Now().Before(end) {
			return f(req)
		}
		return next(req)
	}
}

// respondByHost uses the responder for the request's host name, or else to the one for "".
func respondByHost(responders map[string]responder) responder {
	return func(req *http.Request) (*http.Response, error) {
		if f, ok := responders[req.URL.Hostname()]; ok {
			return f(req)
		}
		return responders[""](req)
	}
}

// testClient is a client on a transport, with a record of attempts and events.
type testClient struct {
	*testing.T
	*fusebox.Transport
	client *http.Client
	start  time.Time

	mu     sync.Mutex // guards the rest
	sentAt []time.Duration
	events []fusebox.Event
}

func newTestClient(t *testing.T, base http.RoundTripper, config fusebox.Config) *testClient {
	t.Helper()
	r := &testClient{T: t, start: time.Now()}
	if base != nil {
		config.Base = responder(func(req *http.Request) (*http.Response, error) {
			r.mu.Lock()
			r.sentAt = append(r.sentAt, time.Since(r.start))
			r.mu.Unlock()
			return base.RoundTrip(req)
		})
	}
	config.OnEvent = fusebox.Combine(func(e fusebox.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, e)
	}, config.OnEvent)
	var err error
	r.Transport, err = fusebox.New(config)
	require.NoError(t, err)
	r.client = &http.Client{Transport: r.Transport}
	t.Cleanup(r.client.CloseIdleConnections)
	return r
}

func newClientWithPolicy(t *testing.T, base http.RoundTripper, policy fusebox.Policy) *testClient {
	t.Helper()
	return newTestClient(t, base, fusebox.Config{Policy: policy})
}

// runWithFakeClock runs a subtest in virtual time.
func runWithFakeClock(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func (r *testClient) sent() []time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.sentAt)
}

func (r *testClient) eventsOf(kind fusebox.EventKind) []fusebox.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.events), func(e fusebox.Event) bool { return e.Kind != kind })
}

func (r *testClient) reasons(kind fusebox.EventKind) (reasons []fusebox.Reason) {
	for _, e := range r.eventsOf(kind) {
		reasons = append(reasons, e.Reason)
	}
	return reasons
}

func (r *testClient) elapsed() time.Duration { return time.Since(r.start) }

// host returns the status of the first circuit.
func (r *testClient) host() fusebox.HostStatus { return r.Status()[0] }

// result is a call, with its body read and closed.
type result struct {
	code int
	body string
	err  error
}

var ok200 = result{code: 200, body: "OK"}

func (r *testClient) do(req *http.Request) result { return readResult(r.client.Do(req)) }

func readResult(resp *http.Response, err error) result {
	if err != nil {
		return result{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return result{resp.StatusCode, string(body), err}
}

func (r *testClient) request(method, url string, body io.Reader, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(r.Context(), method, url, body)
	if err != nil {
		panic(err)
	}
	for pair := range slices.Chunk(header, 2) {
		req.Header[pair[0]] = []string{pair[1]}
	}
	return req
}

func (r *testClient) get(url string) result { return r.do(r.request("GET", url, nil)) }

func (r *testClient) doWithTimeout(d time.Duration, req *http.Request) result {
	ctx, cancel := context.WithTimeout(req.Context(), d)
	defer cancel()
	return r.do(req.WithContext(ctx))
}

func (r *testClient) doWithCancelAfter(d time.Duration, req *http.Request) result {
	ctx, cancel := context.WithCancel(req.Context())
	defer cancel()
	defer time.AfterFunc(d, cancel).Stop()
	return r.do(req.WithContext(ctx))
}

// runOpenLoop makes n calls, gap apart and side by side, and counts those without a 200.
func runOpenLoop(n int, gap time.Duration, call func(i int) result) (lost int) {
	var failed atomic.Int32
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			if call(i).code != 200 {
				failed.Add(1)
			}
		})
		time.Sleep(gap)
	}
	wg.Wait()
	return int(failed.Load())
}

// testServer is a real server on loopback, and a base that trusts it.
type testServer struct {
	*httptest.Server
	base         *http.Transport
	requestCount atomic.Int32
	// conns counts connections ever accepted, and open those not yet closed.
	conns, open atomic.Int32
}

// serveFunc starts a server whose handler is told which hit it is, from 1.
type serveFunc func(handle func(hit int, w http.ResponseWriter, r *http.Request)) *testServer

// runOverHTTP1AndHTTP2 runs a test over HTTP/1.1, and over HTTP/2 with TLS.
func runOverHTTP1AndHTTP2(t *testing.T, test func(t *testing.T, serve serveFunc)) {
	t.Helper()
	t.Run("http1", func(t *testing.T) { test(t, server(t, false)) })
	t.Run("http2", func(t *testing.T) { test(t, server(t, true)) })
}

func server(t *testing.T, http2 bool) serveFunc {
	return func(handle func(int, http.ResponseWriter, *http.Request)) *testServer {
		s := newTestServer(t, handle)
		if s.EnableHTTP2 = http2; http2 {
			s.StartTLS()
		} else {
			s.Start()
		}
		s.base = s.Client().Transport.(*http.Transport)
		return s
	}
}

// newTestServer returns a server that has not been started, and has no base yet.
func newTestServer(t *testing.T, handle func(int, http.ResponseWriter, *http.Request)) *testServer {
	s := new(testServer)
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle(int(s.requestCount.Add(1)), w, r)
	}))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			s.conns.Add(1)
			s.open.Add(1)
		case http.StateClosed, http.StateHijacked:
			s.open.Add(-1)
		}
	}
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s
}

func flush(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }

// respondEarly sends a whole response while the request body is still coming.
func respondEarly(w http.ResponseWriter, code int) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	w.Header().Set("Content-Length", "0")
	w.WriteHeader(code)
	flush(w)
}

// closeCountingBody is a request body that counts its closings, and that http.NewRequest
// cannot replay.
type closeCountingBody struct {
	io.Reader
	closes atomic.Int32
}

func (c *closeCountingBody) Close() error {
	c.closes.Add(1)
	if closer, ok := c.Reader.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

// waitUntil waits for what net/http does on its own goroutines.
func waitUntil(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, 10*time.Second, ms, what)
}

func (c *closeCountingBody) requireClosedOnce(t *testing.T) {
	t.Helper()
	waitUntil(t, "the body is closed", func() bool { return c.closes.Load() > 0 })
	require.EqualValues(t, 1, c.closes.Load())
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

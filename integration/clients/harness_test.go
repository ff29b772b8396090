package clients

import (
	"context"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
)

const (
	// testTimeout only ends a test that is stuck. Nothing should take this long.
	testTimeout  = 30 * time.Second
	pollInterval = 2 * time.Millisecond

	ourAttempts = 4
	sdkAttempts = 3
)

// A call sends message through an SDK and returns the message that came back.
type call func(ctx context.Context, message string) (string, error)

// A retrier is whoever may repeat a request that has reached the host.
type retrier int

const (
	byNobody retrier = iota
	byFusebox
	bySDK
)

// attempts is the number of requests that one call sends to a failing host.
func (r retrier) attempts() int {
	return [...]int{byNobody: 1, byFusebox: ourAttempts, bySDK: sdkAttempts}[r]
}

// An operation is one kind of call of one client, with a server that answers it.
type operation struct {
	name    string
	retrier retrier
	http2   bool
	// serve returns a handler that notes in done each message that it acts on.
	serve func(t *testing.T, done *effectCounter) http.Handler
	dial  func(t *testing.T, url string, transport http.RoundTripper) call
}

// policy has a short backoff, and does not depend on the default backoff or budget.
func (op operation) policy() fusebox.Policy {
	policy := fusebox.Policy{
		MaxAttempts: ourAttempts,
		Backoff:     backoff.Decay{Base: time.Millisecond},
		RetryBudget: fusebox.Off,
	}
	if op.retrier == bySDK {
		policy.MaxAttempts = 1
	}
	return policy
}

// A effectCounter counts how often a server has acted on each message.
type effectCounter struct {
	mu     sync.Mutex
	counts map[string]int
}

func (l *effectCounter) add(message string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts == nil {
		l.counts = map[string]int{}
	}
	l.counts[message]++
}

func (l *effectCounter) count(message string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts[message]
}

// A fault answers a request in place of the healthy handler.
type fault func(w http.ResponseWriter, r *http.Request, healthy http.Handler)

func unavailable(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
	w.WriteHeader(http.StatusServiceUnavailable)
}

// once applies f to the first request alone.
func once(f fault) fault {
	var isUsed atomic.Bool
	return func(w http.ResponseWriter, r *http.Request, healthy http.Handler) {
		if isUsed.Swap(true) {
			healthy.ServeHTTP(w, r)
			return
		}
		f(w, r, healthy)
	}
}

// A host is a server that records its requests and can be made to fail.
type host struct {
	healthy http.Handler

	mu       sync.Mutex
	fault    fault
	requests []*http.Request
}

func (h *host) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	h.requests = append(h.requests, r.Clone(context.Background()))
	f := h.fault
	h.mu.Unlock()

	if f == nil {
		h.healthy.ServeHTTP(w, r)
		return
	}
	f(w, r, h.healthy)
}

// fail sets the fault for later requests. Nil heals the host.
func (h *host) fail(f fault) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.fault = f
}

func (h *host) received() []*http.Request {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.requests)
}

// Toxics, in the JSON that toxiproxy takes.
const (
	latency   = `{"type": "latency", "attributes": {"latency": 20}}`
	reset     = `{"type": "reset_peer", "stream": "upstream"}`
	blackHole = `{"type": "timeout", "stream": "upstream"}`
)

// A faultProxy is toxiproxy between a client and its host.
type faultProxy struct {
	t              *testing.T
	addr, upstream string
	proxy          *toxiproxy.Proxy
}

// connect drops all connections and carries new ones through the given toxics.
// It makes a new proxy, so that no toxic changes under a live connection.
func (w *faultProxy) connect(toxics ...string) {
	w.cut()
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	w.proxy = toxiproxy.NewProxy(api, "wire", w.addr, w.upstream)
	for _, toxic := range toxics {
		_, err := w.proxy.Toxics.AddToxicJson(strings.NewReader(toxic))
		require.NoError(w.t, err)
	}
	require.NoError(w.t, w.proxy.Start())
}

// cut drops all connections and refuses new ones.
func (w *faultProxy) cut() {
	if w.proxy != nil {
		w.proxy.Stop()
	}
}

var (
	firstPort  = rand.Int32N(10_000)
	portsTaken atomic.Int32
)

// freeAddr returns a loopback address for a server that stops and starts. Its
// port is below the ephemeral range, or another socket could take it meanwhile.
func freeAddr(t *testing.T) string {
	t.Helper()
	for range 100 {
		addr := fmt.Sprintf("127.0.0.1:%d", 20_000+(firstPort+portsTaken.Add(1))%10_000)
		if listener, err := net.Listen("tcp", addr); err == nil {
			require.NoError(t, listener.Close())
			return addr
		}
	}
	require.FailNow(t, "no free port")
	return ""
}

// A fixture is an SDK on fusebox, which reaches a host through a faultProxy.
type fixture struct {
	t          *testing.T
	ctx        context.Context
	url        string
	call       call
	transport  *fusebox.Transport
	faultProxy *faultProxy
	host       *host
	done       *effectCounter
}

func newFixture(t *testing.T, op operation, config fusebox.Config) *fixture {
	t.Helper()
	r := &fixture{t: t, ctx: testContext(t), transport: fusebox.MustNew(config), done: &effectCounter{}}
	r.host = &host{healthy: op.serve(t, r.done)}

	server := httptest.NewUnstartedServer(r.host)
	server.Config.ErrorLog = discardLogger
	r.faultProxy = &faultProxy{t: t, addr: freeAddr(t), upstream: server.Listener.Addr().String()}
	if op.http2 {
		server.EnableHTTP2 = true
		server.StartTLS()
		trust(r.transport, rootsOf(server))
		r.url = "https://" + r.faultProxy.addr
	} else {
		server.Start()
		r.url = "http://" + r.faultProxy.addr
	}
	t.Cleanup(server.Close)
	r.faultProxy.connect()
	t.Cleanup(r.faultProxy.cut)

	r.call = op.dial(t, r.url, r.transport)
	return r
}

// echo requires a call to succeed.
func (r *fixture) echo(message string) {
	r.t.Helper()
	got, err := r.call(r.ctx, message)
	require.NoError(r.t, err)
	require.Equal(r.t, message, got)
}

// status describes the one circuit that the fixture has used.
func (r *fixture) status() fusebox.HostStatus {
	r.t.Helper()
	status := r.transport.Status()
	require.Len(r.t, status, 1)
	return status[0]
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return ctx
}

func rootsOf(server *httptest.Server) *x509.CertPool {
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return roots
}

// discardLogger takes what net/http logs about connections that the tests break.
var discardLogger = log.New(io.Discard, "", 0)

// streamTimeout is an AttemptTimeout that a healthy host meets on a busy
// machine, and that a test can afford to outwait.
const streamTimeout = time.Second

// outlast lets streamTimeout pass. Here the passing of time is the condition.
func outlast() { time.Sleep(streamTimeout + streamTimeout/4) }

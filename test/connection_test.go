package test

import (
	"context"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

// newDefaultBaseClient makes a client whose default base trusts s.
func newDefaultBaseClient(t *testing.T, s *testServer, policy fusebox.Policy) *testClient {
	t.Helper()
	r := newClientWithPolicy(t, nil, policy)
	r.Base().(*http.Transport).TLSClientConfig = s.base.TLSClientConfig.Clone()
	return r
}

func TestABusyHostKeepsItsConnectionsWhileAnotherFails(t *testing.T) {
	const burst = 50
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		var barrier sync.WaitGroup
		busy := serve(func(int, http.ResponseWriter, *http.Request) { barrier.Done(); barrier.Wait() })
		failing := serve(func(int, http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		r := newDefaultBaseClient(t, busy, fusebox.Policy{Backoff: fastBackoff, Breaker: newFixedBreaker(3, time.Hour)})
		var afterFirst int32
		for wave := range 3 {
			barrier.Add(burst)
			assert.Zero(t, runOpenLoop(burst, 0, func(int) result { return r.get(busy.URL) }))
			assert.Error(t, r.get(failing.URL).err)
			if wave == 0 {
				afterFirst = busy.conns.Load()
			}
		}
		assert.LessOrEqual(t, busy.conns.Load(), max(afterFirst, burst))
		waitUntil(t, "idle connections can be closed", func() bool {
			r.client.CloseIdleConnections()
			return busy.open.Load() == 0
		})
	})
}

// relay stands between a client and a server, and can stop passing bytes on the
// connections that exist without closing them.
type relay struct {
	addr  string
	conns atomic.Int32
	gate  atomic.Pointer[sync.RWMutex]
}

func newRelay(t *testing.T, to string) *relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	r := &relay{addr: listener.Addr().String()}
	r.gate.Store(new(sync.RWMutex))
	pass := func(dst, src net.Conn, gate *sync.RWMutex) {
		defer dst.Close()
		_, _ = io.Copy(dst, readerFunc(func(p []byte) (int, error) {
			n, err := src.Read(p)
			gate.RLock()
			defer gate.RUnlock()
			return n, err
		}))
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.conns.Add(1)
			if server, err := net.Dial("tcp", to); assert.NoError(t, err) {
				go pass(client, server, r.gate.Load())
				go pass(server, client, r.gate.Load())
			}
		}
	}()
	return r
}

func (r *relay) freeze() (unfreeze func()) {
	gate := r.gate.Swap(new(sync.RWMutex))
	gate.Lock()
	return sync.OnceFunc(gate.Unlock)
}

func TestASilentHTTP2ConnectionTakesNoNewRequestsAndKeepsItsStreams(t *testing.T) {
	finishStream := make(chan struct{})
	s := server(t, true)(func(_ int, w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/stream" {
			flush(w)
			<-finishStream
		}
		_, _ = io.WriteString(w, "OK")
	})
	relay := newRelay(t, s.Listener.Addr().String())
	url := "https://" + relay.addr
	r := newDefaultBaseClient(t, s, fastRetryPolicy)
	long, err := r.client.Get(url + "/stream")
	require.NoError(t, err)

	for death := 1; death <= 2; death++ { // the replacement may die as well
		require.Equal(t, ok200, r.get(url))
		unfreeze := relay.freeze()
		defer unfreeze()
		assert.ErrorIs(t, r.doWithTimeout(200*ms, r.request("GET", url, nil)).err, context.DeadlineExceeded)
		for range 20 {
			require.Equal(t, ok200, r.doWithTimeout(10*time.Second, r.request("POST", url, nil)))
		}
		assert.EqualValues(t, 1+death, relay.conns.Load())
		if death == 1 {
			defer func() {
				unfreeze()
				close(finishStream)
				assert.Equal(t, ok200, readResult(long, nil))
			}()
		}
	}
}

// pipeListener accepts connections in memory, so that they run in virtual time.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (l pipeListener) Close() error { close(l); return nil }
func (pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

type countingConn struct {
	net.Conn
	writes *atomic.Int32
}

func (c countingConn) Write(p []byte) (int, error) { c.writes.Add(1); return c.Conn.Write(p) }

func newH2CProtocols() *http.Protocols {
	p := new(http.Protocols)
	p.SetUnencryptedHTTP2(true)
	return p
}

func TestAnIdleStreamIsNeverPinged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := make(pipeListener)
		s := &http.Server{Protocols: newH2CProtocols(), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			flush(w)
			time.Sleep(time.Hour)
			_, _ = io.WriteString(w, "OK")
		})}
		go func() { _ = s.Serve(listener) }()
		t.Cleanup(func() { _ = s.Close() })

		var writes atomic.Int32
		r := newTestClient(t, nil, fusebox.Config{})
		base := r.Base().(*http.Transport)
		base.Protocols, base.Proxy = newH2CProtocols(), nil
		base.DialContext = func(context.Context, string, string) (net.Conn, error) {
			client, server := net.Pipe()
			listener <- server
			return countingConn{client, &writes}, nil
		}
		resp, err := r.client.Get("http://api.test/")
		require.NoError(t, err)
		synctest.Wait()
		before := writes.Load()
		time.Sleep(59 * time.Minute)
		assert.Equal(t, before, writes.Load())
		assert.Equal(t, 2, resp.ProtoMajor)
		assert.Equal(t, ok200, readResult(resp, nil))
	})
}

func TestCancelledCallsCostNoConnections(t *testing.T) {
	arrived := make(chan struct{})
	s := server(t, true)(func(_ int, _ http.ResponseWriter, r *http.Request) { arrived <- struct{}{}; <-r.Context().Done() })
	r := newDefaultBaseClient(t, s, fastRetryPolicy)
	for range 30 {
		ctx, cancel := context.WithCancel(t.Context())
		go func() { <-arrived; cancel() }()
		assert.ErrorIs(t, r.do(r.request("GET", s.URL, nil).WithContext(ctx)).err, context.Canceled)
	}
	assert.EqualValues(t, 1, s.conns.Load())
}

func TestAPutIsNotResentAfterAPingTimedOut(t *testing.T) {
	var relay atomic.Pointer[relay]
	s := server(t, true)(func(hit int, _ http.ResponseWriter, _ *http.Request) {
		if hit == 1 {
			t.Cleanup(relay.Load().freeze())
		}
	})
	relay.Store(newRelay(t, s.Listener.Addr().String()))
	s.base.HTTP2 = &http.HTTP2Config{SendPingTimeout: 100 * ms, PingTimeout: 200 * ms}
	r := newClientWithPolicy(t, s.base, fastRetryPolicy)
	assert.Error(t, r.do(r.request("PUT", "https://"+relay.Load().addr, nil)).err)
	assert.Len(t, r.sent(), 1)
}

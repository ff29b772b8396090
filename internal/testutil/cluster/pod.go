package cluster

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/wait"
)

// Fault is a pod's failure mode.
type Fault string

// The faults.
const (
	None        Fault = ""
	Unavailable Fault = "503"
	Misdirected Fault = "421"
	Hangs       Fault = "hang"   // its handlers never return
	Frozen      Fault = "freeze" // it reads and writes nothing, and closes nothing
	Resets      Fault = "reset"
	Slow        Fault = "slow" // it takes Options.SlowLatency
)

// Pod is one backend.
type Pod struct {
	IP netip.Addr
	// Requests counts those that have reached its handler.
	Requests atomic.Int64

	cluster *Cluster
	server  *http.Server
	socket  net.Listener // nil behind a virtual address
	queue   connQueue
	state   atomic.Pointer[faultState]
}

type faultState struct {
	fault   Fault
	cleared chan struct{}
}

func newPod(c *Cluster, ip netip.Addr) *Pod {
	p := &Pod{IP: ip, cluster: c, queue: connQueue{conns: make(chan net.Conn), closed: make(chan struct{})}}
	p.Set(None)
	p.server = &http.Server{
		Handler: p, Protocols: c.newProtocols(), ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{Certificates: []tls.Certificate{c.cert}},
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if c.usesTLS() {
			_ = p.server.ServeTLS(&p.queue, "", "")
		} else {
			_ = p.server.Serve(&p.queue)
		}
	})
	c.t.Cleanup(func() {
		p.Set(None)
		_ = p.server.Close()
		serving.Wait()
	})
	return p
}

// Set replaces the pod's fault.
func (p *Pod) Set(f Fault) {
	if old := p.state.Swap(&faultState{f, make(chan struct{})}); old != nil {
		close(old.cleared)
	}
}

// Stop unlists the pod, and shuts it down once its requests have ended.
func (p *Pod) Stop() {
	p.cluster.Unlist(p)
	if p.socket != nil {
		_ = p.socket.Close()
	}
	_ = p.server.Shutdown(context.Background())
}

func (p *Pod) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.Requests.Add(1)
	if onRequest := p.cluster.options.OnRequest; onRequest != nil {
		onRequest(r)
	}
	latency := p.cluster.options.Latency
	switch p.state.Load().fault {
	case Unavailable:
		http.Error(w, "unavailable", http.StatusServiceUnavailable)
		return
	case Misdirected:
		w.WriteHeader(http.StatusMisdirectedRequest)
		return
	case Hangs:
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
		fallthrough
	case Resets:
		panic(http.ErrAbortHandler)
	case Slow:
		latency = cmp.Or(p.cluster.options.SlowLatency, 10*latency)
	}
	wait.For(r.Context(), latency, nil)
	if handler := p.cluster.options.Handler; handler != nil {
		handler.ServeHTTP(w, r)
	} else {
		_, _ = io.WriteString(w, "OK")
	}
}

func (p *Pod) serveConn(c net.Conn) {
	p.cluster.Conns.Add(1)
	p.cluster.Open.Add(1)
	c = &podConn{Conn: c, pod: p}
	select {
	case p.queue.conns <- c:
	case <-p.queue.closed:
		_ = c.Close()
	}
}

func (p *Pod) waitWhileFrozen() {
	if s := p.state.Load(); s.fault == Frozen {
		<-s.cleared
	}
}

type podConn struct {
	net.Conn
	pod    *Pod
	closed sync.Once
}

func (c *podConn) Read(b []byte) (int, error) {
	defer c.pod.waitWhileFrozen()
	return c.Conn.Read(b)
}

func (c *podConn) Write(b []byte) (int, error) {
	c.pod.waitWhileFrozen()
	return c.Conn.Write(b)
}

func (c *podConn) Close() error {
	c.closed.Do(func() { c.pod.cluster.Open.Add(-1) })
	return c.Conn.Close()
}

// connQueue is a listener whose connections are sent to it.
type connQueue struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (q *connQueue) Accept() (net.Conn, error) {
	select {
	case c := <-q.conns:
		return c, nil
	case <-q.closed:
		return nil, net.ErrClosed
	}
}

func (q *connQueue) Close() error {
	q.once.Do(func() { close(q.closed) })
	return nil
}

func (*connQueue) Addr() net.Addr { return new(net.TCPAddr) }

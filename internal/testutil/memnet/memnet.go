// Package memnet is an in-memory network, on which real net/http clients and servers run in the
// virtual time of testing/synctest.
package memnet

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fusebox/fusebox/internal/wait"
)

// Network connects dialers to servers. The zero Network has none.
type Network struct {
	// Handshake is how long a dial takes.
	Handshake time.Duration
	// Lookup, if not nil, returns the IP addresses of a name.
	Lookup func(name string) ([]netip.Addr, error)
	// Forward, if not nil, replaces the address that is dialed, as a virtual IP does.
	Forward func(address string) string

	// DialCount counts the connections that have been made, and OpenCount those that their client has not closed.
	DialCount, OpenCount atomic.Int64

	listeners sync.Map // *listener by address
}

// Protocols returns HTTP/1.1, or HTTP/2 without TLS.
func Protocols(isHTTP2 bool) *http.Protocols {
	p := new(http.Protocols)
	p.SetHTTP1(!isHTTP2)
	p.SetUnencryptedHTTP2(isHTTP2)
	return p
}

// Configure makes t dial on the network.
func (n *Network) Configure(t *http.Transport, isHTTP2 bool) *http.Transport {
	t.DialContext, t.Protocols, t.Proxy = n.DialContext, Protocols(isHTTP2), nil
	return t
}

// Serve starts server at an "ip:port" address, with both protocols. The caller must close it.
func (n *Network) Serve(address string, server *http.Server) *http.Server {
	l := &listener{conns: make(chan net.Conn), closed: make(chan struct{})}
	n.listeners.Store(address, l)
	server.Protocols, server.ErrorLog = Protocols(true), log.New(io.Discard, "", 0)
	server.Protocols.SetHTTP1(true)
	go func() { _ = server.Serve(l) }()
	return server
}

// DialContext behaves like that of [net.Dialer]: it reports a lookup to httptrace, and tries each address in order.
func (n *Network) DialContext(ctx context.Context, _, address string) (conn net.Conn, err error) {
	name, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	ips, err := n.lookUp(ctx, name)
	for _, ip := range ips {
		if conn, err = n.connect(ctx, net.JoinHostPort(ip.String(), port)); err == nil {
			return conn, nil
		}
	}
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: err}
}

func (n *Network) lookUp(ctx context.Context, name string) ([]netip.Addr, error) {
	if ip, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{ip}, nil
	}
	if n.Lookup == nil {
		return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
	}
	trace := httptrace.ContextClientTrace(ctx)
	if trace != nil && trace.DNSStart != nil {
		trace.DNSStart(httptrace.DNSStartInfo{Host: name})
	}
	ips, err := n.Lookup(name)
	if trace != nil && trace.DNSDone != nil {
		info := httptrace.DNSDoneInfo{Err: err}
		for _, ip := range ips {
			info.Addrs = append(info.Addrs, net.IPAddr{IP: ip.AsSlice()})
		}
		trace.DNSDone(info)
	}
	return ips, err
}

func (n *Network) connect(ctx context.Context, address string) (net.Conn, error) {
	if wait.For(ctx, n.Handshake, nil); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	remote := net.TCPAddrFromAddrPort(netip.MustParseAddrPort(address))
	if n.Forward != nil {
		address = n.Forward(address)
	}
	found, ok := n.listeners.Load(address)
	if !ok {
		return nil, syscall.ECONNREFUSED
	}
	l, client, server := found.(*listener), newStream(), newStream()
	select {
	case l.conns <- &conn{in: server, out: client, remote: new(net.TCPAddr)}:
	case <-l.closed:
		return nil, syscall.ECONNREFUSED
	}
	n.DialCount.Add(1)
	n.OpenCount.Add(1)
	return &conn{in: client, out: server, remote: remote, onClose: sync.OnceFunc(func() { n.OpenCount.Add(-1) })}, nil
}

type listener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (*listener) Addr() net.Addr { return new(net.TCPAddr) }

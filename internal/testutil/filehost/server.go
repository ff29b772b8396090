package filehost

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

// ServeOnLoopback serves h until the test ends, and returns a base and the URL that reach it.
func ServeOnLoopback(t testing.TB, http2 bool, h http.Handler) (*http.Transport, string) {
	server := httptest.NewUnstartedServer(h)
	server.Config = newServer(http2, h)
	server.Start()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return &http.Transport{Protocols: protocols(http2)}, server.URL
}

// ServeOnPipes is ServeOnLoopback for virtual time. Its base reaches h by any http URL.
func ServeOnPipes(t testing.TB, http2 bool, h http.Handler) *http.Transport {
	listener, server := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}, newServer(http2, h)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return &http.Transport{Protocols: protocols(http2), DialContext: listener.dial}
}

func newServer(http2 bool, h http.Handler) *http.Server {
	return &http.Server{Handler: h, Protocols: protocols(http2), ErrorLog: log.New(io.Discard, "", 0)}
}

func protocols(http2 bool) *http.Protocols {
	p := new(http.Protocols)
	p.SetHTTP1(!http2)
	p.SetUnencryptedHTTP2(http2)
	return p
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (p *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case p.conns <- server:
		return client, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipeListener) Close() error { close(p.closed); return nil }
func (*pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

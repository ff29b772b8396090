package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"
)

// target is a service, and the client that calls it.
type target struct {
	client *http.Client
	url    string
}

func (t target) send(ctx context.Context, method, route string, id int, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, fmt.Sprint(t.url, "/", route, "/", id), body)
	if err != nil {
		log.Panic(err)
	}
	return t.client.Do(req)
}

type protocol int

const (
	plainHTTP1 protocol = iota
	secureHTTP1
	secureHTTP2
)

// server is an HTTP server that can restart on the same port.
type server struct {
	url, address string
	protocol     protocol
	handler      http.Handler
	clientTLS    *tls.Config
	instance     *httptest.Server
	draining     atomic.Bool
}

func startServer(protocol protocol, handler http.Handler) *server {
	s := &server{address: "127.0.0.1:0", protocol: protocol, handler: handler}
	s.startInstance()
	s.url, s.address = s.instance.URL, s.instance.Listener.Addr().String()
	s.clientTLS = s.instance.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if s.draining.Load() && r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
	}
	s.handler.ServeHTTP(w, r)
}

func (s *server) startInstance() {
	listener, err := net.Listen("tcp", s.address)
	for retryCount := 0; err != nil; retryCount++ { // a client may have been given the port meanwhile
		if retryCount == 1000 {
			log.Panic(err)
		}
		time.Sleep(100 * time.Millisecond)
		listener, err = net.Listen("tcp", s.address)
	}
	s.draining.Store(false)
	s.instance = &httptest.Server{Listener: listener, EnableHTTP2: s.protocol == secureHTTP2, Config: &http.Server{
		Handler: s, ErrorLog: log.New(io.Discard, "", 0),
	}}
	if s.protocol == plainHTTP1 {
		s.instance.Start()
	} else {
		s.instance.StartTLS()
	}
}

func (s *server) crash() { _ = s.instance.Config.Close() }

// shutDown stops the server gracefully. HTTP/1 has no GOAWAY, and Server.Shutdown drops a
// request that it has read from an idle connection, which no client can tell from a crash.
// So an HTTP/1 server drains its connections with "Connection: close", as proxies do.
func (s *server) shutDown() {
	if s.protocol == secureHTTP2 {
		_ = s.instance.Config.Shutdown(context.Background())
		return
	}
	s.draining.Store(true)
	_ = s.instance.Listener.Close()
	time.Sleep(time.Second)
	_ = s.instance.Config.Close()
}

// restartUntilDone calls stop after about each interval, and starts the server again
// within a second. It leaves the server stopped when ctx ends.
func (s *server) restartUntilDone(ctx context.Context, interval time.Duration, stop func()) {
	for {
		select {
		case <-time.After(interval/2 + rand.N(interval)):
		case <-ctx.Done():
			s.crash()
			return
		}
		stop()
		time.Sleep(rand.N(time.Second))
		s.startInstance()
	}
}

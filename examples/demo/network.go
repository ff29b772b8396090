package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fusebox/fusebox"
)

const callTimeout = 10 * time.Second

// network is a client and the services that it can dial by name.
type network struct {
	client   *http.Client
	services sync.Map // by host name
}

func newFuseboxNetwork() (*network, *fusebox.Transport) {
	transport := fusebox.MustNew(fusebox.Config{})
	return newNetwork(transport, transport.Base().(*http.Transport)), transport
}

func newBareNetwork() *network {
	base := http.DefaultTransport.(*http.Transport).Clone()
	return newNetwork(base, base)
}

func newNetwork(transport http.RoundTripper, base *http.Transport) *network {
	n := &network{client: &http.Client{Transport: transport, Timeout: callTimeout}}
	base.Proxy, base.TLSClientConfig = nil, newTLSConfig()
	base.DialContext = func(ctx context.Context, _, addr string) (net.Conn, error) {
		host, _, _ := net.SplitHostPort(addr)
		s, _ := n.services.Load(host)
		return s.(*service).dial(ctx)
	}
	return n
}

// newTLSConfig trusts the certificate that all httptest servers share.
func newTLSConfig() *tls.Config {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return &tls.Config{RootCAs: roots, ServerName: server.Certificate().DNSNames[0]}
}

func (n *network) addService(name string) *service {
	s := &service{client: n.client, url: "http://" + name}
	n.services.Store(name, s)
	return s
}

// service gives each new connection to its next pod, as one in Kubernetes does.
type service struct {
	client *http.Client
	url    string

	mu        sync.Mutex // guards the rest
	pods      []*httptest.Server
	dialCount int
}

func (s *service) start(pods ...http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pod := range pods {
		s.pods = append(s.pods, httptest.NewServer(pod))
	}
}

// startHTTP2 is start for pods that serve HTTP/2 over TLS.
func (s *service) startHTTP2(pods ...http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.url = strings.Replace(s.url, "http:", "https:", 1)
	for _, pod := range pods {
		server := httptest.NewUnstartedServer(pod)
		server.EnableHTTP2 = true
		server.Config.ErrorLog = log.New(io.Discard, "", 0) // clients abandon surplus handshakes
		server.StartTLS()
		s.pods = append(s.pods, server)
	}
}

func (s *service) stop() {
	s.mu.Lock()
	pods := s.pods
	s.pods = nil
	s.mu.Unlock()
	for _, pod := range pods {
		pod.Close()
	}
}

func (s *service) dial(ctx context.Context) (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pods) == 0 {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	pod := s.pods[s.dialCount%len(s.pods)]
	s.dialCount++
	return new(net.Dialer).DialContext(ctx, "tcp", pod.Listener.Addr().String())
}

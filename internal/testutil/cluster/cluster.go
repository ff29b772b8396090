// Package cluster is a service of several pods on loopback, for tests and
// benchmarks. Its pods share one virtual address, or each has its own in DNS.
package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Name is the service's host name. Only the resolver that [Cluster.Configure] installs knows it.
const Name = "pods.test"

// Protocol is the one that the pods serve.
type Protocol string

// The protocols.
const (
	HTTP1  Protocol = "HTTP1"
	HTTPS1 Protocol = "HTTP1+TLS"
	HTTP2  Protocol = "HTTP2"
	H2C    Protocol = "h2c"
)

// T is the part of testing.TB that a cluster needs.
type T interface {
	Cleanup(func())
	Fatal(args ...any)
	Skipf(format string, args ...any)
}

// Options describes a cluster.
type Options struct {
	Protocol Protocol
	Pods     int
	// Virtual puts the pods behind one address, which assigns connections round-robin.
	Virtual bool
	// Shuffled makes DNS list the pods in a new order each time.
	Shuffled bool
	// Latency is how long a healthy pod takes.
	Latency time.Duration
	// SlowLatency is that of a Slow pod. Zero means ten times Latency.
	SlowLatency time.Duration
	// Handler responds for a healthy pod. If nil, the body is "OK".
	Handler http.Handler
	// OnRequest, if not nil, is called with each request that reaches any pod.
	OnRequest func(*http.Request)
}

// Cluster is a running service. It ends with its test.
type Cluster struct {
	// URL has the scheme, Name and the port.
	URL string
	// Conns counts the connections that the pods have accepted, and Open those that have not closed.
	Conns, Open atomic.Int64
	// DNSDown makes every lookup fail, as when the name's servers do not answer.
	DNSDown atomic.Bool

	t       T
	options Options
	cert    tls.Certificate
	port    uint16

	mu            sync.Mutex // guards the rest
	listed        []*Pod     // those that get new connections
	createdCount  int
	dispatchCount int
}

// Start starts a cluster. It skips the test where loopback has only one address and more are needed.
func Start(t T, o Options) *Cluster {
	c := &Cluster{t: t, options: o, cert: newCertificate(t)}
	// Without a virtual address this only reserves the port.
	virtualListener := c.listen(netip.MustParseAddr("127.0.0.1"))
	c.port = virtualListener.Addr().(*net.TCPAddr).AddrPort().Port()
	c.URL = fmt.Sprintf("http://%s:%d", Name, c.port)
	if c.usesTLS() {
		c.URL = fmt.Sprintf("https://%s:%d", Name, c.port)
	}
	for range o.Pods {
		c.Add()
	}
	go acceptConns(virtualListener, c.dispatchConn)
	return c
}

func (c *Cluster) usesTLS() bool { return c.options.Protocol == HTTPS1 || c.options.Protocol == HTTP2 }

func (c *Cluster) newProtocols() *http.Protocols {
	p := new(http.Protocols)
	p.SetHTTP1(c.options.Protocol == HTTP1 || c.options.Protocol == HTTPS1)
	p.SetHTTP2(c.options.Protocol == HTTP2)
	p.SetUnencryptedHTTP2(c.options.Protocol == H2C)
	return p
}

// Configure sets t's resolver, root certificate and protocols for the cluster.
func (c *Cluster) Configure(t *http.Transport) *http.Transport {
	roots := x509.NewCertPool()
	roots.AddCert(c.cert.Leaf)
	t.TLSClientConfig = &tls.Config{RootCAs: roots}
	t.Protocols, t.Proxy = c.newProtocols(), nil
	t.DialContext = (&net.Dialer{Resolver: c.Resolver()}).DialContext
	return t
}

// Add starts a pod, and lists it first.
func (c *Cluster) Add() *Pod {
	c.mu.Lock()
	c.createdCount++
	ip := netip.AddrFrom4([4]byte{127, 0, 1, byte(c.createdCount)})
	c.mu.Unlock()
	return c.AddAt(ip)
}

// AddAt is Add with a given loopback address, which a virtual cluster does not use.
func (c *Cluster) AddAt(ip netip.Addr) *Pod {
	p := newPod(c, ip)
	if !c.options.Virtual {
		p.socket = c.listen(ip)
		go acceptConns(p.socket, p.serveConn)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed = slices.Insert(c.listed, 0, p)
	return p
}

// Unlist gives p no more connections. It keeps serving those that it has.
func (c *Cluster) Unlist(p *Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed = slices.DeleteFunc(c.listed, func(other *Pod) bool { return other == p })
}

// Pods returns those that are listed, in the order of DNS.
func (c *Cluster) Pods() []*Pod {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.listed)
}

// Busiest returns the listed pod that has had the most requests.
func (c *Cluster) Busiest() *Pod {
	return slices.MaxFunc(c.Pods(), func(a, b *Pod) int { return int(a.Requests.Load() - b.Requests.Load()) })
}

func (c *Cluster) dispatchConn(conn net.Conn) {
	c.mu.Lock()
	c.dispatchCount++
	p := c.listed[c.dispatchCount%len(c.listed)]
	c.mu.Unlock()
	p.serveConn(conn)
}

func (c *Cluster) listen(ip netip.Addr) net.Listener {
	l, err := net.Listen("tcp", netip.AddrPortFrom(ip, c.port).String())
	if err != nil && c.port != 0 {
		c.t.Skipf("this machine lacks the loopback address: %v", err)
	} else if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = l.Close() })
	return l
}

func acceptConns(l net.Listener, serve func(net.Conn)) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		serve(conn)
	}
}

// newCertificate returns one for Name alone, so a client that checked an address against it would fail.
func newCertificate(t T) tls.Certificate {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(err)
	template := &x509.Certificate{DNSNames: []string{Name}, NotAfter: time.Now().AddDate(0, 0, 1)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	must(err)
	leaf, err := x509.ParseCertificate(der)
	must(err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

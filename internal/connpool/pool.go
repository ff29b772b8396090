// Package connpool is the default base: a connection pool on [http.Transport.NewClientConn] that
// balances requests over a host's addresses, and over the backends behind one address.
//
// A request takes the cheapest connection by package balancer (pick.go). If there is none, it waits
// for a dial or for a connection to become free (wait.go, dial.go). A connection that is an outlier,
// or old, is retired once its replacement is connected. Addresses come from Policy.Endpoints, from a
// Resolver, or from the lookups of the user's own dialer (addresses.go).
//
// Whatever the pool cannot send exactly as net/http would, it gives to the [http.Transport]. There, and
// on a base of the user's own, connections are only retired (foreign.go).
package connpool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/hashicorp/go-cleanhttp"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/match"
)

const (
	// defaultMaxIdleConns is enough that the connections of one burst serve the next.
	defaultMaxIdleConns = 1024
	// An unused host without connections is forgotten once the number of hosts has doubled, from minHostSweep on.
	minHostSweep = 256
)

// ResolveFunc returns a host's addresses, or nil to dial it by name.
type ResolveFunc func(ctx context.Context, hostKey string) ([]string, error)

// EndpointsFunc returns the configured addresses of a host, or nil.
type EndpointsFunc func(hostKey string) []string

// Pool implements [http.RoundTripper].
type Pool struct {
	// Transport has the settings, which may be changed before the first request.
	Transport *http.Transport

	resolve   ResolveFunc
	endpoints atomic.Pointer[EndpointsFunc]
	dialers   func() *dialers
	hosts     sync.Map // *host by hostID
	idleCount atomic.Int64

	mu          sync.Mutex // guards the rest; taken after host.mu
	conns       map[*conn]bool
	hostCount   int
	nextSweepAt int // the hostCount at which unused hosts are removed
}

type hostID struct {
	scheme, authority string
	isUpgrade         bool // it needs HTTP/1
}

// New returns a pool with the settings of go-cleanhttp's pooled transport. resolve may be nil.
func New(resolve ResolveFunc) *Pool {
	t := cleanhttp.DefaultPooledTransport()
	t.MaxIdleConns, t.MaxIdleConnsPerHost = defaultMaxIdleConns, defaultMaxIdleConns
	t.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
		if resp.StatusCode != http.StatusOK {
			return &classify.ProxyError{StatusCode: resp.StatusCode}
		}
		return nil
	}
	p := &Pool{Transport: t, resolve: resolve, conns: map[*conn]bool{}, nextSweepAt: minHostSweep}
	p.dialers = sync.OnceValue(func() *dialers { return newDialers(t) })
	p.SetEndpoints(func(string) []string { return nil })
	return p
}

// SetEndpoints replaces the configured addresses. Requests in flight are not affected.
func (p *Pool) SetEndpoints(endpoints EndpointsFunc) { p.endpoints.Store(&endpoints) }

// OwnTransport implements attempt.Own.
func (p *Pool) OwnTransport() *http.Transport { return p.Transport }

// RoundTrip implements [http.RoundTripper].
func (p *Pool) RoundTrip(req *http.Request) (*http.Response, error) {
	if mock := attempt.OrMock(nil); mock != nil {
		return mock.RoundTrip(req)
	}
	steerer, isAttempt := attempt.SteererOf(req.Context())
	selection, _ := steerer.(*Selection)
	if selection == nil && isAttempt || !isValid(req) {
		return attempt.Through(p.Transport, req)
	}
	obstacle, err := p.findObstacle(req)
	isUpgrade := req.Header["Upgrade"] != nil
	if err == nil && (obstacle != nil || isUpgrade) {
		var isConfigured bool
		isConfigured, err = p.hasConfiguredAddresses(req)
		if err == nil && !isConfigured {
			return attempt.Through(p.Transport, req)
		} else if err == nil && obstacle != nil {
			err = fmt.Errorf("fusebox: Policy.Endpoints and Config.Resolver cannot be used with %w", obstacle)
		}
	}
	sender := attempt.NewSender(req)
	if err != nil {
		sender.Abort()
		return nil, err
	}
	if selection == nil { // a wrapper has replaced the context, so no verdict will come
		selection = new(Selection)
		defer selection.Release()
	}
	return p.send(req, &sender, selection, hostID{req.URL.Scheme, req.URL.Host, isUpgrade})
}

// findObstacle returns what keeps the pool from dialing for req, or nil.
func (p *Pool) findObstacle(req *http.Request) (obstacle, err error) {
	if d := p.dialers(); d.obstacle != nil {
		return d.obstacle, nil
	}
	if req.Method == http.MethodConnect {
		return errors.New("a CONNECT request"), nil
	}
	if strings.ContainsFunc(req.URL.Host, func(r rune) bool { return r > unicode.MaxASCII }) {
		return errors.New("a host name that is not in Punycode"), nil // only the Transport converts it
	}
	if p.Transport.Proxy != nil {
		if proxy, err := p.Transport.Proxy(req); err != nil || proxy != nil {
			return errors.New("a proxy"), err
		}
	}
	return nil, nil
}

func (p *Pool) hasConfiguredAddresses(req *http.Request) (bool, error) {
	if p.resolve == nil {
		return (*p.endpoints.Load())(string(match.AppendKey(nil, req.URL))) != nil, nil
	}
	h := p.lockHost(hostID{req.URL.Scheme, req.URL.Host, true})
	defer h.unlock()
	err := h.updateAddresses(req.Context())
	return h.source != fromDNS, err
}

func (p *Pool) send(req *http.Request, sender *attempt.Sender, selection *Selection, id hostID) (*http.Response, error) {
	trace := httptrace.ContextClientTrace(req.Context())
	for {
		c, info, err := p.reserveConn(req, sender, selection, id, trace)
		if err != nil {
			sender.Abort()
			return nil, err
		}
		if trace != nil && trace.GotConn != nil {
			trace.GotConn(info)
		}
		resp, err := sender.Send(c.client, attempt.ConnInfo{Reused: info.Reused, HTTP2: c.isHTTP2})
		if err == nil {
			return resp, nil
		}
		c.refreshState()
		if !sender.PrepareResend() {
			return nil, err
		}
	}
}

func (p *Pool) reserveConn(req *http.Request, sender *attempt.Sender, selection *Selection, id hostID, trace *httptrace.ClientTrace) (*conn, httptrace.GotConnInfo, error) {
	if trace != nil && trace.GetConn != nil {
		trace.GetConn(dialAddress(req.URL))
	}
	for failedDialCount := 0; ; {
		selection.endPick()
		h := p.lockHost(id)
		c, info, err := h.claimConn(req, sender, selection)
		h.unlock()
		if err != nil {
			return nil, info, err
		}
		err = c.client.Reserve()
		c.claimCount.Add(-1)
		if err == nil {
			return c, info, nil
		}
		c.refreshState()
		if !info.Reused {
			failedDialCount++
		}
		if failedDialCount == maxDialsPerRequest {
			return nil, info, fmt.Errorf("fusebox: the host closed each new connection: %w", err)
		}
	}
}

// lockHost returns the host, locked.
func (p *Pool) lockHost(id hostID) *host {
	for {
		found, ok := p.hosts.Load(id)
		if !ok {
			if found, ok = p.hosts.LoadOrStore(id, newHost(p, id)); !ok {
				p.countNewHost(found.(*host))
			}
		}
		h := found.(*host)
		h.mu.Lock()
		if !h.isRemoved {
			return h
		}
		h.mu.Unlock()
	}
}

// countNewHost removes the hosts that are not in use, in amortized constant time.
func (p *Pool) countNewHost(added *host) {
	p.mu.Lock()
	p.hostCount++
	isDue := p.hostCount == p.nextSweepAt
	p.mu.Unlock()
	if !isDue {
		return
	}
	removedCount := 0
	for id, found := range p.hosts.Range {
		h := found.(*host)
		h.mu.Lock()
		if h != added && h.connCount+len(h.dials)+h.waiters.Len() == 0 && h.lookupDone == nil {
			h.isRemoved = true
			p.hosts.Delete(id)
			removedCount++
		}
		h.mu.Unlock()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hostCount -= removedCount
	p.nextSweepAt = max(2*p.hostCount, minHostSweep)
}

// closeOldestIdle enforces MaxIdleConns. It closes some more than it must, so that it runs rarely.
func (p *Pool) closeOldestIdle() {
	limit := int64(p.Transport.MaxIdleConns)
	if limit <= 0 || p.idleCount.Load() <= limit {
		return
	}
	type idleConn struct {
		*conn
		since time.Duration
	}
	var idle []idleConn
	for _, c := range p.listConns() {
		if since := c.idleSince.Load(); since != 0 {
			idle = append(idle, idleConn{c, time.Duration(since)})
		}
	}
	slices.SortFunc(idle, func(a, b idleConn) int { return int(min(max(a.since-b.since, -1), 1)) })
	for _, c := range idle[:max(int64(len(idle))-limit+limit/16, 0)] {
		c.closeIfIdle()
	}
}

func (p *Pool) listConns() []*conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.conns))
}

// CloseIdleConnections also cancels the dials that no request is waiting for.
func (p *Pool) CloseIdleConnections() {
	p.Transport.CloseIdleConnections()
	for _, found := range p.hosts.Range {
		h := found.(*host)
		h.mu.Lock()
		h.closesIdle = true
		for _, d := range h.dials {
			if !slices.ContainsFunc(d.waiters, (*waiter).isWaiting) {
				d.cancel()
			}
		}
		h.unlock()
	}
	for _, c := range p.listConns() {
		c.closeIfIdle()
	}
}

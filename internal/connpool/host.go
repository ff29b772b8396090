package connpool

import (
	"container/list"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/balancer"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/match"
	"github.com/fusebox/fusebox/internal/stats"
)

const (
	// A connection is replaced after a random age between these, so that new backends and DNS
	// records get traffic, and so that the connections of a burst do not end together.
	minConnAge = 4 * time.Minute
	maxConnAge = 5 * time.Minute

	// Handshakes must not add to a host's load, so replacing outliers has a token bucket.
	replacementBurst      = 6
	replacementsPerSecond = 0.5
)

func randomConnAge() time.Duration { return minConnAge + rand.N(maxConnAge-minConnAge) }

func newReplacementBudget() stats.TokenBucket {
	return stats.TokenBucket{Rate: replacementsPerSecond, Capacity: replacementBurst}
}

// host has the connections to one scheme and authority.
type host struct {
	pool        *Pool
	id          hostID
	key         string // as in the public HostKey
	dialAddress string // the name and the port

	mu        sync.Mutex // guards the rest, the addresses, and most of each conn; release it with unlock
	isRemoved bool
	addressBook
	health       balancer.Host
	handshake    stats.Latency
	replacements stats.TokenBucket
	usesHTTP2    bool // by the last connection
	closesIdle   bool // since CloseIdleConnections, until the next request

	connCount, idleCount int
	lastConn             *conn
	dials                []*dial
	waiters              list.List // of *waiter, oldest first

	pendingEvents []event.Event // for the next attempt that ends
	pendingCloses []*conn
}

func newHost(p *Pool, id hostID) *host {
	u := &url.URL{Scheme: id.scheme, Host: id.authority}
	protocols := p.Transport.Protocols
	return &host{
		pool: p, id: id, key: string(match.AppendKey(nil, u)), dialAddress: dialAddress(u), replacements: newReplacementBudget(),
		usesHTTP2: protocols != nil && !protocols.HTTP1() && !id.isUpgrade,
	}
}

func dialAddress(u *url.URL) string {
	port := u.Port()
	if port == "" {
		port = map[string]string{"http": "80", "https": "443"}[u.Scheme]
	}
	return net.JoinHostPort(u.Hostname(), port)
}

// unlock closes connections after releasing h.mu, since that runs their state hooks.
func (h *host) unlock() {
	closes := h.pendingCloses
	h.pendingCloses = nil
	h.mu.Unlock()
	for _, c := range closes {
		_ = c.client.Close()
	}
}

// conn is one connection.
type conn struct {
	host    *host
	address *address
	client  *http.ClientConn
	netConn net.Conn
	isHTTP2 bool

	// claimCount counts the requests that have been given the connection, and not yet reserved it.
	claimCount atomic.Int32
	idleSince  atomic.Int64 // in Unix nanoseconds; zero while in use

	health          balancer.Endpoint
	replaceAt       time.Time
	idleTimer       *time.Timer
	isUsed          bool
	isListed        bool // in address.conns
	isBeingReplaced bool
	isRetired       bool // it gets no more requests, and is closed when those that it has end
	isClosed        bool
	// pendingRetirement is why it will be retired, unless a request succeeds before all in flight have ended.
	pendingRetirement classify.Reason
}

// hasCapacity must be called with host.mu held, like the methods below that do not lock it.
func (c *conn) hasCapacity() bool {
	return !c.isRetired && !c.isClosed && int(c.claimCount.Load()) < c.client.Available()
}

func (c *conn) isUnused() bool { return c.claimCount.Load() == 0 && c.client.InFlight() == 0 }

// claim gives the connection to a request.
func (c *conn) claim(now time.Time) httptrace.GotConnInfo {
	info := httptrace.GotConnInfo{Conn: c.netConn, Reused: c.isUsed}
	if since := c.idleSince.Load(); since != 0 && c.isUsed {
		info.WasIdle, info.IdleTime = true, now.Sub(time.Unix(0, since))
	}
	c.claimCount.Add(1)
	c.isUsed, c.host.lastConn, c.host.closesIdle = true, c, false
	c.setIdle(false)
	if !c.isHTTP2 {
		c.setListed(false)
	}
	return info
}

func (c *conn) setListed(isListed bool) {
	a := c.address
	switch {
	case isListed == c.isListed:
	case isListed:
		a.conns = append(a.conns, c)
	default:
		for i, other := range slices.Backward(a.conns) {
			if other == c {
				a.conns = slices.Delete(a.conns, i, i+1)
				break
			}
		}
	}
	c.isListed = isListed
}

func (c *conn) setIdle(isIdle bool) {
	if isIdle == (c.idleSince.Load() != 0) {
		return
	}
	delta, since := -1, int64(0)
	if isIdle {
		delta, since = 1, time.Now().UnixNano()
	}
	c.idleSince.Store(since)
	c.host.idleCount += delta
	c.host.pool.idleCount.Add(int64(delta))
}

// refreshState is the connection's state hook.
func (c *conn) refreshState() {
	h := c.host
	h.mu.Lock()
	c.applyState()
	h.unlock()
	h.pool.closeOldestIdle()
}

// applyState gives free capacity to waiting requests, and keeps or closes a connection that none needs.
func (c *conn) applyState() {
	h := c.host
	if c.isClosed || c.client.Err() != nil {
		c.close()
		return
	}
	h.offerConn(c)
	isUnused := c.isUnused()
	if isUnused && !c.isHTTP2 && c.client.Available() == 0 {
		return // it has just closed, and the hook runs again
	}
	limit := h.pool.Transport.MaxIdleConnsPerHost
	if limit == 0 {
		limit = http.DefaultMaxIdleConnsPerHost
	}
	isSurplus := h.closesIdle || c.idleSince.Load() == 0 && !c.isHTTP2 && h.idleCount >= limit
	if isUnused && (c.isRetired || isSurplus) {
		c.close()
		return
	}
	c.setIdle(isUnused)
	c.setListed(!c.isRetired && (c.isHTTP2 || isUnused))
}

func (c *conn) close() {
	h := c.host
	if c.isClosed {
		return
	}
	c.isClosed = true
	c.setIdle(false)
	c.setListed(false)
	if c.idleTimer != nil {
		c.idleTimer.Stop()
	}
	if h.lastConn == c {
		h.lastConn = nil
	}
	h.connCount--
	h.countConn(c.address, -1)
	h.pool.mu.Lock()
	delete(h.pool.conns, c)
	h.pool.mu.Unlock()
	if c.client.Err() == nil { // otherwise net/http has closed it, or has given it to an upgrade
		h.pendingCloses = append(h.pendingCloses, c)
	}
	h.wakeQueuedWaiter()
}

func (c *conn) closeIfIdle() {
	c.host.mu.Lock()
	defer c.host.unlock()
	if c.isUnused() {
		c.close()
	}
}

// checkIdleTimeout runs on a timer that requests never touch, and sets that timer again.
func (c *conn) checkIdleTimeout() {
	c.host.mu.Lock()
	defer c.host.unlock()
	remaining := c.host.pool.Transport.IdleConnTimeout
	if since := c.idleSince.Load(); since != 0 {
		remaining -= time.Since(time.Unix(0, since))
	}
	if remaining <= 0 && c.isUnused() {
		c.close()
	} else if !c.isClosed {
		c.idleTimer.Reset(max(remaining, time.Millisecond))
	}
}

// retire takes the connection out of use. reason is empty if that is no event.
func (c *conn) retire(reason classify.Reason) {
	h := c.host
	if c.isRetired || c.isClosed {
		return
	}
	c.isRetired = true
	if reason != "" {
		h.recordEvent(event.ConnectionRetired, reason, c.address, &c.health)
	}
	c.applyState()
}

// maxPendingEvents bounds those that no attempt has come to report.
const maxPendingEvents = 64

// recordEvent includes the numbers behind a decision on endpoint.
func (h *host) recordEvent(kind event.Kind, reason classify.Reason, a *address, endpoint *balancer.Endpoint) {
	q := balancer.Query{Host: &h.health, Now: time.Now()}
	estimate := q.Estimate(endpoint)
	if len(h.pendingEvents) < maxPendingEvents {
		h.pendingEvents = append(h.pendingEvents, event.Event{
			Kind: kind, Reason: reason, Address: a.label,
			Duration: estimate.Latency, Baseline: h.health.Baseline(), FailureRate: estimate.FailureRate,
		})
	}
}

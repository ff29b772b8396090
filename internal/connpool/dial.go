package connpool

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/balancer"
	"github.com/fusebox/fusebox/internal/classify"
)

// replacementRetryDelay is how long an old connection is kept after its replacement has failed.
const replacementRetryDelay = 30 * time.Second

// dialers are private clones of the user's Transport. They have no Proxy, since NewClientConn
// would ask it about a synthetic request, and their DialContext substitutes the address. So the
// TLS name stays that of the URL.
type dialers struct {
	standard, http1 *http.Transport
	dialContext     func(ctx context.Context, network, address string) (net.Conn, error)
	// obstacle names a setting under which only the Transport itself may connect.
	obstacle error
}

type dialKey struct{}

func newDialers(t *http.Transport) *dialers {
	d := &dialers{standard: t.Clone(), dialContext: t.DialContext}
	switch {
	case t.DialContext == nil && t.Dial != nil, t.DialTLSContext != nil, t.DialTLS != nil: //nolint:staticcheck // they still take effect
		d.obstacle = errors.New("Transport.Dial, DialTLS or DialTLSContext")
	case t.HTTP2 != nil && t.HTTP2.StrictMaxConcurrentRequests:
		d.obstacle = errors.New("HTTP2Config.StrictMaxConcurrentRequests")
	case !attempt.UsesStandardProtocols(t) || hasRegisteredHTTP(t):
		d.obstacle = errors.New("Transport.TLSNextProto or RegisterProtocol")
	case t.DialContext == nil:
		d.dialContext = new(net.Dialer).DialContext
	}
	// net/http would count a ClientConn against MaxConnsPerHost when it closes, but not when it opens.
	d.standard.Proxy, d.standard.MaxConnsPerHost = nil, 0
	d.standard.DialContext = func(ctx context.Context, network, name string) (net.Conn, error) {
		return ctx.Value(dialKey{}).(*dial).connect(ctx, network, name)
	}
	d.http1 = d.standard.Clone()
	d.http1.Protocols = new(http.Protocols)
	d.http1.Protocols.SetHTTP1(true)
	if config := d.http1.TLSClientConfig; config != nil {
		config.NextProtos = nil
	}
	return d
}

// hasRegisteredHTTP reports whether RegisterProtocol has taken over http or https, or has given
// HTTP/2 the settings of an x/net Transport. Clone drops both, and no method reports them.
func hasRegisteredHTTP(t *http.Transport) bool {
	fields := reflect.ValueOf(t).Elem()
	if config := fields.FieldByName("h2Config"); config.IsValid() && !config.IsZero() {
		return true
	}
	if protocols := fields.FieldByName("altProto"); protocols.IsValid() && !protocols.IsZero() {
		for scheme, roundTripper := range protocols.Field(0).Elem().Seq2() {
			isOwn := strings.HasPrefix(reflect.Indirect(roundTripper.Elem()).Type().PkgPath(), "net/http")
			if !isOwn && (scheme.String() == "http" || scheme.String() == "https") {
				return true
			}
		}
	}
	return false
}

// dialPlan says where to connect, and why.
type dialPlan struct {
	// address is nil to dial by name. The only address of a name is dialed by name too, unless isPinned is set.
	address  *address
	isPinned bool
	// replaced, if not nil, is retired for reason once the dial has succeeded.
	replaced *conn
	reason   classify.Reason
}

// dial is a connection attempt. It outlives the request that caused it, so that the next can use it.
type dial struct {
	host      *host
	pinned    *address // nil for a dial by name
	startedAt time.Time
	cancel    context.CancelFunc

	// host.mu guards the rest.
	dialPlan
	waiters []*waiter
	reached *address // nil until a TCP connection has been made
	netConn net.Conn
	isDone  bool
	err     error
}

func (d *dial) setReplaced(plan dialPlan) {
	if plan.replaced != nil && d.replaced == nil && !plan.replaced.isBeingReplaced {
		d.replaced, d.reason, plan.replaced.isBeingReplaced = plan.replaced, plan.reason, true
	}
}

// startDial gives the user's dialer the values of ctx, as net/http does.
func (h *host) startDial(ctx context.Context, plan dialPlan) *dial {
	d := &dial{host: h, startedAt: time.Now(), address: plan.address}
	d.setReplaced(plan)
	if a := plan.address; a != nil {
		a.dialCount++
		if h.source != fromDNS || plan.isPinned || h.listedCount > 1 && a.isListed && !h.isNameOnly {
			d.pinned = a
		}
	}
	ctx, d.cancel = context.WithCancel(context.WithValue(context.WithoutCancel(ctx), dialKey{}, d))
	h.dials = append(h.dials, d)
	go d.run(ctx)
	return d
}

func (d *dial) run(ctx context.Context) {
	h := d.host
	transport := h.pool.dialers().standard
	if h.id.isUpgrade {
		transport = h.pool.dialers().http1
	}
	isHTTP2 := h.id.scheme == "http" && transport.Protocols != nil && transport.Protocols.UnencryptedHTTP2() && !transport.Protocols.HTTP1()
	var mu sync.Mutex // guards isHTTP2, since a dialer may make requests of its own
	client, err := transport.NewClientConn(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		TLSHandshakeDone: func(state tls.ConnectionState, _ error) {
			mu.Lock()
			defer mu.Unlock()
			isHTTP2 = h.id.scheme == "https" && state.NegotiatedProtocol == "h2" || h.id.scheme == "http" && isHTTP2
		},
	}), h.id.scheme, h.dialAddress)

	h.mu.Lock()
	h.dials = slices.DeleteFunc(h.dials, func(other *dial) bool { return other == d })
	d.isDone, d.err = true, err
	if d.address != nil {
		d.address.dialCount--
	}
	if d.replaced != nil {
		d.replaced.isBeingReplaced = false
	}
	var c *conn
	if err == nil {
		mu.Lock()
		c = &conn{host: h, address: d.reached, client: client, netConn: d.netConn, isHTTP2: isHTTP2}
		mu.Unlock()
		d.addConn(c)
	} else {
		d.recordFailure(ctx)
	}
	for _, w := range d.waiters {
		w.pendingDialCount--
		w.err = cmp.Or(w.err, err)
		w.signal()
	}
	h.unlock()
	if c != nil {
		client.SetStateHook(func(*http.ClientConn) { c.refreshState() })
		c.refreshState()
	}
}

// connect makes the TCP connection.
func (d *dial) connect(ctx context.Context, network, name string) (netConn net.Conn, err error) {
	h, dialContext := d.host, d.host.pool.dialers().dialContext
	var observer lookupObserver
	if d.pinned != nil {
		netConn, err = dialContext(ctx, network, d.pinned.target)
	} else {
		netConn, err = dialContext(observer.observe(ctx, name, nil), network, name)
	}
	h.mu.Lock()
	defer h.unlock()
	switch {
	case d.pinned == nil:
		d.reached = h.applyLookup(&observer, netConn, err)
	case err == nil:
		d.reached, d.pinned.isOtherFamily = d.pinned, false
	case h.source == fromDNS && ctx.Err() == nil && !errors.As(err, new(*net.OpError)):
		h.isNameOnly = true // the dialer has refused an IP address
	}
	d.netConn = netConn
	return netConn, err
}

func (d *dial) addConn(c *conn) {
	h, a, now := d.host, c.address, time.Now()
	h.handshake.Record(now.Sub(d.startedAt))
	h.usesHTTP2, c.replaceAt = c.isHTTP2, now.Add(randomConnAge())
	h.connCount++
	h.countConn(a, 1)
	h.pool.mu.Lock()
	h.pool.conns[c] = true
	h.pool.mu.Unlock()
	if timeout := h.pool.Transport.IdleConnTimeout; timeout > 0 {
		c.idleTimer = time.AfterFunc(timeout, c.checkIdleTimeout)
	}

	// Until the protocol is known, each request dials. One HTTP/2 connection is enough.
	isDuplicate := c.isHTTP2 && d.replaced == nil && !slices.ContainsFunc(d.waiters, (*waiter).isWaiting) && slices.ContainsFunc(a.conns, (*conn).hasCapacity)
	c.isRetired = isDuplicate || h.source != fromDNS && !a.isListed && !slices.ContainsFunc(d.waiters, (*waiter).isWaiting)
	for _, w := range d.waiters {
		// A connection that has closed at once is still given out, so that its request fails.
		if w.isWaiting() && (c.hasCapacity() || !c.isUsed) {
			w.grant(c)
		}
	}
	c.applyState()

	if d.replaced != nil {
		d.replaced.finishReplacement(d.reason, now)
	}
}

// finishReplacement retires c. But the backend of an HTTP/2 connection may only be busy, and then it
// should keep a share. So c stays if it is merely slow, or if one of its requests in flight succeeds.
func (c *conn) finishReplacement(reason classify.Reason, now time.Time) {
	q := balancer.Query{Host: &c.host.health, Now: now}
	switch {
	case !c.isHTTP2, reason == classify.ReasonAge, len(c.address.conns) > maxHTTP2Conns:
		c.retire(reason)
	case c.health.InFlight() > 0:
		c.pendingRetirement = reason
	case q.Estimate(&c.health).IsFailing() || reason != classify.ReasonSlow:
		c.retire(reason)
	}
}

func (d *dial) recordFailure(ctx context.Context) {
	h, now := d.host, time.Now()
	if d.replaced != nil {
		d.replaced.replaceAt = now.Add(replacementRetryDelay)
	}
	if a := cmp.Or(d.reached, d.pinned); a != nil && ctx.Err() == nil {
		q := balancer.Query{Host: &h.health, Now: now}
		q.RecordDialFailure(&a.health)
		h.updateAvoidance(&q, a)
	}
	h.wakeQueuedWaiter()
}

package connpool

import (
	"cmp"
	"container/list"
	"context"
	"net/http/httptrace"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/wait"
)

const (
	// If a dial has not ended after minStagger, or twice the usual handshake, another address is
	// dialed beside it (Happy Eyeballs, RFC 8305, here including the TLS handshake).
	minStagger = 300 * time.Millisecond
	// maxDialsPerRequest bounds the addresses that one request dials.
	maxDialsPerRequest = 4
	// streamsPerDial is the least stream limit that RFC 9113 recommends. So many requests share one HTTP/2 dial.
	streamsPerDial = 100
)

// waiter is a request without a connection. host.mu guards it.
type waiter struct {
	picker  picker
	element *list.Element // nil once it has stopped waiting
	wake    chan struct{}
	// pendingDialCount is zero while it is queued behind MaxConnsPerHost.
	pendingDialCount int
	err              error // of its first dial that failed

	conn *conn
	info httptrace.GotConnInfo
}

func (w *waiter) isWaiting() bool { return w.element != nil }

func (w *waiter) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *waiter) stopWaiting() {
	if w.element != nil {
		w.picker.host.waiters.Remove(w.element)
		w.element = nil
	}
}

func (w *waiter) grant(c *conn) {
	w.stopWaiting()
	w.conn, w.info = c, c.claim(time.Now())
	w.signal()
}

// accepts reports whether c is better than waiting for the request's own dial.
func (w *waiter) accepts(c *conn) bool {
	p := &w.picker
	if w.pendingDialCount == 0 || !c.isUsed {
		return true
	}
	p.Now = time.Now()
	_, isUrgent := p.checkReplacement(c, p.Estimate(&c.health))
	return !isUrgent && (len(p.host.addresses) == 1 || p.costFactor(c.address) < previousFactor && !p.IsOutlier(p.Estimate(&c.address.health)))
}

// offerConn gives the free capacity of c to waiting requests, oldest first.
func (h *host) offerConn(c *conn) {
	refusalCount := 0
	for e := h.waiters.Front(); e != nil && refusalCount < maxScanCount && c.hasCapacity(); {
		w := e.Value.(*waiter)
		e = e.Next()
		if w.accepts(c) {
			w.grant(c)
		} else {
			refusalCount++
		}
	}
}

// wakeQueuedWaiter lets the oldest request that is queued behind MaxConnsPerHost dial.
func (h *host) wakeQueuedWaiter() {
	if h.pool.Transport.MaxConnsPerHost <= 0 {
		return
	}
	for e := h.waiters.Front(); e != nil; e = e.Next() {
		if w := e.Value.(*waiter); w.pendingDialCount == 0 {
			w.signal()
			return
		}
	}
}

func (h *host) isAtConnLimit() bool {
	limit := h.pool.Transport.MaxConnsPerHost
	return limit > 0 && h.connCount+len(h.dials) >= limit
}

func (h *host) stagger() time.Duration { return max(minStagger, 2*h.handshake.Typical()) }

// waitForConn dials by plan, and returns that connection or any other that becomes free first.
// It releases host.mu while it waits.
func (p *picker) waitForConn(sender *attempt.Sender, plan dialPlan) (*conn, httptrace.GotConnInfo, error) {
	h, ctx := p.host, p.Request.Context()
	w := &waiter{picker: *p, wake: make(chan struct{}, 1)}
	w.element = h.waiters.PushBack(w)
	defer h.wakeQueuedWaiter() // it may have been woken for a dial that it does not make
	defer w.stopWaiting()

	var dialed []*dial
	var nextDialAt time.Time
	for hasPlan := true; w.conn == nil; {
		if ctx.Err() != nil {
			return nil, w.info, context.Cause(ctx)
		}
		p.Now = time.Now()
		isDue := w.pendingDialCount == 0 || !p.Now.Before(nextDialAt)
		if isDue && !hasPlan {
			plan, hasPlan = p.planNextDial(dialed, w.err)
		}
		timeout := wait.Forever
		switch {
		case isDue && hasPlan && w.startOrJoinDial(plan, &dialed):
			sender.LeaveQueue()
			hasPlan, nextDialAt = false, p.Now.Add(h.stagger())
			timeout = h.stagger()
		case !isDue:
			timeout = nextDialAt.Sub(p.Now)
		default:
			// No better connection is coming soon, so an outlier will do.
			if c := p.findAnyConn(); c != nil {
				w.grant(c)
				continue
			}
			if w.pendingDialCount == 0 && !hasPlan {
				return nil, w.info, w.err
			} else if w.pendingDialCount == 0 {
				sender.EnterQueue()
			}
		}
		h.unlock()
		wait.For(ctx, timeout, w.wake)
		h.mu.Lock()
	}
	sender.LeaveQueue()
	p.Now = time.Now()
	return w.conn, w.info, nil
}

func (w *waiter) startOrJoinDial(plan dialPlan, dialed *[]*dial) bool {
	h := w.picker.host
	i := slices.IndexFunc(h.dials, func(d *dial) bool {
		isShared := h.usesHTTP2 && len(d.waiters) < streamsPerDial || !slices.ContainsFunc(d.waiters, (*waiter).isWaiting)
		isFresh := time.Since(d.startedAt) < 4*h.stagger() // an older one may be stuck
		return isShared && isFresh && (d.address == plan.address || d.address == nil && len(*dialed) == 0) && !slices.Contains(*dialed, d)
	})
	var d *dial
	switch {
	case i >= 0:
		d = h.dials[i]
		d.setReplaced(plan)
	case h.isAtConnLimit():
		return false
	default:
		d = h.startDial(w.picker.Request.Context(), plan)
	}
	d.waiters, *dialed = append(d.waiters, w), append(*dialed, d)
	w.pendingDialCount++
	return true
}

// planNextDial follows dials that have failed, are slow, or gave their capacity to other requests.
func (p *picker) planNextDial(dialed []*dial, err error) (plan dialPlan, ok bool) {
	h, last := p.host, dialed[len(dialed)-1]
	if last.isDone && last.err == nil {
		return dialPlan{address: last.address}, true
	}
	excluded, hasDialedName := make([]*address, 0, len(dialed)), false
	for _, d := range dialed {
		excluded, hasDialedName = append(excluded, cmp.Or(d.reached, d.pinned)), hasDialedName || d.pinned == nil
		if d.pinned == nil && d.reached == nil && !isTemporaryDNSError(d.err) {
			return plan, false // the dialer tries every address of a name by itself
		}
	}
	if len(dialed) < maxDialsPerRequest && !h.isNameOnly {
		if a := p.pickAddress(excluded); a != nil && a.target != "" {
			return dialPlan{address: a, isPinned: true}, true
		}
	}
	return plan, h.source == fromDNS && !hasDialedName && err != nil
}

func (p *picker) findAnyConn() *conn {
	for _, a := range p.host.connected {
		if c, _ := p.pickConnAt(a); c != nil {
			return c
		}
	}
	return nil
}

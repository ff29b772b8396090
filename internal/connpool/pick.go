package connpool

import (
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/balancer"
	"github.com/fusebox/fusebox/internal/classify"
)

const (
	// A list of up to maxScanCount addresses or connections is compared in full. A longer list of
	// addresses is sampled, as in the power of two choices.
	maxScanCount = 16
	// maxHTTP2Conns bounds the connections that are opened to one address to reach other backends.
	maxHTTP2Conns = 16

	// A sequential caller keeps its connection unless that costs stickinessFactor times the best.
	stickinessFactor = 3
	// An address without a free connection is dialed in the background if it would cost less than
	// warmUpFactor times the one that was picked.
	warmUpFactor = 0.6
	// These multiply the cost of the previous attempt's endpoint, and of an address family that has not connected yet.
	previousFactor    = 1e6
	otherFamilyFactor = 4
)

// picker chooses for one request. It is used with host.mu held.
type picker struct {
	balancer.Query
	host      *host
	selection *Selection
}

// claimConn returns a connection that the caller must reserve. It may release h.mu to wait.
func (h *host) claimConn(req *http.Request, sender *attempt.Sender, selection *Selection) (c *conn, info httptrace.GotConnInfo, err error) {
	if err := h.updateAddresses(req.Context()); err != nil {
		return nil, info, err
	}
	p := picker{balancer.Query{Host: &h.health, Now: time.Now(), Request: req}, h, selection}
	c, plan := p.pickConn()
	if c != nil {
		info = c.claim(p.Now)
	} else if c, info, err = p.waitForConn(sender, plan); err != nil {
		return nil, info, err
	}
	selection.startPick(&p.Query, c)
	return c, info, nil
}

// pickConn returns a free connection, or else the dial to wait for.
func (p *picker) pickConn() (*conn, dialPlan) {
	h := p.host
	// NTLM and Negotiate authenticate a connection, so their requests must keep it.
	if last := h.lastConn; last != nil && last.hasCapacity() && authenticatesConn(p.Request) {
		return last, dialPlan{}
	}
	a := p.pickAddress(nil)
	c, estimate := p.pickConnAt(a)
	if c == nil {
		return nil, dialPlan{address: a}
	}
	plan := dialPlan{address: a, replaced: c}
	var isUrgent bool
	plan.reason, isUrgent = p.checkReplacement(c, estimate)
	if h.source == fromDNS && h.listedCount > 1 && p.Estimate(&a.health).IsFailing() {
		plan.address, plan.reason, isUrgent = nil, classify.ReasonFailed, true // even the best address fails
	} else if h.source == fromDNS && (!a.isListed || p.selection.options.IsProbe) {
		plan.address = nil // the name may have moved
	}
	if plan.reason == "" {
		return c, dialPlan{}
	}
	if h.isAtConnLimit() && isUrgent && c.isUnused() && h.replacements.TryTake(p.Now) {
		c.retire(plan.reason)
		return nil, dialPlan{address: plan.address}
	}
	if !c.isBeingReplaced && (h.isAtConnLimit() || plan.reason != classify.ReasonAge && !h.replacements.TryTake(p.Now)) {
		return c, dialPlan{}
	}
	if isUrgent {
		return nil, plan
	}
	if !c.isBeingReplaced {
		h.startDial(p.Request.Context(), plan)
	}
	return c, dialPlan{}
}

func authenticatesConn(req *http.Request) bool {
	values := req.Header["Authorization"]
	if len(values) == 0 {
		return false
	}
	scheme, _, _ := strings.Cut(values[0], " ")
	return strings.EqualFold(scheme, "NTLM") || strings.EqualFold(scheme, "Negotiate")
}

// checkReplacement says why the best connection should be replaced, if it should, and whether the
// request should wait for that.
func (p *picker) checkReplacement(c *conn, estimate balancer.Estimate) (reason classify.Reason, isUrgent bool) {
	previous, options := p.selection.previous, &p.selection.options
	switch {
	case !c.isUsed:
		return "", false
	// If one idle connection has died silently, the others may have too.
	case estimate.IsFailing(), options.IsProbe, previous.hasFailed && (previous.conn == c || !previous.hasResponse && c.address == previous.conn.address):
		return classify.ReasonFailed, true
	case previous.conn == c: // this is its hedge
		return classify.ReasonSlow, true
	case p.IsOutlier(estimate):
		return classify.ReasonSlow, estimate.Cost(0, 0) > p.NewEndpoint().Cost(p.host.handshake.Median(), 0)
	case p.Now.After(c.replaceAt):
		return classify.ReasonAge, false
	case c.health.InFlight() > 0 && len(p.host.addresses) == 1 && p.areBackendsSaturated(c.address):
		return classify.ReasonSlow, false
	}
	return "", false
}

// areBackendsSaturated reports whether several HTTP/2 connections to a have a backlog. The best one
// is then about to get one too, so the next is opened without waiting for that.
func (p *picker) areBackendsSaturated(a *address) bool {
	if len(a.conns) < 3 || len(a.conns) >= maxHTTP2Conns {
		return false
	}
	backlogCount := 0
	for _, c := range a.conns {
		if c.health.InFlight() > 1 && p.IsOutlier(p.Estimate(&c.health)) {
			backlogCount++
		}
	}
	return backlogCount > 1
}

// pickAddress returns the cheapest address other than excluded, counting the handshake of one
// that has no free connection. It returns nil if there is none, or none is known yet.
func (p *picker) pickAddress(excluded []*address) (best *address) {
	h := p.host
	if len(h.addresses) == 1 && excluded == nil {
		return h.addresses[0]
	}
	candidates := h.addresses
	if len(candidates) > maxScanCount {
		candidates = h.sampleAddresses(make([]*address, 0, maxScanCount))
	}
	var coldest *address // the cheapest, were it connected
	bestCost, coldestCost, lastCost, handshake := math.Inf(1), math.Inf(1), math.Inf(1), h.handshake.Median()
	// The scan starts anywhere, so that clients do not all break ties in the same way.
	for i, start := 0, rand.Int(); i < len(candidates); i++ {
		a := candidates[(start%len(candidates)+i)%len(candidates)]
		isWarm := excluded == nil && slices.ContainsFunc(a.conns, (*conn).hasCapacity)
		if slices.Contains(excluded, a) || !isWarm && !a.isListed {
			continue
		}
		estimate, factor := p.Estimate(&a.health), p.costFactor(a)
		if estimate.IsStalled && !a.isAvoided {
			h.updateAvoidance(&p.Query, a) // a hang has no result that would report it
		}
		cost := factor * estimate.Cost(0, a.health.InFlight()+a.dialCount)
		if !isWarm {
			if cost < coldestCost && a.dialCount == 0 {
				coldest, coldestCost = a, cost
			}
			cost = factor * estimate.Cost(handshake+time.Microsecond, a.health.InFlight()+a.dialCount)
		} else if h.lastConn != nil && h.lastConn.address == a && a.health.InFlight() == 0 {
			lastCost = cost
		}
		if cost < bestCost {
			best, bestCost = a, cost
		}
	}
	if h.inFlightCount == 0 && lastCost <= stickinessFactor*bestCost && !math.IsInf(lastCost, 1) {
		return h.lastConn.address
	}
	if excluded == nil && coldest != best && coldestCost < warmUpFactor*bestCost && !h.isAtConnLimit() {
		h.startDial(p.Request.Context(), dialPlan{address: coldest})
	}
	return best
}

func (p *picker) costFactor(a *address) float64 {
	if previous := p.selection.previous.conn; previous != nil && previous.address == a {
		return previousFactor
	}
	if a.isOtherFamily {
		return otherFamilyFactor
	}
	return 1
}

// sampleAddresses appends the last address that was used, some that are connected, and some others.
func (h *host) sampleAddresses(sample []*address) []*address {
	const choiceCount = 3
	if h.lastConn != nil {
		sample = append(sample, h.lastConn.address)
	}
	for range choiceCount {
		sample = append(sample, h.addresses[rand.IntN(len(h.addresses))])
		if len(h.connected) > 0 {
			sample = append(sample, h.connected[rand.IntN(len(h.connected))])
		}
	}
	return sample
}

// pickConnAt returns the best free connection to a, which may be nil. Idle HTTP/1 connections are
// taken in LIFO order, past any outliers, so that surplus ones time out.
func (p *picker) pickConnAt(a *address) (best *conn, bestEstimate balancer.Estimate) {
	if a == nil {
		return nil, bestEstimate
	}
	bestCost := math.Inf(1)
	for _, c := range slices.Backward(a.conns[max(len(a.conns)-maxScanCount-1, 0):]) {
		if !c.hasCapacity() {
			continue
		}
		estimate := p.Estimate(&c.health)
		cost := estimate.Cost(0, c.health.InFlight())
		switch {
		case c == p.selection.previous.conn:
			cost *= previousFactor
		case !c.isHTTP2 && !p.IsOutlier(estimate):
			return c, estimate
		case c == p.host.lastConn && p.host.inFlightCount == 0:
			cost /= stickinessFactor
		}
		if cost < bestCost {
			best, bestEstimate, bestCost = c, estimate, cost
		}
	}
	return best, bestEstimate
}

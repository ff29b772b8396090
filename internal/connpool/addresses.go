package connpool

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http/httptrace"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/balancer"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/match"
	"github.com/fusebox/fusebox/internal/panics"
	"github.com/fusebox/fusebox/internal/wait"
)

const (
	// Traffic refreshes a list in the background at these intervals, and after a failure at minRefreshInterval.
	dnsRefreshInterval      = 30 * time.Second
	resolverRefreshInterval = 5 * time.Second
	minRefreshInterval      = time.Second
	lookupTimeout           = 10 * time.Second
	// maxListAge is how long a list outlives failed lookups. A stale address may have a new owner.
	maxListAge = 5 * time.Minute
)

type addressSource uint8

const (
	fromDNS addressSource = iota
	fromResolver
	fromEndpoints
)

// address is one at which a host is reached.
type address struct {
	target string // "host:port"; empty for the connections of a name whose addresses are unknown
	label  string // for events and status

	health               balancer.Endpoint
	conns                []*conn // that may have capacity: all of HTTP/2, and the idle ones of HTTP/1
	connCount, dialCount int
	// isListed is false once the address may no longer be dialed.
	isListed      bool
	isOtherFamily bool // than that of the connection that a dial by name made
	// isAvoided is set if it was an outlier at lastCheckAt, which is usually its last result.
	isAvoided   bool
	lastCheckAt time.Time
}

// addressBook has the addresses of a host.
type addressBook struct {
	addresses     []*address // those that are listed or connected
	connected     []*address
	listedCount   int
	inFlightCount int

	source     addressSource
	endpoints  *EndpointsFunc // that was last applied
	isNameOnly bool           // the user's dialer does not accept IP addresses

	listedAt, lastLookupAt time.Time
	lookupDone             chan struct{} // nil unless a lookup is in progress
	resolvedAt             time.Time     // when the Resolver last answered
	resolveErr             error
	hasFailedSinceLookup   bool
}

// countConn keeps connected up to date, and forgets an unlisted address with its last connection.
func (b *addressBook) countConn(a *address, delta int) {
	a.connCount += delta
	isSame := func(other *address) bool { return other == a }
	switch {
	case a.connCount == 1 && delta > 0:
		b.connected = append(b.connected, a)
		if !slices.Contains(b.addresses, a) {
			b.addresses = append(b.addresses, a)
		}
	case a.connCount == 0:
		b.connected = slices.DeleteFunc(b.connected, isSame)
		if !a.isListed {
			b.addresses = slices.DeleteFunc(b.addresses, isSame)
		}
	}
}

// setAddresses keeps what is known of the addresses that stay. The connections to others are
// retired, unless the list is from DNS, which often gives a different subset each time.
func (h *host) setAddresses(targets []string, source addressSource) {
	known := make(map[string]*address, len(h.addresses))
	for _, a := range h.addresses {
		known[a.target], a.isListed = a, false
	}
	h.addresses = make([]*address, 0, len(targets))
	for _, target := range targets {
		a := known[target]
		if a == nil {
			a = &address{target: target, label: target}
			known[target] = a
		}
		if source == fromDNS {
			a.label, _, _ = net.SplitHostPort(target)
		}
		if !a.isListed {
			a.isListed, h.addresses = true, append(h.addresses, a)
		}
	}
	retiresUnlisted := source != fromDNS || h.source != fromDNS
	h.source, h.listedCount, h.listedAt = source, len(h.addresses), time.Now()
	for _, a := range slices.Clone(h.connected) {
		if !a.isListed {
			h.addresses = append(h.addresses, a)
		}
	}
	if !retiresUnlisted || len(h.addresses) == h.listedCount {
		return
	}
	for _, c := range h.pool.listConns() {
		if c.host == h && !c.address.isListed {
			c.retire("")
		}
	}
}

// updateAddresses applies the configuration, and starts a lookup if one is due. It releases h.mu to
// wait for the Resolver only if the host has no list to go by.
func (h *host) updateAddresses(ctx context.Context) error {
	if endpoints := h.pool.endpoints.Load(); endpoints != h.endpoints {
		h.endpoints = endpoints
		if targets := (*endpoints)(h.key); targets != nil {
			h.setAddresses(targets, fromEndpoints)
		} else if h.source == fromEndpoints {
			h.setAddresses(nil, fromDNS)
			h.resolvedAt, h.lastLookupAt = time.Time{}, time.Time{}
		}
	}
	if h.source == fromEndpoints || h.pool.resolve == nil && h.listedCount <= 1 {
		return nil
	}
	interval := dnsRefreshInterval
	if h.pool.resolve != nil {
		interval = resolverRefreshInterval
	}
	isUnresolved := func() bool {
		return h.pool.resolve != nil && (h.resolvedAt.IsZero() || h.source == fromResolver && time.Since(h.resolvedAt) > maxListAge)
	}
	if h.hasFailedSinceLookup {
		interval = minRefreshInterval
	}
	if h.lookupDone == nil && (isUnresolved() || time.Since(h.lastLookupAt) >= interval) {
		h.lookupDone, h.lastLookupAt, h.hasFailedSinceLookup = make(chan struct{}), time.Now(), false
		go h.runLookup(context.WithoutCancel(ctx), h.source == fromDNS && h.listedCount > 1 && time.Since(h.listedAt) >= min(interval*6, dnsRefreshInterval)/2)
	}
	if h.source == fromDNS && h.listedCount > 0 && time.Since(h.listedAt) > maxListAge {
		h.setAddresses(nil, fromDNS)
	}
	if done := h.lookupDone; isUnresolved() {
		h.unlock()
		wait.For(ctx, lookupTimeout, done)
		h.mu.Lock()
	}
	switch {
	case !isUnresolved():
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	err := h.resolveErr
	if err == nil {
		err = errors.New("no answer in time")
	}
	return &net.OpError{Op: "dial", Net: "tcp", Err: fmt.Errorf("fusebox: Config.Resolver for %s: %w", h.key, err)}
}

func (h *host) runLookup(ctx context.Context, refreshesDNS bool) {
	ctx, cancel := context.WithTimeout(untracedContext{ctx}, lookupTimeout)
	defer cancel()
	var targets []string
	var resolveErr, dialErr error
	if h.pool.resolve != nil {
		targets, resolveErr = h.callResolver(ctx)
	}
	// The user's dialer may have its own resolver, so it is asked to dial and canceled once it has the answer.
	var observer lookupObserver
	if refreshesDNS && targets == nil {
		var netConn net.Conn
		if netConn, dialErr = h.pool.dialers().dialContext(observer.observe(ctx, h.dialAddress, cancel), "tcp", h.dialAddress); dialErr == nil {
			_ = netConn.Close()
		}
	}

	h.mu.Lock()
	defer h.unlock()
	close(h.lookupDone)
	h.lookupDone, h.resolveErr = nil, resolveErr
	switch {
	case h.source == fromEndpoints:
	case isNotFound(resolveErr):
		h.setAddresses(nil, fromResolver)
		h.resolvedAt = time.Time{}
	case resolveErr != nil:
	case targets != nil:
		h.setAddresses(targets, fromResolver)
		h.resolvedAt = time.Now()
	default:
		h.resolvedAt = time.Now()
		if found := observer.listTargets(); found != nil || isNotFound(dialErr) || h.source == fromResolver {
			h.setAddresses(found, fromDNS)
		}
	}
}

// untracedContext keeps a background lookup from the hooks of the request that caused it, and from
// its attempt, in case the Resolver makes requests of its own.
type untracedContext struct{ context.Context }

func (c untracedContext) Value(key any) any {
	value := c.Context.Value(key)
	switch fmt.Sprintf("%T", value) {
	case "*httptrace.ClientTrace", "*nettrace.Trace", "*attempt.Attempt":
		return nil
	}
	return value
}

// callResolver returns when ctx ends, even if the Resolver does not.
func (h *host) callResolver(ctx context.Context) (targets []string, err error) {
	select {
	case result := <-panics.Relay(func() ([]string, error) { return h.pool.resolve(ctx, h.key) }, ctx.Done(), func([]string) {}):
		defer func() {
			if panicked := recover(); panicked != nil {
				panics.Log("Config.Resolver", panicked)
				err = errors.New("it panicked")
			}
		}()
		targets, err = result.Get()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err != nil || targets == nil {
		return nil, err
	}
	if len(targets) == 0 {
		return nil, errors.New("it returned an empty list")
	}
	if targets, err = match.ParseAddresses(targets); err != nil {
		return nil, fmt.Errorf("result%w", err)
	}
	return targets, nil
}

// applyLookup takes what a dial by name has shown, and returns the address that it reached, or nil.
// The addresses of a lookup are used only if the dialer has connected to one of them, since it
// may tunnel or map names.
func (h *host) applyLookup(observer *lookupObserver, netConn net.Conn, err error) *address {
	if isNotFound(err) && h.source == fromDNS {
		h.setAddresses(nil, fromDNS)
	}
	if err != nil || netConn == nil {
		return nil
	}
	var target string
	targets := observer.listTargets()
	if remote, ok := netConn.RemoteAddr().(*net.TCPAddr); ok && h.source == fromDNS {
		ip := remote.AddrPort().Addr().Unmap()
		if reached := netip.AddrPortFrom(ip, remote.AddrPort().Port()).String(); slices.Contains(targets, reached) && !h.isNameOnly {
			target, h.lastLookupAt = reached, time.Now()
			h.setAddresses(targets, fromDNS)
			for _, a := range h.addresses {
				parsed, _ := netip.ParseAddrPort(a.target)
				a.isOtherFamily = a.connCount == 0 && parsed.Addr().Is4() != ip.Is4()
			}
		}
	}
	if target == "" && h.source == fromDNS && h.listedCount > 0 {
		h.setAddresses(nil, fromDNS)
	}
	if i := slices.IndexFunc(h.addresses, func(a *address) bool { return a.target == target }); i >= 0 {
		return h.addresses[i]
	}
	a := &address{label: h.dialAddress}
	h.addresses = append(h.addresses, a)
	return a
}

// updateAvoidance reports an address that has become an outlier among several.
func (h *host) updateAvoidance(q *balancer.Query, a *address) {
	if len(h.addresses) < 2 {
		return
	}
	estimate := q.Estimate(&a.health)
	isAvoided := q.IsOutlier(estimate)
	if isAvoided && !a.isAvoided {
		reason := classify.ReasonSlow
		if estimate.IsFailing() {
			reason, h.hasFailedSinceLookup = classify.ReasonFailed, true
		}
		h.recordEvent(event.AddressAvoided, reason, a, &a.health)
	}
	a.isAvoided, a.lastCheckAt = isAvoided, q.Now
}

func isNotFound(err error) bool {
	dns, ok := errors.AsType[*net.DNSError](err)
	return ok && dns.IsNotFound
}

func isTemporaryDNSError(err error) bool {
	dns, ok := errors.AsType[*net.DNSError](err)
	return ok && !dns.IsNotFound
}

// lookupObserver records the answer that a dialer gets for a name.
type lookupObserver struct {
	mu      sync.Mutex // guards the rest
	isAsked bool
	targets []string
}

// observe returns a context for dialing address. onAnswer may be nil.
func (o *lookupObserver) observe(ctx context.Context, address string, onAnswer func()) context.Context {
	name, portText, _ := net.SplitHostPort(address)
	port, _ := strconv.ParseUint(portText, 10, 16)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		DNSStart: func(info httptrace.DNSStartInfo) {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.isAsked = info.Host == name
		},
		DNSDone: func(info httptrace.DNSDoneInfo) {
			o.mu.Lock()
			defer o.mu.Unlock()
			if !o.isAsked || o.targets != nil || info.Err != nil {
				return
			}
			for _, found := range info.Addrs {
				ip, _ := netip.AddrFromSlice(found.IP)
				o.targets = append(o.targets, netip.AddrPortFrom(ip.Unmap().WithZone(found.Zone), uint16(port)).String())
			}
			if onAnswer != nil {
				onAnswer()
			}
		},
	})
}

func (o *lookupObserver) listTargets() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.targets
}

package upstream

import (
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/concurrency"
	"github.com/fusebox/fusebox/internal/connpool"
	"github.com/fusebox/fusebox/internal/ratelimit"
	"github.com/fusebox/fusebox/internal/retry/budget"
)

// host is the state that all the circuits of one host share.
type host struct {
	budget      budget.Budget
	connections connpool.Host
	queue       lazy[admission.Queue]
	limits      limits
	routeLimits lazy[sync.Map] // *limits by route, for routes that set a Limit

	circuitCount atomic.Int32 // counted only in sharedHosts
}

// limits is the state of one Policy.Limit.
type limits struct {
	concurrency concurrency.Fixed
	adaptive    concurrency.Adaptive
	rate        lazy[ratelimit.FixedRate]
}

func (h *host) recheckQueue() {
	if queue := h.queue.Load(); queue != nil {
		queue.RecheckAll()
	}
}

// configureLimits returns the limits of a circuit, brought up to date.
func (h *host) configureLimits(name Name, policies *Policies) *limits {
	l, policy := &h.limits, policies.Lookup(name.Host, name.Route)
	if policy.HasOwnLimit {
		found, _ := h.routeLimits.get().LoadOrStore(name.Route, new(limits))
		l = found.(*limits)
	} else {
		policy = policies.Lookup(name.Host, "")
	}
	limit := &policy.Limit
	l.concurrency.Configure(limit.Max, limit.queueSize())
	l.adaptive.Configure(concurrency.Config{QueueSize: limit.Queue, AttemptTimeout: policy.AttemptTimeout, ReportOnly: policy.Shadow})
	if !limit.Adaptive {
		l.adaptive.Reset()
	}
	if limit.PerSecond > 0 {
		l.rate.get().Configure(limit.PerSecond, limit.queueSize())
	}
	return l
}

// A host that has more than one in fairShareDivisor of the table's entries is evicted first.
const fairShareDivisor = 4

// sharedHosts has the hosts that have partitions or routes, and counts their circuits.
type sharedHosts struct {
	fairShare      int32        // circuits
	oversizedCount atomic.Int32 // hosts that have more

	mu     sync.Mutex // guards byName
	byName map[string]*host
}

// attachHost returns the host for a new circuit.
func (r *Registry) attachHost(name Name) *host {
	switch {
	case r.isPartitioned:
		return r.sharedHosts.attach(name.Host, new(host))
	case name.Route != "":
		return r.sharedHosts.attach(name.Host, r.Find(&url.URL{Host: name.Host}, "", "").host)
	}
	// A host with one circuit needs no entry, but its routes may have outlived its last one.
	r.sharedHosts.mu.Lock()
	defer r.sharedHosts.mu.Unlock()
	if h := r.sharedHosts.byName[name.Host]; h != nil {
		return h
	}
	return new(host)
}

func (r *Registry) detachHost(name Name) {
	if r.isPartitioned || name.Route != "" {
		r.sharedHosts.detach(name.Host)
	}
}

// attach counts a circuit of the host called name, which is initial if this is its first.
func (s *sharedHosts) attach(name string, initial *host) *host {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byName[name] == nil {
		s.byName[name] = initial
	}
	h := s.byName[name]
	if h.circuitCount.Add(1) == s.fairShare+1 {
		s.oversizedCount.Add(1)
	}
	return h
}

func (s *sharedHosts) detach(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.byName[name].circuitCount.Add(-1) {
	case 0:
		delete(s.byName, name)
	case s.fairShare:
		s.oversizedCount.Add(-1)
	}
}

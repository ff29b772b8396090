package upstream

import (
	"maps"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/match"
)

// controls is what can change while the transport runs. Each change increments version, and a
// circuit that has applied an older version applies the controls again before its next use.
type controls struct {
	version  atomic.Uint64
	policies atomic.Pointer[Policies]

	mu           sync.RWMutex // guards the rest, and orders the changes
	overrides    match.Overrides
	expiryTimers map[match.Pattern]*time.Timer
	// byHostname is nil until the first override. It keeps the cost of one independent of the number of hosts.
	byHostname map[string]map[*Circuit]bool
}

// Update replaces the policies. It calls commit in the order in which updates take effect.
func (r *Registry) Update(policies Policies, commit func()) {
	r.mu.Lock()
	r.policies.Store(&policies)
	r.version.Add(1)
	commit()
	r.mu.Unlock()
	applyControls(slices.Collect(r.circuits.All()), false)
}

// Force keeps the circuits of hosts open or closed for duration.
func (r *Registry) Force(hosts match.Pattern, isOpen bool, duration time.Duration) {
	r.setOverride(hosts, isOpen, duration)
	if key, ok := hosts.Key(); ok && !r.isPartitioned {
		r.Find(&url.URL{Host: key}, "", "") // so that listeners get the transition now
	}
}

// Reset ends any override on hosts, closes their circuits and discards what was inferred about them.
func (r *Registry) Reset(hosts match.Pattern) { r.setOverride(hosts, false, 0) }

// setOverride resets the hosts if duration is zero.
func (r *Registry) setOverride(hosts match.Pattern, isOpen bool, duration time.Duration) {
	r.mu.Lock()
	now := time.Now()
	r.overrides.Add(match.Override{Hosts: hosts, Open: isOpen, Since: now, Until: now.Add(duration)})
	r.version.Add(1)
	if r.expiryTimers == nil {
		r.expiryTimers, r.byHostname = map[match.Pattern]*time.Timer{}, map[string]map[*Circuit]bool{}
		for c := range r.circuits.All() {
			r.updateIndex(c)
		}
	}
	if timer := r.expiryTimers[hosts]; timer != nil {
		timer.Stop()
		delete(r.expiryTimers, hosts)
	}
	if duration > 0 { // listeners get the end of an override on time, and not at the next call
		var timer *time.Timer
		timer = time.AfterFunc(duration, func() {
			r.mu.Lock()
			if r.expiryTimers[hosts] == timer {
				delete(r.expiryTimers, hosts)
			}
			r.mu.Unlock()
			applyControls(r.findCircuits(hosts), false)
		})
		r.expiryTimers[hosts] = timer
	}
	r.mu.Unlock()
	applyControls(r.findCircuits(hosts), duration == 0)
}

func (r *Registry) overrideFor(hostKey string) match.Override {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.overrides.For(hostKey)
}

func (r *Registry) findCircuits(hosts match.Pattern) []*Circuit {
	r.mu.RLock()
	defer r.mu.RUnlock()
	candidates := r.circuits.All()
	if !hosts.Wildcard() {
		candidates = maps.Keys(r.byHostname[hostnameOf(hosts.Sample())])
	}
	return slices.DeleteFunc(slices.Collect(candidates), func(c *Circuit) bool { return hosts != match.Everywhere && !hosts.Covers(c.Host) })
}

func hostnameOf(hostKey string) string { return (&url.URL{Host: hostKey}).Hostname() }

// indexCircuit adds c to byHostname, or removes it if it has been evicted.
func (r *Registry) indexCircuit(c *Circuit) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byHostname != nil {
		r.updateIndex(c)
	}
}

func (r *Registry) updateIndex(c *Circuit) {
	hostname := hostnameOf(c.Host)
	if r.byHostname[hostname] == nil {
		r.byHostname[hostname] = map[*Circuit]bool{}
	}
	circuits := r.byHostname[hostname]
	circuits[c] = true
	if c.usage.Load() == evicted {
		delete(circuits, c)
	}
	if len(circuits) == 0 {
		delete(r.byHostname, hostname)
	}
}

// refresh applies the controls if they have changed, as they have for a new circuit.
func (c *Circuit) refresh() *Circuit {
	if c.version.Load() != c.registry.version.Load() {
		applyControls([]*Circuit{c}, false)
	}
	return c
}

// applyControls changes all the circuits before it notifies anybody, since listeners may call
// back in, and since circuits that share a queue need only one pass over it.
func applyControls(circuits []*Circuit, isReset bool) {
	changedHosts := map[*host]bool{}
	for _, c := range circuits {
		if c.applyControls(isReset) {
			changedHosts[c.host] = true
		}
	}
	for h := range changedHosts {
		h.recheckQueue()
	}
	for _, c := range circuits {
		c.removeEndedParts()
		c.Breaker.Notify()
	}
}

// applyControls reports whether waiting calls may be affected. It reads the controls under
// controlMu, so older ones never overwrite newer ones.
func (c *Circuit) applyControls(isReset bool) bool {
	c.controlMu.Lock()
	defer c.controlMu.Unlock()
	version, policies, override := c.registry.version.Load(), c.registry.policies.Load(), c.registry.overrideFor(c.Host)
	policy := policies.Lookup(c.Host, c.Route)
	limits := c.host.configureLimits(c.Name, policies)
	c.limits.Store(limits)
	previous := c.policy.Swap(policy)
	c.Breaker.Configure(policy.Breaker)
	for _, part := range c.isolation().OpenParts() {
		part.Breaker.Configure(policy.Breaker)
	}

	isForced := time.Until(override.Until) > 0
	if isReset && !isForced {
		c.Breaker.Reset()
		limits.adaptive.Reset()
		c.host.budget.Reset()
		c.hasResponded.Store(false) // so that a closed port is no longer taken for a restart
	}
	hasForceChanged := c.Breaker.Force(forcedState(override), override.Until)
	if d := c.diagnostics.Load(); d != nil && (isReset || isForced || !policy.Blame) {
		d.isolation.ResetFailures()
	}
	if isReset || previous.isPaced() && !policy.isPaced() {
		c.rateLimiter.Reset()
	}
	c.version.Store(version)
	return isReset || hasForceChanged || policy != previous
}

func forcedState(o match.Override) circuit.State {
	if o.Open {
		return circuit.Open
	}
	return circuit.Closed
}

package upstream

import (
	"iter"
	"time"

	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/concurrency"
	"github.com/fusebox/fusebox/internal/connpool"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/isolation"
	"github.com/fusebox/fusebox/internal/match"
	"github.com/fusebox/fusebox/internal/ratelimit"
	"github.com/fusebox/fusebox/internal/retry/budget"
)

// Status describes one circuit, or an override that no circuit shows in full.
type Status struct {
	Name
	circuit.Snapshot
	// PolicyKey is a host key under which to look up the policy.
	PolicyKey   string
	Failed      Failures
	EventCounts [event.KindCount]uint64
	Parts       []*isolation.Part
	RateLimit   ratelimit.Status
	Concurrency concurrency.Status
	// MaxInFlight is the lower of Limit.Max and the inferred limit, or zero without either.
	MaxInFlight int
	// QueuedCount is the number of calls that wait for the Limit.
	QueuedCount int
	Budget      int
	Connections connpool.Status
}

// Status yields each in no particular order. Calls go on while it runs.
func (r *Registry) Status() iter.Seq[*Status] {
	return func(yield func(*Status) bool) {
		policies, isShown := r.policies.Load(), map[match.Pattern]bool{}
		var s Status
		for c := range r.circuits.All() {
			if c.Route != "" && policies.Lookup(c.Host, "").ByRoute[c.Route] == nil {
				continue // an Update has removed its route
			}
			s = c.status()
			if !s.ForcedUntil.IsZero() {
				isShown[r.overrideFor(c.Host).Hosts] = true
			}
			if !yield(&s) {
				return
			}
		}
		r.mu.RLock()
		overrides := r.overrides.Active(time.Now())
		r.mu.RUnlock()
		for _, o := range overrides {
			if !o.Hosts.Wildcard() && isShown[o.Hosts] {
				continue
			}
			s = Status{Host: o.Hosts.String(), PolicyKey: o.Hosts.Sample(), Budget: new(budget.Budget).Balance()}
			s.State, s.Since, s.ForcedUntil = forcedState(o), o.Since, o.Until
			if !yield(&s) {
				return
			}
		}
	}
}

func (c *Circuit) status() Status {
	s := Status{Name: c.Name, Snapshot: c.Breaker.Snapshot(), PolicyKey: c.Host, Failed: c.lastFailure(), Budget: c.host.budget.Balance()}
	s.Connections = c.host.connections.Status()
	s.RateLimit, s.Parts = c.rateLimiter.Status(), c.isolation().OpenParts()
	if s.State == circuit.Closed && len(s.Parts) == 0 && s.Failed.hasRecovered(s.Successes, time.Now()) {
		s.Failed.Since = time.Time{}
	}
	if d := c.diagnostics.Load(); d != nil {
		for kind := range d.eventCounts {
			s.EventCounts[kind] = d.eventCounts[kind].Load()
		}
		s.Successes = uint64(max(int64(s.Successes)+d.successCorrection.Load(), 0))
	}
	if l := c.limits.Load(); l != nil {
		s.Concurrency, s.MaxInFlight = l.adaptive.Status(), c.Policy().Limit.Max
		s.Concurrency.InFlightCount = max(s.Concurrency.InFlightCount, l.concurrency.InFlightCount())
		if inferred := s.Concurrency.Limit.Max; inferred > 0 && (s.MaxInFlight == 0 || inferred < s.MaxInFlight) {
			s.MaxInFlight = inferred
		}
		scopes := append(l.adaptive.Scopes(), l.concurrency.Scope())
		if rate := l.rate.Load(); rate != nil {
			scopes = append(scopes, rate.Scope())
		}
		if queue := c.host.queue.Load(); queue != nil {
			s.QueuedCount = queue.CountBlocked(scopes...)
		}
	}
	return s
}

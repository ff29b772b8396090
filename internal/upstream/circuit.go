package upstream

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/ratelimit"
	"github.com/fusebox/fusebox/internal/retry/hedge"
)

// Name identifies a circuit.
type Name struct{ Host, Partition, Route string }

// Circuit is the state of one host, or of one partition or route of it.
type Circuit struct {
	Name
	Breaker *circuit.Breaker
	// Memory is what attempts have learned about the base.
	Memory attempt.Memory

	usage        atomic.Int32
	hasResponded atomic.Bool // ever, with any status
	registry     *Registry
	host         *host
	rateLimiter  ratelimit.Limiter
	diagnostics  lazy[diagnostics]
	hedges       lazy[hedge.Tracker]

	controlMu sync.Mutex // orders the writers of the rest
	version   atomic.Uint64
	policy    atomic.Pointer[Policy]
	limits    atomic.Pointer[limits]
}

// Policy returns the current policy.
func (c *Circuit) Policy() *Policy { return c.policy.Load() }

// HasResponded reports whether the host has ever sent a response.
func (c *Circuit) HasResponded() bool { return c.hasResponded.Load() }

// HedgeTracker returns the state that decides on the circuit's hedges.
func (c *Circuit) HedgeTracker() *hedge.Tracker { return c.hedges.get() }

// TryPayForRetry takes a retry from the host's budget. A retry is free while the circuit is
// open, since it will be sent as a probe or after recovery.
func (c *Circuit) TryPayForRetry() bool {
	policy := c.Policy()
	return policy.RetryBudget < 0 || !c.Breaker.IsClosed() && !policy.Shadow || c.host.budget.TrySpend()
}

// HasListeners reports whether the transport has a listener for all events.
func (c *Circuit) HasListeners() bool { return c.registry.Listeners.HasAny() }

// Emit counts an event, completes it and delivers it.
func (c *Circuit) Emit(e *event.Event) {
	if e.Kind != event.Attempt && e.Kind != event.CallEnd && e.Kind != event.Eviction {
		c.diagnostics.get().eventCounts[e.Kind].Add(1)
	}
	e.Host, e.Partition, e.Route, e.Shadow = c.Host, c.Partition, c.Route, c.Policy().Shadow
	if e.Context == nil {
		e.Context = context.Background()
	}
	c.registry.Listeners.Notify(e)
	event.NotifyCallListener(e)
	if e.Kind == event.Transition {
		c.registry.Watchers.Notify(e)
	}
}

func (c *Circuit) observeTransition(t circuit.Transition) {
	e := event.Event{Kind: event.Transition, Context: t.Context, From: t.From, To: t.To, Cause: t.Cause}
	if t.To == circuit.Open && t.Cause != circuit.CauseForced && t.Cause != circuit.CausePeerReport {
		e.Reason = c.lastFailure().Reason
	}
	if t.From == circuit.Closed && t.To == circuit.Open {
		c.host.recheckQueue() // calls that wait for another limiter must not wait to be rejected
	}
	c.Emit(&e)
}

// lazy is a value that takes no memory until it is needed.
type lazy[T any] struct{ atomic.Pointer[T] }

func (l *lazy[T]) get() *T {
	if l.Load() == nil {
		l.CompareAndSwap(nil, new(T))
	}
	return l.Load()
}

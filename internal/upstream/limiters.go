package upstream

import (
	"context"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/isolation"
)

// The indexes of a circuit's limiters in admission.Limiters.
const (
	partIndex = iota
	circuitIndex
	rateLimitIndex
	concurrencyIndex
	adaptiveIndex
	fixedRateIndex
)

// Limiters implements admission.Chain.
func (c *Circuit) Limiters() (limiters admission.Limiters) {
	policy, limits := c.Policy(), c.limits.Load()
	if c.isolation().HasParts() {
		limiters[partIndex] = partLimiter{c}
	}
	limiters[circuitIndex] = circuitLimiter{c}
	if policy.isPaced() {
		limiters[rateLimitIndex] = &c.rateLimiter
	}
	if policy.Limit.Max > 0 {
		limiters[concurrencyIndex] = &limits.concurrency
	}
	if policy.hasAdaptiveLimit() {
		limiters[adaptiveIndex] = &limits.adaptive
	}
	if policy.Limit.PerSecond > 0 {
		limiters[fixedRateIndex] = limits.rate.get()
	}
	return limiters
}

// describeCall returns the request as a circuit sees it, and its part or nil.
func (c *Circuit) describeCall(request *admission.Request) (circuit.Call, *isolation.Part) {
	ctx, isShadow := request.HTTP.Context(), c.Policy().Shadow
	call := circuit.Call{
		Request: request, Context: ctx, CannotProbe: request.IsHedge || ctx.Err() != nil,
		IsAbortable: classify.IsRead(request.HTTP) && !isShadow, AvoidsProbing: request.IsLastAttempt && !isShadow, SkipsGrace: c.isMisconfigured(),
		MayPassEarly: !request.HasStandby, // with a standby, waiting for the result delays no call
	}
	tracker := c.isolation()
	if !tracker.HasParts() && (!tracker.HasSuspect() || c.Breaker.IsClosed()) {
		return call, nil
	}
	match := tracker.MatchRequest(request.Fingerprint())
	call.IsUnlikeFailures, call.MayBeBadItem = match.IsUnlikeFailures, match.MayBeBadItem && c.Breaker.SuccessCount() > 0
	return call, match.Part
}

// circuitLimiter is the host's circuit as an admission.Limiter. In Shadow mode it admits every
// call, and gives the zero ticket to those that it would have rejected.
type circuitLimiter struct{ *Circuit }

func (l circuitLimiter) CheckAdmission(request *admission.Request, now time.Time) admission.Decision {
	if l.Policy().Shadow {
		return admission.Decision{}
	}
	call, _ := l.describeCall(request)
	return l.Breaker.CheckAdmission(&call, now)
}

func (l circuitLimiter) Acquire(request *admission.Request, now time.Time) admission.Lease {
	call, _ := l.describeCall(request)
	if l.Policy().Shadow {
		ticket, _ := l.Breaker.TryAcquire(call, now)
		return &ticket
	}
	return new(l.Breaker.Acquire(&call, now))
}

func (l circuitLimiter) RecordRejection(request *admission.Request, now time.Time) {
	l.Breaker.RecordRejection(request, now)
}

// partLimiter is the same for the circuit of the request's part, if it has one.
type partLimiter struct{ *Circuit }

func (l partLimiter) CheckAdmission(request *admission.Request, now time.Time) admission.Decision {
	if call, part := l.describeCall(request); part != nil && !l.Policy().Shadow {
		return part.CheckAdmission(call, now)
	}
	return admission.Decision{}
}

func (l partLimiter) Acquire(request *admission.Request, now time.Time) admission.Lease {
	if call, part := l.describeCall(request); part != nil {
		return part.Acquire(call, now, l.Policy().Shadow)
	}
	return nil
}

func (l partLimiter) RecordRejection(request *admission.Request, now time.Time) {
	if _, part := l.describeCall(request); part != nil {
		part.Breaker.RecordRejection(request, now)
	}
}

var emptyTracker isolation.Tracker

// isolation returns a shared empty tracker for a healthy circuit, so no failure may be recorded through it.
func (c *Circuit) isolation() *isolation.Tracker {
	if d := c.diagnostics.Load(); d != nil {
		return &d.isolation
	}
	return &emptyTracker
}

func (c *Circuit) removeEndedParts() {
	if tracker := c.isolation(); tracker.HasParts() {
		for _, part := range tracker.RemoveEndedParts() {
			c.Emit(&event.Event{Kind: event.PartClosed, Part: part.Kind})
		}
	}
}

// emitLimiterEvents reports the changes that limiters, which may not emit events, have recorded.
func (c *Circuit) emitLimiterEvents(ctx context.Context) {
	if c.rateLimiter.TakeThrottleStart() {
		c.Emit(&event.Event{Kind: event.Throttled, Context: ctx, Reason: classify.ReasonQuota})
	}
	if limit, hasChanged := c.limits.Load().adaptive.TakeChange(); hasChanged {
		e := event.Event{Kind: event.OverloadEnd, Context: ctx}
		if !limit.Since.IsZero() {
			e.Kind, e.Reason, e.Overload = event.OverloadStart, classify.ReasonOverloaded, new(limit)
		}
		c.Emit(&e)
	}
}

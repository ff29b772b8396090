package circuit

import (
	"context"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
)

// maxBypassCount bounds the calls unlike the failures that pass between two probes of a
// service that hangs, since their failures take long to show.
const maxBypassCount = 8

// Call describes an attempt to the circuit.
type Call struct {
	*admission.Request
	Context context.Context
	// IsAbortable is set if the attempt may be canceled without harm.
	IsAbortable bool
	// IsUnlikeFailures is set if the request differs from those that opened the circuit.
	// It bypasses the open circuit, and its success closes it.
	IsUnlikeFailures bool
	// MayBeBadItem is set if each failure so far may have been specific to its request, as when
	// a batch meets a run of items whose URLs all give 500.
	MayBeBadItem bool
	// MayPassEarly is set if, as a probe, the attempt may close the circuit before its result.
	MayPassEarly bool
	// AvoidsProbing is set if a failure would end the call.
	AvoidsProbing bool
	// CannotProbe is set if the attempt may be admitted only by a closed circuit.
	CannotProbe bool
	// SkipsGrace is set if the call waits for an open circuit only under WaitOutUntil.
	SkipsGrace bool
}

// ticketKind is the way in which a call passes the circuit.
type ticketKind uint8

const (
	ordinaryTicket ticketKind = iota
	probeTicket
	bypassTicket
)

// CheckAdmission implements admission.Limiter.
func (b *Breaker) CheckAdmission(call *Call, now time.Time) admission.Decision {
	if _, ok := b.TryAcquireClosed(false); ok {
		return admission.Decision{}
	}
	b.lock()
	defer b.mu.Unlock()
	decision, _, _ := b.decide(call, now)
	return decision
}

// Acquire implements admission.Limiter. [Breaker.NotifyObserver] must follow, outside the queue's lock.
func (b *Breaker) Acquire(call *Call, now time.Time) Ticket {
	if ticket, ok := b.TryAcquireClosed(call.FailureCount > 0); ok {
		return ticket
	}
	b.lockForUpdate(now)
	defer b.mu.Unlock()
	_, kind, class := b.decide(call, now)
	return b.issueTicket(call, kind, class, now)
}

// RecordRejection implements admission.RejectionRecorder.
func (b *Breaker) RecordRejection(request *admission.Request, now time.Time) {
	b.lock()
	defer b.mu.Unlock()
	b.countRejection(request, now)
}

// TryAcquire checks, and then acquires or rejects, in one step and without a queue. A call
// that would have waited gets no ticket, and counts as no rejection. [Breaker.NotifyObserver] must follow.
func (b *Breaker) TryAcquire(call Call, now time.Time) (Ticket, admission.Decision) {
	b.lockForUpdate(now)
	defer b.mu.Unlock()
	decision, kind, class := b.decide(&call, now)
	if decision.Action == admission.Reject {
		b.countRejection(call.Request, now)
	}
	if decision.Action != admission.Admit && b.state != Closed {
		return Ticket{}, decision
	}
	return b.issueTicket(&call, kind, class, now), decision
}

func (b *Breaker) countRejection(request *admission.Request, now time.Time) {
	if b.state != Closed && !request.IsHedge {
		b.outage.rejectionCount++
		b.outage.lastRejectionAt, b.outage.load.lastCallEndAt = now, now
	}
}

func (b *Breaker) issueTicket(call *Call, kind ticketKind, class probeClass, now time.Time) Ticket {
	ticket := Ticket{breaker: b, isRetry: call.FailureCount > 0, isBypass: kind == bypassTicket}
	switch kind {
	case probeTicket:
		ticket.probe = b.startProbe(call.Context, class, ticket.isRetry, now)
	case bypassTicket:
		b.outage.schedule.bypassCount++
	default:
		b.takeReleaseToken(call, now)
	}
	ticket.generation = b.generation.Load()
	return ticket
}

// decide also returns the kind of ticket that the call would get. The caller must hold b.mu.
func (b *Breaker) decide(call *Call, now time.Time) (admission.Decision, ticketKind, probeClass) {
	class := probeClass{isAbortable: call.IsAbortable, hasStandby: call.HasStandby, mayBeBadItem: call.MayBeBadItem, mayPassEarly: call.MayPassEarly}
	if b.state == Closed || b.isForced() && !now.Before(b.forcedUntil) {
		return b.checkRelease(call, now), ordinaryTicket, class
	}

	h := b.holdFor(call, now)
	end := admission.Earliest(h.until, call.WaitDeadline)
	canWait := h.until.After(now) && end.After(now)
	// A call that a failure would end probes only when its wait is nearly over.
	if lastStart := b.lastProbeStart(call.WaitStart(now), end); call.AvoidsProbing && canWait && lastStart.After(now) {
		class.isDeferred, h.recheckAt = true, admission.Earliest(h.recheckAt, lastStart)
	}
	class.isDeferred = class.isDeferred || call.AvoidsProbing && call.HasStandby

	decision := admission.Decision{Action: admission.Reject, Scope: b.scopes.heldScope(class, !h.until.After(now) && h.end().After(now)), Reason: classify.ReasonOpen, RetryAt: b.forcedUntil}
	if !b.isForced() {
		decision.RetryAt = b.nextProbeAt(class)
	}
	switch {
	case call.CannotProbe:
		return decision, ordinaryTicket, class
	case b.isForced():
	case call.IsUnlikeFailures && b.allowsBypass():
		return admission.Decision{}, bypassTicket, class
	case !decision.RetryAt.After(now):
		return admission.Decision{Scope: decision.Scope}, probeTicket, class
	}
	if h.end().After(now) {
		decision.Action, decision.Expiry, decision.OnExpiry = admission.Wait, admission.Earliest(h.end(), h.recheckAt), h.onExpiry
	}
	if h.onExpiry == admission.Admit {
		return decision, bypassTicket, class
	}
	return decision, ordinaryTicket, class
}

// allowsBypass is false if the cause of the outage says nothing about which requests fail.
func (b *Breaker) allowsBypass() bool {
	s := &b.outage.schedule
	return b.outage.cause == CauseFailures && !b.bodies.causedOpening && (!s.lastFailure.isHang || s.bypassCount < maxBypassCount)
}

// RecordArrival tells the load detector of an attempt that is about to ask for admission.
func (b *Breaker) RecordArrival(call *Call, now time.Time) {
	if b.IsClosed() || call.IsHedge {
		return
	}
	b.lock()
	defer b.mu.Unlock()
	o, heldCount := &b.outage, b.scopes.heldCount()
	if heldCount >= o.peakHeldCount {
		o.peakHeldCount, o.lastGrowthAt = heldCount+1, now
	}
	if b.state == Closed || b.isForced() || call.IsInteractive {
		return
	}
	load := &o.load
	load.hasSeveralCallers = load.hasSeveralCallers || !load.isRejecting && heldCount+len(o.probes) > 0
	if call.FailureCount > 0 {
		return
	}
	loopEnd, _ := b.closedLoopHoldEnd(call, now)
	isHeld := now.Before(b.since.Add(defaultGrace+b.TypicalLatency())) || now.Before(loopEnd)
	load.recordArrival(now, isHeld, o.schedule.lastFailure.isHang)
}

// WillReject reports whether the circuit is expected to reject call at a later time.
func (b *Breaker) WillReject(call *Call, at time.Time) bool {
	if b.IsClosed() {
		return false
	}
	b.lock()
	defer b.mu.Unlock()
	switch {
	case b.state == Closed || b.holdFor(call, at).end().After(at):
		return false
	case b.isForced():
		return at.Before(b.forcedUntil)
	}
	// Under open-loop load, a new call will have taken the next probe.
	return b.outage.load.isOpenLoop() && b.config.Load().hasAdaptiveProbes() ||
		at.Before(b.scheduledProbeAt(probeClass{isAbortable: call.IsAbortable, mayBeBadItem: call.MayBeBadItem}))
}

// OwnsScope reports whether a decision with that scope is this circuit's.
func (b *Breaker) OwnsScope(scope *admission.Scope) bool {
	b.lock()
	defer b.mu.Unlock()
	for i := range b.scopes.held {
		if scope == &b.scopes.held[i] {
			return true
		}
	}
	return scope == &b.scopes.released
}

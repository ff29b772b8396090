package circuit

import (
	"context"
	"time"

	"github.com/fusebox/fusebox/internal/classify"
)

// Outcome is what an attempt says about the service.
type Outcome uint8

const (
	// Ignored says nothing, as when the caller canceled.
	Ignored Outcome = iota
	// Success says that the service is healthy.
	Success
	// Failure says that it returned an error or was unreachable.
	Failure
	// Timeout is a failure that kept its caller waiting.
	Timeout
)

// OutcomeOf reduces a result to what the circuit needs.
func OutcomeOf(result *classify.Result) Outcome {
	switch verdict := &result.Verdict; {
	case verdict.Unhealthy && (verdict.Reason == classify.ReasonTimeout || verdict.Reason == classify.ReasonSlow):
		return Timeout
	case verdict.Unhealthy:
		return Failure
	case result.Response != nil:
		return Success
	}
	return Ignored
}

// IsSlow reports whether a success with that latency counts as a Timeout.
func (b *Breaker) IsSlow(latency time.Duration) bool {
	limit := b.config.Load().SlowCall
	return limit > 0 && latency > limit
}

// IsDeadlineTooShort reports whether a caller's deadline that expired after latency says
// nothing about the service, because half of its successes take longer.
func (b *Breaker) IsDeadlineTooShort(latency time.Duration) bool {
	return b.config.Load().hasAdaptiveThreshold() && latency < b.latency.Median()
}

// failure is what the probe schedule needs to know of a failed attempt.
type failure struct {
	latency time.Duration
	isHang  bool
}

// Ticket admits one attempt, and is its admission.Lease. The zero Ticket records nothing.
type Ticket struct {
	breaker    *Breaker
	probe      *probe // nil unless the attempt is one
	generation uint32
	isRetry    bool
	isBypass   bool // it passed an open circuit without being a probe; its success closes it
}

// TryAcquireClosed returns a ticket if the circuit is closed and no calls are being
// released. It takes no lock and does not allocate.
func (b *Breaker) TryAcquireClosed(isRetry bool) (Ticket, bool) {
	generation := b.generation.Load()
	if generation&1 != 0 || b.release.Load() != nil {
		return Ticket{}, false
	}
	return Ticket{breaker: b, generation: generation, isRetry: isRetry}, true
}

// IsValid reports whether the ticket was issued and not yet released.
func (t *Ticket) IsValid() bool { return t.breaker != nil }

// IsProbe reports whether the attempt tests an open circuit.
func (t *Ticket) IsProbe() bool { return t.probe != nil }

// IsBypass reports whether the attempt passed an open circuit without being a probe.
func (t *Ticket) IsBypass() bool { return t.isBypass }

// RecordResult implements admission.Lease.
func (t *Ticket) RecordResult(result classify.Result) {
	t.Record(result.Request.Context(), OutcomeOf(&result), result.EndedAt, result.Latency)
}

// Record reports the outcome of an attempt that ended at now. A success on a closed
// circuit takes no lock. [Ticket.RecordBody] may follow a success.
func (t *Ticket) Record(ctx context.Context, outcome Outcome, now time.Time, latency time.Duration) {
	b := t.breaker
	if b == nil || outcome == Ignored {
		return
	}
	if outcome == Success {
		b.countSuccess(now, latency)
		if t.probe == nil && b.IsClosed() {
			b.recordClosedSuccess(t, now)
			return
		}
	}
	b.lockForUpdate(now)
	defer b.unlockAndNotify()
	if outcome != Success {
		b.failureCount++
		b.outage.load.lastCallEndAt = now
	}
	last := failure{latency: latency, isHang: outcome == Timeout}
	switch {
	case b.isForced():
	case t.probe != nil:
		b.recordProbe(ctx, t, outcome, now, last)
	case outcome == Success:
		if b.state != Closed && (t.isBypass && b.outage.hasIssued(t) || b.outage.isOnlyReported()) {
			b.transition(ctx, Closed, CauseProbe, now)
		}
	case outcome == Timeout && b.isOvertaken(now, latency):
	case b.state == Closed && t.generation == b.generation.Load():
		b.release.Load().recordFailure(now)
		b.openIfExceeded(ctx, now, b.extendStreak(t.isRetry), 1, last)
		b.bodies.causedOpening = b.bodies.causedOpening && b.state == Closed
	}
}

// Release frees the ticket's probe slot, if it still has one. Later calls do nothing.
func (t *Ticket) Release() {
	b := t.breaker
	t.breaker = nil
	if b != nil && t.probe != nil {
		b.lock()
		defer b.unlockAndNotify()
		b.removeProbe(t.probe)
	}
}

func (o *outage) hasIssued(t *Ticket) bool { return int32(t.generation-o.firstGeneration) >= 0 }

func (b *Breaker) countSuccess(now time.Time, latency time.Duration) {
	b.successCount.Add(1)
	b.latency.Record(latency)
	b.storeLastSuccess(now)
	if sent := int64(now.Sub(b.createdAt) - latency); sent-b.lastSuccessSent.Load() >= int64(time.Millisecond) {
		b.lastSuccessSent.Store(sent)
	}
}

// isOvertaken reports whether a later attempt has succeeded than one that has just timed out. The
// timeout is then the tail of a slow service, and several in a row are no sign of an outage.
func (b *Breaker) isOvertaken(now time.Time, latency time.Duration) bool {
	return b.config.Load().hasAdaptiveThreshold() && int64(now.Sub(b.createdAt)-latency) < b.lastSuccessSent.Load()
}

// storeLastSuccess skips changes of under a millisecond, which spares the other cores' caches.
func (b *Breaker) storeLastSuccess(now time.Time) {
	offset, stored := int64(now.Sub(b.createdAt))+1, b.lastSuccess.Load()
	if stored == 0 || offset-stored >= int64(time.Millisecond) {
		b.lastSuccess.Store(offset)
	}
}

func (b *Breaker) lastSuccessAt() time.Time {
	if offset := b.lastSuccess.Load(); offset != 0 {
		return b.createdAt.Add(time.Duration(offset - 1))
	}
	return time.Time{}
}

func (b *Breaker) recordClosedSuccess(t *Ticket, now time.Time) {
	if t.generation != b.generation.Load() {
		return
	}
	if b.failureStreak.Load() != 0 {
		b.failureStreak.Store(0)
	}
	if w := b.window.Load(); w != nil {
		w.add(now.Sub(b.createdAt), 1, 0)
	}
	if r := b.release.Load(); r != nil {
		b.lock()
		defer b.unlockAndNotify()
		r.recordSuccess(now)
	}
}

// openIfExceeded adds a failure and attemptCount attempts to the window, and opens the
// circuit if either the streak or the failure rate has reached its threshold.
func (b *Breaker) openIfExceeded(ctx context.Context, now time.Time, isStreakAtThreshold bool, attemptCount int64, last failure) {
	if isStreakAtThreshold {
		b.open(ctx, CauseFailures, now, last)
		return
	}
	if w := b.window.Load(); w != nil {
		w.add(now.Sub(b.createdAt), attemptCount, 1)
		if w.exceedsRate(b.config.Load(), now.Sub(b.createdAt)) {
			b.open(ctx, CauseFailureRate, now, last)
		}
	}
}

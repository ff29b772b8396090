package circuit

import (
	"context"
	"time"
)

const (
	// If broken bodies open the circuit within relapseWindow of its closing after the same
	// cause, probes must also deliver their bodies. The first time, it was probably a restart.
	relapseWindow = 10 * time.Second
	// longStreamAge is the age from which a broken body is no failure: proxies cut idle
	// streams, though not before about twice this.
	longStreamAge = 15 * time.Second
)

type bodyHistory struct {
	causedOpening bool // broken bodies opened the circuit last
	isRelapse     bool
}

// gateProbes reports whether a probe's headers are not enough to pass it.
func (h *bodyHistory) gateProbes() bool { return h.causedOpening && h.isRelapse }

// IsLongStream reports whether a body that breaks at that age says nothing about the service.
func (b *Breaker) IsLongStream(age time.Duration) bool {
	return age >= longStreamAge+b.TypicalLatency()
}

// RecordBody reports how the body of a successful attempt ended, and releases the ticket.
// Broken bodies have a streak of their own, since each follows a success.
func (t *Ticket) RecordBody(ctx context.Context, outcome Outcome) {
	defer t.Release()
	b := t.breaker
	if b == nil || outcome == Ignored || outcome == Success && t.probe == nil && b.brokenBodyStreak.Load() == 0 {
		return
	}
	now := time.Now()
	b.lockForUpdate(now)
	defer b.unlockAndNotify()
	if outcome != Success {
		b.failureCount++
	}
	switch {
	case b.removeProbe(t.probe):
		b.finishProbe(ctx, t.probe, outcome, now, failure{})
	case b.isForced() || b.state != Closed || t.generation != b.generation.Load():
	case outcome == Success:
		b.brokenBodyStreak.Store(0)
	default:
		isRelapse := b.bodies.causedOpening && now.Sub(b.since) < relapseWindow
		b.openIfExceeded(ctx, now, int(b.brokenBodyStreak.Add(1)) >= b.threshold(), 0, failure{})
		if b.state != Closed {
			b.bodies = bodyHistory{causedOpening: true, isRelapse: isRelapse}
		}
	}
}

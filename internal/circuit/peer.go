package circuit

import (
	"context"
	"time"
)

const (
	// A success with no failure after it outweighs a peer's report for successValidity plus
	// the typical latency.
	successValidity = 500 * time.Millisecond
	// maxReportAge is older than any outage, and keeps sums of times from overflowing.
	maxReportAge = 365 * 24 * time.Hour
)

// isOnlyReported reports whether the circuit has seen no failure of its own.
func (o *outage) isOnlyReported() bool { return o.cause == CausePeerReport && o.failedProbeCount == 0 }

// ReportDown says that other replicas found the service down age ago, and will do the probing
// for probeDelay. A closed circuit opens, unless it is forced or has had a recent success.
func (b *Breaker) ReportDown(age, probeDelay time.Duration) {
	now := time.Now()
	b.lockForUpdate(now)
	defer b.unlockAndNotify()
	foundAt, successAt := now.Add(-min(max(age, 0), maxReportAge)), b.lastSuccessAt()
	isContradicted := !successAt.Before(foundAt) ||
		now.Sub(successAt) <= successValidity+b.TypicalLatency() && b.failureStreak.Load() == 0
	if b.isForced() || b.state == Closed && isContradicted {
		return
	}
	if b.state == Closed {
		// The opening is backdated, so that an old outage gets no grace period. The report
		// does not say whether the service hangs, so the first probe assumes that it does.
		b.bodies.causedOpening = false
		b.open(context.Background(), CausePeerReport, foundAt, failure{isHang: true})
		b.outage.load.startHolding(now)
	}
	b.outage.schedule.peerProbesUntil = now.Add(max(probeDelay, 0))
	if probeDelay <= 0 && b.config.Load().hasAdaptiveProbes() {
		b.outage.schedule.allowProbeAt(now)
	}
}

// ReportUp says that other replicas found the service healthy. A circuit that only their
// report had opened closes. One with failures of its own probes at once.
func (b *Breaker) ReportUp() {
	now := time.Now()
	b.lockForUpdate(now)
	defer b.unlockAndNotify()
	switch {
	case b.isForced() || b.state == Closed:
	case b.outage.isOnlyReported():
		b.transition(context.Background(), Closed, CausePeerReport, now)
	default:
		b.outage.schedule.peerProbesUntil = time.Time{}
		b.outage.schedule.allowProbeAt(now)
	}
}

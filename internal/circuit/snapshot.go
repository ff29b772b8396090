package circuit

import "time"

// Snapshot has the fields of breaker.Snapshot, which documents them.
type Snapshot struct {
	State                                                     State
	Since, NextProbe, ForcedUntil, LastRejection, LastSuccess time.Time
	Successes, Failures                                       uint64
	Held                                                      int
}

// SuccessCount returns the number of attempts that have succeeded.
func (b *Breaker) SuccessCount() uint64 { return b.successCount.Load() }

// IsForced reports whether an override sets the state.
func (b *Breaker) IsForced() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.history != nil && time.Now().Before(b.forcedUntil)
}

// Snapshot returns the current state, and changes nothing.
func (b *Breaker) Snapshot() Snapshot {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	// Times are rebased on now, since the wall clock may have been set after they were taken.
	rebase := func(t time.Time) time.Time {
		if t.IsZero() {
			return t
		}
		return now.Add(t.Sub(now))
	}
	s := Snapshot{Since: b.createdAt, Successes: b.successCount.Load(), LastSuccess: rebase(b.lastSuccessAt())}
	if b.history == nil {
		return s
	}
	s.Failures, s.Held = b.failureCount, b.scopes.heldCount()+b.scopes.released.Len()
	if b.isForced() && !now.Before(b.forcedUntil) {
		s.Since = rebase(b.forcedUntil)
		return s
	}
	s.State, s.Since, s.ForcedUntil, s.LastRejection = b.state, rebase(b.since), rebase(b.forcedUntil), rebase(b.outage.lastRejectionAt)
	if b.state != Closed && !b.isForced() {
		s.NextProbe = rebase(latest(b.scheduledProbeAt(probeClass{isAbortable: true}), b.since))
	}
	return s
}

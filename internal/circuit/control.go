package circuit

import (
	"context"
	"time"
)

// Configure, Force and Reset notify nobody, so that a caller can order them under a lock of
// its own. [Breaker.Notify] must follow.

// Configure replaces the settings and keeps the state. It keeps config.
func (b *Breaker) Configure(config *Config) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old := b.config.Swap(config)
	if *old == *config {
		return
	}
	if old.Window != config.Window || (old.FailureRate == 0) != (config.FailureRate == 0) {
		b.window.Store(newWindow(config))
	}
	if b.history != nil && b.state != Closed && !b.isForced() {
		// The next probe is due at the earlier of the old and the new time.
		due := b.scheduledProbeAt(probeClass{isAbortable: true})
		b.startSchedule(time.Now(), failure{})
		b.outage.schedule.allowProbeAt(latest(due, b.since))
	}
}

// Force overrides the state until a time, and closes the circuit afterwards. A time that
// has passed ends any override now. It reports whether the override has changed.
func (b *Breaker) Force(state State, until time.Time) bool {
	now := time.Now()
	if !until.After(now) && !b.hasHistory() {
		return false
	}
	b.lockForUpdate(now)
	defer b.mu.Unlock()
	previousState, previousUntil := b.state, b.forcedUntil
	switch {
	case until.After(now):
		if !b.isForced() || b.state != state {
			b.transition(context.Background(), state, CauseForced, now)
		}
		b.forcedUntil = until
	case b.isForced():
		b.reset(now)
	}
	return b.state != previousState || !b.forcedUntil.Equal(previousUntil)
}

// Reset ends any override, closes the circuit and discards the failures that count towards opening it.
func (b *Breaker) Reset() {
	now := time.Now()
	b.lockForUpdate(now)
	defer b.mu.Unlock()
	b.reset(now)
}

func (b *Breaker) reset(now time.Time) {
	if b.isForced() || b.state != Closed {
		b.transition(context.Background(), Closed, CauseReset, now)
	}
	b.forcedUntil, b.streaks = time.Time{}, streakHistory{}
	b.resetFailures()
	b.storeLastSuccess(now) // like a success, a reset outweighs older peer reports
}

// Notify ends an override that has expired, and reports all changes to the observer and the admission queue.
func (b *Breaker) Notify() {
	if b.hasHistory() {
		b.lockForUpdate(time.Now())
		b.unlockAndNotify()
	}
}

func (b *Breaker) hasHistory() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.history != nil
}

// NewPartial returns an open circuit for some of a service's requests, whose failures were
// counted elsewhere. last is the outcome of the latest.
func NewPartial(config *Config, last Outcome) *Breaker {
	b := New(config, nil)
	b.lock()
	defer b.mu.Unlock()
	b.isPartial = true
	b.open(context.Background(), CauseFailures, b.createdAt, failure{latency: maxOpeningLatency, isHang: last == Timeout})
	return b
}

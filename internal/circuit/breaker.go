// Package circuit is the circuit breaker: the closed, open and half-open state machine
// of Nygard's "Release It!". With a FailureThreshold and a ResetTimeout it is exactly that.
// Without them, each part adapts to the service:
//
//   - threshold.go: it opens on a run of failures much longer than those that recently ended.
//   - schedule.go: the interval between probes grows with the age of the outage.
//   - probe.go: a probe's timeout depends on whether the service fails fast or hangs.
//   - hold.go: early in an outage, calls wait in the admission queue instead of failing.
//   - load.go: closed-loop callers, which speed up when rejected, wait for longer.
//   - release.go: after recovery, the waiting calls are released by slow start.
//
// An attempt gets a [Ticket] and reports its outcome on it. Each transition starts a new
// generation, and a ticket from an earlier one changes no state.
package circuit

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/stats"
)

// Breaker is one circuit. It is safe for concurrent use.
type Breaker struct {
	createdAt time.Time
	observer  func(Transition)
	config    atomic.Pointer[Config]

	// A success on a closed circuit uses only these.
	generation       atomic.Uint32 // even while closed
	failureStreak    atomic.Int32
	brokenBodyStreak atomic.Int32
	latency          stats.Latency // of successes
	successCount     atomic.Uint64
	lastSuccess      atomic.Int64 // nanoseconds after createdAt, plus one; zero if none
	lastSuccessSent  atomic.Int64 // the same, of the latest time at which a successful attempt was sent
	window           atomic.Pointer[window]
	release          atomic.Pointer[release] // its fields are guarded by mu

	mu sync.Mutex
	// history is nil until lock is first called, so a healthy circuit is small.
	*history
}

// history is the state that Breaker.mu guards.
type history struct {
	state       State
	since       time.Time // when the circuit last closed, opened from closed, or was forced
	forcedUntil time.Time // zero unless an override sets the state
	isPartial   bool      // the circuit covers only some of a service's requests

	failureCount uint64
	streaks      streakHistory
	bodies       bodyHistory
	outage       outage
	scopes       scopes
	// unconfirmedPass is the latest probe that passed without a response.
	unconfirmedPass unconfirmedPass

	pendingTransitions []Transition
	isNotifying        bool // a goroutine is delivering pendingTransitions
}

// outage is the state from opening until closing.
type outage struct {
	cause           Cause
	firstGeneration uint32
	schedule        schedule
	load            loadDetector

	probes           []*probe // in flight
	failedProbeCount int
	passedProbeCount int // consecutive
	rejectionCount   int
	lastRejectionAt  time.Time
	// peakHeldCount is the most calls that have waited at once, first at lastGrowthAt.
	peakHeldCount int
	lastGrowthAt  time.Time
}

// New returns a closed circuit. It keeps config, which must not change afterwards. If
// observer is not nil it receives each transition, in order and outside any lock.
func New(config *Config, observer func(Transition)) *Breaker {
	b := &Breaker{createdAt: time.Now(), observer: observer}
	b.config.Store(config)
	b.window.Store(newWindow(config))
	return b
}

// IsClosed takes no lock. It does not notice that an override has expired.
func (b *Breaker) IsClosed() bool { return b.generation.Load()&1 == 0 }

// Now returns the current time at half the cost of time.Now. Only its monotonic reading is exact.
func (b *Breaker) Now() time.Time { return b.createdAt.Add(time.Since(b.createdAt)) }

// TypicalLatency returns a bound on the latency of most recent successes, or zero without any.
func (b *Breaker) TypicalLatency() time.Duration { return b.latency.Typical() }

func (b *Breaker) isForced() bool { return !b.forcedUntil.IsZero() }

// open opens a closed circuit. The caller must hold b.mu.
func (b *Breaker) open(ctx context.Context, cause Cause, now time.Time, last failure) {
	b.transition(ctx, Open, cause, now)
	b.outage.cause = cause
	b.outage.load = loadDetector{period: defaultGrace, lastCallEndAt: now}
	b.outage.load.startHolding(now.Add(b.TypicalLatency()))
	b.startSchedule(now, last)
}

// transition makes every change of state. The caller must hold b.mu.
func (b *Breaker) transition(ctx context.Context, to State, cause Cause, now time.Time) {
	from, generation := b.state, b.generation.Load()
	if to != Closed {
		generation = (generation | 1) + 2
	} else if from != Closed {
		generation++
	}
	b.release.Store(nil)
	if from != Closed && to == Closed {
		b.release.Store(b.newRelease(now))
	}
	if from == Closed || to == Closed || cause == CauseForced {
		b.removeProbes(func(*probe) bool { return true })
		b.since, b.outage = now, outage{firstGeneration: generation}
		b.resetFailures()
	}
	b.state = to
	b.generation.Store(generation)
	if b.observer != nil {
		b.pendingTransitions = append(b.pendingTransitions, Transition{Context: ctx, From: from, To: to, Cause: cause})
	}
}

func (b *Breaker) resetFailures() {
	b.failureStreak.Store(0)
	b.brokenBodyStreak.Store(0)
	b.window.Store(newWindow(b.config.Load()))
}

func (b *Breaker) lock() {
	b.mu.Lock()
	if b.history == nil {
		b.history = &history{since: b.createdAt}
		for i := range len(b.scopes.held) / 2 {
			b.scopes.held[i].NewestFirst = true
		}
	}
}

// lockForUpdate is lock, and also ends an override that has expired.
func (b *Breaker) lockForUpdate(now time.Time) {
	b.lock()
	if until := b.forcedUntil; b.isForced() && !now.Before(until) {
		b.forcedUntil = time.Time{}
		b.transition(context.Background(), Closed, CauseExpired, until)
	}
}

// unlockAndNotify releases b.mu, and reports what changed under it to the observer and the
// admission queue.
func (b *Breaker) unlockAndNotify() {
	b.mu.Unlock()
	b.NotifyObserver()
	b.scopes.notify()
}

// NotifyObserver delivers the pending transitions. One goroutine at a time does so, which
// keeps them in order and lets the observer call back in.
func (b *Breaker) NotifyObserver() {
	b.mu.Lock()
	for b.history != nil && len(b.pendingTransitions) > 0 && !b.isNotifying {
		transitions := b.pendingTransitions
		b.pendingTransitions, b.isNotifying = nil, true
		b.mu.Unlock()
		b.deliverTransitions(transitions)
		b.mu.Lock()
	}
	b.mu.Unlock()
}

func (b *Breaker) deliverTransitions(transitions []Transition) {
	defer func() { // also if the observer panics
		b.mu.Lock()
		b.isNotifying = false
		b.mu.Unlock()
	}()
	for _, transition := range transitions {
		b.observer(transition)
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

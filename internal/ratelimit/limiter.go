// Package ratelimit keeps calls within a host's rate limits, which it infers from responses.
// [FixedRate] is for a rate that the user has configured.
//
// A scope is one limit of one credential, and the requests that it applies to. It delays a call
// for three reasons:
//
//   - a pause, from Retry-After;
//   - a counter, which mirrors the fixed window or the token bucket that headers announce;
//   - CUBIC, which searches for the rate of a host that only sends 429, once a CUSUM test has
//     shown that its rejections are not random.
//
// All of that is a hypothesis. A scope begins with one request's fingerprint, widens while
// counters agree, and splits when they conflict (assign.go). An announced exhaustion and a pause are
// each tested with a real request (verify.go). A contradicting response ends a wait, and an unused
// scope expires.
package ratelimit

import (
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
)

const (
	// maxQueueTime is how long a call without a deadline waits in a queue that moves.
	maxQueueTime = time.Minute
	// maxWaiterCount bounds the queue of a scope. Further calls are sent without waiting.
	maxWaiterCount = 50_000
	// Few windows are longer than a minute. A host that rejects everything for longer has no rate to find.
	maxBlockedTime = 65 * time.Second
	// One that has accepted only a few calls, as a mock has, is given blockedTimePerAccepted for each.
	blockedTimePerAccepted = 2 * time.Second
	maxAcceptedCount       = int32(maxBlockedTime/blockedTimePerAccepted) + 1
	// maxPause keeps sums of times from overflowing.
	maxPause = 365 * 24 * time.Hour
)

// Limiter has the scopes of one circuit. The zero Limiter is ready, and takes no lock until the
// host mentions a limit.
type Limiter struct {
	table atomic.Pointer[table]

	// A batch starts all its workers at once, and learns of the limit while their first attempts
	// are in flight. coldStartCount counts those that have no scope, until acceptedCount is at its maximum.
	coldStartCount atomic.Int32
	acceptedCount  atomic.Int32 // up to maxAcceptedCount
}

// IsActive reports whether there is a scope. If not, AcquireUnlimited can replace the queue.
func (l *Limiter) IsActive() bool {
	t := l.table.Load()
	return t != nil && t.hasScopes.Load()
}

// AcquireUnlimited returns the lease of an attempt that has no scope. It does not allocate.
func (l *Limiter) AcquireUnlimited() admission.Lease {
	if l.acceptedCount.Load() < maxAcceptedCount {
		l.coldStartCount.Add(1)
		return coldStartLease{unlimitedLease{l}}
	}
	return unlimitedLease{l}
}

// CheckAdmission implements admission.Limiter. An inferred limit never rejects a first attempt:
// one that cannot wait is sent, and gets the host's own response.
func (l *Limiter) CheckAdmission(r *admission.Request, now time.Time) admission.Decision {
	if !l.IsActive() {
		return admission.Decision{}
	}
	t := l.lockTable()
	defer t.mu.Unlock()
	s := t.findScope(r.Fingerprint(), now)
	if s == nil {
		return admission.Decision{}
	}
	decision := admission.Decision{Scope: &s.queue, Reason: classify.ReasonQuota, RetryAt: s.nextSendAt(r, 0, now)}
	if testAt, ok := s.nextTestAt(r, now); ok && decision.RetryAt.After(now) {
		if !testAt.After(now) {
			return admission.Decision{} // without the scope, since a test overtakes the waiting calls
		}
		decision.RetryAt = earliest(decision.RetryAt, testAt)
	}
	decision.RetryAt = latest(decision.RetryAt, s.nextReleaseAt())
	if !decision.RetryAt.After(now) {
		return decision
	}
	decision.Action, decision.Expiry = admission.Wait, waitExpiry(r, now)
	if r.AttemptCount > 0 {
		decision.OnExpiry = admission.Reject
	}
	if s.isWaitUseless(r, admission.Earliest(decision.Expiry, r.WaitDeadline), now) {
		decision.Expiry = now
	}
	return decision
}

// waitExpiry returns the zero time if the call's deadline is its only bound.
func waitExpiry(r *admission.Request, now time.Time) time.Time {
	if !r.Deadline.IsZero() {
		return time.Time{}
	}
	expiry := r.FirstWaitAt.Add(maxQueueTime)
	if r.MaxPause > maxQueueTime || r.WaitOutUntil.After(expiry) {
		return r.WaitStart(now).Add(r.MaxPause)
	}
	return expiry
}

// Acquire implements admission.Limiter.
func (l *Limiter) Acquire(r *admission.Request, now time.Time) admission.Lease {
	if !l.IsActive() {
		return l.AcquireUnlimited()
	}
	t := l.lockTable()
	defer t.mu.Unlock()
	t.removeExpired(now)
	s := t.findScope(r.Fingerprint(), now)
	if s == nil {
		return l.AcquireUnlimited()
	}
	lease := s.acquire(r, now)
	lease.limiter = l
	if r.IsQueued() {
		t.throttledUntil = latest(t.throttledUntil, now)
	}
	return lease
}

// Reset discards all that was inferred. The waiting calls must be checked again afterwards.
func (l *Limiter) Reset() {
	if l.table.Load() == nil {
		return
	}
	t := l.lockTable()
	defer t.mu.Unlock()
	t.scopes, t.throttledUntil = nil, time.Time{}
	t.hasScopes.Store(false)
}

func (l *Limiter) lockTable() *table {
	if l.table.Load() == nil {
		l.table.CompareAndSwap(nil, new(table))
	}
	t := l.table.Load()
	t.mu.Lock()
	return t
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earliest(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

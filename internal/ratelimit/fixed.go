package ratelimit

import (
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/stats"
)

// FixedRate is the admission.Limiter for Limit.PerSecond: a token bucket that spaces attempts
// evenly. It must be configured before use.
type FixedRate struct {
	scope admission.Scope

	mu        sync.Mutex // guards the rest
	tokens    stats.TokenBucket
	queueSize int
}

// Configure sets the rate, also for the calls that are waiting.
func (f *FixedRate) Configure(perSecond float64, queueSize int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tokens.SetSmoothRate(time.Now(), perSecond)
	f.queueSize = queueSize
}

// Scope returns that of the waiting calls.
func (f *FixedRate) Scope() *admission.Scope { return &f.scope }

// CheckAdmission implements admission.Limiter. It rejects a new call whose turn would come too late.
func (f *FixedRate) CheckAdmission(r *admission.Request, now time.Time) admission.Decision {
	f.mu.Lock()
	defer f.mu.Unlock()
	decision := admission.Decision{Scope: &f.scope, Reason: classify.ReasonOverloaded, RetryAt: f.tokens.AvailableAt(now, 1), OnExpiry: admission.Reject}
	if !decision.RetryAt.After(now) {
		return decision
	}
	decision.Action = admission.Wait
	// A retry or a call of high priority does not join the end of the queue.
	isLast, waiterCount := !r.IsQueued() && r.AttemptCount == 0 && r.Priority <= 0, f.scope.Len()
	if isLast && (waiterCount >= f.queueSize || !r.CanWaitUntil(f.tokens.AvailableAt(now, float64(1+waiterCount)))) {
		decision.Action = admission.Reject
	}
	return decision
}

// Acquire implements admission.Limiter.
func (f *FixedRate) Acquire(r *admission.Request, now time.Time) admission.Lease {
	f.mu.Lock()
	defer f.mu.Unlock()
	taken := 1.0
	if !r.IsQueued() {
		taken = max(f.tokens.Tokens(now), 1) // only a late timer may catch up; idle time buys no burst
	}
	f.tokens.Add(now, -taken)
	return nil
}

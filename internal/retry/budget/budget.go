// Package budget limits the retries to one host, with two token buckets. A retry needs a
// token from each. Calls fill one, which caps the load, as in Finagle's retry budget.
// Successes fill the other, which stops retries that do not help, as in gRPC's retry throttling.
package budget

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/stats"
)

const (
	capacity = 30
	// Both buckets also fill with time, so that a host with few calls can be retried.
	callTokensPerSecond    = 5
	successTokensPerSecond = 0.5
)

// Budget is that of one host. The zero Budget is full, and takes no lock while it stays so.
type Budget struct {
	state atomic.Pointer[state] // nil while full
}

type state struct {
	mu                        sync.Mutex // guards the rest
	callTokens, successTokens stats.TokenBucket
}

func (s *state) balance(now time.Time) float64 {
	return min(s.callTokens.Tokens(now), s.successTokens.Tokens(now))
}

// RecordCall deposits for a first attempt.
func (b *Budget) RecordCall(retriesPerCall float64) {
	if s := b.state.Load(); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.callTokens.Add(time.Now(), max(retriesPerCall, 0))
	}
}

// RecordAttempt deposits for an attempt that did not fail.
func (b *Budget) RecordAttempt(hasFailed bool, retriesPerCall float64) {
	s := b.state.Load()
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if !hasFailed {
		s.successTokens.Add(now, max(retriesPerCall, 1))
	}
	if s.balance(now) == capacity {
		b.state.CompareAndSwap(s, nil)
	}
}

// TrySpend pays for one retry, if the budget allows.
func (b *Budget) TrySpend() bool {
	s := b.state.Load()
	for ; s == nil; s = b.state.Load() {
		b.state.CompareAndSwap(nil, &state{
			callTokens:    stats.TokenBucket{Rate: callTokensPerSecond, Capacity: capacity},
			successTokens: stats.TokenBucket{Rate: successTokensPerSecond, Capacity: capacity},
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	return s.balance(now) >= 1 && s.callTokens.TryTake(now) && s.successTokens.TryTake(now)
}

// Balance returns the number of retries that could be paid for now.
func (b *Budget) Balance() int {
	s := b.state.Load()
	if s == nil {
		return capacity
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return int(s.balance(time.Now()))
}

// Reset fills the budget.
func (b *Budget) Reset() { b.state.Store(nil) }

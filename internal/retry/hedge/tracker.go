// Package hedge decides when a second attempt joins a slow one (Dean and Barroso, "The Tail
// at Scale"): after a quantile of recent latencies, and within a token bucket.
package hedge

import (
	"math"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/stats"
)

const (
	windowSize     = 1000 // calls
	minSampleCount = 20

	// The histogram has 256 buckets from 1 µs to an hour, each 9% wider than the last.
	bucketsPerDoubling = 8

	hedgesPerCall = 0.1
	maxBurst      = 20
)

// Tracker has a sliding histogram of one host's latency, since a user may ask for any
// quantile, and the budget for its hedges. The zero Tracker is ready.
type Tracker struct {
	mu        sync.Mutex // guards the rest
	budget    stats.TokenBucket
	window    [windowSize]uint8 // the bucket of each recent call
	histogram [math.MaxUint8 + 1]uint16
	callCount uint64
}

// RecordLatency adds a call. Its latency counts from the start of the first attempt: timing
// only the winner would lower the quantile, and cause ever more hedges.
func (t *Tracker) RecordLatency(latency time.Duration) {
	microseconds := max(float64(latency)/float64(time.Microsecond), 1)
	bucket := uint8(min(math.Log2(microseconds)*bucketsPerDoubling, math.MaxUint8))
	t.mu.Lock()
	defer t.mu.Unlock()
	t.budget.Add(time.Time{}, hedgesPerCall)
	oldest := &t.window[t.callCount%windowSize]
	if t.callCount >= windowSize {
		t.histogram[*oldest]--
	}
	*oldest = bucket
	t.histogram[bucket]++
	t.callCount++
}

// Quantile returns a latency that the fraction q of recent calls stayed below, or
// false if there were too few.
func (t *Tracker) Quantile(q float64) (time.Duration, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.callCount < minSampleCount {
		return 0, false
	}
	remaining, bucket := int(math.Ceil(q*float64(min(t.callCount, windowSize)))), 0
	for ; remaining > 0; bucket++ {
		remaining -= int(t.histogram[bucket])
	}
	return time.Duration(math.Exp2(float64(bucket)/bucketsPerDoubling) * float64(time.Microsecond)), true
}

// HasBudget reports whether a hedge can be paid for.
func (t *Tracker) HasBudget() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.budget.Capacity = maxBurst
	return t.budget.Tokens(time.Time{}) >= 1
}

// Spend pays for a hedge. Callers that race overdraw the budget, which delays the next hedge.
func (t *Tracker) Spend() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.budget.Add(time.Time{}, -1)
}

package circuit

import (
	"cmp"
	"sync/atomic"
	"time"
)

const (
	defaultWindow   = 10 * time.Second
	defaultMinCalls = 20
	bucketCount     = 10
)

// window is a lock-free sliding-window counter for Config.FailureRate. Times are offsets
// from Breaker.createdAt.
type window struct {
	bucketWidth time.Duration
	buckets     [bucketCount]atomic.Pointer[bucket]
}

type bucket struct {
	number                     int64 // its start, in bucket widths
	attemptCount, failureCount atomic.Int64
}

// newWindow returns nil if config has no FailureRate.
func newWindow(config *Config) *window {
	if config.FailureRate == 0 {
		return nil
	}
	return &window{bucketWidth: max(cmp.Or(config.Window, defaultWindow)/bucketCount, 1)}
}

// add takes the two counts separately, since a body breaks after its attempt was counted.
func (w *window) add(now time.Duration, attemptCount, failureCount int64) {
	number := int64(now / w.bucketWidth)
	slot := &w.buckets[uint64(number)%bucketCount]
	b := slot.Load()
	if b == nil || b.number < number {
		slot.CompareAndSwap(b, &bucket{number: number})
		b = slot.Load()
	}
	b.attemptCount.Add(attemptCount)
	b.failureCount.Add(failureCount)
}

func (w *window) exceedsRate(config *Config, now time.Duration) bool {
	var attemptCount, failureCount int64
	for i := range w.buckets {
		if b := w.buckets[i].Load(); b != nil && int64(now/w.bucketWidth)-b.number < bucketCount {
			attemptCount += b.attemptCount.Load()
			failureCount += b.failureCount.Load()
		}
	}
	return attemptCount >= int64(cmp.Or(config.MinCalls, defaultMinCalls)) &&
		float64(failureCount)/float64(attemptCount) >= config.FailureRate
}

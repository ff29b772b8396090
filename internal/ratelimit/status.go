package ratelimit

import (
	"time"

	"github.com/fusebox/fusebox/internal/classify"
)

// throttledTTL is how long a host counts as throttled after a rejection or a wait.
const throttledTTL = 30 * time.Second

// Status says how a host's rate limits delay its calls.
type Status struct {
	RejectionCount uint64
	// The rest is zero unless the host is throttled.
	Since       time.Time
	WaiterCount int
	// These are of the scope in which most calls wait, or which was used last.
	Rate         float64   // zero if none is known
	BlockedUntil time.Time // zero unless the host accepts nothing before it
}

// Status returns the current state.
func (l *Limiter) Status() Status {
	if l.table.Load() == nil {
		return Status{}
	}
	t, now := l.lockTable(), time.Now()
	defer t.mu.Unlock()
	status := Status{RejectionCount: t.rejectionCount, Since: t.throttledSince}
	var busiest *scope
	for _, all := range t.scopes {
		for _, s := range all {
			status.WaiterCount += s.queue.Len()
			if busiest == nil || s.queue.Len() > busiest.queue.Len() || s.queue.Len() == busiest.queue.Len() && compareLastUse(now)(s, busiest) > 0 {
				busiest = s
			}
		}
	}
	if now.Sub(t.throttledUntil) > throttledTTL {
		return Status{RejectionCount: t.rejectionCount}
	}
	if busiest != nil {
		status.Rate = busiest.rate()
		if until := busiest.blockedUntil(now); until.Sub(now) > releaseTime {
			status.BlockedUntil = until
		}
	}
	return status
}

// IsThrottled reports whether the host has recently rejected calls, or calls have waited for it.
func (l *Limiter) IsThrottled() bool {
	if l.table.Load() == nil {
		return false
	}
	t := l.lockTable()
	defer t.mu.Unlock()
	return time.Since(t.throttledUntil) <= throttledTTL
}

// RecordWait notes that a call waits for this limiter until about that time.
func (l *Limiter) RecordWait(until time.Time) {
	t := l.lockTable()
	defer t.mu.Unlock()
	t.markThrottled(time.Now(), until)
}

// RecordUnpaced replaces the lease where calls are not paced, so that Status still shows rejections.
func (l *Limiter) RecordUnpaced(result *classify.Result) {
	if result.Verdict.Throttled {
		t, now := l.lockTable(), time.Now()
		defer t.mu.Unlock()
		t.rejectionCount++
		t.markThrottled(now, now)
	}
}

// TakeThrottleStart reports, once, that the host has become throttled.
func (l *Limiter) TakeThrottleStart() bool {
	t := l.table.Load()
	return t != nil && t.hasUnreportedStart.Load() && t.hasUnreportedStart.Swap(false)
}

func (t *table) markThrottled(now, until time.Time) {
	if now.Sub(t.throttledUntil) > throttledTTL {
		t.throttledSince = now
		t.hasUnreportedStart.Store(true)
	}
	// A wait of any length may be ended by a success, so only a bounded part of it is assumed.
	t.throttledUntil = latest(t.throttledUntil, earliest(latest(now, until), now.Add(time.Hour)))
}

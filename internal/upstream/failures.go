package upstream

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/isolation"
)

// recoveryTime is how long after the last failure a circuit that has succeeded since counts as healthy.
const recoveryTime = time.Minute

// diagnostics is what a circuit keeps once something other than a success has happened.
type diagnostics struct {
	eventCounts [event.KindCount]atomic.Uint64
	isolation   isolation.Tracker
	// retryAfterCount counts the calls that are waiting for a Retry-After.
	retryAfterCount atomic.Int32
	// successCorrection adjusts the breaker's count of successes for Status: it never sees those
	// that only Shadow mode let pass, and to it a throttled attempt is one.
	successCorrection atomic.Int64

	mu       sync.Mutex // guards failures
	failures Failures
}

// Failures summarizes a circuit's failures.
type Failures struct {
	Count uint64
	// Reason, Detail and At describe the latest.
	Reason classify.Reason
	Detail string
	At     time.Time
	// Since is when the first came after the circuit was last healthy.
	Since time.Time

	cause        error // see classify.ConnectCause
	isPermanent  bool  // the latest was not worth a retry
	streakStart  time.Time
	successCount uint64 // the breaker's, at the latest
}

func (f *Failures) hasRecovered(successCount uint64, now time.Time) bool {
	return f.Count == 0 || successCount != f.successCount && now.Sub(f.At) >= recoveryTime
}

func (c *Circuit) recordFailure(verdict classify.Verdict, err error) {
	d, now, successCount := c.diagnostics.get(), time.Now(), c.Breaker.SuccessCount()
	cause := classify.ConnectCause(verdict, err)
	d.mu.Lock()
	defer d.mu.Unlock()
	f := &d.failures
	if f.hasRecovered(successCount, now) {
		f.Since = now
	}
	if f.Count == 0 || successCount != f.successCount {
		f.streakStart = now
	}
	f.Count++
	f.Reason, f.Detail, f.At = verdict.Reason, verdict.Detail, now
	f.cause, f.isPermanent, f.successCount = cause, !verdict.Retry, successCount
}

func (c *Circuit) lastFailure() (f Failures) {
	if d := c.diagnostics.Load(); d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		f = d.failures
	}
	return f
}

// IsUnreachable reports whether the latest failure was a failure to connect.
func (c *Circuit) IsUnreachable() bool { return c.lastFailure().Reason == classify.ReasonConnect }

// isMisconfigured reports whether the host has never responded, for a cause that waiting does
// not cure, such as a name that does not exist.
func (c *Circuit) isMisconfigured() bool {
	if c.hasResponded.Load() {
		return false
	}
	f := c.lastFailure()
	return f.isPermanent && f.Reason != classify.ReasonTimeout
}

// DownSince returns when a host that had been responding began to fail. It returns the zero
// time if the host has never responded.
func (c *Circuit) DownSince() time.Time {
	if !c.hasResponded.Load() {
		return time.Time{}
	}
	return c.lastFailure().streakStart
}

// SpreadRetryAfter returns what to add to a Retry-After so that calls do not all retry at once.
// It grows with the number that are waiting. Call done when the wait ends.
func (c *Circuit) SpreadRetryAfter(retryAfter time.Duration) (extra time.Duration, done func()) {
	const (
		maxExtra      = time.Second
		halfwayLength = 20 // the number of waiting calls at which half of the maximum is added
	)
	if !c.Policy().isPaced() {
		return 0, func() {}
	}
	count := &c.diagnostics.get().retryAfterCount
	position := time.Duration(count.Add(1) - 1)
	return min(retryAfter/4, maxExtra) * position / (position + halfwayLength), func() { count.Add(-1) }
}

package admission

import (
	"net/http"
	"time"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

// Priority orders the queue: higher values are served first.
type Priority int

// Request describes the call that needs an attempt admitted.
type Request struct {
	HTTP     *http.Request
	Priority Priority
	// Start is when the call began. It orders the queue, so a retry keeps its position.
	Start time.Time
	// Deadline is that of the call's context, or zero.
	Deadline time.Time

	// WaitDeadline ends every wait. It follows from Policy.MaxWait and Deadline. Zero is never.
	WaitDeadline time.Time
	// HasMaxWait is set if the user has bounded the call's waits, and EndsByMaxWait if that sets WaitDeadline.
	HasMaxWait, EndsByMaxWait bool
	// WaitOutUntil is when Policy.WaitOut ends. It is zero without one, or after it has ended.
	WaitOutUntil time.Time
	// MaxPause is what is left of Policy.MaxRetryAfter.
	MaxPause time.Duration
	// FirstWaitAt is when the call first had to wait, for any reason, or else now.
	FirstWaitAt time.Time
	// QueuedAt is when the call entered the queue for this attempt. It is zero until then.
	QueuedAt time.Time

	// AttemptCount counts the call's earlier attempts, and FailureCount those at this host.
	AttemptCount, FailureCount int
	// IsLastAttempt is set if a failure would end the call, as for a write that is unsafe to repeat.
	IsLastAttempt bool
	// IsHedge is set for an attempt that runs beside another of the same call.
	IsHedge bool
	// IsReplacement is set for a resumed download whose stalled attempt still holds a concurrency slot.
	IsReplacement bool
	// HasStandby is set if a failover origin with a closed circuit can take the call.
	HasStandby bool
	// IsInteractive is set if the call serves an inbound HTTP request whose client is waiting.
	IsInteractive bool

	fingerprint *fingerprint.Fingerprint
}

// IsQueued reports whether the call has entered the queue. Such a call is checked at the
// head of its lane, or at its expiry; any other would be behind [Scope.Len] calls.
func (r *Request) IsQueued() bool { return !r.QueuedAt.IsZero() }

// WaitStart returns QueuedAt, or now for a call that is not queued yet.
func (r *Request) WaitStart(now time.Time) time.Time {
	if r.IsQueued() {
		return r.QueuedAt
	}
	return now
}

// CanWaitUntil reports whether t is within WaitDeadline.
func (r *Request) CanWaitUntil(t time.Time) bool {
	return r.WaitDeadline.IsZero() || !t.After(r.WaitDeadline)
}

// Fingerprint returns the features of the request, which it computes once.
func (r *Request) Fingerprint() *fingerprint.Fingerprint {
	if r.fingerprint == nil {
		r.fingerprint = new(fingerprint.FromRequest(r.HTTP))
	}
	return r.fingerprint
}

// Earliest returns the earlier of two deadlines, where the zero time is no deadline.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

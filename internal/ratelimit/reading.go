package ratelimit

import (
	"time"

	"github.com/fusebox/fusebox/internal/classify"
)

// reading is the host's counter as one response showed it. Comparing readings shows which
// requests share a counter.
type reading struct {
	remaining, limit float64
	reset            time.Duration
	sentAt, readAt   time.Time // of the attempt; zero if there is no reading
	// countedCount is the number of the scope's attempts that the host had surely counted.
	countedCount float64
}

func newReading(report classify.RateLimit, attempt *lease, now time.Time) reading {
	return reading{report.Remaining, report.Limit, report.Reset, attempt.sentAt, now, float64(attempt.sequence) - attempt.inFlightCount}
}

func (r *reading) isExhausted() bool { return !r.readAt.IsZero() && r.remaining < 1 }

// isCurrentAt reports whether the reset is surely after t, however the host has rounded it.
func (r *reading) isCurrentAt(t time.Time) bool { return t.Sub(r.sentAt) < r.reset-maxRoundingError }

// isContinuedBy reports whether report can be the same counter after further requests.
func (r *reading) isContinuedBy(report classify.RateLimit, now time.Time) bool {
	hasFallen := report.Remaining < r.remaining || report.IsThrottled && report.Remaining == r.remaining
	return hasFallen && now.Sub(r.readAt) < r.reset+maxRoundingError
}

// isContradictedBy reports whether the counter of a later request is higher, by half of its size,
// than a window or a bucket can have become.
func (r *reading) isContradictedBy(report classify.RateLimit, now time.Time) bool {
	if !r.isCurrentAt(now) || report.Limit != r.limit {
		return false
	}
	size := max(report.Limit, report.Remaining+1)
	maxRefill := (size - r.remaining) * now.Sub(r.sentAt).Seconds() / (r.reset - maxRoundingError).Seconds()
	return report.Remaining-r.remaining-maxRefill > size/2
}

// isRepeatedBy reports whether another request has seen the same value before the reset.
func (r *reading) isRepeatedBy(report classify.RateLimit, now time.Time) bool {
	return r.isCurrentAt(now) && !report.IsThrottled && report.Remaining == r.remaining
}

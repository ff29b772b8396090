package concurrency

import (
	"math"
	"time"
)

// maxGapFactor is how many times the mean a gap between results may be before it counts as a pause.
const maxGapFactor = 4

// round counts the results of a period.
type round struct {
	startedAt, lastResultAt    time.Time
	successCount, failureCount float64
	recoveryCount              float64 // of failures that a success followed
	hasJustFailed              bool

	sentCount float64 // only under a limit
	// The attempts in flight at startedAt and lastResultAt, only without a limit.
	firstInFlightCount, inFlightCount float64
}

func (r *round) recordResult(hasFailed bool) {
	switch {
	case hasFailed:
		r.failureCount++
	case r.hasJustFailed:
		r.recoveryCount++
		fallthrough
	default:
		r.successCount++
	}
	r.hasJustFailed = hasFailed
}

// advance leaves out a pause, as behind an open circuit, which says nothing about the host's capacity.
func (r *round) advance(inFlightCount int, now time.Time) {
	if r.resultCount() > 0 {
		maxGap := scale(r.lastResultAt.Sub(r.startedAt), maxGapFactor/r.resultCount()) + settleTime
		r.startedAt = r.startedAt.Add(max(now.Sub(r.lastResultAt)-maxGap, 0))
	}
	r.lastResultAt, r.inFlightCount = now, float64(inFlightCount)
}

// decay halves the weight of the results so far.
func (r *round) decay(now time.Time) {
	r.startedAt, r.firstInFlightCount = now.Add(-now.Sub(r.startedAt)/2), (r.firstInFlightCount+r.inFlightCount)/2
	r.successCount, r.failureCount, r.recoveryCount = r.successCount/2, r.failureCount/2, r.recoveryCount/2
}

func (r *round) resultCount() float64 { return r.successCount + r.failureCount }
func (r *round) failureRate() float64 { return r.failureCount / max(r.resultCount(), r.sentCount, 1) }

// minFailureRate returns a lower confidence bound, since a round is noticed when its rate is high.
func (r *round) minFailureRate() float64 {
	rate := r.failureRate()
	return rate - math.Sqrt(rate*(1-rate)/r.resultCount())
}

// goodput returns the attempts per second that the host has accepted, completed or not.
func (r *round) goodput(now time.Time) float64 {
	return (r.successCount + max(r.inFlightCount-r.firstInFlightCount, 0)) / max(now.Sub(r.startedAt), time.Microsecond).Seconds()
}

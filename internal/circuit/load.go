package circuit

import (
	"time"

	"github.com/fusebox/fusebox/internal/stats"
)

const (
	// Closed-loop callers are all waiting by settleTime after holding begins. If
	// minArrivalCount calls arrive after that, the load may be open-loop.
	settleTime      = defaultGrace / 2
	minArrivalCount = 3

	// Load is closed-loop if rejection makes it maxSpeedup times faster, by more than one
	// second of arrivals plus minBurst.
	maxSpeedup = 3
	minBurst   = 4
	// A tight loop on a service that hangs is held through the whole outage, and each experiment
	// costs it some jobs. So the time between them grows by periodMultiplier.
	periodMultiplier = 4

	// A loop is tight if its think time is below either of these.
	minThinkTime     = 2 * time.Millisecond
	thinkTimeDivisor = 10 // of the typical latency
)

// loadDetector tells open-loop load from closed-loop load (Schroeder et al., "Open Versus
// Closed"). Open-loop calls arrive at their own rate, so holding them only adds latency.
// Closed-loop callers, such as workers on a job queue, start a call when their last one ends,
// so rejecting them fails the whole job queue in a moment.
//
// The detector measures the arrival rate while calls are held. If several callers are
// waiting and no more arrive, the load is closed-loop. Otherwise it runs an experiment: calls
// are rejected, and if they then arrive faster, they are held again.
type loadDetector struct {
	holdingSince      time.Time
	period            time.Duration // of holding, before an experiment may start
	arrivalCount      int           // since settleTime
	hasSeveralCallers bool          // two calls have been waiting at once

	isRejecting bool
	rejections  stats.TokenBucket // runs empty if the load speeds up
	isConfirmed bool              // an experiment has found a loop

	lastCallEndAt time.Time
	thinkTime     stats.Latency // from the end of a call to the next arrival
}

func (d *loadDetector) startHolding(now time.Time) {
	d.holdingSince, d.arrivalCount, d.isRejecting = now, 0, false
}

// isClosedLoop reports whether the load is taken to be closed-loop.
func (d *loadDetector) isClosedLoop() bool {
	return !d.isRejecting && (d.isConfirmed || d.hasSeveralCallers && d.arrivalCount < minArrivalCount)
}

// isOpenLoop reports whether calls have gone on arriving at their own rate.
func (d *loadDetector) isOpenLoop() bool {
	return d.arrivalCount >= minArrivalCount && !d.isClosedLoop()
}

// isTightLoop reports whether the callers do nothing but call this service.
func (d *loadDetector) isTightLoop(typicalLatency time.Duration) bool {
	thinkTime := d.thinkTime.Median()
	return d.isClosedLoop() && thinkTime > 0 && thinkTime < max(minThinkTime, typicalLatency/thinkTimeDivisor)
}

// recordArrival takes a new call. Only the first, and those that are held, are samples: among rejected calls, the end
// of one says nothing about who starts the next.
func (d *loadDetector) recordArrival(now time.Time, isHeld, isHang bool) {
	if isHeld || d.thinkTime.Median() == 0 {
		d.thinkTime.Record(now.Sub(d.lastCallEndAt))
	}
	countingTime := now.Sub(d.holdingSince) - settleTime
	if countingTime > 0 && (isHeld || !d.isConfirmed && !d.hasSeveralCallers) {
		d.arrivalCount++
	}
	mayBeOpenLoop := d.arrivalCount >= minArrivalCount || !d.hasSeveralCallers && !d.isConfirmed
	if !d.isRejecting && mayBeOpenLoop && now.Sub(d.holdingSince) >= d.period {
		rate := float64(d.arrivalCount) / countingTime.Seconds()
		d.isRejecting, d.rejections = true, stats.TokenBucket{Rate: maxSpeedup * rate, Capacity: rate + minBurst}
	}
	if d.isRejecting && !d.rejections.TryTake(now) {
		d.isConfirmed = true
		if isHang {
			d.period *= periodMultiplier
		}
		d.startHolding(now)
	}
}

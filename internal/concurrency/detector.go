package concurrency

import (
	"cmp"
	"math"
	"time"
)

const (
	// A change of latency counts if it is at least minChange in logarithms, and changeBound standard errors.
	minChange, changeBound = 0.3, 3
	// minGrowth is the factor by which concurrency must have grown during the rises.
	minGrowth = 1.5

	// Most attempts are being lost when a moving average exceeds maxLossRate. It spans lossSpan
	// results, or a quarter of the attempts in flight if that is more.
	// At a scheduled trial, which other clients may join, maxScheduledLossRate suffices.
	lossSpan                          = 16
	maxLossRate, maxScheduledLossRate = 0.55, 0.4
	// Slow failures restart the window above maxRejectionRate. Below it, the host may be flaky.
	maxRejectionRate = 0.85
	// Before a queue loses attempts, successes take at least nearLossFraction as long as those do.
	nearLossFraction = 0.55
)

// growthDetector finds a queue before it causes timeouts: latency rises twice, along with
// concurrency. A host that has become slower makes it rise only once.
type growthDetector struct {
	riseCount        int
	firstConcurrency float64 // before the rises

	last      sample // at which latency last changed
	lastAt    time.Time
	lastCount int // the attempts in flight at lastAt
}

func (d *growthDetector) detectQueue(s *sample, inFlightCount int, now time.Time) bool {
	growth, rise := logRatio(s.concurrency, d.last.concurrency), logRatio(s.latency, d.last.latency)
	bound := max(minChange, changeBound*math.Sqrt(s.variance()+d.last.variance()))
	hasFallen := d.last.latency == 0 || rise < -bound || rise < 0 && growth > minChange
	// The cohorts of one burst have rising latencies too, but its queue has stopped growing.
	isGrowing := inFlightCount > d.lastCount+d.lastCount/8
	switch {
	case hasFallen:
		d.riseCount, d.firstConcurrency = 0, s.concurrency
	case rise >= bound && (isGrowing || s.sentAt.After(d.lastAt)):
		d.riseCount++
	}
	if hasFallen || rise >= bound {
		d.last, d.lastAt, d.lastCount = *s, now, inFlightCount
	}
	return d.riseCount >= 2 && s.concurrency > minGrowth*d.firstConcurrency && (rise >= bound || rise > 0 && isGrowing)
}

// lossDetector finds a queue that already causes timeouts, or slow failures.
type lossDetector struct {
	rate, rejectionRate float64
	successLatency      time.Duration // a moving average
	rateAtSuccess       float64       // the rejectionRate at successAt
	healthyLatency      time.Duration // the same, of successes among few failures
	successAt           time.Time
}

func (d *lossDetector) recordSuccess(latency time.Duration, inFlightCount int, now time.Time) {
	d.updateRate(0, inFlightCount)
	d.rateAtSuccess = d.rejectionRate
	d.rejectionRate -= d.rejectionRate / lossSpan
	d.successLatency += (latency - d.successLatency) / 4
	d.successAt = now
	if d.isHealthy() {
		d.healthyLatency = cmp.Or(d.healthyLatency, latency)
		d.healthyLatency += (latency - d.healthyLatency) / lossSpan
	}
}

func (d *lossDetector) updateRate(loss float64, inFlightCount int) {
	d.rate += (loss - d.rate) / float64(max(lossSpan, inFlightCount/4))
}

// recordRejection takes a failure that occupied a slot, and reports whether nearly all attempts
// fail, and much more slowly than they used to succeed. Without a success among them it is an outage,
// unless the host is known to be overloaded.
func (d *lossDetector) recordRejection(latency time.Duration, isOverloaded bool) bool {
	d.rejectionRate += (1 - d.rejectionRate) / lossSpan
	return d.rejectionRate > maxRejectionRate && latency > 2*d.healthyLatency && (isOverloaded || d.rateAtSuccess > maxRejectionRate/2)
}

func (d *lossDetector) isHealthy() bool { return max(d.rate, d.rejectionRate) < 1.0/lossSpan }

// isCounting reports whether successes still matter to the rate.
func (d *lossDetector) isCounting() bool { return max(d.rate, d.rejectionRate) > 0.1/lossSpan }

// detectQueue follows a loss after latency. If no success has been nearly as slow, the host or a
// part of it hangs, which a limit cannot cure.
func (d *lossDetector) detectQueue(latency time.Duration, isScheduled bool, now time.Time) bool {
	return (d.rate > maxLossRate || isScheduled && d.rate > maxScheduledLossRate) &&
		now.Sub(d.successAt) < 2*latency && d.successLatency > scale(latency, nearLossFraction)
}

package concurrency

import "time"

const (
	// A limit outlasts the last call that it delayed by minLimitTTL, or limitLatencyCount latencies.
	minLimitTTL       = 10 * time.Second
	limitLatencyCount = 6

	minTrialInterval, maxTrialInterval = time.Second, 32 * time.Second
	trialBackoffFactor                 = 4
)

// limit is the life cycle of an inferred limit of either kind. The zero limit is not active.
//
// Trials are scheduled at multiples of an interval on the wall clock. So the clients of one host
// lower their load together without any communication, where one alone would see no effect. The
// interval grows with each trial that is not confirmed.
type limit struct {
	since, expiresAt time.Time
	isConfirmed      bool

	scheduledAt time.Time // of the next trial, or zero
	interval    time.Duration
	refutedAt   time.Time
}

func (l *limit) isActive(now time.Time) bool   { return now.Before(l.expiresAt) }
func (l *limit) hasExpired(now time.Time) bool { return !l.since.IsZero() && !l.isActive(now) }

func (l *limit) begin(now time.Time, trialTime time.Duration) {
	l.since, l.expiresAt = now, now.Add(trialTime)
}

func (l *limit) extend(latency time.Duration, now time.Time) {
	l.keepFor(max(minLimitTTL, limitLatencyCount*latency), now)
}

func (l *limit) keepFor(duration time.Duration, now time.Time) {
	l.expiresAt = now.Add(max(duration, l.expiresAt.Sub(now)))
}

// end schedules the next trial, at an interval that is longer than a trial takes.
func (l *limit) end(now time.Time, trialTime time.Duration) {
	if l.isConfirmed {
		*l = limit{}
	} else {
		interval := trialBackoffFactor * l.currentInterval(now)
		for interval < trialTime {
			interval *= trialBackoffFactor
		}
		*l = limit{interval: min(interval, maxTrialInterval), refutedAt: now}
	}
	l.scheduleTrial(now)
}

func (l *limit) scheduleTrial(now time.Time) {
	interval := l.currentInterval(now)
	l.scheduledAt = now.Truncate(interval).Add(interval)
}

func (l *limit) currentInterval(now time.Time) time.Duration {
	if now.Sub(l.refutedAt) > 2*maxTrialInterval {
		return minTrialInterval
	}
	return l.interval
}

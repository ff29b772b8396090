package ratelimit

import (
	"slices"
	"time"
)

// A log is kept for windows up to this length and size. In longer ones, rounding costs little.
const (
	maxLogPeriod = 5 * time.Second
	maxLogSize   = 1000
)

// slidingWindowLog is our own count of a short window. Resets are announced in whole seconds, so
// waiting for them wastes up to half of a window that slides, or that ends before its responses
// arrive. But every kind of window has room again one period after each attempt.
type slidingWindowLog struct {
	sendTimes []time.Time // in the last two periods
	limit     int
	// isTrusted is set once our own attempts have explained the host's count for over a period.
	isTrusted      bool
	lastMismatchAt time.Time
}

func (l *slidingWindowLog) add(now time.Time, period time.Duration) {
	if period > maxLogPeriod || l.limit > maxLogSize {
		*l = slidingWindowLog{limit: l.limit}
		return
	}
	l.sendTimes = append(l.sendTimes[max(l.countBefore(now.Add(-2*period)), len(l.sendTimes)-2*maxLogSize):], now)
}

func (l *slidingWindowLog) countBefore(t time.Time) int {
	count, _ := slices.BinarySearchFunc(l.sendTimes, t, time.Time.Compare)
	return count
}

// compare checks the log against the response to an attempt that was sent at sentAt.
func (l *slidingWindowLog) compare(limit, remaining float64, sentAt time.Time, period time.Duration) {
	l.limit = max(l.limit, int(min(remaining, maxLogSize))+1)
	if limit > 0 {
		l.limit = int(min(limit, maxLogSize+1))
	}
	ownCount := len(l.sendTimes) - l.countBefore(sentAt.Add(-period-windowMargin))
	if l.lastMismatchAt.IsZero() || ownCount == 0 || float64(l.limit)-remaining > float64(ownCount) {
		l.lastMismatchAt = latest(l.lastMismatchAt, sentAt)
	}
	l.isTrusted = sentAt.Sub(l.lastMismatchAt) > period+period/2 || l.isTrusted && sentAt.After(l.lastMismatchAt)
}

func (l *slidingWindowLog) nextSendAt(aheadCount int, period time.Duration) time.Time {
	if oldest := len(l.sendTimes) - l.limit + aheadCount; l.limit > 0 && oldest >= 0 && len(l.sendTimes) > 0 {
		return l.sendTimes[min(oldest, len(l.sendTimes)-1)].Add(period + windowMargin)
	}
	return time.Time{}
}

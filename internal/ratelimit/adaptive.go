package ratelimit

import (
	"time"

	"github.com/fusebox/fusebox/internal/stats"
)

const (
	// initialRate is in calls a second. The slow start passes 1,000 within three seconds.
	initialRate = 20

	// An epoch ends early unless it passes its plateau, and has so many calls that noise would have
	// rejected minExpectedRejections of them. An experiment is abandoned after maxExperimentEarlyCount
	// such epochs in a row. Other pacing is after maxEarlyCount.
	minExpectedRejections   = 6
	maxExperimentEarlyCount = 3
	maxEarlyCount           = 24
	// A host that rejects windowProbeCount probes in a row is waiting for a window to end.
	windowProbeCount = 3
)

// adaptiveLimiter paces calls to a host that rejects them without saying how many it would accept.
// It runs CUBIC from when its detector finds a limit until slowing down proves useless.
type adaptiveLimiter struct {
	sentCount  int64 // also the sequence number of the latest attempt
	lastSendAt time.Time
	detector   limitDetector

	cubic        *cubic // nil unless calls are paced
	isExperiment bool   // the rejections may be random
	hasSeenLimit bool
	earlyCount   int // of consecutive epochs
}

func (l *adaptiveLimiter) nextSendAt() time.Time {
	if l.cubic == nil {
		return time.Time{}
	}
	return l.cubic.nextSendAt(l.lastSendAt)
}

// recordSend returns the attempt's sequence number.
func (l *adaptiveLimiter) recordSend(now time.Time) int64 {
	l.sentCount++
	if l.cubic != nil {
		l.cubic.recordSend(l.sentCount, now)
	} else {
		l.detector.recordSend(now.Sub(l.lastSendAt))
	}
	l.lastSendAt = now
	return l.sentCount
}

func (l *adaptiveLimiter) recordRejection(attempt *lease, isOverflowing bool, now time.Time) {
	if l.cubic == nil {
		if !l.detector.recordRejection(attempt.sequence) {
			return
		}
		l.startPacing(now)
	}
	c, noise := l.cubic, l.detector.noise
	hasEndedEpoch := c.recordRejection(attempt, now)
	isBeyondChance := noise < minExperimentNoise/2 || c.previous.acceptedCount*noise >= minExpectedRejections
	switch {
	case hasEndedEpoch && isBeyondChance && attempt.sentAt.Sub(c.previous.start) >= c.plateauTime:
		l.earlyCount, l.isExperiment, l.hasSeenLimit = 0, false, true
	case l.hasSeenLimit && isOverflowing: // calls sent out of turn explain the rejection
	case hasEndedEpoch:
		l.earlyCount++
	case c.failedProbeCount >= windowProbeCount:
		l.earlyCount, l.hasSeenLimit = 0, true
	}
	if l.isExperiment && l.earlyCount >= maxExperimentEarlyCount || l.earlyCount >= maxEarlyCount {
		l.cubic, l.earlyCount, l.hasSeenLimit = nil, 0, false
	}
}

// startPacing begins an experiment at the rate that the host has been accepting, and otherwise a slow start.
func (l *adaptiveLimiter) startPacing(now time.Time) {
	l.cubic = &cubic{startedAt: now, blockedAt: now, maxRate: initialRate, plateauTime: minPlateauTime}
	l.isExperiment = l.detector.noise > minExperimentNoise
	if l.isExperiment {
		l.cubic.maxRate, l.cubic.olderCallCount = l.detector.acceptedRate(), priorCallCount
		l.cubic.plateauTime = stats.Seconds(callsPerRejection / l.cubic.maxRate)
	}
	l.cubic.scheduleProbe(now)
}

// isConfident reports whether the latest rejection was surely a limit's, and not random.
func (l *adaptiveLimiter) isConfident() bool {
	return l.cubic != nil && (l.earlyCount == 0 || l.cubic.failedProbeCount > l.earlyCount)
}

// blockedTime returns for how long the host has been rejecting every probe.
func (l *adaptiveLimiter) blockedTime(now time.Time) time.Duration {
	if l.cubic == nil || l.cubic.failedProbeCount == 0 {
		return 0
	}
	return now.Sub(l.cubic.blockedAt)
}

package ratelimit

import (
	"time"

	"github.com/fusebox/fusebox/internal/stats"
)

const (
	// beta is the fraction of maxRate at which an epoch begins.
	beta = 0.96
	// priorCallCount is the weight of the previous maxRate in a new one.
	priorCallCount = 10
	// A plateau lasts for callsPerRejection calls for each rejection of the previous epoch. It is
	// at most one plateauAgeDivisor-th of the time since pacing began, which makes a slow start.
	callsPerRejection = 70
	plateauAgeDivisor = 5
	minPlateauTime    = 200 * time.Millisecond

	minProbeDelay     = 20 * time.Millisecond
	maxProbeDelay     = 2 * time.Second
	maxLateProbeDelay = 30 * time.Second // after maxBlockedTime
)

// cubic is TCP CUBIC (RFC 9438) applied to a request rate, as in the AWS SDK's adaptive retry
// mode. A rejection ends an epoch, and at time t into the next
//
//	rate(t) = maxRate * (1 + (1-beta) * (t/plateauTime - 1)^3)
//
// A rate limit differs from a congested link in three ways:
//
//   - A window rejects everything until it ends. So between epochs only single probes are sent,
//     with exponential backoff, and the first that is accepted begins the next epoch.
//   - A bucket accepts any rate for a while. So maxRate is the rate that the host accepted over the
//     previous epoch and its probes, as in TCP Westwood, and not the rate at the rejection.
//   - Limits range over orders of magnitude, and a rejection may lose a write. So the curve is
//     relative to maxRate, and plateauTime grows with the number of rejections.
type cubic struct {
	startedAt   time.Time
	maxRate     float64 // calls a second
	plateauTime time.Duration

	current, previous epoch
	olderCallCount    float64 // accepted before previous

	blockedAt        time.Time // when previous ended
	nextProbeAt      time.Time // zero once the probe is sent, which tentatively begins current
	probeSequence    int64
	failedProbeCount int
	// rejectionLatency is how long calls wait behind a probe. A success may take far longer.
	rejectionLatency time.Duration
}

type epoch struct {
	start                        time.Time
	priorRate                    float64
	acceptedCount, rejectedCount float64 // an attempt counts as accepted until it is rejected
}

func (c *cubic) rateAt(t time.Time) float64 {
	x := t.Sub(c.current.start).Seconds()/c.plateauTime.Seconds() - 1
	return c.maxRate * (1 + (1-beta)*x*x*x)
}

func (c *cubic) nextSendAt(lastSendAt time.Time) time.Time {
	if !c.nextProbeAt.IsZero() {
		return c.nextProbeAt
	}
	return latest(lastSendAt.Add(stats.Seconds(1/c.rateAt(lastSendAt))), c.current.start.Add(c.rejectionLatency))
}

func (c *cubic) recordSend(sequence int64, now time.Time) {
	if !c.nextProbeAt.IsZero() {
		c.updateCurve(now)
		c.nextProbeAt, c.probeSequence, c.current = time.Time{}, sequence, epoch{start: now, priorRate: c.maxRate}
	}
	c.current.acceptedCount++
}

// updateCurve sets maxRate and plateauTime for an epoch that begins now.
func (c *cubic) updateCurve(now time.Time) {
	previous, priorWeight := &c.previous, min(c.olderCallCount, priorCallCount)
	if previous.acceptedCount < 1 {
		return // there was no epoch, or a later rejection had overtaken that of its probe
	}
	seconds := max(now.Sub(previous.start), minProbeDelay).Seconds()
	c.maxRate = (previous.acceptedCount + priorWeight) / (seconds + priorWeight/previous.priorRate)
	amortizationTime := stats.Seconds(callsPerRejection * (previous.rejectedCount + 1) / c.maxRate)
	c.plateauTime = max(min(amortizationTime, now.Sub(c.startedAt)/plateauAgeDivisor), minPlateauTime)
}

// recordRejection reports whether the rejection has ended an epoch.
func (c *cubic) recordRejection(attempt *lease, now time.Time) (hasEndedEpoch bool) {
	c.rejectionLatency = min(now.Sub(attempt.sentAt)*3/2, maxProbeDelay)
	switch {
	case attempt.sequence < c.probeSequence || !c.nextProbeAt.IsZero(): // its epoch has already ended
	case attempt.sequence == c.probeSequence:
		c.previous.acceptedCount += c.current.acceptedCount
		c.failedProbeCount++
		c.scheduleProbe(now)
	default:
		hasEndedEpoch = true
		c.olderCallCount += max(c.previous.acceptedCount, 0)
		c.previous, c.blockedAt, c.failedProbeCount = c.current, now, 0
		c.scheduleProbe(now)
	}
	c.previous.acceptedCount--
	c.previous.rejectedCount++
	return hasEndedEpoch
}

// scheduleProbe delays the next probe by a third of the time since the epoch ended.
func (c *cubic) scheduleProbe(now time.Time) {
	blockedTime, maxDelay := now.Sub(c.blockedAt), maxProbeDelay
	if blockedTime > maxBlockedTime {
		maxDelay = maxLateProbeDelay
	}
	c.nextProbeAt = now.Add(min(max(minProbeDelay, blockedTime/3, stats.Seconds(1/c.maxRate)), maxDelay))
}

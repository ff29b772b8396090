package circuit

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
)

// The longer an outage has lasted, the longer it is likely to go on. So the interval between
// probes is a fraction of its age: the largest that any of these steps gives.
var probeIntervalSteps = [...]struct{ ageDivisor, limit time.Duration }{
	{4, 250 * time.Millisecond}, {20, time.Second}, {60, time.Hour},
}

const (
	minProbeInterval        = 50 * time.Millisecond
	defaultMaxProbeInterval = 10 * time.Second
	jitterDivisor           = 4 // up to this fraction is subtracted, so that replicas do not probe in step

	// After rejectionsPerProbe rejections, the next call probes immediately. This bounds the jobs
	// that a closed-loop caller fails after the service recovers to a fraction of those before.
	minRejectionsPerProbe = 2
	maxRejectionsPerProbe = 50
	lostCallDivisor       = 8
	// The same while the lost calls could be a run of bad items.
	badItemDivisor = 32
	maxBadItemRun  = 256

	// A probe that hangs blocks its caller, so a pause follows it. That is a multiple of its
	// latency for the only caller, and otherwise at most a fraction of the outage's age.
	hangPauseMultiplier = 4
	hangPauseDivisor    = 8

	// maxOpeningLatency caps the latency of the failure that opens the circuit, since a request
	// that dies in a restart may have been running for long.
	maxOpeningLatency = 250 * time.Millisecond
)

// probeClass has the properties of a call that decide when it may be a probe.
type probeClass struct {
	isAbortable bool
	// isDeferred is set if a failure would end the call, which can still wait or fail over instead.
	isDeferred   bool
	hasStandby   bool
	mayBeBadItem bool
	mayPassEarly bool
}

// schedule says when the next probe may start.
type schedule struct {
	nextProbeAt time.Time // unless rejectionsPerProbe is reached first

	// No probe of these kinds starts before these times.
	pausedUntil       time.Time // any
	writesPausedUntil time.Time // one that is not abortable
	nextDeferredAt    time.Time // one that is deferred
	nextUntimedAt     time.Time // an abortable one without the short timeout
	peerProbesUntil   time.Time // any, since another replica is probing

	lastFailure failure
	// fullFailureLatency is how long a failure takes if nothing cuts it short.
	fullFailureLatency time.Duration
	rejectionCount     int // the outage's, at lastFailure
	bypassCount        int // since lastFailure
	failedCallCount    int // first attempts that failed as probes
}

func (b *Breaker) startSchedule(now time.Time, last failure) {
	s, config := &b.outage.schedule, b.config.Load()
	*s = schedule{fullFailureLatency: last.latency, peerProbesUntil: s.peerProbesUntil}
	s.nextUntimedAt = now.Add(min(hangPauseMultiplier*last.latency, maxProbeSlotTime))
	if config.hasAdaptiveProbes() {
		s.nextDeferredAt = b.lastProbeStart(now, now.Add(min(cmp.Or(max(config.Grace, 0), defaultGrace), maxProbeSlotTime)))
	}
	if b.unconfirmedPassAfter() == 0 {
		last.latency = min(last.latency, maxOpeningLatency)
	}
	b.scheduleNextProbe(now, last)
}

func (b *Breaker) scheduleNextProbe(now time.Time, last failure) {
	s, config := &b.outage.schedule, b.config.Load()
	last.isHang = last.isHang || last.latency >= b.shortTimeout()
	s.lastFailure, s.rejectionCount, s.bypassCount = last, b.outage.rejectionCount, 0

	if !config.hasAdaptiveProbes() {
		interval := config.ResetTimeout
		for i := 0; i < b.outage.failedProbeCount && interval < config.MaxResetTimeout; i++ {
			interval += min(interval, config.MaxResetTimeout-interval)
		}
		s.nextProbeAt = now.Add(interval)
		s.pausedUntil = s.nextProbeAt
		return
	}
	var interval time.Duration
	for _, step := range probeIntervalSteps {
		interval = max(interval, min(now.Sub(b.since)/step.ageDivisor, step.limit))
	}
	interval = min(interval, cmp.Or(config.MaxResetTimeout, defaultMaxProbeInterval))
	s.nextProbeAt = now.Add(max(interval-rand.N(interval/jitterDivisor+1), minProbeInterval))
}

func (b *Breaker) rescheduleAfterFailure(p *probe, now time.Time, last failure) {
	b.scheduleNextProbe(now, last)
	if !b.config.Load().hasAdaptiveProbes() {
		return
	}
	s, age := &b.outage.schedule, now.Sub(b.since)
	if !p.isRetry {
		s.failedCallCount++
	}
	if p.call.isDeferred {
		s.nextDeferredAt = now.Add(min(2*age, maxProbeSlotTime))
	}
	if !last.isHang || last.latency > s.fullFailureLatency { // a timeout gives only a lower bound
		s.fullFailureLatency = last.latency
	}
	if !s.lastFailure.isHang {
		return
	}
	if p.timeout == 0 {
		s.nextUntimedAt = now.Add(hangPauseMultiplier * last.latency)
	}
	pause, readLimit := min(last.latency, age/hangPauseDivisor), b.shortTimeout()
	if isOnlyCaller := p.rejectionCount == b.outage.rejectionCount && b.scopes.heldCount() == 0; isOnlyCaller {
		pause, readLimit = hangPauseMultiplier*last.latency, hangPauseMultiplier*readLimit
	}
	s.pausedUntil, s.writesPausedUntil = now.Add(min(pause, readLimit)), now.Add(min(pause, maxProbeSlotTime))
}

// scheduledProbeAt returns when the schedule allows a probe of that class.
func (b *Breaker) scheduledProbeAt(class probeClass) time.Time {
	s := &b.outage.schedule
	at := latest(s.pausedUntil, s.peerProbesUntil)
	if class.hasStandby || !b.hasReachedRejectionsPerProbe(class) { // a call with a standby is not lost
		at = latest(at, s.nextProbeAt)
	}
	if !class.isAbortable {
		at = latest(at, s.writesPausedUntil)
	}
	if class.isDeferred {
		at = latest(at, s.nextDeferredAt)
	}
	return at
}

func (b *Breaker) hasReachedRejectionsPerProbe(class probeClass) bool {
	o := &b.outage
	lostCallCount := o.rejectionCount + o.schedule.failedCallCount
	rejectionsPerProbe := max(lostCallCount/lostCallDivisor, minRejectionsPerProbe)
	if class.mayBeBadItem && lostCallCount < maxBadItemRun {
		rejectionsPerProbe = lostCallCount / badItemDivisor
	}
	return o.rejectionCount-o.schedule.rejectionCount >= min(rejectionsPerProbe, maxRejectionsPerProbe)
}

// allowProbeAt lets the next probe start no later than at.
func (s *schedule) allowProbeAt(at time.Time) {
	for _, limit := range []*time.Time{&s.nextProbeAt, &s.pausedUntil, &s.writesPausedUntil, &s.nextDeferredAt} {
		if !limit.IsZero() {
			*limit = admission.Earliest(*limit, at)
		}
	}
}

// lastProbeStart returns when a probe must start for it to pass before a wait ends.
func (b *Breaker) lastProbeStart(waitStart, waitEnd time.Time) time.Time {
	length := max(waitEnd.Sub(waitStart), 0)
	probeTime := 2 * min(b.TypicalLatency(), earlyPassMultiplier*maxOpeningLatency)
	return waitEnd.Add(-min(max(probeTime, length/10), length/2))
}

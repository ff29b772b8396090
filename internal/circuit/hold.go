package circuit

import (
	"time"

	"github.com/fusebox/fusebox/internal/admission"
)

// Most outages are restarts, so at first calls wait for the service to return. Both times
// count from the opening, and the typical latency is added: the callers of a slow service
// come back to it only as their last calls end.
const (
	defaultGrace    = 3 * time.Second
	closedLoopGrace = 15 * time.Second

	maxHeldCount    = 5000
	maxWaitOutCount = 100_000
)

// MaxRestartTime returns for how long into an outage a closed-loop caller waits by default.
func MaxRestartTime(isInteractive bool) time.Duration {
	if isInteractive {
		return defaultGrace
	}
	return closedLoopGrace
}

// scopes are those of the calls that wait for a circuit.
type scopes struct {
	// held has a scope for each combination of isAbortable and isDeferred, which decide when a
	// call may probe. The first half is newest first: if only some items are bad, the newest call
	// that has not failed is the least likely to be one. The second half is oldest first, for the
	// calls that only await a probe's result, so that the oldest of them are rejected.
	held [8]admission.Scope
	// released has the calls that wait to be sent after the circuit has closed.
	released admission.Scope
}

func (s *scopes) heldScope(class probeClass, awaitsProbe bool) *admission.Scope {
	index := 0
	for bit, isSet := range [...]bool{class.isAbortable, class.isDeferred, awaitsProbe} {
		if isSet {
			index |= 1 << bit
		}
	}
	return &s.held[index]
}

func (s *scopes) heldCount() (count int) {
	for i := range s.held {
		count += s.held[i].Len()
	}
	return count
}

func (s *scopes) notify() {
	for i := range s.held {
		s.held[i].Notify()
	}
	s.released.Notify()
}

// hold says how long a call waits for an open circuit.
type hold struct {
	until    time.Time // in the past if it does not wait
	onExpiry admission.Action
	// recheckAt, if it is not zero, is when until may have changed.
	recheckAt time.Time
	// probeWaitEnd, if it is not zero, is until when it waits beyond that for the result of a probe.
	probeWaitEnd time.Time
}

func (h hold) end() time.Time { return latest(h.until, h.probeWaitEnd) }

// holdFor applies the table of waits in docs/defaults.md. The caller must hold b.mu.
func (b *Breaker) holdFor(call *Call, now time.Time) hold {
	h, config, heldCount := hold{onExpiry: admission.Reject}, b.config.Load(), b.scopes.heldCount()
	if call.IsQueued() || heldCount < maxWaitOutCount {
		h.until = call.WaitOutUntil
	}
	if b.isForced() {
		if h.until.Before(b.forcedUntil) || !call.CanWaitUntil(b.forcedUntil) {
			h.until = time.Time{}
		}
		return h
	}
	if call.SkipsGrace || !config.hasAdaptiveProbes() || !call.IsQueued() && heldCount >= maxHeldCount {
		return h
	}
	if config.Grace != 0 {
		h.until = latest(h.until, b.since.Add(config.Grace))
		return h
	}

	graceEnd := b.since.Add(defaultGrace + b.TypicalLatency())
	if graceEnd.After(now) {
		h.recheckAt = graceEnd
	}
	h.until = latest(h.until, graceEnd)
	if call.IsInteractive {
		return h
	}
	loopEnd, sendsAtExpiry := b.closedLoopHoldEnd(call, now)
	if sendsAtExpiry && !h.until.After(loopEnd) {
		h.onExpiry = admission.Admit
	}
	h.until = latest(h.until, loopEnd)
	if b.shouldAwaitProbe(call, now) {
		h.probeWaitEnd = call.WaitStart(now).Add(closedLoopGrace)
	}
	return h
}

// closedLoopHoldEnd returns until when a call waits because the load is closed-loop.
func (b *Breaker) closedLoopHoldEnd(call *Call, now time.Time) (end time.Time, sendsAtExpiry bool) {
	typical, load, s := b.TypicalLatency(), &b.outage.load, &b.outage.schedule
	if b.isPartial || !load.isClosedLoop() { // a partial outage leaves workers other calls to make
		return time.Time{}, false
	}
	// A lone caller may have other hosts to call, so it waits only for what looks like a restart.
	if load.hasSeveralCallers || !s.lastFailure.isHang && b.successCount.Load() > 0 {
		end = b.since.Add(closedLoopGrace + typical)
	}
	if !s.lastFailure.isHang || !load.isTightLoop(typical) {
		return end, false
	}
	// Rejection must not be faster than the failure. If the deadline is too short for that, the
	// call is sent, and so ends no sooner than it would without a breaker.
	failureEnd := call.WaitStart(now).Add(s.fullFailureLatency)
	return latest(end, failureEnd), !call.HasMaxWait && !call.CanWaitUntil(failureEnd)
}

// shouldAwaitProbe reports whether rejectionsPerProbe calls have been rejected since the last
// failure, so that this one should wait for the result of a new probe.
func (b *Breaker) shouldAwaitProbe(call *Call, now time.Time) bool {
	s := &b.outage.schedule
	return !s.lastFailure.isHang && !s.peerProbesUntil.After(now) && !b.outage.load.isOpenLoop() &&
		b.hasReachedRejectionsPerProbe(probeClass{mayBeBadItem: call.MayBeBadItem})
}

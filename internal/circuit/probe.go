package circuit

import (
	"context"
	"slices"
	"time"
)

const (
	// maxProbeSlotTime is the longest that a probe without a result blocks the next one.
	maxProbeSlotTime = time.Minute

	// If the service fails fast, a probe that has been in flight for several times as long
	// is being served, and passes without a response. So a slow service is not locked out
	// for the length of a call.
	minEarlyPass        = 100 * time.Millisecond
	earlyPassMultiplier = 4

	// If the service hangs, a probe that is a read gets a short timeout.
	minShortTimeout        = time.Second
	shortTimeoutMultiplier = 4 // times the typical latency
)

// probe is an attempt that tests an open circuit.
type probe struct {
	startedAt time.Time
	call      probeClass
	isRetry   bool
	// rejectionCount is the outage's when the probe started.
	rejectionCount int

	timeout    time.Duration // zero if it may take as long as any attempt
	passAfter  time.Duration // zero if only its result can pass it
	passTimer  *time.Timer
	awaitsBody bool
}

// unconfirmedPass is an early pass that no success has confirmed, unless the breaker's
// successCount has changed.
type unconfirmedPass struct {
	passAfter    time.Duration
	successCount uint64
}

func (b *Breaker) unconfirmedPassAfter() time.Duration {
	if b.unconfirmedPass.successCount == b.successCount.Load() {
		return b.unconfirmedPass.passAfter
	}
	return 0
}

func (b *Breaker) shortTimeout() time.Duration {
	return max(minShortTimeout, shortTimeoutMultiplier*b.TypicalLatency())
}

// ProbeTimeout returns the time after which a probe should be canceled, or zero.
func (t *Ticket) ProbeTimeout() time.Duration {
	if t.probe == nil {
		return 0
	}
	return t.probe.timeout
}

// nextProbeAt returns when the schedule and Config.MaxProbes both allow a probe of that class.
func (b *Breaker) nextProbeAt(class probeClass) time.Time {
	due, probes := b.scheduledProbeAt(class), b.outage.probes
	slotCount := max(b.config.Load().MaxProbes, 1)
	if len(probes) < slotCount {
		return due
	}
	slotsFreeAt := make([]time.Time, 0, 8)
	for _, p := range probes {
		slotsFreeAt = append(slotsFreeAt, p.startedAt.Add(b.slotTime(p, class)))
	}
	slices.SortFunc(slotsFreeAt, time.Time.Compare)
	return latest(due, slotsFreeAt[len(probes)-slotCount])
}

// slotTime returns how long p, while in flight, blocks a probe of that class.
func (b *Breaker) slotTime(p *probe, class probeClass) time.Duration {
	if !b.config.Load().hasAdaptiveProbes() || p.awaitsBody {
		return maxProbeSlotTime
	}
	slotTime := min(max(p.startedAt.Sub(b.since)/hangPauseDivisor, minShortTimeout), maxProbeSlotTime)
	if class.isAbortable {
		slotTime = min(slotTime, b.shortTimeout())
	}
	return max(slotTime, p.passAfter)
}

func (b *Breaker) startProbe(ctx context.Context, class probeClass, isRetry bool, now time.Time) *probe {
	if b.state == Open {
		b.transition(ctx, HalfOpen, CauseProbe, now)
	}
	o := &b.outage
	p := &probe{startedAt: now, call: class, isRetry: isRetry, rejectionCount: o.rejectionCount}
	b.removeProbes(func(old *probe) bool { return now.Sub(old.startedAt) >= maxProbeSlotTime })
	o.probes = append(o.probes, p)

	switch s := &o.schedule; {
	case !b.config.Load().hasAdaptiveProbes():
	case !s.lastFailure.isHang:
		if class.mayPassEarly && !b.bodies.gateProbes() {
			p.passAfter = max(minEarlyPass, earlyPassMultiplier*s.lastFailure.latency,
				min(earlyPassMultiplier*b.unconfirmedPassAfter(), maxProbeSlotTime/2))
			b.startPassTimer(ctx, p, p.passAfter)
		}
	case !class.isAbortable:
	case o.passedProbeCount > 0 || o.failedProbeCount > 0 && !now.Before(s.nextUntimedAt):
		s.nextUntimedAt = now.Add((1 + hangPauseMultiplier) * maxProbeSlotTime) // in case it never ends
	default:
		p.timeout = b.shortTimeout()
	}
	return p
}

// startPassTimer passes p if it is still in flight after delay.
func (b *Breaker) startPassTimer(ctx context.Context, p *probe, delay time.Duration) {
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		b.lock()
		defer b.unlockAndNotify()
		if p.passTimer != timer || !b.removeProbe(p) {
			return
		}
		if !p.awaitsBody {
			b.unconfirmedPass = unconfirmedPass{p.passAfter, b.successCount.Load()}
		}
		b.finishProbe(ctx, p, Success, time.Now(), failure{})
	})
	p.passTimer = timer
}

// recordProbe handles a probe's response headers or error.
func (b *Breaker) recordProbe(ctx context.Context, t *Ticket, outcome Outcome, now time.Time, last failure) {
	p := t.probe
	b.removeProbe(p)
	// With a ResetTimeout, one failed probe invalidates the others that are in flight.
	isCurrent := t.generation == b.generation.Load() || b.config.Load().hasAdaptiveProbes() && b.outage.hasIssued(t)
	switch {
	case b.state == Closed || !isCurrent:
	case outcome == Success && b.bodies.gateProbes():
		p.awaitsBody = true
		b.outage.probes = append(b.outage.probes, p)
		b.startPassTimer(ctx, p, b.shortTimeout())
	default:
		b.finishProbe(ctx, p, outcome, now, last)
		t.generation = b.generation.Load() // its body counts towards the next streak
	}
}

func (b *Breaker) finishProbe(ctx context.Context, p *probe, outcome Outcome, now time.Time, last failure) {
	o, config := &b.outage, b.config.Load()
	if outcome == Success {
		o.passedProbeCount++
		if o.passedProbeCount >= config.ProbesToClose {
			b.transition(ctx, Closed, CauseProbe, now)
		}
		return
	}
	o.failedProbeCount++
	o.passedProbeCount = 0
	b.removeProbes(func(other *probe) bool { return other.awaitsBody || !config.hasAdaptiveProbes() })
	b.transition(ctx, Open, CauseProbe, now)
	b.rescheduleAfterFailure(p, now, last)
}

// removeProbe reports whether p was in flight.
func (b *Breaker) removeProbe(p *probe) bool {
	count := len(b.outage.probes)
	b.removeProbes(func(other *probe) bool { return other == p })
	return len(b.outage.probes) < count
}

func (b *Breaker) removeProbes(matches func(*probe) bool) {
	b.outage.probes = slices.DeleteFunc(b.outage.probes, func(p *probe) bool {
		isMatch := matches(p)
		if isMatch && p.passTimer != nil {
			p.passTimer.Stop()
		}
		return isMatch
	})
}

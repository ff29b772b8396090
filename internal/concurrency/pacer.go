package concurrency

import (
	"math"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/stats"
)

const (
	// A trial needs a failure rate of triggerRate, and minRecoveryCount failures that a success
	// followed. An outage has one such failure, at its end.
	triggerRate      = 0.15
	minRecoveryCount = 5
	// roundSize is the number of attempts on which a change of rate is based.
	roundSize = 24

	// A trial sends at trialRateFraction of the goodput, and predicts that the failure rate falls to
	// predictedFraction of what it was.
	trialRateFraction, predictedFraction = 0.75, 0.25
	// These bound the log-likelihood ratio of shedding to random failures.
	confirmBound, refuteBound = 4, -2.5
	// For settleTime into a trial, the host may still reject because of earlier load. Attempts are
	// then counted for up to maxTrialTime.
	settleTime, maxTrialTime = 400 * time.Millisecond, 2 * time.Second

	// headroom is the fraction by which the rate exceeds the goodput. It grows by headroomGrowth
	// with each round without a failure.
	headroom, headroomGrowth = 0.08, 1.5
)

// pacer infers a limit on the send rate from rejections.
type pacer struct {
	limit
	tokens stats.TokenBucket
	round  round // the zero round while the host has no failures

	reference         round   // from before the limit
	referenceGoodput  float64 // of that round
	recentFailureRate float64 // a moving average over the rounds under the limit
	gain              float64 // the current headroom
}

func (p *pacer) isCounting() bool { return !p.round.startedAt.IsZero() }

func (p *pacer) expire(now time.Time) {
	if p.hasExpired(now) {
		p.endLimit(now)
	}
}

// endLimit keeps the reference of a refuted trial, so that it is ready for the next scheduled one.
func (p *pacer) endLimit(now time.Time) {
	var next round
	if !p.isConfirmed {
		next = p.reference
		next.startedAt, next.lastResultAt = next.startedAt.Add(now.Sub(next.lastResultAt)), now
	}
	p.end(now, 0)
	*p = pacer{limit: p.limit, round: next}
}

// mayShed reports whether the evidence is strong enough to reject a call that cannot wait any longer.
func (p *pacer) mayShed(now time.Time) bool {
	const freeSheddingRate = 0.6 // most such calls would fail anyway
	return p.isActive(now) &&
		(p.isConfirmed || p.reference.minFailureRate() > freeSheddingRate || p.reference.computeLikelihood(p.round.successCount, p.round.failureCount) > 0)
}

func (p *pacer) availableAt(now time.Time) time.Time {
	if !p.isActive(now) {
		return now
	}
	return admission.Earliest(p.tokens.AvailableAt(now, 1), p.expiresAt)
}

func (p *pacer) recordSend(now time.Time) {
	if !p.isActive(now) {
		return
	}
	if !now.Before(p.round.startedAt) {
		p.round.sentCount++
	}
	if p.tokens.Tokens(now) > 0 { // a call that could not wait leaves no debt
		p.tokens.Add(now, -1)
	}
}

// recordResult takes a success or a rejection. latency is the host's median.
func (p *pacer) recordResult(hasFailed bool, inFlightCount int, latency time.Duration, sentAt, now time.Time) {
	r := &p.round
	switch {
	case p.isConfirmed:
		r.recordResult(hasFailed)
		p.adjust(latency, now)
	case p.isActive(now):
		if !sentAt.Before(r.startedAt) {
			r.recordResult(hasFailed)
			p.evaluateTrial(latency, now)
		}
	case hasFailed || p.isCounting():
		if hasFailed && r.successCount == 0 { // the round begins with the last failure of an outage
			*r = round{startedAt: now, firstInFlightCount: float64(inFlightCount)}
		}
		r.advance(inFlightCount, now)
		r.recordResult(hasFailed)
		p.detectShedding(latency, now)
	}
}

func (p *pacer) detectShedding(latency time.Duration, now time.Time) {
	r, age := &p.round, now.Sub(p.round.startedAt)
	trialRate := trialRateFraction * r.goodput(now)
	switch {
	case r.resultCount() >= roundSize && r.failureRate() < triggerRate/2:
		p.round, p.scheduledAt = round{}, time.Time{}
	case r.minFailureRate() < triggerRate || r.recoveryCount < minRecoveryCount || age < 2*latency,
		r.computeLikelihood(trialRate*maxTrialTime.Seconds(), 0) < confirmBound: // too few calls for a verdict
		p.scheduledAt = time.Time{}
	case p.scheduledAt.IsZero():
		p.scheduleTrial(now)
	case r.hasJustFailed && !now.Before(p.scheduledAt):
		p.begin(now, settleTime+maxTrialTime+2*latency)
		p.tokens.SetSmoothRate(now, trialRate)
		p.reference, p.referenceGoodput = *r, r.goodput(now)
		p.round = round{startedAt: now.Add(settleTime)}
		return
	}
	if r.resultCount() >= 4*roundSize && age > max(4*latency, maxTrialTime) {
		r.decay(now)
	}
}

// computeLikelihood returns the log-likelihood ratio of shedding to random failures, given the
// results of a trial whose reference is r.
func (r *round) computeLikelihood(successCount, failureCount float64) float64 {
	const maxRate = 0.8 // so that a few successes, as at the end of an outage, prove nothing
	rate := min(r.minFailureRate(), maxRate)
	return successCount*math.Log((1-predictedFraction*rate)/(1-rate)) + failureCount*math.Log(predictedFraction)
}

func (p *pacer) evaluateTrial(latency time.Duration, now time.Time) {
	switch r := &p.round; {
	case p.reference.computeLikelihood(r.successCount, r.failureCount) >= confirmBound:
		p.isConfirmed, p.gain = true, 3*headroom
		p.extend(latency, now)
		p.startRound((1+headroom)*p.referenceGoodput, now)
	case p.reference.computeLikelihood(r.sentCount-r.failureCount, r.failureCount) <= refuteBound: // even if all pending attempts succeed
		p.endLimit(now)
	}
}

func (p *pacer) startRound(rate float64, now time.Time) {
	p.tokens.SetSmoothRate(now, rate)
	p.round = round{startedAt: now}
}

// adjust changes the rate of a confirmed limit, if the round is complete. The rate never allows
// less goodput than there was without the limit. If failures return at that rate, the limit ends.
func (p *pacer) adjust(latency time.Duration, now time.Time) {
	r, age, minAge := &p.round, now.Sub(p.round.startedAt), max(2*latency, settleTime/2)
	switch {
	case r.sentCount >= roundSize && age >= minAge:
	case r.failureCount >= roundSize/4 && age >= min(minAge, time.Second):
	case r.failureCount == 0 && r.successCount >= roundSize/3 && age >= max(minAge, time.Second):
	default:
		return
	}
	p.recentFailureRate += (min(r.failureRate(), 0.5) - p.recentFailureRate) / 4
	if r.successCount == 0 || p.recentFailureRate > min(0.8*p.reference.minFailureRate(), 2.5*headroom) {
		p.endLimit(now)
		return
	}
	rate, goodput := p.tokens.Rate, r.goodput(now)
	if r.sentCount >= (1-headroom)*rate*age.Seconds() || r.failureRate() >= headroom {
		p.extend(latency, now)
	}
	switch {
	case r.failureCount == 0:
		rate, p.gain = max(rate, goodput*(1+p.gain)), min(headroomGrowth*p.gain, maxStep-1)
	case r.failureRate() < headroom:
		rate, p.gain = max(rate, goodput*(1+headroom)), headroom
	default:
		rate, p.gain = min(rate, max(goodput*(1+headroom), rate*(1-r.failureRate()))), headroom
	}
	p.startRound(max(rate, p.referenceGoodput/(1-p.recentFailureRate)), now)
}

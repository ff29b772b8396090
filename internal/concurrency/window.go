package concurrency

import (
	"math"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
)

const (
	// Without a limit, a cohort is sampled when the attempts in flight have grown by sampleGrowth
	// and are at least minSampledCount, or after sampleInterval.
	sampleGrowth    = 1.25
	minSampledCount = 3
	sampleInterval  = 10 * time.Second

	// The baseline is established after minEstablishedCount samples.
	minEstablishedCount = 5

	// A cut leaves at most cutFraction of the concurrency, or lossCutFraction if most attempts are lost.
	cutFraction, lossCutFraction = 0.6, 1.0 / 6
	// A trial ends without a verdict after trialLatencyCount latencies, or minTrialTime.
	trialLatencyCount, minTrialTime = 4, 4 * time.Second

	// After a restart at restartSize, the window is halved whenever a cohort exceeds maxFailureRate.
	restartSize, maxFailureRate = 4, 0.4

	// Each cohort multiplies the window by (target/latency)^stepExponent, and by at most maxStep.
	// additiveStep makes the clients of one host converge to equal shares.
	stepExponent, maxStep, additiveStep = 0.7, 2, 0.25
	// A latency within queueMargin times another shows no queue.
	queueMargin = 1.15
	// An attempt stops occupying the window after staleFactor times the target latency, so that
	// uploads, long polls and calls that wait for each other cannot block it.
	staleFactor = 6
)

// window infers a limit on the attempts in flight from their latency.
type window struct {
	limit
	size, sampledCount float64 // sampledCount is the concurrency of the latest sample
	target             time.Duration
	evidence           sample // from before the limit
	trial              *trial // nil unless latency has been above target
	isSlowStart        bool
	isRejecting        bool // since a restart

	inFlight   inFlightList
	open       *cohort // that new attempts join, or nil
	openedAt   time.Time
	generation int // changes with size, since earlier cohorts say nothing about the new one

	baseline baseline
	growth   growthDetector
	loss     lossDetector
}

func (w *window) expire(now time.Time) {
	if w.hasExpired(now) {
		w.endLimit(now)
	}
}

func (w *window) endLimit(now time.Time) {
	w.end(now, trialLatencyCount*w.evidence.latency)
	w.trial, w.growth, w.loss, w.sampledCount, w.isRejecting = nil, growthDetector{}, lossDetector{}, 0, false
	w.setSize(0) // discards the cohorts in flight
}

func (w *window) reset() { *w = window{inFlight: w.inFlight, generation: w.generation + 1} }

func (w *window) setSize(size float64) {
	w.size, w.open = max(size, 1), nil
	w.generation++
}

// nextSample returns from how many attempts in flight, or from when, an attempt must be sampled.
func (w *window) nextSample() (count int, at time.Time) {
	if w.open != nil {
		return 0, at
	}
	n := w.sampledCount // the count of a Poisson stream varies by its square root
	return int(math.Ceil(max(sampleGrowth*n, n+2*math.Sqrt(n), minSampledCount))), w.openedAt.Add(sampleInterval)
}

// availableAt returns when the window admits an attempt, unless another ends earlier.
func (w *window) availableAt(now time.Time) time.Time {
	if !w.isActive(now) {
		return now
	}
	for a := w.inFlight.oldest; a != nil && float64(w.inFlight.length) >= w.size; a = w.inFlight.oldest {
		if staleAt := a.sentAt.Add(staleFactor * w.target); staleAt.After(now) {
			return admission.Earliest(staleAt, w.expiresAt)
		}
		w.inFlight.remove(a)
	}
	return now
}

func (w *window) recordSend(a *attempt, isDelayed bool) {
	w.inFlight.push(a)
	if w.isActive(a.sentAt) {
		a.concurrency = w.inFlight.length
	}
	if w.open == nil {
		w.open, w.openedAt = newCohort(a.concurrency, w.generation), a.sentAt
	}
	c := w.open
	a.cohort, c.attempts, c.isDelayed = c, append(c.attempts, a), c.isDelayed || isDelayed
	if len(c.attempts) == c.size {
		w.open = nil
	}
}

// recordResult takes any attempt that has ended, sampled or not.
func (w *window) recordResult(a *attempt, inFlightCount int, now time.Time) {
	isSlow := a.latency > w.baseline.computeTarget(a.timeout) && (w.baseline.latency > 0 || a.outcome == timedOut)
	if a.outcome == rejected && a.latency > computeHarmless(a.timeout) {
		if w.loss.recordRejection(a.latency, w.isActive(now)) && !w.isRejecting && inFlightCount > restartSize {
			w.restart(a, inFlightCount, now)
		}
		if w.isRejecting { // it must outlast the gaps between the probes of an open circuit
			isSlow, w.expiresAt = true, now.Add(maxWait)
		}
	}
	switch {
	case a.outcome == succeeded:
		w.loss.recordSuccess(a.latency, inFlightCount, now)
		if w.baseline.latency == 0 && a.cohort == nil {
			w.baseline.latency = a.latency
		}
	case a.outcome == ignored || !isSlow, // a failure that takes no longer than a success shows no queue
		a.outcome == timedOut && a.latency < a.timeout*3/4: // its call had spent part of the timeout waiting
		a.outcome = ignored
	default:
		if a.outcome == timedOut {
			a.latency = max(a.latency, a.timeout)
		}
		w.recordLoss(a, inFlightCount, now)
	}
	if a.cohort != nil {
		w.inFlight.remove(a)
		a.cohort.endedCount++
		w.evaluateCohort(a.cohort, inFlightCount, now)
	}
}

func (w *window) recordLoss(a *attempt, inFlightCount int, now time.Time) {
	w.loss.updateRate(1, inFlightCount)
	sinceScheduled := now.Sub(w.scheduledAt)
	switch {
	case w.isActive(now):
		if now.Sub(w.loss.successAt) > a.latency { // the limit costs nothing while the host drains its queue
			w.extend(a.latency, now)
		}
	case float64(inFlightCount) < max(cutFraction*w.sampledCount, minSampledCount):
		// When sending pauses, as behind an open circuit, the last attempts to end are the slowest.
	case sinceScheduled >= 0 && w.loss.detectQueue(a.latency, sinceScheduled < minTrialInterval, now):
		w.target = w.baseline.computeTarget(a.timeout)
		w.startTrial(&sample{concurrency: float64(inFlightCount), latency: a.latency, isMostlyLost: true}, lossCutFraction, now)
	}
}

func (w *window) evaluateCohort(c *cohort, inFlightCount int, now time.Time) {
	isReference := w.trial != nil && c.generation == w.trial.referenceGeneration
	if c.generation != w.generation && !isReference {
		return
	}
	s, ok := c.summarize(now)
	if !ok {
		return
	}
	c.attempts, w.sampledCount = nil, s.concurrency
	w.baseline.recordSample(&s)
	if w.baseline.sampleCount >= minEstablishedCount && w.growth.riseCount == 0 && w.loss.isHealthy() && !w.isActive(now) {
		w.baseline.isEstablished = true
	}
	w.target = w.baseline.computeTarget(s.timeout)
	switch {
	case isReference: // the cohort that started the trial was selected for its high latency, so it is biased
		w.trial.reference, w.evidence = s, s
		w.keepFor(2*s.latency, now) // the cohorts after the cut wait behind the same backlog
	case w.isActive(now):
		w.adjust(&s, c.isDelayed, now)
	case !s.isMostlyLost && w.growth.detectQueue(&s, inFlightCount, now) && s.latency > w.target:
		w.startTrial(&s, cutFraction, now)
	}
}

// startTrial cuts concurrency to what would give the target latency, and at least to fraction.
func (w *window) startTrial(s *sample, fraction float64, now time.Time) {
	w.begin(now, max(minTrialTime, trialLatencyCount*s.latency))
	w.evidence, w.isSlowStart = *s, true
	w.trial = &trial{reference: *s, holdsSize: true, referenceGeneration: w.generation}
	w.setSize(s.concurrency * min(fraction, float64(w.target)/float64(s.latency)))
}

// restart begins from a small window, as TCP does after a timeout. It is for a host that fails
// nearly all attempts, and slowly, so that its latency says nothing about its capacity.
func (w *window) restart(a *attempt, inFlightCount int, now time.Time) {
	if !w.isActive(now) {
		w.begin(now, 0)
		w.evidence = sample{concurrency: float64(inFlightCount), latency: a.latency}
	}
	w.target, w.trial, w.isRejecting, w.isSlowStart = a.latency, nil, true, true
	w.baseline = baseline{}
	w.setSize(restartSize)
}

// adjust takes a cohort that was sent under the current size.
func (w *window) adjust(s *sample, isDelayed bool, now time.Time) {
	switch {
	case w.isRejecting && s.failureRate > maxFailureRate:
		isFlaky := w.size <= 1 && s.failureRate < maxRejectionRate
		w.isRejecting, w.isSlowStart, w.trial = !isFlaky, w.size <= 1, nil
		w.setSize(w.size / maxStep)
		return
	case w.isRejecting:
		w.isConfirmed = true
	case !s.hasSuccess: // nothing is left to lose
		w.trial = &trial{reference: *s, holdsSize: true, referenceGeneration: -1}
		w.setSize(w.size / maxStep)
		return
	}
	if t := w.trial; t != nil && (t.holdsSize || s.latency > w.target && w.size <= max(cutFraction*t.reference.concurrency, 1)) {
		switch t.recordSample(s, w.target) {
		case undecided:
			return
		case refuted:
			w.undoCut(s, now)
			return
		}
		w.isConfirmed, w.trial = true, nil
	}
	if isDelayed {
		w.extend(s.latency, now)
	}
	w.steer(s)
}

// steer moves the size towards the target latency. Any decrease is a new trial, which is evaluated
// once the size has fallen to cutFraction.
func (w *window) steer(s *sample) {
	isFarAbove := s.latency > scale(w.target, targetFactor)
	switch t := w.trial; {
	case s.latency <= w.target && t != nil && w.size >= t.reference.concurrency:
		w.trial = nil
	case s.latency > w.target && (t == nil || isFarAbove && s.latency > t.reference.latency):
		w.trial = &trial{reference: *s, referenceGeneration: -1}
	}
	w.isSlowStart = w.isSlowStart && s.latency <= scale(w.baseline.latency, queueMargin)
	size := w.size*math.Pow(min(max(float64(w.target)/float64(s.latency), 1.0/maxStep), maxStep), stepExponent) + additiveStep
	switch {
	case w.isSlowStart:
		size = maxStep * w.size
	case isFarAbove:
		size = min(size, cutFraction*s.concurrency)
	}
	w.setSize(min(size, max(w.size, maxStep*s.concurrency))) // an unused window does not grow
}

// undoCut follows a refuted trial, and raises the target above the latency of s. The limit stays,
// since other clients may be about to cut too, and since the waiting calls must not be sent all at
// once. It ends if latency is so near the timeout that a higher target would protect nothing.
func (w *window) undoCut(s *sample, now time.Time) {
	switch ceiling := computeCeiling(s.timeout); {
	case s.isMostlyLost || s.latency > scale(max(ceiling, w.target), targetFactor):
		w.isConfirmed = false // so that the next trial backs off
		w.endLimit(now)
		return
	case s.latency < ceiling:
		w.baseline.latency = min(s.latency, scale(ceiling, 1/targetFactor))
	default:
		w.baseline.latency, w.baseline.isEstablished = scale(s.latency, queueMargin/targetFactor), true
	}
	w.target = w.baseline.computeTarget(s.timeout)
	w.extend(s.latency, now)
	w.setSize(w.trial.reference.concurrency)
	w.trial = nil
}

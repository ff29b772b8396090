package concurrency

import (
	"time"
)

const (
	// A trial predicts that the logarithm of latency falls by at least minPredictedFall.
	minPredictedFall = 0.45
	maxTrialCohorts  = 3
	// These bound the log-likelihood ratio of a queue to none.
	confirmFallBound, refuteFallBound = 2, -0.5
)

type verdict uint8

const (
	undecided verdict = iota
	confirmed
	refuted
)

// trial tests whether a cut of the window has lowered latency.
type trial struct {
	reference sample // from before the cut
	// holdsSize is set if the cut was made at once, and the window must not change until the verdict.
	holdsSize bool
	// referenceGeneration is that of the cohorts that replace reference as they end, or -1.
	referenceGeneration int

	hasWaited            bool // for a backlog at the host
	cohortCount          int
	fallSum, varianceSum float64
}

// recordSample takes a cohort from after the cut.
func (t *trial) recordSample(s *sample, target time.Duration) verdict {
	fall := logRatio(t.reference.latency, s.latency)
	if !t.hasWaited && fall < minPredictedFall/2 {
		// The host may still be working off requests from before the cut, or from other clients.
		t.reference.latency, t.hasWaited = max(t.reference.latency, s.latency), true
		return undecided
	}
	t.cohortCount++
	t.fallSum += fall
	t.varianceSum += s.variance()

	predicted := minPredictedFall
	if !t.reference.isMostlyLost { // a timeout hides the true latency
		ideal := min(logRatio(t.reference.concurrency, s.concurrency), logRatio(t.reference.latency, target))
		predicted = min(max(0.8*ideal, minPredictedFall), 2*minPredictedFall)
	}
	n := float64(t.cohortCount)
	likelihood := (t.fallSum/n - predicted/2) * predicted / (t.varianceSum/n/n + t.reference.variance())
	switch {
	case likelihood >= confirmFallBound:
		return confirmed
	case likelihood <= refuteFallBound || t.cohortCount >= maxTrialCohorts:
		return refuted
	}
	return undecided
}

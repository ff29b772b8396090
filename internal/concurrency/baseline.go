package concurrency

import (
	"math"
	"time"
)

const (
	// The target latency is targetFactor times the baseline. It is at least harmlessFraction of the
	// timeout, where a longer timeout than maxTimeout, or none, counts as maxTimeout.
	targetFactor     = 1.4
	harmlessFraction = 1.0 / 8
	maxTimeout       = 5 * time.Second
	// Above ceilingFraction of the timeout, a target would not prevent timeouts.
	ceilingFraction = 0.45
)

// baseline estimates a host's latency without a queue. Samples only lower it, since a queue may
// grow slowly. A refuted trial raises it.
type baseline struct {
	latency time.Duration // zero until known
	// spread is the variance of the logarithm of one latency, as a moving average over cohorts.
	spread      float64
	sampleCount int
	// isEstablished is set once the host has been healthy for a while. Until then latency may be that
	// of an overload from the first call, so the ceiling bounds the target.
	isEstablished bool
}

// recordSample also replaces the spread of s, which is noisy, with the average.
func (b *baseline) recordSample(s *sample) {
	b.sampleCount++
	b.spread += (s.spread - b.spread) / float64(min(b.sampleCount, 4))
	s.spread = b.spread
	// An upper bound, since the minimum of noisy values would be too low.
	bound := scale(s.latency, math.Exp(math.Sqrt(s.variance())))
	if b.latency == 0 {
		b.latency = bound
	} else if bound < b.latency {
		b.latency = scale(b.latency, math.Sqrt(float64(bound)/float64(b.latency)))
	}
}

func (b *baseline) computeTarget(timeout time.Duration) time.Duration {
	target := scale(b.latency, targetFactor)
	if !b.isEstablished {
		target = min(target, computeCeiling(timeout))
	}
	return max(computeHarmless(timeout), target)
}

func computeHarmless(timeout time.Duration) time.Duration {
	if timeout <= 0 {
		timeout = maxTimeout
	}
	return scale(min(timeout, maxTimeout), harmlessFraction)
}

func computeCeiling(timeout time.Duration) time.Duration {
	if timeout <= 0 {
		return maxWait
	}
	return scale(timeout, ceilingFraction)
}

package circuit

import "math"

// A flaky service often fails a few times in a row. So the adaptive threshold is a multiple
// of the longest recent streak of failures that ended by itself.
const (
	minThreshold     = 5
	maxThreshold     = 80
	streakMultiplier = 3
	streakHalfLife   = 100 // successes
)

type streakHistory struct {
	longest      float64 // of the streaks that have ended, decayed
	latest       int32   // the length of the streak that began last
	successCount uint64  // the breaker's, when that streak began
}

// Threshold returns the number of consecutive failures that opens the circuit.
func (b *Breaker) Threshold() int {
	b.lock()
	defer b.mu.Unlock()
	return b.threshold()
}

func (b *Breaker) threshold() int {
	if configured := b.config.Load().FailureThreshold; configured > 0 {
		return configured
	}
	return min(max(int(math.Round(streakMultiplier*b.streaks.longest)), minThreshold), maxThreshold)
}

// extendStreak counts a failure, and reports whether the streak has reached the threshold.
// The adaptive threshold ignores retries, so that one call cannot open the circuit for all.
func (b *Breaker) extendStreak(isRetry bool) bool {
	config, s := b.config.Load(), &b.streaks
	if config.FailureThreshold == 0 && (isRetry || config.FailureRate > 0) {
		return false
	}
	length := b.failureStreak.Add(1)
	if length == 1 {
		successCount := b.successCount.Load()
		s.longest = max(s.longest, float64(s.latest)) * math.Exp2(-float64(successCount-s.successCount)/streakHalfLife)
		s.successCount = successCount
	}
	s.latest = length
	return int(length) >= b.threshold()
}

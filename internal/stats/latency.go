package stats

import (
	"math"
	"sync/atomic"
	"time"
)

const (
	// smoothingFactor is the weight of a new sample.
	smoothingFactor = 1.0 / 8
	// maxLogStep caps how far above the mean a sample counts, in doublings, so that one
	// call of minutes among many of milliseconds hardly moves the estimate.
	maxLogStep = 2
)

// Latency estimates a latency distribution as TCP estimates a round-trip time
// (Jacobson/Karels: an EWMA and a mean deviation), applied to the logarithm.
//
// It is safe for concurrent use and takes no lock; racing updates lose a sample.
// The zero Latency has no samples.
type Latency struct {
	mean, deviation atomic.Uint32 // float32 bits, in log2 nanoseconds
}

func (l *Latency) load() (mean, deviation float32) {
	return math.Float32frombits(l.mean.Load()), math.Float32frombits(l.deviation.Load())
}

// Record adds a sample.
func (l *Latency) Record(latency time.Duration) {
	sample := float32(approximateLog2(float64(max(latency, time.Microsecond))))
	mean, deviation := l.load()
	if mean == 0 {
		mean = sample
	}
	difference := min(sample-mean, maxLogStep)
	l.mean.Store(math.Float32bits(mean + difference*smoothingFactor))
	l.deviation.Store(math.Float32bits(deviation + (min(max(difference, -difference), maxLogStep)-deviation)*smoothingFactor))
}

// Median returns the geometric mean of recent samples, or zero without any.
func (l *Latency) Median() time.Duration {
	mean, _ := l.load()
	return fromLog(mean)
}

// Typical returns a bound on most recent samples, two deviations above the median. It
// returns zero without any.
func (l *Latency) Typical() time.Duration {
	mean, deviation := l.load()
	return fromLog(mean + min(2*deviation, maxLogStep))
}

func fromLog(value float32) time.Duration {
	if value == 0 {
		return 0
	}
	return time.Duration(ApproximateExp2(float64(value)))
}

// The bits of a float64 are a piecewise linear approximation of its logarithm (Mitchell, 1962).
// That is exact enough here, and math.Log2 would be among the slowest steps of a call.
const mantissaScale, exponentBias = 1 << 52, 1023

func approximateLog2(x float64) float64 {
	return float64(int64(math.Float64bits(x)))/mantissaScale - exponentBias
}

// ApproximateExp2 returns 2^x within 7%. It is the exact inverse of approximateLog2.
func ApproximateExp2(x float64) float64 {
	return math.Float64frombits(uint64(int64(max(x+exponentBias, 0) * mantissaScale)))
}

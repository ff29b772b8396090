package sim

import (
	"net/http"
	"slices"
	"time"
)

// Calls is the record of a run, or a part of it.
type Calls []*Call

// Failed reports whether the call ended in anything but a 200.
func (c *Call) Failed() bool { return c.Status != http.StatusOK }

// Delayed reports whether the call waited noticeably before its first attempt,
// or before it was rejected.
func (c *Call) Delayed() bool {
	const noticeable = 10 * time.Millisecond
	sentAt := c.End
	if len(c.Attempts) > 0 {
		sentAt = c.Attempts[0]
	}
	return sentAt-c.Start > noticeable
}

// Duplicated reports whether the host received this write more than once. What
// it answered does not matter, since a caller cannot tell what a failed write did.
func (c *Call) Duplicated() bool { return c.Write && c.Deliveries > 1 }

// Filter returns the calls for which keep is true.
func (calls Calls) Filter(keep func(*Call) bool) (kept Calls) {
	for _, c := range calls {
		if keep(c) {
			kept = append(kept, c)
		}
	}
	return kept
}

// Healthy omits the calls that have AlwaysFails set.
func (calls Calls) Healthy() Calls { return calls.Filter(func(c *Call) bool { return !c.AlwaysFails }) }

// AlwaysFailing returns the calls that [Calls.Healthy] omits.
func (calls Calls) AlwaysFailing() Calls {
	return calls.Filter(func(c *Call) bool { return c.AlwaysFails })
}

// Since returns the calls that began at that time or later.
func (calls Calls) Since(at time.Duration) Calls {
	return calls.Filter(func(c *Call) bool { return c.Start >= at })
}

// Lost returns the healthy calls that failed.
func (calls Calls) Lost() Calls { return calls.Healthy().Filter((*Call).Failed) }

// Fraction returns the fraction of the calls that match.
func (calls Calls) Fraction(match func(*Call) bool) float64 {
	return float64(len(calls.Filter(match))) / float64(max(len(calls), 1))
}

// AttemptsPerCall returns the attempts per call, refused ones included.
func (calls Calls) AttemptsPerCall() float64 {
	var attempts int
	for _, c := range calls {
		attempts += len(c.Attempts)
	}
	return float64(attempts) / float64(max(len(calls), 1))
}

// Latency returns how long the caller waited.
func (c *Call) Latency() time.Duration { return c.End - c.Start }

// MeanLatency returns the mean over all calls, failed ones included.
func (calls Calls) MeanLatency() time.Duration {
	var sum float64
	for _, c := range calls {
		sum += float64(c.Latency())
	}
	return time.Duration(sum / float64(max(len(calls), 1)))
}

// LatencyQuantile returns the latency at quantile, which is below 1, or zero without calls.
func (calls Calls) LatencyQuantile(quantile float64) time.Duration {
	if len(calls) == 0 {
		return 0
	}
	latencies := make([]time.Duration, len(calls))
	for i, c := range calls {
		latencies[i] = c.Latency()
	}
	slices.Sort(latencies)
	return latencies[int(quantile*float64(len(calls)))]
}

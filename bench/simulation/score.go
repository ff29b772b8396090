package simulation

import (
	"time"

	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// Run is the record of one scenario, one traffic, one library and one seed.
type Run struct {
	HostFault
	Traffic Traffic
	Calls   sim.Calls
}

// Score has the measures of a run.
type Score struct {
	// Lost is the failed calls that the host could have served, in seconds of traffic.
	Lost float64
	// Load is the attempts that reached the host per call, during the fault.
	Load float64
	// FailureLatency is the mean latency of a failed call, in seconds.
	FailureLatency float64
	// MeanLatency and P99Latency cover all calls that began during the fault, in seconds.
	MeanLatency, P99Latency float64
}

// ComputeScore summarizes the run.
func (r Run) ComputeScore() Score {
	var lost, failed, waited float64
	during := r.Calls.Filter(func(c *sim.Call) bool { return r.isDuring(c.Start) })
	for _, call := range r.Calls {
		if !call.Failed() {
			continue
		}
		failed++
		waited += call.Latency().Seconds()
		if isUnavoidable := call.AlwaysFails || r.IsOutage && r.isDuring(call.Start); !isUnavoidable {
			lost++
		}
	}
	if r.Capacity > 0 {
		lost -= max(float64(len(during))-r.Capacity*r.Traffic.Rate*r.Duration.Seconds(), 0)
	}
	return Score{
		Lost: max(lost, 0) / r.Traffic.Rate, Load: r.computeLoad(r.listAttemptTimes()), FailureLatency: waited / max(failed, 1),
		MeanLatency: during.MeanLatency().Seconds(), P99Latency: during.LatencyQuantile(0.99).Seconds(),
	}
}

func (r Run) listAttemptTimes() (times []time.Duration) {
	for _, call := range r.Calls {
		times = append(times, call.Attempts...)
	}
	return times
}

func (r Run) computeLoad(attempts []time.Duration) float64 {
	var sent float64
	for _, at := range attempts {
		if r.isDuring(at) {
			sent++
		}
	}
	calls := r.Calls.Filter(func(c *sim.Call) bool { return r.isDuring(c.Start) })
	return sent / float64(max(len(calls), 1))
}

package simulation

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// HostFault is a fault of a quick host, between 10 s and 30 s of health.
// Its fields combine.
type HostFault struct {
	Name     string
	Duration time.Duration

	// ErrorRate is the fraction of attempts that get a 503.
	ErrorRate float64
	// Refuses and Hangs make every attempt do so.
	Refuses, Hangs bool
	// Every and For, if set, confine the fault to the start of each period.
	Every, For time.Duration
	// BadRoute is the fraction of calls that go to a path which always gives 500.
	BadRoute float64
	// Capacity, if set, is the fraction of the demand that the host can serve.
	// It answers the rest with 503, at a fifth of the cost of a call.
	Capacity float64
	// Speed, if set, makes the host one queue at 75% load, which also works on
	// abandoned requests. During the fault it runs at this fraction of its speed.
	Speed float64
	// SlowTail is the fraction of attempts that take 1 s.
	SlowTail float64
	// SlowRoute is the fraction of calls that go to a path ten times as slow.
	SlowRoute float64
	// Median, if set, replaces the 20 ms of a healthy response.
	Median time.Duration

	// IsOutage is set if calls that begin during the fault do not count as lost.
	IsOutage bool
}

// HostFaults are those whose lost calls add up to a library's score.
var HostFaults = []HostFault{
	{Name: "flaky 5%", Duration: 40 * time.Second, ErrorRate: 0.05},
	{Name: "flaky 30%", Duration: 40 * time.Second, ErrorRate: 0.3},
	{Name: "flaky 50%", Duration: 40 * time.Second, ErrorRate: 0.5},
	{Name: "blip", Duration: 500 * time.Millisecond, ErrorRate: 1},
	Restart,
	{Name: "flapping", Duration: 40 * time.Second, ErrorRate: 1, Every: 6 * time.Second, For: time.Second},
	{Name: "bad route", Duration: 40 * time.Second, BadRoute: 0.1},
	{Name: "shedding", Duration: 40 * time.Second, Capacity: 0.7},
	Outage,
	{Name: "outage, refused", Duration: 45 * time.Second, Refuses: true, IsOutage: true},
	BlackHole,
}

// The scenarios that are also run on their own.
var (
	Restart   = HostFault{Name: "restart", Duration: 2 * time.Second, Refuses: true}
	Outage    = HostFault{Name: "outage, 503", Duration: 45 * time.Second, ErrorRate: 1, IsOutage: true}
	BlackHole = HostFault{Name: "black hole", Duration: 70 * time.Second, Hangs: true, IsOutage: true}
	Overload  = HostFault{Name: "overload", Duration: 12 * time.Second, Speed: 0.1}
	SlowTail  = HostFault{Name: "slow tail", Duration: 40 * time.Second, SlowTail: 0.02}
	// MixedLatency hosts are healthy, but some of their calls turn to a slow route.
	MixedLatency = []HostFault{
		{Name: "half the calls at 200 ms", Duration: 40 * time.Second, SlowRoute: 0.5},
		{Name: "a tenth at 1 s", Duration: 40 * time.Second, SlowRoute: 0.1, Median: 100 * time.Millisecond},
		{Name: "half at 1 s", Duration: 40 * time.Second, SlowRoute: 0.5, Median: 100 * time.Millisecond},
		{Name: "all at 1 s", Duration: 40 * time.Second, SlowRoute: 1, Median: 100 * time.Millisecond},
	}
)

// Traffic is a Poisson stream of GETs, each with a deadline of 5 s.
type Traffic struct {
	Name       string
	Rate       float64 // calls a second, in all
	Transports int
	Seeds      int // runs to average
}

// The kinds of traffic.
var (
	Low   = Traffic{Name: "5/s", Rate: 5, Transports: 1, Seeds: 20}
	High  = Traffic{Name: "200/s", Rate: 200, Transports: 1, Seeds: 2}
	Fleet = Traffic{Name: "200/s over 8", Rate: 200, Transports: 8, Seeds: 2}
)

const (
	faultStart       = 10 * time.Second
	recoveryDuration = 30 * time.Second
	deadline         = 5 * time.Second

	networkDelay   = 15 * time.Millisecond // at most, to reach the host
	successLatency = 20 * time.Millisecond
	errorLatency   = 2 * time.Millisecond
	queueLoad      = 0.75
	slowRoute      = "slow"
	slowFactor     = 10
)

// isDuring reports whether the time at, from the start of a run, lies in the fault.
func (s HostFault) isDuring(at time.Duration) bool {
	return at >= faultStart && at < faultStart+s.Duration
}

func (s HostFault) isActive(at time.Duration) bool {
	return s.isDuring(at) && (s.Every == 0 || (at-faultStart)%s.Every < s.For)
}

// NewScenario returns the fault under traffic, for one run.
func (s HostFault) NewScenario(traffic Traffic, seed uint64) sim.Scenario {
	w := sim.Scenario{
		Seed: seed, Latency: cmp.Or(s.Median, successLatency), ErrorLatency: errorLatency, NetworkDelay: networkDelay,
		Rate: traffic.Rate, Duration: faultStart + s.Duration + recoveryDuration, Clients: traffic.Transports, Deadline: deadline, IDs: sim.Nowhere,
	}
	if s.Speed > 0 {
		w.Faults = append(w.Faults, s.newQueue(traffic.Rate))
	}
	if s.Capacity > 0 {
		w.Faults = append(w.Faults, sim.LoadShedding(faultStart, s.Duration, s.Capacity*traffic.Rate))
	}
	w.Faults = append(w.Faults, sim.Fault{Description: s.Name, OnCall: s.assignRoute, OnAttempt: s.applyFault})
	return w
}

func (s HostFault) assignRoute(c *sim.Call, random *rand.Rand) {
	if route := random.Float64(); route < s.BadRoute {
		c.Route, c.AlwaysFails = "bad", true
	} else if route < s.BadRoute+s.SlowRoute {
		c.Route = slowRoute
	}
}

func (s HostFault) applyFault(v *sim.Attempt) {
	switch {
	case !s.isActive(v.At):
	case s.Refuses:
		v.Fail(sim.Refuse)
	case s.Hangs:
		v.Fail(sim.Hang)
	case v.Call.AlwaysFails:
		v.Fail(http.StatusInternalServerError)
	case v.Rand.Float64() < s.ErrorRate:
		v.Fail(http.StatusServiceUnavailable)
	case v.Rand.Float64() < s.SlowTail:
		v.Latency = time.Second
	case v.Call.Route == slowRoute:
		v.Latency *= slowFactor
	}
}

// newQueue makes each attempt wait for the work of those before it.
func (s HostFault) newQueue(rate float64) sim.Fault {
	var busyUntil time.Duration
	return sim.Fault{OnAttempt: func(v *sim.Attempt) {
		work := queueLoad / rate * float64(time.Second)
		if busyUntil = max(busyUntil, v.At); s.isActive(busyUntil) {
			work /= s.Speed
		}
		busyUntil += time.Duration(work)
		v.Latency += busyUntil - v.At
	}}
}

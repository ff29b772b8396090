// Package sim runs callers against a simulated host in virtual time. It does not depend on
// fusebox, and accepts any http.RoundTripper.
//
// A call's request, and the random outcome of each of its attempts, depend only on the seed
// and the call's ID (common random numbers). All transports therefore meet the same
// scenario, in whichever order they send.
package sim

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// Scenario is one host, its faults and its callers.
type Scenario struct {
	Seed uint64

	// Latency is the median latency of a success, and ErrorLatency that of a failure.
	Latency, ErrorLatency time.Duration
	// NetworkDelay is the maximum time that an attempt takes to reach the host.
	NetworkDelay time.Duration

	// Rate is the calls per second of an open-loop Poisson stream, which lasts for Duration.
	Rate     float64
	Duration time.Duration
	// Workers, if set, makes the load closed-loop. They share a queue of Jobs, make one
	// call for each, and then sleep for Pause.
	Workers, Jobs int
	Pause         time.Duration
	// Clients is the number of transports that share the calls. Zero means one.
	Clients int

	// Deadline is the timeout of each call. Zero means none.
	Deadline time.Duration
	// Writes is the fraction of calls that are POSTs.
	Writes float64
	// Routes and Tenants count the paths and the credentials. Zero means one.
	Routes, Tenants int
	// IDs says where in its URL a call has its ID.
	IDs IDLocation

	// Faults apply in order. A stateful one is valid for one run only.
	Faults []Fault
}

// IDLocation is a part of a URL.
type IDLocation int

// The locations of an ID.
const (
	InPath IDLocation = iota
	InQuery
	Nowhere
)

// Call is one request, and its result. Times count from the start of the run.
type Call struct {
	// ID is the call's index in the stream or the queue, from zero.
	ID            int
	Route, Tenant string
	Write         bool
	Deadline      time.Duration
	// AlwaysFails is set for a call to a route, tenant or item that never recovers.
	AlwaysFails bool

	Start, End time.Duration
	// Attempts holds the time at which each was sent.
	Attempts []time.Duration
	// Deliveries counts the attempts that the host received.
	Deliveries int
	// Status is zero after an error.
	Status int
	Err    error
}

// The purposes for which a call draws random numbers. Attempts count up from the last.
const (
	forArrivals = iota
	forShape
	forAttempt
)

func (s *Scenario) newRand(call, purpose int) *rand.Rand {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[0:], s.Seed)
	binary.LittleEndian.PutUint64(key[8:], uint64(call))
	binary.LittleEndian.PutUint64(key[16:], uint64(purpose))
	return rand.New(rand.NewChaCha8(key))
}

func (s *Scenario) newCall(id int) *Call {
	random := s.newRand(id, forShape)
	c := &Call{
		ID: id, Deadline: s.Deadline, Write: random.Float64() < s.Writes,
		Route:  fmt.Sprint("items", random.IntN(max(s.Routes, 1))),
		Tenant: fmt.Sprint("tenant", random.IntN(max(s.Tenants, 1))),
	}
	for _, f := range s.Faults {
		if f.OnCall != nil {
			f.OnCall(c, random)
		}
	}
	return c
}

// String describes the scenario in one line.
func (s Scenario) String() string {
	callers := fmt.Sprintf("%.3g/s for %v", s.Rate, roundDuration(s.Duration))
	if s.Workers > 0 {
		callers = fmt.Sprintf("%d workers on %d jobs", s.Workers, s.Jobs)
	}
	if s.Pause > 0 {
		callers += fmt.Sprintf(" of %v", roundDuration(s.Pause))
	}
	if s.Clients > 1 {
		callers += fmt.Sprintf(" over %d clients", s.Clients)
	}
	deadline := "none"
	if s.Deadline > 0 {
		deadline = roundDuration(s.Deadline).String()
	}
	text := []string{fmt.Sprintf("%s, %.0f%% POST, latency %v, deadline %s, %d routes, %d tenants",
		callers, 100*s.Writes, roundDuration(s.Latency), deadline, max(s.Routes, 1), max(s.Tenants, 1))}
	text[0] += [...]string{InQuery: ", ids in the query", Nowhere: ", no ids"}[s.IDs]
	for _, f := range s.Faults {
		text = append(text, f.Description)
	}
	return strings.Join(text, "; ")
}

// roundDuration rounds to three digits.
func roundDuration(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

func scale(d time.Duration, by float64) time.Duration { return time.Duration(float64(d) * by) }

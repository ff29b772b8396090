package statuspage

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

// name is that of a circuit.
type name struct {
	Host      string `json:"host"`
	Route     string `json:"route,omitempty"`
	Partition string `json:"partition,omitempty"`
}

func nameFromEvent(e *fusebox.Event) name { return name{e.Host, e.Route, e.Partition} }

// appendKey is unambiguous, since neither a host nor a route holds a line break.
func (n name) appendKey(key []byte) []byte {
	key = append(append(key, n.Host...), '\n')
	key = append(append(key, n.Route...), '\n')
	return append(key, n.Partition...)
}

// Key tells the page's script which row is which.
func (n name) Key() string { return string(n.appendKey(nil)) }

// circuit is one row.
type circuit struct {
	name
	State         breaker.State   `json:"state"`
	Condition     condition       `json:"condition"`
	Problems      []problem       `json:"problems,omitempty"`
	Parts         []part          `json:"parts,omitempty"`
	Shadow        bool            `json:"shadow"`
	Since         time.Time       `json:"since"`
	NextProbe     time.Time       `json:"next_probe,omitzero"`
	ForcedUntil   time.Time       `json:"forced_until,omitzero"`
	LastFailure   fusebox.Reason  `json:"last_failure,omitempty"`
	LastError     string          `json:"last_error,omitempty"`
	LastFailureAt time.Time       `json:"last_failure_at,omitzero"`
	FailingSince  time.Time       `json:"failing_since,omitzero"`
	Successes     uint64          `json:"successes"`
	Failures      uint64          `json:"failures"`
	Retries       uint64          `json:"retries"`
	Rejections    uint64          `json:"rejections"`
	Hedges        uint64          `json:"hedges"`
	Failovers     uint64          `json:"failovers"`
	Fallbacks     uint64          `json:"fallbacks"`
	Throttled     uint64          `json:"throttled"`
	Throttle      throttle        `json:"throttle,omitzero"`
	Resumes       uint64          `json:"resumes"`
	Retired       int64           `json:"retired_connections"`
	Avoided       []string        `json:"avoided_addresses,omitempty"`
	Endpoints     []endpoint      `json:"endpoints,omitempty"`
	Overload      overload        `json:"overload,omitzero"`
	SilentSince   time.Time       `json:"silent_since,omitzero"`
	Budget        int             `json:"budget"`
	Held          int             `json:"held"`
	InFlight      int             `json:"in_flight"`
	Queued        int             `json:"queued"`
	Limit         int             `json:"limit"`
	Chart         *chart          `json:"history,omitempty"`
	Policy        json.RawMessage `json:"policy"`

	policy *fusebox.Policy
}

type part struct {
	Kind      fusebox.Part `json:"kind"`
	Since     time.Time    `json:"since"`
	NextProbe time.Time    `json:"next_probe,omitzero"`
	LastError string       `json:"last_error"`
}

type endpoint struct {
	Address     string        `json:"address"`
	Connections int           `json:"connections"`
	InFlight    int           `json:"in_flight"`
	Latency     time.Duration `json:"latency_ns"`
	FailureRate float64       `json:"failure_rate"`
	Avoided     bool          `json:"avoided"`
}

// Summary describes its load and health.
func (e endpoint) Summary() string {
	return joinPhrases(formatPlural(e.Connections, "connection"), fmt.Sprint(e.InFlight, " in flight"), formatLatency(e.Latency), fmt.Sprintf("%.0f%% failed", 100*e.FailureRate))
}

type overload struct {
	Since       time.Time     `json:"since"`
	Max         int           `json:"max,omitzero"`
	Latency     time.Duration `json:"latency_ns,omitzero"`
	PerSecond   float64       `json:"per_second,omitzero"`
	FailureRate float64       `json:"failure_rate,omitzero"`
}

type throttle struct {
	Since     time.Time `json:"since"`
	Waiting   int       `json:"waiting"`
	PerSecond float64   `json:"per_second,omitzero"`
	Until     time.Time `json:"until,omitzero"`
}

func newCircuit(s *fusebox.HostStatus, timeline *timeline, now time.Time) *circuit {
	c := &circuit{
		name: name{s.Host, s.Route, s.Partition}, State: s.State, Condition: isClosed, Shadow: s.Policy.Mode == fusebox.Shadow,
		Since: s.Since, NextProbe: s.NextProbe, ForcedUntil: s.ForcedUntil,
		LastFailure: s.LastFailure, LastError: s.LastError, LastFailureAt: s.LastFailureAt, FailingSince: s.FailingSince,
		Successes: s.Successes, Failures: s.Failures, Retries: s.Retries, Rejections: s.Rejections,
		Hedges: s.Hedges, Failovers: s.Failovers, Fallbacks: s.Fallbacks, Resumes: s.Resumes,
		Throttled: s.Throttled, Throttle: throttle(s.Throttle), Retired: s.RetiredConnections, Avoided: s.AvoidedAddresses,
		Budget: s.Budget, Held: s.Held, InFlight: s.InFlight, Queued: s.Queued, Limit: s.Limit, policy: &s.Policy,
		Overload: overload(s.Overload), SilentSince: s.SilentSince,
	}
	for _, p := range s.Parts {
		c.Parts = append(c.Parts, part(p))
	}
	for _, e := range s.Endpoints {
		c.Endpoints = append(c.Endpoints, endpoint(e))
	}
	c.Problems, c.Chart = listProblems(s, timeline, now), newChart(timeline)
	if len(c.Problems) > 0 {
		c.Condition = c.Problems[0].Condition
	}
	return c
}

// Notes lists what applies to few circuits, and so has no column.
func (c *circuit) Notes() string {
	var notes []string
	if c.Shadow {
		notes = append(notes, "shadow mode")
	}
	if c.Retries > 0 {
		notes = append(notes, fmt.Sprintf("retries %s, budget %d", formatCount(c.Retries), c.Budget))
	}
	inFlightCount := c.InFlight
	if c.Condition == isUnresponsive {
		inFlightCount = 0 // its problem has that number, as a rate limit's has Throttle.Waiting
	}
	for _, note := range []struct {
		name string
		n    uint64
	}{
		{"waiting", uint64(c.Held + c.Queued)}, {"in flight", uint64(inFlightCount)}, {"limit", uint64(c.Limit)},
		{"hedges", c.Hedges}, {"failovers", c.Failovers}, {"fallbacks", c.Fallbacks},
		{"resumes", c.Resumes}, {"connections retired", uint64(c.Retired)},
	} {
		if note.n > 0 {
			notes = append(notes, note.name+" "+formatCount(note.n))
		}
	}
	return joinPhrases(notes...)
}

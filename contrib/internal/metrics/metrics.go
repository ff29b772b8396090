// Package metrics says what the OpenTelemetry and Prometheus modules measure, and
// counts it, so that they agree.
package metrics

import (
	"cmp"
	"time"

	"github.com/fusebox/fusebox"
)

// Counter counts the events of one kind, by host and by one more label.
type Counter struct {
	Kind             fusebox.EventKind
	Name, Unit, Help string
	Label            string // empty for none
}

// Counters has one for each kind of event.
func Counters() []Counter {
	return []Counter{
		{fusebox.EventAttempt, "attempts", "attempt", "Attempts that ended.", "outcome"},
		{fusebox.EventCallEnd, "calls", "call", "Calls that ended, by their final outcome.", "outcome"},
		{fusebox.EventRetry, "retries", "retry", "Retries that were scheduled.", "reason"},
		{fusebox.EventRetryWithheld, "withheld_retries", "retry", "Retries that were worth making, but not made.", "reason"},
		{fusebox.EventHold, "holds", "call", "Calls that waited for a circuit, a quota or a limit.", "reason"},
		{fusebox.EventRejection, "rejections", "call", "Calls that were rejected unsent.", "reason"},
		{fusebox.EventTransition, "transitions", "transition", "Changes of a circuit's state.", "state"},
		{fusebox.EventEviction, "evictions", "circuit", "Circuits dropped to stay within MaxHosts.", ""},
		{fusebox.EventBodyBroken, "broken_bodies", "response", "Response bodies that broke off.", ""},
		{fusebox.EventHedge, "hedges", "attempt", "Second attempts that joined a slow one.", ""},
		{fusebox.EventFailover, "failovers", "call", "Calls that moved from this host to another origin.", "reason"},
		{fusebox.EventFallback, "fallbacks", "call", "Calls answered by the fallback.", ""},
		{fusebox.EventPartOpened, "part_openings", "part", "Parts of a host whose calls began to be rejected.", "part"},
		{fusebox.EventPartClosed, "part_closings", "part", "Parts of a host whose calls no longer are rejected.", "part"},
		{fusebox.EventConnectionRetired, "retired_connections", "connection", "Connections that were taken out of use.", "reason"},
		{fusebox.EventAddressAvoided, "address_avoidances", "address", "Addresses that requests began to avoid.", ""},
		{fusebox.EventResume, "resumes", "response", "Times that a response body went on after a break or a silence.", "reason"},
		{fusebox.EventThrottled, "throttlings", "throttling", "Times that a quota began to refuse or hold back calls.", ""},
		{fusebox.EventOverloadStart, "overloads", "overload", "Times that an adaptive limit began.", ""},
		{fusebox.EventOverloadEnd, "overload_recoveries", "overload", "Times that an adaptive limit ended.", ""},
	}
}

// LabelValue returns the value of the Label of e's counter.
func LabelValue(e *fusebox.Event) string {
	switch {
	case e.Kind == fusebox.EventTransition:
		return e.To.String()
	case e.Kind == fusebox.EventPartOpened || e.Kind == fusebox.EventPartClosed:
		return string(e.Part)
	case e.Kind == fusebox.EventRejection && e.Shadow && e.Reason == fusebox.ReasonOpen:
		return "shadow" // it was sent after all
	case (e.Kind == fusebox.EventAttempt || e.Kind == fusebox.EventCallEnd) && e.Reason == fusebox.ReasonStatus && !e.Unhealthy:
		return "throttled"
	}
	return cmp.Or(string(e.Reason), "success")
}

func statusClass(code int) string {
	classes := [...]string{Other, "1xx", "2xx", "3xx", "4xx", "5xx"}
	if code < 0 || code/100 >= len(classes) {
		return Other
	}
	return classes[code/100]
}

// Histogram measures a duration of the events of one kind, by host and route.
type Histogram struct {
	Kind fusebox.EventKind
	// Subject is what the duration is of.
	Subject, Help string
	Value         func(fusebox.Event) time.Duration
}

// Histograms lists them.
func Histograms() []Histogram {
	duration := func(e fusebox.Event) time.Duration { return e.Duration }
	return []Histogram{
		{fusebox.EventAttempt, "attempt", "Time of an attempt up to the response headers.", duration},
		{fusebox.EventCallEnd, "call", "Time of a call up to the response headers, with its retries and waits.", duration},
		{fusebox.EventCallEnd, "wait", "Time that a call spent unsent.", func(e fusebox.Event) time.Duration { return e.WaitDuration }},
	}
}

// Gauge is a figure of a host as a whole.
type Gauge struct {
	Name, Unit, Help string
	Value            func(*Sum) int
}

// Gauges lists them.
func Gauges() []Gauge {
	return []Gauge{
		{"open_parts", "part", "Parts of the host that are rejected while the rest works.", func(s *Sum) int { return s.parts }},
		{"avoided_addresses", "address", "Addresses that requests avoid.", func(s *Sum) int { return s.avoided }},
		{"held_calls", "call", "Calls that wait for a circuit to close.", func(s *Sum) int { return s.held }},
		{"paced_calls", "call", "Calls that wait for a quota.", func(s *Sum) int { return s.paced }},
		{"retry_budget", "retry", "Retries that the host could be sent now.", func(s *Sum) int { return s.budget }},
		{"limit", "attempt", "Cap on attempts in flight, configured or inferred, or zero.", func(s *Sum) int { return s.limit }},
		{"attempts_in_flight", "attempt", "Attempts in flight.", func(s *Sum) int { return s.inFlight }},
		{"queued_calls", "call", "Calls that wait for a concurrency or rate limit.", func(s *Sum) int { return s.queued }},
	}
}

// Family is a counter or a gauge, whose series differ by their labels.
type Family struct {
	Name, Unit, Help string
	// Counts is set for a counter.
	Counts bool
	// Fractional is set if its values are not whole numbers.
	Fractional bool
	// ByRoute is set if it has the label "route", beside the host.
	ByRoute bool
	// Label is one more, or empty.
	Label string
}

// Circuits is the name of the gauge by state.
const Circuits = "circuits"

// The first families. Counters follow them, and then Gauges.
const (
	circuitsFamily = iota
	paceFamily
	overloadRateFamily
	responsesFamily
	endpointLoadFamily
	endpointLatencyFamily
	endpointFailureFamily
	firstCounter
)

// Families lists all that a [Recorder] reports.
func Families() []Family {
	families := []Family{
		circuitsFamily:     {Name: Circuits, Unit: "{circuit}", Help: "Circuits in each state.", ByRoute: true, Label: "state"},
		paceFamily:         {Name: "quota_pace", Unit: "{call}/s", Help: "Calls a second that a quota is taken to allow while it throttles, or zero.", Fractional: true},
		overloadRateFamily: {Name: "overload_rate_limit", Unit: "{attempt}/s", Help: "Inferred cap on attempts a second while the host sheds load, or zero.", Fractional: true},
		// As a label of attempts, the class would split series that queries rely on.
		responsesFamily: {Name: "responses", Unit: "{response}", Help: "Attempts that got a response.", Counts: true, ByRoute: true, Label: "status_class"},

		endpointLoadFamily:    {Name: "endpoint_requests", Unit: "{request}", Help: "Requests that wait for an endpoint's response.", Label: "endpoint"},
		endpointLatencyFamily: {Name: "endpoint_latency", Unit: "s", Help: "Moving average of an endpoint's latency.", Fractional: true, Label: "endpoint"},
		endpointFailureFamily: {Name: "endpoint_failure_ratio", Unit: "1", Help: "Moving average of an endpoint's share of failures.", Fractional: true, Label: "endpoint"},
	}
	for _, c := range Counters() {
		families = append(families, Family{Name: c.Name, Unit: "{" + c.Unit + "}", Help: c.Help, Counts: true, ByRoute: true, Label: c.Label})
	}
	for _, g := range Gauges() {
		families = append(families, Family{Name: g.Name, Unit: "{" + g.Unit + "}", Help: g.Help})
	}
	return families
}

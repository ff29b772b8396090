package fusebox

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/upstream"
)

// HostStatus describes one circuit. Its counts start when the circuit is made.
type HostStatus struct {
	// Host is a [HostKey]. For a force on a wildcard, or on a host that has no
	// circuit yet, it is what the operator named, such as "*.example.com".
	Host string
	// Partition is what [Config.Partition] returned.
	Partition string
	// Route is the pattern in [Policy.Routes], or empty for the host's other calls.
	Route string

	State breaker.State
	// Since is when the circuit last closed, opened from closed, or was forced.
	Since time.Time
	// NextProbe is when a probe may pass. It is zero if closed or forced.
	NextProbe time.Time
	// ForcedUntil is when an operator's force ends. It is zero without one.
	ForcedUntil time.Time
	// Parts lists the parts of the host that are rejected while the rest works.
	Parts []PartStatus
	// Throttle says how the host's quotas hold calls back. It is zero if they do not.
	Throttle Throttle

	// Successes and Failures count attempts; a throttled one is neither. A body that stalls adds a failure, and
	// so does one that breaks off, unless it is a download that has made progress.
	Successes, Failures uint64
	// Retries, Rejections, Hedges, Failovers and Fallbacks count those events.
	Retries, Rejections, Hedges, Failovers, Fallbacks uint64
	// Resumes counts the times that a response body went on after a break or a silence.
	Resumes uint64
	// Throttled counts the attempts that the host refused for a quota.
	Throttled uint64
	// LastFailure is the kind of the latest failure, or empty.
	LastFailure Reason
	// LastError says that in a few words, such as "HTTP 503" or "no such host".
	LastError string
	// LastFailureAt is when it happened.
	LastFailureAt time.Time
	// LastSuccessAt is when an attempt last got a response that was no failure, or zero.
	LastSuccessAt time.Time
	// FailingSince is when the current failures began. It is zero once the circuit is
	// closed, an attempt has succeeded, and nothing has failed for a minute.
	FailingSince time.Time
	// Budget is the number of retries that the host could be sent now.
	Budget int
	// Held is the number of calls that wait for the circuit.
	Held int
	// InFlight, Queued and Limit describe the [Limit], if there is one.
	// Limit is the lower of Max and Overload.Max, or zero without either.
	InFlight, Queued, Limit int
	// Overload is the limit that has been inferred. It is zero without one.
	Overload Overload
	// SilentSince is since when attempts have been in flight without any response or error. It is
	// zero with none in flight, or without an adaptive [Limit].
	SilentSince time.Time
	// RetiredConnections counts those of the whole host, for any reason.
	RetiredConnections int64
	// AvoidedAddresses lists the addresses of the Endpoints that are avoided.
	AvoidedAddresses []string
	// Endpoints lists up to 64 of the host's addresses that are connected or avoided. If the host has one
	// address and speaks HTTP/2, it lists the connections. It is empty with a [Config.Base].
	Endpoints []EndpointStatus

	// Policy is the policy in force, with all that it inherits. It is a copy, whose
	// parts the circuits of one call to Status may share.
	Policy Policy
}

// EndpointStatus describes the load and health of an address, or of one connection to it.
type EndpointStatus struct {
	// Address is an IP address, an entry of [Policy.Endpoints], or the host's name and port.
	Address string
	// InFlight is the number of requests that wait for response headers.
	Connections, InFlight int
	// Latency and FailureRate are moving averages that return to the host's while the endpoint is unused.
	Latency     time.Duration
	FailureRate float64
	// Avoided is set while it is so much worse than the others that it gets little traffic.
	Avoided bool
}

// Overload describes the limit that an adaptive [Limit] has inferred, and the evidence for it.
// In [Shadow] mode it is the limit that would be tried.
type Overload struct {
	// Since is when the limit began.
	Since time.Time
	// Max caps the attempts in flight, because the median latency had grown with their number to
	// Latency. Both are zero if latency is not the symptom.
	Max     int
	Latency time.Duration
	// PerSecond caps the rate of attempts, because the host was rejecting the fraction FailureRate
	// of them. Both are zero if rejections are not the symptom.
	PerSecond, FailureRate float64
}

// Throttle describes a host that has refused or held back calls for a quota in the
// last 30 seconds, or still does.
type Throttle struct {
	// Since is when that began.
	Since time.Time
	// Waiting is the number of calls that wait for a turn.
	Waiting int
	// PerSecond is the pace of the quota for which most calls wait, or zero if none is known.
	PerSecond float64
	// Until is when that quota accepts calls again, or zero if it does now.
	Until time.Time
}

// PartStatus describes a part of a host whose calls are rejected.
type PartStatus struct {
	Kind Part
	// Since is when they began to be, and NextProbe when one may pass.
	Since, NextProbe time.Time
	// LastError describes the part's latest failure, as [HostStatus.LastError] does the host's.
	LastError string
}

// Status describes every circuit and every force, sorted by host, partition and
// route. Calls go on while it runs.
func (t *Transport) Status() []HostStatus {
	all, policyOf := []HostStatus{}, t.policies.Load().newLookup()
	for s := range t.hosts.Status() {
		all = append(all, newHostStatus(s, policyOf(s.PolicyKey, s.Route)))
	}
	slices.SortFunc(all, func(a, b HostStatus) int {
		return cmp.Or(strings.Compare(a.Host, b.Host), strings.Compare(a.Partition, b.Partition), strings.Compare(a.Route, b.Route))
	})
	return all
}

func newHostStatus(s *upstream.Status, policy Policy) HostStatus {
	status := HostStatus{
		Host: s.Host, Partition: s.Partition, Route: s.Route,
		State: breaker.State(s.State), Since: s.Since, NextProbe: s.NextProbe, ForcedUntil: s.ForcedUntil,
		Successes: s.Successes, Failures: s.Failed.Count,
		Retries: s.EventCounts[event.Retry], Rejections: s.EventCounts[event.Rejection], Hedges: s.EventCounts[event.Hedge],
		Failovers: s.EventCounts[event.Failover], Fallbacks: s.EventCounts[event.Fallback], Resumes: s.EventCounts[event.Resume],
		LastFailure: Reason(s.Failed.Reason), LastError: s.Failed.Detail, LastFailureAt: s.Failed.At, LastSuccessAt: s.LastSuccess, FailingSince: s.Failed.Since,
		Budget: s.Budget, Held: s.Held, InFlight: s.Concurrency.InFlightCount, Queued: s.QueuedCount, Limit: s.MaxInFlight,
		Overload: Overload(s.Concurrency.Limit), SilentSince: s.Concurrency.SilentSince,
		RetiredConnections: s.Connections.RetiredCount, AvoidedAddresses: s.Connections.AvoidedAddresses,
		Throttled: s.RateLimit.RejectionCount, Throttle: Throttle{Since: s.RateLimit.Since, Waiting: s.RateLimit.WaiterCount, PerSecond: s.RateLimit.Rate, Until: s.RateLimit.BlockedUntil},
		Policy: policy,
	}
	for _, endpoint := range s.Connections.Endpoints {
		status.Endpoints = append(status.Endpoints, EndpointStatus(endpoint))
	}
	for _, part := range s.Parts {
		circuit := part.Breaker.Snapshot()
		status.Parts = append(status.Parts, PartStatus{Kind: Part(part.Kind), Since: circuit.Since, NextProbe: circuit.NextProbe, LastError: part.LastError()})
		status.Held += circuit.Held
	}
	return status
}

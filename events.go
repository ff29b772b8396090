package fusebox

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/isolation"
)

// Event is one thing that the transport did. It names the host, and holds
// nothing else of the request: no path, query, header or error text.
type Event struct {
	Kind EventKind
	// Context is that of the request, or context.Background() without one.
	Context context.Context
	// Host, Partition and Route name the circuit. Route is a pattern of [Policy.Routes].
	Host, Partition, Route string
	// Part is set if the event concerns only a part of the host.
	Part Part
	// Attempt is the number of an attempt, from 1. For other events of a call it
	// is the number of attempts so far.
	Attempt int
	// StatusCode is that of an attempt's or a fallback's response, or zero.
	StatusCode int
	// Duration is how long an attempt took up to the response headers, or the
	// wait before a retry or a hedge. For [EventCallEnd] it is that of the whole call.
	Duration time.Duration
	// WaitDuration is the part of a call's Duration that it spent unsent.
	WaitDuration time.Duration
	// Reason says how an attempt failed, or why a call was retried, not retried,
	// held, rejected or moved. It is empty for an attempt that went well. When
	// failures open a circuit, it says how the last of them failed.
	Reason Reason
	// Unhealthy is set if the attempt or the broken body was judged so.
	Unhealthy bool
	// Shadow is set if the circuit is in [Shadow] mode. The call of a rejection
	// with ReasonOpen was then sent all the same.
	Shadow bool
	// From, To and Cause describe a transition.
	From, To breaker.State
	Cause    breaker.Cause
	// Origin is the [HostKey] that a failover went to.
	Origin string
	// Address is that of the endpoint, for [EventAddressAvoided] and [EventConnectionRetired]:
	// an IP address, or an entry of [Policy.Endpoints]. It is empty with a [Config.Base].
	Address string
	// Baseline is the host's usual latency, and FailureRate the endpoint's recent share of failures.
	// With Duration, the endpoint's latency, they are the numbers behind those two events.
	Baseline    time.Duration
	FailureRate float64
	// Overload is the limit that began, for [EventOverloadStart].
	Overload *Overload
}

// EventKind says what happened.
type EventKind int

// The kinds of [Event].
const (
	EventAttempt       = EventKind(event.Attempt)       // an attempt ended
	EventRetry         = EventKind(event.Retry)         // a retry will follow after Duration
	EventRetryWithheld = EventKind(event.RetryWithheld) // a retry was worth making, but is not made
	EventHold          = EventKind(event.Hold)          // a call waits for the circuit, a quota or the Limit
	EventRejection     = EventKind(event.Rejection)     // a call was refused, and nothing was sent
	EventTransition    = EventKind(event.Transition)    // a circuit changed state
	EventEviction      = EventKind(event.Eviction)      // a circuit was dropped to stay within MaxHosts
	EventBodyBroken    = EventKind(event.BodyBroken)    // a response body broke off
	EventHedge         = EventKind(event.Hedge)         // a second attempt joined a slow one
	EventFailover      = EventKind(event.Failover)      // a call moved to another origin
	EventFallback      = EventKind(event.Fallback)      // Config.Fallback answered a call
	EventPartOpened    = EventKind(event.PartOpened)    // calls to a Part of the host began to be rejected
	EventPartClosed    = EventKind(event.PartClosed)    // they no longer are

	EventConnectionRetired = EventKind(event.ConnectionRetired) // a connection takes no more requests
	EventAddressAvoided    = EventKind(event.AddressAvoided)    // requests began to avoid an Address
	EventResume            = EventKind(event.Resume)            // a body went on, after ReasonBody (a break) or ReasonTimeout (a silence)
	EventThrottled         = EventKind(event.Throttled)         // a quota began to refuse or hold back calls to the host

	// EventCallEnd is the last event of each call, when RoundTrip returns. Reason is empty
	// after a success, and otherwise says how the last attempt failed or why none was sent.
	EventCallEnd = EventKind(event.CallEnd)

	EventOverloadStart = EventKind(event.OverloadStart) // an adaptive Limit began
	EventOverloadEnd   = EventKind(event.OverloadEnd)   // it ended
)

// String returns a name such as "retry_withheld".
func (k EventKind) String() string {
	if k < EventAttempt || k >= EventKind(event.KindCount) {
		return fmt.Sprintf("EventKind(%d)", int(k))
	}
	return event.Names[k]
}

// Reason says what went wrong, in a word such as "timeout" or "circuit_open". There
// are few, so they serve as metric labels.
type Reason string

// How an attempt failed.
const (
	ReasonStatus   = Reason(classify.ReasonStatus)   // by its status, or by Config.Classify
	ReasonTimeout  = Reason(classify.ReasonTimeout)  // ours, the base's or the caller's deadline
	ReasonConnect  = Reason(classify.ReasonConnect)  // DNS, the dial or a proxy
	ReasonTLS      = Reason(classify.ReasonTLS)      // a bad certificate, or no TLS on that port
	ReasonNetwork  = Reason(classify.ReasonNetwork)  // a reset, or any other error
	ReasonBody     = Reason(classify.ReasonBody)     // the response body broke off
	ReasonSlow     = Reason(classify.ReasonSlow)     // a success, but beyond breaker.Config.SlowCall
	ReasonCanceled = Reason(classify.ReasonCanceled) // by the caller, or because a hedge won
	ReasonInvalid  = Reason(classify.ReasonInvalid)  // the request or its body was at fault
)

// Why an attempt was not made.
const (
	ReasonOpen       = Reason(classify.ReasonOpen)
	ReasonOverloaded = Reason(classify.ReasonOverloaded) // by Policy.Limit
	ReasonQuota      = Reason(classify.ReasonQuota)      // it had to wait for its turn; see Policy.Pacing
	ReasonUnsafe     = Reason(classify.ReasonUnsafe)     // it might duplicate a write
	ReasonReplay     = Reason(classify.ReasonReplay)     // the request body cannot be had again
	ReasonAttempts   = Reason(classify.ReasonAttempts)   // by Policy.MaxAttempts or NoRetry
	ReasonBudget     = Reason(classify.ReasonBudget)     // by Policy.RetryBudget
	ReasonDeadline   = Reason(classify.ReasonDeadline)   // the answer could not come in time
	ReasonRetryAfter = Reason(classify.ReasonRetryAfter) // beyond Policy.MaxRetryAfter
	ReasonMaxWait    = Reason(classify.ReasonMaxWait)    // beyond Policy.MaxWait
)

// Why a connection was retired or an address avoided. [ReasonSlow] means that it was
// much slower than its host, or that a request on it was hedged.
const (
	ReasonFailed = Reason(classify.ReasonFailed) // it, its address or the connections beside it
	ReasonAge    = Reason(classify.ReasonAge)
)

// Part says what sets some calls apart that fail while the rest of their host
// works. Which route or credential it is, fusebox does not keep.
type Part string

// The kinds of [Part].
const (
	PartRoute      = Part(isolation.Route)      // their path or query
	PartCredential = Part(isolation.Credential) // who is asking
	PartWrites     = Part(isolation.Writes)     // they are the writes
	PartReads      = Part(isolation.Reads)      // they are the reads
)

// Combine returns a listener for [Config.OnEvent] that calls each of listeners
// in turn, even if an earlier one panics. It skips nil ones, and returns nil if
// none is left.
func Combine(listeners ...func(Event)) func(Event) {
	listeners = slices.DeleteFunc(slices.Clone(listeners), func(l func(Event)) bool { return l == nil })
	switch len(listeners) {
	case 0:
		return nil
	case 1:
		return listeners[0]
	}
	return func(e Event) {
		for _, listener := range listeners {
			event.Notify(listener, &e)
		}
	}
}

// Subscribe adds a listener for every event, until stop is called. It is
// [Config.OnEvent] for tools that attach to a running transport.
func (t *Transport) Subscribe(listener func(Event)) (stop func()) {
	return t.hosts.Listeners.Add(adaptListener(listener))
}

func adaptListener(listener func(Event)) func(event.Event) {
	return func(e event.Event) {
		listener(Event{
			Kind: EventKind(e.Kind), Context: e.Context, Host: e.Host, Partition: e.Partition, Route: e.Route, Part: Part(e.Part),
			Attempt: e.Attempt, StatusCode: e.StatusCode, Duration: e.Duration, WaitDuration: e.WaitDuration, Reason: Reason(e.Reason),
			Unhealthy: e.Unhealthy, Shadow: e.Shadow, From: breaker.State(e.From), To: breaker.State(e.To), Cause: breaker.Cause(e.Cause),
			Origin: e.Origin, Address: e.Address, Baseline: e.Baseline, FailureRate: e.FailureRate, Overload: (*Overload)(e.Overload),
		})
	}
}

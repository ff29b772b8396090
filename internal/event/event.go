// Package event delivers what the transport does to its listeners. The root
// package has the public form of its types, and documents them.
package event

import (
	"context"
	"time"

	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/concurrency"
	"github.com/fusebox/fusebox/internal/isolation"
)

// Event is one thing that the transport did.
type Event struct {
	Kind                   Kind
	Context                context.Context
	Host, Partition, Route string
	Part                   isolation.Kind
	Attempt, StatusCode    int
	Duration, WaitDuration time.Duration
	Reason                 classify.Reason
	Unhealthy, Shadow      bool
	From, To               circuit.State
	Cause                  circuit.Cause
	Origin, Address        string
	Baseline               time.Duration
	FailureRate            float64
	Overload               *concurrency.Limit
}

// Kind says what happened.
type Kind int

// The kinds. Their numbers are public, so new ones go at the end.
const (
	Attempt Kind = iota + 1
	Retry
	RetryWithheld
	Hold
	Rejection
	Transition
	Eviction
	BodyBroken
	Hedge
	Failover
	Fallback
	PartOpened
	PartClosed
	ConnectionRetired
	AddressAvoided
	Resume
	Throttled
	CallEnd
	OverloadStart
	OverloadEnd

	// KindCount is one more than the last kind.
	KindCount
)

// Names has the name of each kind.
var Names = [KindCount]string{
	Attempt:           "attempt",
	Retry:             "retry",
	RetryWithheld:     "retry_withheld",
	Hold:              "hold",
	Rejection:         "rejection",
	Transition:        "transition",
	Eviction:          "eviction",
	BodyBroken:        "body_broken",
	Hedge:             "hedge",
	Failover:          "failover",
	Fallback:          "fallback",
	PartOpened:        "part_opened",
	PartClosed:        "part_closed",
	ConnectionRetired: "connection_retired",
	AddressAvoided:    "address_avoided",
	Resume:            "resume",
	Throttled:         "throttled",
	CallEnd:           "call_end",
	OverloadStart:     "overload_start",
	OverloadEnd:       "overload_end",
}

package breaker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fusebox/fusebox/internal/circuit"
)

// ErrOpen is the error for a call that the circuit rejected.
var ErrOpen = errors.New("circuit open")

// State is the position of a circuit.
type State int

const (
	// Closed lets every call through.
	Closed = State(circuit.Closed)
	// Open lets no call through.
	Open = State(circuit.Open)
	// HalfOpen lets probes through, to find out whether the service is back.
	HalfOpen = State(circuit.HalfOpen)
)

// String returns "closed", "open" or "half-open".
func (s State) String() string {
	switch s {
	case Closed:
		return "closed"
	case Open:
		return "open"
	case HalfOpen:
		return "half-open"
	}
	return fmt.Sprintf("State(%d)", int(s))
}

// MarshalText makes a State appear by name in JSON and in logs.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// Cause says why a circuit changed state.
type Cause string

// The causes of a [Transition].
const (
	CauseFailures    = Cause(circuit.CauseFailures)    // too many failures in a row
	CauseFailureRate = Cause(circuit.CauseFailureRate) // too large a share of failures in the window
	CauseProbe       = Cause(circuit.CauseProbe)       // a probe set out, failed or succeeded
	CauseForced      = Cause(circuit.CauseForced)      // an operator forced the state
	CauseReset       = Cause(circuit.CauseReset)       // an operator reset the circuit
	CauseExpired     = Cause(circuit.CauseExpired)     // a force ran out
	CausePeerReport  = Cause(circuit.CausePeerReport)  // other replicas found the service down, or back
)

// Transition is a change of state. From equals To when an operator's force
// begins or ends on a circuit that is in that state already.
type Transition struct {
	// Context belongs to the call that caused the change, if one did.
	// It is never nil.
	Context  context.Context
	From, To State
	Cause    Cause
}

// Snapshot is a view of a circuit at one time.
type Snapshot struct {
	State State
	// Since is when the circuit last closed, or opened from closed.
	Since time.Time
	// NextProbe is when a probe may pass. It is zero if closed or forced.
	NextProbe time.Time
	// ForcedUntil is when an operator's force ends. It is zero without one.
	ForcedUntil time.Time
	// LastRejection is when this outage last turned a call away, or zero.
	LastRejection time.Time
	// LastSuccess is when an attempt last succeeded or the circuit was reset, or zero.
	LastSuccess time.Time
	// Successes and Failures count attempts since the circuit was made.
	Successes, Failures uint64
	// Held is the number of calls that wait for the circuit. Only the transport holds calls.
	Held int
}

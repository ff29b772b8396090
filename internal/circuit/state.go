package circuit

import "context"

// State is the state of a circuit.
type State int

// The states.
const (
	Closed State = iota
	Open
	HalfOpen
)

// Cause says why a circuit changed state.
type Cause string

// The causes, which package breaker documents.
const (
	CauseFailures    Cause = "failures"
	CauseFailureRate Cause = "failure_rate"
	CauseProbe       Cause = "probe"
	CauseForced      Cause = "forced"
	CauseReset       Cause = "reset"
	CauseExpired     Cause = "expired"
	CausePeerReport  Cause = "peer_report"
)

// Transition is a change of state.
type Transition struct {
	Context  context.Context
	From, To State
	Cause    Cause
}

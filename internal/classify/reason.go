// Package classify holds the rules by which an attempt is judged: whether it
// counts against the host, whether another is worth making, whether that is safe,
// and what the host says about waiting. Its functions keep no state.
package classify

// Reason says what went wrong. There are few, so they serve as metric labels.
type Reason string

// How an attempt failed.
const (
	ReasonStatus   Reason = "status"
	ReasonTimeout  Reason = "timeout"
	ReasonConnect  Reason = "connect"
	ReasonTLS      Reason = "tls"
	ReasonNetwork  Reason = "network"
	ReasonBody     Reason = "body"
	ReasonSlow     Reason = "slow"
	ReasonCanceled Reason = "canceled"
	ReasonInvalid  Reason = "invalid"
)

// Why an attempt was not made.
const (
	ReasonOpen       Reason = "circuit_open"
	ReasonOverloaded Reason = "overloaded"
	ReasonQuota      Reason = "quota"
	ReasonUnsafe     Reason = "unsafe"
	ReasonReplay     Reason = "replay"
	ReasonAttempts   Reason = "attempts"
	ReasonBudget     Reason = "budget"
	ReasonDeadline   Reason = "deadline"
	ReasonRetryAfter Reason = "retry_after"
	ReasonMaxWait    Reason = "max_wait"
)

// Why a connection was retired, beside ReasonSlow.
const (
	ReasonFailed Reason = "failed"
	ReasonAge    Reason = "age"
)

package fusebox

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/retry"
)

// ErrCircuitOpen means that the circuit of the host, or of a [Part] of it, is open
// and the request was not sent. Match it with [errors.Is]; [*OpenError] has the details.
var ErrCircuitOpen = breaker.ErrOpen

// ErrOverloaded means that the host's [Limit], configured or inferred, did not admit the
// request in time, and it was not sent. Match it with [errors.Is].
var ErrOverloaded = errors.New("too many calls in flight")

// OpenError is the error for a request that an open circuit rejected.
// It is no timeout.
type OpenError struct {
	// Host is the [HostKey] of the request.
	Host string
	// Partition is what [Config.Partition] returned for it.
	Partition string
	// Route is the pattern in [Policy.Routes] that it matched, if any.
	Route string
	// Part is set if only a part of the host is rejected, and says of what kind.
	Part Part
	// RetryAt is the earliest time at which a call may pass.
	RetryAt time.Time
	// Forced is set if an operator opened the circuit.
	Forced bool
	// Redirected is set if the request followed a redirect. The request that
	// was answered with that redirect was sent.
	Redirected bool
	// WaitDuration is how long the call waited for the circuit to close.
	WaitDuration time.Duration
	// Cause is the dial, DNS or TLS error that keeps the circuit open, or nil. It is never
	// a timeout, and holds nothing of the request that met it.
	Cause error
}

func (e *OpenError) Error() string {
	var details string
	if e.Partition != "" {
		details = fmt.Sprintf(" (partition %q)", e.Partition)
	}
	if e.Route != "" {
		details += fmt.Sprintf(" (route %q)", e.Route)
	}
	if e.Part != "" {
		details += fmt.Sprintf(", in part (%s)", e.Part)
	}
	if e.Forced {
		details += ", by an operator's order"
	}
	text := formatRejection(ErrCircuitOpen, e.Host+details, e.WaitDuration, e.Redirected)
	if e.Cause != nil {
		text += ": " + e.Cause.Error()
	}
	return text
}

// Is matches [ErrCircuitOpen].
func (*OpenError) Is(target error) bool { return target == ErrCircuitOpen }

// Unwrap returns Cause, so that errors.Is(err, syscall.ECONNREFUSED) holds as it would without
// the circuit. Without a Cause it returns [ErrCircuitOpen].
func (e *OpenError) Unwrap() error { return cmp.Or(e.Cause, ErrCircuitOpen) }

// RetryableError returns false, which stops the AWS SDK's own retries.
func (*OpenError) RetryableError() bool { return false }

// ErrorType names the error for OpenTelemetry's error.type attribute.
func (*OpenError) ErrorType() string { return string(ReasonOpen) }

type overloadError struct {
	host         string
	waitDuration time.Duration
	isRedirect   bool
}

func (e *overloadError) Error() string {
	return formatRejection(ErrOverloaded, e.host, e.waitDuration, e.isRedirect)
}
func (*overloadError) Unwrap() error        { return ErrOverloaded }
func (*overloadError) RetryableError() bool { return false }
func (*overloadError) ErrorType() string    { return string(ReasonOverloaded) }

func newRejectionError(r retry.Rejection) error {
	if r.Reason != classify.ReasonOpen {
		return &overloadError{r.Host, r.WaitDuration, r.IsRedirect}
	}
	return &OpenError{
		Host: r.Host, Partition: r.Partition, Route: r.Route, Part: Part(r.Part), RetryAt: r.RetryAt,
		Forced: r.IsForced, Redirected: r.IsRedirect, WaitDuration: r.WaitDuration, Cause: r.Cause,
	}
}

func formatRejection(sentinel error, host string, waitDuration time.Duration, isRedirect bool) string {
	text := fmt.Sprintf("fusebox: %v for %s", sentinel, host)
	if waitDuration > 0 {
		text += fmt.Sprintf(", after waiting %v", waitDuration.Round(time.Millisecond))
	}
	if isRedirect {
		text += ", after an earlier request was sent and redirected"
	}
	return text
}

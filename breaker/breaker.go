package breaker

import (
	"context"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/circuit"
)

// Breaker is a circuit breaker in two steps: ask [Breaker.Admit] for a [Ticket]
// before each attempt, and report the outcome on that ticket. It is safe for
// concurrent use, never waits, and starts no goroutine.
type Breaker struct {
	inner *circuit.Breaker
}

// New returns a closed breaker, or the error of [Config.Validate]. A nil config
// is the zero Config.
//
// If observe is not nil it is told of each transition, in order and outside any
// lock, on the goroutine of a caller.
func New(config *Config, observe func(Transition)) (*Breaker, error) {
	if config == nil {
		config = new(Config)
	}
	if err := config.Validate(); err != nil {
		return nil, err
	}
	return newBreaker(*config, observe), nil
}

func newBreaker(config Config, observe func(Transition)) *Breaker {
	var observer func(circuit.Transition)
	if observe != nil {
		observer = func(t circuit.Transition) {
			observe(Transition{Context: t.Context, From: State(t.From), To: State(t.To), Cause: Cause(t.Cause)})
		}
	}
	return &Breaker{inner: circuit.New((*circuit.Config)(&config), observer)}
}

// Call describes an attempt. The zero Call is a first attempt.
type Call struct {
	// Retry is set if an earlier attempt of the same operation has failed. Without a
	// FailureThreshold its failure does not count, so one operation cannot open the
	// circuit for all.
	Retry bool
}

// Refusal says what a rejected call can expect.
type Refusal struct {
	// RetryAt is when the next probe is due, or a force ends.
	RetryAt time.Time
	// Forced is set if the circuit is open by [Breaker.ForceOpen].
	Forced bool
}

// Admit returns a ticket and true, or else says why not. On a closed circuit it
// takes no lock and allocates nothing.
func (b *Breaker) Admit(ctx context.Context, call Call) (Ticket, Refusal, bool) {
	now := b.inner.Now()
	ticket, ok := b.inner.TryAcquireClosed(call.Retry)
	if ok {
		return Ticket{ticket, b.inner, now}, Refusal{}, true
	}
	ticket, decision := b.inner.TryAcquire(circuit.Call{Request: new(admission.Request), Context: ctx, SkipsGrace: true}, now)
	b.inner.NotifyObserver()
	if ticket.IsValid() {
		return Ticket{ticket, b.inner, now}, Refusal{}, true
	}
	return Ticket{}, Refusal{RetryAt: decision.RetryAt, Forced: b.inner.IsForced()}, false
}

// Ticket admits one attempt. A ticket from before a transition moves nothing,
// and neither does the zero Ticket.
type Ticket struct {
	ticket   circuit.Ticket
	breaker  *circuit.Breaker
	issuedAt time.Time
}

// Outcome is what an attempt says about the service.
type Outcome uint8

const (
	// Ignored says nothing: the caller cancelled, say.
	Ignored = Outcome(circuit.Ignored)
	// Success says that the service is healthy.
	Success = Outcome(circuit.Success)
	// Failure says that it is not.
	Failure = Outcome(circuit.Failure)
)

// Done reports the outcome and uses up the ticket: later calls do nothing.
func (t *Ticket) Done(ctx context.Context, outcome Outcome) {
	if !t.ticket.IsValid() {
		return
	}
	defer t.ticket.Release()
	latency := time.Since(t.issuedAt)
	if outcome == Success && t.breaker.IsSlow(latency) {
		outcome = Outcome(circuit.Timeout)
	}
	t.ticket.Record(ctx, circuit.Outcome(outcome), t.issuedAt.Add(latency), latency)
}

// ForceOpen rejects every call for d, without probes. The circuit is closed afterwards.
func (b *Breaker) ForceOpen(d time.Duration) {
	b.inner.Force(circuit.Open, time.Now().Add(d))
	b.inner.Notify()
}

// ForceClosed admits every call for d, however many fail.
func (b *Breaker) ForceClosed(d time.Duration) {
	b.inner.Force(circuit.Closed, time.Now().Add(d))
	b.inner.Notify()
}

// Reset ends any force, closes the circuit and forgets the failures that count
// towards opening it.
func (b *Breaker) Reset() {
	b.inner.Reset()
	b.inner.Notify()
}

// Snapshot returns the breaker's present state, and changes nothing.
func (b *Breaker) Snapshot() Snapshot {
	s := b.inner.Snapshot()
	return Snapshot{
		State: State(s.State), Since: s.Since, NextProbe: s.NextProbe, ForcedUntil: s.ForcedUntil,
		LastRejection: s.LastRejection, LastSuccess: s.LastSuccess, Successes: s.Successes, Failures: s.Failures, Held: s.Held,
	}
}

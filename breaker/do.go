package breaker

import (
	"context"
	"time"
)

// Interface guards any function with a circuit.
type Interface interface {
	// Do runs task and hands its error, if any, to onError. On an open circuit
	// it calls onOpen instead. Either callback may be nil.
	Do(task func() error, onError func(error), onOpen func())
}

// SyncCircuitBreaker is a breaker with a fixed threshold and reset timeout, safe for concurrent use. Make one
// with [NewSyncCircuitBreaker].
type SyncCircuitBreaker struct {
	breaker *Breaker
}

// NewSyncCircuitBreaker returns a breaker that opens after failureThreshold
// errors in a row, and lets one probe through after resetTimeout. A number
// that is not positive tunes itself, as in [Config].
func NewSyncCircuitBreaker(failureThreshold int, resetTimeout time.Duration) *SyncCircuitBreaker {
	config := Config{FailureThreshold: max(failureThreshold, 0), ResetTimeout: max(resetTimeout, 0)}
	return &SyncCircuitBreaker{breaker: newBreaker(config, nil)}
}

// Do implements [Interface]. A panic in task reaches the caller, and counts
// neither for the circuit nor against it.
func (s *SyncCircuitBreaker) Do(task func() error, onError func(error), onOpen func()) {
	ctx := context.Background()
	ticket, _, ok := s.breaker.Admit(ctx, Call{})
	if !ok {
		if onOpen != nil {
			onOpen()
		}
		return
	}
	defer ticket.Done(ctx, Ignored)
	err := task()
	if err == nil {
		ticket.Done(ctx, Success)
		return
	}
	ticket.Done(ctx, Failure)
	if onError != nil {
		onError(err)
	}
}

// NeverOpen runs every task. It is for callers that need an Interface but no breaker.
var NeverOpen Interface = neverOpen{}

type neverOpen struct{}

func (neverOpen) Do(task func() error, onError func(error), _ func()) {
	if err := task(); err != nil && onError != nil {
		onError(err)
	}
}

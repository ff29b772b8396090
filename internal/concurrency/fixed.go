package concurrency

import (
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
)

// Fixed is the admission.Limiter for Limit.Max. An attempt holds its slot until Release.
type Fixed struct {
	scope                              admission.Scope
	maxCount, queueSize, inFlightCount atomic.Int64
}

// Configure replaces the settings. The waiting calls must be checked again afterwards.
func (f *Fixed) Configure(maxCount, queueSize int) {
	f.maxCount.Store(int64(maxCount))
	f.queueSize.Store(int64(queueSize))
}

// Scope returns that of the waiting calls.
func (f *Fixed) Scope() *admission.Scope { return &f.scope }

// InFlightCount returns the number of slots in use.
func (f *Fixed) InFlightCount() int { return int(f.inFlightCount.Load()) }

// CheckAdmission implements admission.Limiter.
func (f *Fixed) CheckAdmission(r *admission.Request, _ time.Time) admission.Decision {
	if r.IsReplacement {
		return admission.Decision{}
	}
	decision := admission.Decision{Scope: &f.scope, Reason: classify.ReasonOverloaded, OnExpiry: admission.Reject}
	switch {
	case f.inFlightCount.Load() < f.maxCount.Load():
	case !r.IsQueued() && int64(f.scope.Len()) >= f.queueSize.Load():
		decision.Action = admission.Reject
	default:
		decision.Action = admission.Wait
	}
	return decision
}

// Acquire implements admission.Limiter.
func (f *Fixed) Acquire(*admission.Request, time.Time) admission.Lease {
	f.inFlightCount.Add(1)
	return slot{f}
}

type slot struct{ *Fixed }

func (slot) RecordResult(classify.Result) {}

func (s slot) Release() {
	s.inFlightCount.Add(-1)
	s.scope.Notify()
}

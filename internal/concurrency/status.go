package concurrency

import (
	"math"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
)

// Limit describes an inferred limit and its evidence. The zero Limit is none.
type Limit struct {
	Since time.Time
	// Max is the window, and Latency the median that it was confirmed against.
	Max     int
	Latency time.Duration
	// PerSecond is the pacer's rate, and FailureRate the fraction that it was confirmed against.
	PerSecond, FailureRate float64
}

// describeLimit omits a trial, unless trials are all that is reported. The caller must hold s.mu.
func (a *Adaptive) describeLimit(s *state, now time.Time) (limit Limit) {
	showsTrial := a.config.Load().ReportOnly
	if w := &s.window; w.isActive(now) && (w.isConfirmed || showsTrial) {
		limit.Since, limit.Max, limit.Latency = w.since, int(math.Ceil(w.size)), w.evidence.latency
	}
	if p := &s.pacer; p.isActive(now) && (p.isConfirmed || showsTrial) {
		limit.Since, limit.PerSecond, limit.FailureRate = admission.Earliest(limit.Since, p.since), p.tokens.Rate, p.reference.failureRate()
	}
	return limit
}

// TakeChange reports once that a limit has begun, or has ended if it returns the zero Limit.
func (a *Adaptive) TakeChange() (limit Limit, hasChanged bool) {
	if s := a.state.Load(); s != nil && s.hasChange.Load() {
		now := time.Now()
		a.update(now, func(s *state) {
			limit = a.describeLimit(s, now)
			hasChanged, s.reported = limit.Since.IsZero() != s.reported.Since.IsZero(), limit
		})
	}
	return limit, hasChanged
}

// ExplainsFailure reports whether a failure is a symptom of an overload that a limit is treating,
// and so must not count against the circuit. That ends when successes cease.
func (a *Adaptive) ExplainsFailure(r *classify.Result) bool {
	if result := classifyOutcome(r); !a.IsActive() || a.config.Load().ReportOnly || result != rejected && result != timedOut {
		return false
	}
	s := a.state.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	return (s.pacer.isConfirmed || s.window.isActive(r.EndedAt)) && r.EndedAt.Sub(s.window.loss.successAt) < max(time.Second, 2*s.latency.Median())
}

// Status describes the load and the limit.
type Status struct {
	InFlightCount int
	// SilentSince is since when attempts have been in flight without any result, or zero.
	SilentSince time.Time
	Limit       Limit
}

// Status returns the current state.
func (a *Adaptive) Status() Status {
	status := Status{InFlightCount: int(a.inFlightCount.Load())}
	if status.InFlightCount > 0 {
		status.SilentSince = time.Unix(0, a.progressAt.Load())
	}
	if s := a.state.Load(); s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		status.Limit = a.describeLimit(s, time.Now())
	}
	return status
}

// Scopes returns those of the waiting calls.
func (a *Adaptive) Scopes() []*admission.Scope {
	if s := a.state.Load(); s != nil {
		return []*admission.Scope{&s.onTime, &s.late}
	}
	return nil
}

package concurrency

import (
	"context"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
)

// Acquire implements admission.Limiter.
func (a *Adaptive) Acquire(r *admission.Request, now time.Time) admission.Lease {
	return a.acquire(r.HTTP.Context(), r.IsQueued(), r.Start, now)
}

// AcquireUnlimited takes no lock and does not allocate, except for the few attempts that are
// sampled when their number in flight grows.
func (a *Adaptive) AcquireUnlimited(ctx context.Context, now time.Time) admission.Lease {
	return a.acquire(ctx, false, now, now)
}

func (a *Adaptive) acquire(ctx context.Context, wasQueued bool, callStart, now time.Time) admission.Lease {
	count := a.inFlightCount.Add(1)
	if count == 1 {
		a.progressAt.Store(now.UnixNano())
	}
	s := a.state.Load()
	isSampled := s != nil && count >= s.sampleFromCount.Load() || count > 1 && (s == nil || now.UnixNano() >= s.sampleAt.Load())
	if !isSampled && (s == nil || !s.isActive.Load()) {
		return unsampledLease{a}
	}
	lease := &sampledLease{unsampledLease: unsampledLease{a}}
	lease.attempt = attempt{sentAt: now, concurrency: int(count), timeout: a.findTimeout(ctx, callStart)}
	a.update(now, func(s *state) {
		s.window.recordSend(&lease.attempt, wasQueued)
		s.pacer.recordSend(now)
	})
	return lease
}

// findTimeout returns the shorter of the call's timeout and the attempt's, or zero or less without either.
func (a *Adaptive) findTimeout(ctx context.Context, callStart time.Time) time.Duration {
	timeout := a.config.Load().AttemptTimeout
	if deadline, ok := ctx.Deadline(); ok && (timeout <= 0 || deadline.Sub(callStart) < timeout) {
		return deadline.Sub(callStart)
	}
	return timeout
}

// unsampledLease is pointer-shaped, so that it needs no allocation as an interface.
type unsampledLease struct{ *Adaptive }

func (l unsampledLease) RecordResult(r classify.Result) { l.recordResult(&r, nil) }

func (l unsampledLease) Release() {
	l.inFlightCount.Add(-1)
	if s := l.state.Load(); s != nil {
		admission.NotifyAll(&s.onTime, &s.late)
	}
}

type sampledLease struct {
	unsampledLease
	attempt   attempt
	hasResult bool
}

func (l *sampledLease) RecordResult(r classify.Result) {
	l.hasResult = true
	l.recordResult(&r, &l.attempt)
}

func (l *sampledLease) Release() {
	if !l.hasResult {
		now := time.Now()
		l.update(now, func(s *state) {
			l.attempt.outcome = ignored
			s.window.recordResult(&l.attempt, int(l.inFlightCount.Load()), now)
		})
	}
	l.unsampledLease.Release()
}

// outcome is what an attempt says about the host's load.
type outcome uint8

const (
	pending outcome = iota
	succeeded
	rejected // by a status that an overloaded host may send
	timedOut
	ignored
)

func classifyOutcome(r *classify.Result) outcome {
	switch v := &r.Verdict; {
	case v.Reason == classify.ReasonTimeout && !r.Facts.Starved && !r.Facts.Unsent:
		return timedOut
	case r.Response == nil:
		return ignored
	case v.Reason == "" || v.Reason == classify.ReasonSlow:
		return succeeded
	case v.Unhealthy:
		return rejected
	}
	return ignored
}

// recordResult takes a lock only for a sampled attempt, or while the host is failing.
func (a *Adaptive) recordResult(r *classify.Result, sampled *attempt) {
	a.progressAt.Store(r.EndedAt.UnixNano())
	result, s := classifyOutcome(r), a.state.Load()
	if sampled == nil && (result == ignored || result == succeeded && (s == nil || !s.isCounting.Load())) {
		return
	}
	a.update(r.EndedAt, func(s *state) {
		ended := sampled
		if ended == nil {
			ended = &attempt{timeout: a.findTimeout(r.Request.Context(), r.SentAt)}
		}
		ended.outcome, ended.latency = result, r.Latency
		s.window.recordResult(ended, int(a.inFlightCount.Load()), r.EndedAt)
		switch result {
		case succeeded:
			s.latency.Record(r.Latency)
		case timedOut: // so that the calls that are sent next have more time left
			s.latency.Record(max(r.Latency, ended.timeout))
		}
		if result == succeeded || result == rejected {
			s.pacer.recordResult(result == rejected, int(a.inFlightCount.Load()), s.latency.Median(), r.SentAt, r.EndedAt)
		}
	})
}

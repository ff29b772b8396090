package concurrency

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/stats"
)

const (
	// A call without a deadline is sent after maxWait, or maxInteractiveWait if a client waits for it.
	maxWait            = time.Minute
	maxInteractiveWait = 3 * time.Second
	// A call keeps its position in the queue while it has latencyMargin times the typical latency left.
	latencyMargin = 1.25
)

// Config is what an [Adaptive] needs of a policy.
type Config struct {
	// QueueSize bounds the waiting calls. Zero is no bound.
	QueueSize      int
	AttemptTimeout time.Duration
	// ReportOnly reports each trial as a limit, and delays no call.
	ReportOnly bool
}

// Adaptive is the admission.Limiter for Limit.Adaptive. An attempt counts until its response
// headers, so its lease must be released then. It needs Configure before its first use.
type Adaptive struct {
	config        atomic.Pointer[Config]
	state         atomic.Pointer[state] // nil until an attempt is sampled or has failed
	inFlightCount atomic.Int32
	progressAt    atomic.Int64 // Unix nanoseconds of the last result, or of the end of an idle period
}

// state is what has been inferred about a host.
type state struct {
	// onTime holds calls oldest first. Those that could only just finish move to late, which is
	// served afterwards and newest first (adaptive LIFO).
	onTime, late admission.Scope
	latency      stats.Latency // of successes and timeouts, while attempts are sampled or counted

	// These mirror the guarded fields for the paths that take no lock.
	isActive, isCounting, hasChange atomic.Bool
	sampleFromCount                 atomic.Int32
	sampleAt                        atomic.Int64 // Unix nanoseconds

	mu       sync.Mutex // guards the rest
	window   window
	pacer    pacer
	reported Limit // by TakeChange
}

// Configure replaces the settings. The waiting calls must be checked again afterwards.
func (a *Adaptive) Configure(config Config) {
	if old := a.config.Load(); old == nil || *old != config {
		a.config.Store(&config)
	}
}

// Reset discards what was inferred. The waiting calls must be checked again afterwards.
func (a *Adaptive) Reset() {
	if a.state.Load() != nil {
		a.update(time.Now(), func(s *state) {
			s.window.reset()
			s.pacer = pacer{}
		})
	}
}

// DiscardFailures says that the failures so far have another cause, unless a trial has shown otherwise.
func (a *Adaptive) DiscardFailures() {
	if a.state.Load() != nil {
		a.update(time.Now(), func(s *state) {
			if !s.pacer.isConfirmed {
				s.pacer = pacer{}
			}
			s.window.loss.rate = 0
		})
	}
}

// update applies change under the lock, and refreshes the mirrored fields.
func (a *Adaptive) update(now time.Time, change func(*state)) {
	if a.state.Load() == nil {
		a.state.CompareAndSwap(nil, &state{late: admission.Scope{NewestFirst: true}})
	}
	s := a.state.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window.expire(now)
	s.pacer.expire(now)
	change(s)
	s.isActive.Store(s.window.isActive(now) || s.pacer.isActive(now))
	s.isCounting.Store(s.pacer.isCounting() || s.window.loss.isCounting())
	count, at := s.window.nextSample()
	s.sampleFromCount.Store(int32(count))
	s.sampleAt.Store(at.UnixNano())
	s.hasChange.Store(a.describeLimit(s, now).Since.IsZero() != s.reported.Since.IsZero())
}

// IsActive reports whether a call may have to wait. If not, AcquireUnlimited can replace the queue.
func (a *Adaptive) IsActive() bool {
	s := a.state.Load()
	return s != nil && s.isActive.Load()
}

// CheckAdmission implements admission.Limiter.
func (a *Adaptive) CheckAdmission(r *admission.Request, now time.Time) admission.Decision {
	config, s := a.config.Load(), a.state.Load()
	if !a.IsActive() || config.ReportOnly || r.IsReplacement {
		return admission.Decision{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	decision := s.planWait(r, now)
	decision.RetryAt = s.window.availableAt(now)
	if at := s.pacer.availableAt(now); at.After(decision.RetryAt) {
		decision.RetryAt = at
	}
	switch {
	case !decision.RetryAt.After(now):
	case config.QueueSize > 0 && !r.IsQueued() && s.onTime.Len()+s.late.Len() >= config.QueueSize:
		decision.Action = admission.Reject
	default:
		decision.Action = admission.Wait
	}
	return decision
}

// planWait returns where and for how long r would wait. The caller must hold s.mu.
func (s *state) planWait(r *admission.Request, now time.Time) admission.Decision {
	decision := admission.Decision{Scope: &s.onTime, Reason: classify.ReasonOverloaded, OnExpiry: admission.Admit}
	if r.Deadline.IsZero() {
		wait := maxWait
		if r.IsInteractive {
			wait = maxInteractiveWait
		}
		decision.Expiry = cmp.Or(r.WaitOutUntil, r.FirstWaitAt.Add(wait))
		return decision
	}
	if !r.EndsByMaxWait && (s.window.isActive(now) || s.pacer.mayShed(now)) {
		decision.OnExpiry = admission.Reject
	}
	decision.Expiry = r.Deadline.Add(-scale(s.latency.Typical(), latencyMargin))
	if !decision.Expiry.After(now) {
		decision.Scope, decision.Expiry = &s.late, time.Time{}
	}
	return decision
}

func scale(d time.Duration, factor float64) time.Duration { return stats.Seconds(d.Seconds() * factor) }

package isolation

import (
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

const (
	// partTTL is how long a part outlives the last request that matched it.
	partTTL = time.Minute
	// A route that hangs looks like long polls that end by their callers' deadlines, except that
	// calls to it accumulate. So maxPollCount calls at a time pass such a part's circuit.
	maxPollCount = 50
)

// Kind says what distinguishes a part from the rest of its host.
type Kind string

// The kinds.
const (
	Route      Kind = "route"
	Credential Kind = "credential"
	Writes     Kind = "writes"
	Reads      Kind = "reads"
)

// Part is a set of requests to a host that fail while others succeed.
type Part struct {
	Kind    Kind
	Breaker *circuit.Breaker

	matcher       fingerprint.Matcher
	mayBeBadItems bool
	mayBeLongPoll bool
	lastUsedAt    time.Time
	pollCount     atomic.Int32
	lastError     atomic.Pointer[string]
}

func newPart(s *suspect, last Failure, config *circuit.Config) *Part {
	p := &Part{
		Kind: Reads, Breaker: circuit.NewPartial(config, last.Outcome),
		matcher: s.matcher, mayBeBadItems: s.mayBeBadItems(), mayBeLongPoll: s.isCallerDeadline, lastUsedAt: time.Now(),
	}
	p.lastError.Store(&last.Detail)
	switch {
	case s.distinction&fingerprint.Credential != 0:
		p.Kind = Credential
	case s.distinction&fingerprint.Route != 0:
		p.Kind = Route
	case last.Request.IsWrite():
		p.Kind = Writes
	}
	return p
}

func (p *Part) hasEnded() bool {
	return p.Breaker.IsClosed() || time.Since(p.lastUsedAt) > partTTL && p.Breaker.Snapshot().Held == 0
}

// LastError returns the classify.Verdict.Detail of the part's latest failure.
func (p *Part) LastError() string { return *p.lastError.Load() }

func (p *Part) admitsPoll() bool { return p.mayBeLongPoll && p.pollCount.Load() < maxPollCount }

// CheckAdmission implements admission.Limiter.
func (p *Part) CheckAdmission(call circuit.Call, now time.Time) admission.Decision {
	if p.admitsPoll() {
		return admission.Decision{}
	}
	return p.Breaker.CheckAdmission(adaptCall(&call), now)
}

// Acquire implements admission.Limiter. If isShadow is set the call was not checked, and the
// lease says whether it would have been rejected.
func (p *Part) Acquire(call circuit.Call, now time.Time, isShadow bool) *Lease {
	lease := &Lease{Part: p, isPoll: p.admitsPoll()}
	switch {
	case lease.isPoll:
		p.pollCount.Add(1)
	case isShadow:
		lease.ticket, _ = p.Breaker.TryAcquire(*adaptCall(&call), now)
	default:
		lease.ticket = p.Breaker.Acquire(adaptCall(&call), now)
	}
	return lease
}

// adaptCall keeps probes from being cut short, since a part's typical latency is unknown.
func adaptCall(call *circuit.Call) *circuit.Call {
	call.IsAbortable = false
	return call
}

// Lease is the admission.Lease of an attempt that belongs to a part.
type Lease struct {
	Part   *Part
	ticket circuit.Ticket
	isPoll bool
}

// IsRejected reports whether the attempt is sent only because of Shadow mode.
func (l *Lease) IsRejected() bool { return !l.isPoll && !l.ticket.IsValid() }

// RecordResult implements admission.Lease.
func (l *Lease) RecordResult(result classify.Result) {
	if result.Verdict.Unhealthy {
		l.Part.lastError.Store(new(result.Verdict.Detail))
	}
	l.ticket.RecordResult(result)
	if l.isPoll && circuit.OutcomeOf(&result) == circuit.Success {
		l.Part.Breaker.Reset()
		l.Part.Breaker.Notify()
	}
}

// Release implements admission.Lease.
func (l *Lease) Release() {
	l.ticket.Release()
	if l.isPoll {
		l.Part.pollCount.Add(-1)
		l.Part.Breaker.Notify()
	}
}

// Package isolation keeps a failing route, credential or method from opening the circuit of
// a whole host (the bulkhead pattern, with compartments that are found at run time).
//
// A [Tracker] keeps one suspect: a fingerprint.Matcher over the requests that have failed
// since a matching request last succeeded. It serves two purposes:
//
//   - While the host's circuit is open, a request that does not match the suspect is sent.
//   - If matching requests go on failing while others succeed, the suspect becomes a [Part],
//     which has a circuit of its own.
package isolation

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// maxPartCount bounds the parts of one circuit. Further ones get no circuit of their own.
const maxPartCount = 16

// Tracker attributes the failures of one circuit. The zero Tracker has recorded none.
type Tracker struct {
	hasSuspect, hasParts atomic.Bool // spare most calls the lock

	mu      sync.Mutex // guards the rest, and Part.lastUsedAt; release it with unlock
	suspect *suspect
	parts   []*Part
}

func (t *Tracker) unlock() {
	t.hasSuspect.Store(t.suspect != nil)
	t.hasParts.Store(len(t.parts) > 0)
	t.mu.Unlock()
}

// HasSuspect reports whether successes need to be recorded.
func (t *Tracker) HasSuspect() bool { return t.hasSuspect.Load() }

// HasParts reports whether a request may belong to a part.
func (t *Tracker) HasParts() bool { return t.hasParts.Load() }

// Match says how a request relates to the failures.
type Match struct {
	// Part is the one that it belongs to, or nil.
	Part *Part
	// IsUnlikeFailures is set if it has no part and does not match the suspect.
	IsUnlikeFailures bool
	// MayBeBadItem is set if the failures that it matches may each be specific to one URL.
	MayBeBadItem bool
}

// MatchRequest looks a request up.
func (t *Tracker) MatchRequest(request *fingerprint.Fingerprint) Match {
	t.mu.Lock()
	defer t.mu.Unlock()
	if part := t.findPart(request); part != nil {
		return Match{Part: part, MayBeBadItem: part.mayBeBadItems}
	}
	if t.suspect == nil {
		return Match{}
	}
	return Match{IsUnlikeFailures: !t.suspect.matcher.Matches(request), MayBeBadItem: t.suspect.mayBeBadItems()}
}

// KeepAlive keeps a part that a request has matched from expiring.
func (t *Tracker) KeepAlive(part *Part, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	part.lastUsedAt = now
}

func (t *Tracker) findPart(request *fingerprint.Fingerprint) *Part {
	for _, part := range t.parts {
		if part.matcher.Matches(request) && !part.Breaker.IsClosed() {
			return part
		}
	}
	return nil
}

// Failure is a failed attempt that had no part.
type Failure struct {
	// Request is nil if the host never saw the request, as after a refused connection.
	Request          *fingerprint.Fingerprint
	Outcome          circuit.Outcome
	IsRetry, IsProbe bool
	// IsCallerDeadline is set if the caller's own deadline ended the attempt.
	IsCallerDeadline bool
	// MayBeBadItem is set if the response is as likely to concern the request as the host.
	MayBeBadItem bool
	// Detail is that of the classify.Verdict.
	Detail string
}

// RecordFailure adds a failure to the suspect. If that makes threshold in a row while other
// requests succeeded, it returns a new part, whose circuit is open and has config. It also
// reports whether a part explains the failure, which then does not count against the host.
func (t *Tracker) RecordFailure(f Failure, threshold int, config *circuit.Config) (opened *Part, isExplained bool) {
	t.mu.Lock()
	defer t.unlock()
	if f.Request != nil && t.findPart(f.Request) != nil {
		return nil, true // it was in flight when the part opened
	}
	if t.suspect == nil {
		t.suspect = new(suspect)
	}
	s := t.suspect
	s.recordFailure(f)
	if s.failureCount < threshold || s.distinction == 0 || len(t.parts) >= maxPartCount {
		return nil, false
	}
	part := newPart(s, f, config)
	t.suspect, t.parts = nil, append(t.parts, part)
	return part, true
}

// RecordSuccess drops a suspect that the request matches, and otherwise notes how it differs.
func (t *Tracker) RecordSuccess(request *fingerprint.Fingerprint) {
	t.mu.Lock()
	defer t.unlock()
	if t.suspect != nil && t.suspect.recordSuccess(request) {
		t.suspect = nil
	}
}

// RemoveEndedParts removes and returns the parts that have recovered or expired.
func (t *Tracker) RemoveEndedParts() (ended []*Part) {
	t.mu.Lock()
	defer t.unlock()
	t.parts = slices.DeleteFunc(t.parts, func(p *Part) bool {
		hasEnded := p.hasEnded()
		if hasEnded {
			ended = append(ended, p)
		}
		return hasEnded
	})
	return ended
}

// ResetFailures drops the suspect, and closes the circuits of all parts. The calls that wait
// for those must be checked again afterwards.
func (t *Tracker) ResetFailures() {
	t.mu.Lock()
	defer t.unlock()
	t.suspect = nil
	for _, part := range t.parts {
		part.Breaker.Reset()
	}
}

// OpenParts returns the parts whose calls are rejected.
func (t *Tracker) OpenParts() []*Part {
	if !t.HasParts() {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.parts), (*Part).hasEnded)
}

// Package admission is the one queue in which calls to a host wait.
//
// Every reason to delay or reject an attempt is a [Limiter]. The [Queue] checks all
// of them, and acquires from them only when all admit, so a waiting call holds
// nothing and nothing is ever refunded.
//
// Each limiter assigns a call to a [Scope]. Calls with the same scopes are
// interchangeable and form a lane, so the queue checks only the head of each lane
// (virtual output queueing). A blocked scope therefore never delays another, and the
// cost of a state change does not depend on the number of waiting calls.
package admission

import (
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/classify"
)

// Limiter decides whether an attempt may be sent. The queue calls it with the queue's
// lock held, so its methods must not block, emit events or notify a [Scope].
type Limiter interface {
	// CheckAdmission changes no state.
	CheckAdmission(request *Request, now time.Time) Decision
	// Acquire takes the capacity for one attempt, and may return nil. It cannot fail: it
	// also follows a wait that expired with [Decision.OnExpiry] set to Admit, and a
	// result may have been recorded since CheckAdmission.
	Acquire(request *Request, now time.Time) Lease
}

// RejectionRecorder is a [Limiter] that counts the calls that it has rejected.
type RejectionRecorder interface {
	RecordRejection(request *Request, now time.Time)
}

// Lease is what one attempt holds of a limiter. Its methods are called without any lock.
type Lease interface {
	// RecordResult is called at most once, and not at all if the attempt was never sent.
	RecordResult(result classify.Result)
	// Release is called exactly once, after any RecordResult: when the attempt has
	// failed, its response body has ended, or it will not be sent.
	Release()
}

// MaxLimiters is the number of limiters that can apply to one attempt.
const MaxLimiters = 6

// Limiters lists those that apply to a call, in the order in which their decisions are
// reported. Nil elements are skipped.
type Limiters [MaxLimiters]Limiter

// Leases has the lease of each of the [Limiters], at the same index.
type Leases [MaxLimiters]Lease

// Chain supplies a call's limiters at each check, since a policy may change during a wait.
type Chain interface {
	Limiters() Limiters
}

// Action is what a limiter requires of a call.
type Action uint8

// The actions.
const (
	Admit Action = iota
	Wait
	Reject
)

// Decision is the result of a check. The zero Decision admits without any constraint.
type Decision struct {
	Action Action
	// Scope must be set with Wait. With Admit, set it whenever the scope could also
	// block the call, so that the call keeps its lane and overtakes no waiting call.
	Scope *Scope
	// Reason says why the call waits or is rejected.
	Reason classify.Reason
	// RetryAt is the earliest time at which the scope may admit a call. With Wait the queue
	// checks the scope again then; if it is zero or has passed, only on [Scope.Notify].
	RetryAt time.Time
	// Expiry is when the limiter stops holding this call, unless [Request.WaitDeadline] is
	// earlier. Zero is never. The queue checks the call again then, wherever it is in its
	// lane, and if the new decision has expired too, OnExpiry replaces Wait.
	Expiry time.Time
	// OnExpiry is Admit if the call should then be sent anyway, and otherwise Reject.
	OnExpiry Action
}

// Scope is a set of calls that a limiter treats alike: if one has to wait, so do all
// that are behind it in the queue's order. Limiters embed scopes in their own state.
type Scope struct {
	// NewestFirst serves the calls with the fewest attempts first, and of those the newest.
	// They come after all other calls of the same priority. It must not change.
	NewestFirst bool

	waiterCount atomic.Int32
	queue       atomic.Pointer[Queue]
}

// Len returns the number of queued calls in the scope, whichever limiter blocks them.
func (s *Scope) Len() int { return int(s.waiterCount.Load()) }

// Notify reports that the scope may admit more calls, or at another time. It takes no
// lock if the scope is empty. The caller must not hold a lock that CheckAdmission takes.
func (s *Scope) Notify() { NotifyAll(s) }

// NotifyAll is [Scope.Notify] for scopes of one queue whose calls compete for the same capacity.
func NotifyAll(scopes ...*Scope) {
	for _, s := range scopes {
		if s.Len() > 0 {
			s.queue.Load().notify(scopes)
			return
		}
	}
}

// RecheckAll is [Scope.Notify], and also checks every call in the scope, in linear time.
// It is for the rare change that ends waits before their [Decision.Expiry].
func (s *Scope) RecheckAll() {
	if s.Len() > 0 {
		s.queue.Load().recheck(s)
	}
}

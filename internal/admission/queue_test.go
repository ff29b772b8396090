package admission

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/classify"
)

// semaphore is a Limiter, and its own Lease.
type semaphore struct {
	scope                 Scope
	freeCount, checkCount atomic.Int32
	wait                  Decision // the fields of a Wait other than Action and Scope
}

func (s *semaphore) CheckAdmission(*Request, time.Time) Decision {
	s.checkCount.Add(1)
	decision := s.wait
	decision.Scope = &s.scope
	if s.freeCount.Load() <= 0 {
		decision.Action = Wait
	}
	return decision
}

func (s *semaphore) Acquire(*Request, time.Time) Lease { s.freeCount.Add(-1); return s }
func (*semaphore) RecordResult(classify.Result)        {}
func (s *semaphore) Release()                          { s.freeCount.Add(1); s.scope.Notify() }

type chain []Limiter

func (c chain) Limiters() (limiters Limiters) {
	copy(limiters[:], c)
	return limiters
}

// startAdmit returns once the call is queued or has a decision.
func startAdmit(ctx context.Context, q *Queue, request Request, limiters ...Limiter) <-chan Action {
	result := make(chan Action, 1)
	go func() {
		_, decision := q.Admit(ctx, &request, chain(limiters), func(Decision) {})
		result <- decision.Action
	}()
	synctest.Wait()
	return result
}

func TestCallsLeaveByPriorityAndThenByStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		var s semaphore
		now := time.Now()
		late, low := startAdmit(t.Context(), &q, Request{Start: now}, &s), startAdmit(t.Context(), &q, Request{Start: now.Add(-time.Hour), Priority: -1}, &s)
		early, high := startAdmit(t.Context(), &q, Request{Start: now.Add(-time.Second)}, &s), startAdmit(t.Context(), &q, Request{Start: now, Priority: 1}, &s)
		for _, next := range []<-chan Action{high, early, late, low} {
			s.Release()
			synctest.Wait()
			require.Len(t, next, 1)
		}
	})
}

func TestAWaitingCallHoldsNothingAndBlocksNoOtherScope(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		var shared, blocked semaphore
		shared.Release()
		first := startAdmit(t.Context(), &q, Request{}, &shared, &blocked)
		assert.Equal(t, Admit, <-startAdmit(t.Context(), &q, Request{}, &shared, nil))

		blocked.Release()
		synctest.Wait()
		assert.Empty(t, first)
		assert.EqualValues(t, 1, blocked.freeCount.Load())
		shared.Release()
		assert.Equal(t, Admit, <-first)
	})
}

func TestAnArrivalOvertakesNoWaitingCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		var s semaphore
		first := startAdmit(t.Context(), &q, Request{}, &s)
		s.freeCount.Add(1) // its Notify has not come yet
		_, decision := q.TryAdmit(new(Request), chain{&s})
		assert.Equal(t, Wait, decision.Action)
		assert.Equal(t, Admit, <-first)
	})
}

func TestAWaitEndsAtTheEarlierOfExpiryAndWaitDeadline(t *testing.T) {
	for _, onExpiry := range []Action{Admit, Reject} {
		synctest.Test(t, func(t *testing.T) {
			var q Queue
			start := time.Now()
			s := semaphore{wait: Decision{Expiry: start.Add(time.Minute), OnExpiry: onExpiry}}
			head, second := startAdmit(t.Context(), &q, Request{}, &s), startAdmit(t.Context(), &q, Request{WaitDeadline: start.Add(time.Second)}, &s)
			assert.Equal(t, onExpiry, <-second)
			assert.Equal(t, time.Second, time.Since(start))
			assert.Equal(t, onExpiry, <-head)
			assert.Equal(t, time.Minute, time.Since(start))
		})
	}
}

func TestAScopeIsCheckedAgainAtRetryAt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		s := semaphore{wait: Decision{RetryAt: time.Now().Add(time.Second)}}
		result := startAdmit(t.Context(), &q, Request{}, &s)
		s.freeCount.Add(1)
		assert.Equal(t, Admit, <-result)
		assert.Equal(t, s.wait.RetryAt, time.Now())
	})
}

func TestANotificationChecksOnlyTheHeadOfALane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		var s semaphore
		for range 200 {
			startAdmit(t.Context(), &q, Request{}, &s)
		}
		s.checkCount.Store(0)
		s.Release()
		synctest.Wait()
		assert.EqualValues(t, 2, s.checkCount.Load(), "one call is admitted, and the next is blocked")
		assert.Equal(t, 199, q.CountBlocked(&s.scope))
	})
}

func TestNoCapacityIsLostOrExceededUnderCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Queue
		var shared semaphore
		var own [3]semaphore
		shared.freeCount.Store(4)
		for i := range own {
			own[i].freeCount.Store(2)
		}
		var workers sync.WaitGroup
		for seed := range uint64(30) {
			workers.Go(func() {
				rng := rand.New(rand.NewPCG(seed, 0))
				for range 50 {
					s, timeout := &own[rng.IntN(len(own))], []time.Duration{0, 1, 5, time.Hour}[rng.IntN(4)]
					ctx, cancel := context.WithTimeout(t.Context(), timeout)
					leases, decision := q.Admit(ctx, &Request{Start: time.Now()}, chain{s, &shared}, func(Decision) {})
					cancel()
					if decision.Action != Admit {
						assert.NotEqual(t, time.Hour, timeout, "a notification was lost")
						continue
					}
					assert.GreaterOrEqual(t, min(s.freeCount.Load(), shared.freeCount.Load()), int32(0))
					time.Sleep(time.Duration(rng.IntN(3)))
					leases[0].Release()
					leases[1].Release()
				}
			})
		}
		workers.Wait()
		assert.EqualValues(t, 4, shared.freeCount.Load())
		assert.Empty(t, q.lanes)
	})
}

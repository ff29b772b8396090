package admission

import (
	"container/heap"
	"context"
	"math"
	"slices"
	"sync"
	"time"
)

// Queue holds the waiting calls of one host, by priority and then by the start of the
// call. It has no goroutine. The zero Queue is empty.
type Queue struct {
	mu       sync.Mutex // guards the rest, the lanes and the waiters
	lanes    map[laneKey]*lane
	sequence uint64
	timer    *time.Timer // fires at the earliest RetryAt of any lane
}

// TryAdmit returns the leases for an attempt if all limiters admit it now. Otherwise it
// returns the decision that stopped it, which is Wait if [Queue.Admit] might do better.
func (q *Queue) TryAdmit(request *Request, chain Chain) (Leases, Decision) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	c := q.checkArrival(request, chain, now, false)
	return c.commit(request, now), c.decision
}

// Admit waits until all limiters admit an attempt or one rejects it. If ctx ends first,
// it returns the Wait that blocked the call. If the call has to wait, onWait is called first,
// without the queue's lock.
func (q *Queue) Admit(ctx context.Context, request *Request, chain Chain, onWait func(Decision)) (Leases, Decision) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	c := q.checkArrival(request, chain, now, true)
	if c.decision.Action != Wait || ctx.Err() != nil {
		return c.commit(request, now), c.decision
	}
	q.sequence++
	request.QueuedAt = now
	w := &waiter{request: request, chain: chain, sequence: q.sequence, timer: time.NewTimer(math.MaxInt64), done: make(chan struct{})}
	defer w.timer.Stop()
	q.apply(w, &c, now)
	q.dispatch(now) // a scope skips Notify until its first waiter is counted, so one may have been missed
	q.mu.Unlock()
	onWait(c.decision)
	q.mu.Lock()
	for w.lane != nil {
		q.mu.Unlock()
		select {
		case <-w.done:
		case <-w.timer.C:
		case <-ctx.Done():
		}
		q.mu.Lock()
		switch now = time.Now(); {
		case w.lane == nil:
			continue
		case ctx.Err() != nil:
			q.remove(w)
		default:
			q.dispatch(now) // an expiring call must not take capacity that is due to the head
			q.checkWaiter(w, now)
		}
		q.dispatch(now)
	}
	return w.leases, w.decision
}

// checkArrival checks a call that is not queued, after the waiters of its scopes have had
// any capacity that is free.
func (q *Queue) checkArrival(request *Request, chain Chain, now time.Time, applyExpiry bool) check {
	c := checkLimiters(request, chain, now, applyExpiry)
	if c.decision.Action != Admit {
		return c
	}
	hasCompetitors := false
	for _, scope := range c.key {
		if scope != nil && scope.Len() > 0 {
			q.markForCheck(scope)
			hasCompetitors = true
		}
	}
	if !hasCompetitors {
		return c
	}
	q.dispatch(now)
	return checkLimiters(request, chain, now, applyExpiry)
}

// dispatch checks the head of each lane that may have been unblocked, in the order of
// service, until all are blocked. The caller must hold q.mu.
func (q *Queue) dispatch(now time.Time) {
	var ready []*lane
	for _, l := range q.lanes {
		if l.needsCheck(now) {
			ready = append(ready, l)
		}
	}
	for len(ready) > 0 {
		w := slices.MinFunc(ready, func(a, b *lane) int { return compareWaiters(a.head(), b.head()) }).head()
		previous := w.lane
		q.checkWaiter(w, now)
		if w.lane != nil && w.lane != previous && !slices.Contains(ready, w.lane) {
			ready = append(ready, w.lane)
		}
		ready = slices.DeleteFunc(ready, func(l *lane) bool {
			isBlocked := w.lane == previous && l.key.contains(w.decision.Scope)
			if isBlocked {
				l.blocker = w.decision
			}
			return isBlocked || l.Len() == 0
		})
	}
	q.resetTimer(now)
}

func (q *Queue) checkWaiter(w *waiter, now time.Time) {
	if w.lane != nil {
		c := checkLimiters(w.request, w.chain, now, true)
		q.apply(w, &c, now)
	}
}

// apply ends the wait of w, or puts it in the lane of its scopes.
func (q *Queue) apply(w *waiter, c *check, now time.Time) {
	w.decision = c.decision
	if c.decision.Action != Wait {
		q.remove(w)
		w.leases = c.commit(w.request, now)
		close(w.done)
		return
	}
	if !w.decision.RetryAt.After(now) {
		w.decision.RetryAt = time.Time{}
	}
	if w.lane == nil || w.lane.key != c.key {
		q.remove(w)
		q.insert(w, c.key)
	}
	if !c.expiry.IsZero() && !c.expiry.Equal(w.expiry) {
		w.timer.Reset(c.expiry.Sub(now))
	}
	w.expiry = c.expiry
}

func (q *Queue) insert(w *waiter, key laneKey) {
	l := q.lanes[key]
	if l == nil {
		if q.lanes == nil {
			q.lanes = map[laneKey]*lane{}
		}
		l = newLane(key)
		q.lanes[key] = l
	}
	heap.Push(l, w)
	l.blocker = Decision{}
	q.countWaiter(key, 1)
}

func (q *Queue) remove(w *waiter) {
	l := w.lane
	if l == nil {
		return
	}
	heap.Remove(l, w.index)
	l.blocker = Decision{}
	q.countWaiter(l.key, -1)
	if l.Len() == 0 {
		delete(q.lanes, l.key)
	}
}

func (q *Queue) countWaiter(key laneKey, delta int32) {
	for _, scope := range key {
		if scope != nil {
			scope.queue.Store(q)
			scope.waiterCount.Add(delta)
		}
	}
}

func (q *Queue) resetTimer(now time.Time) {
	var next time.Time
	for _, l := range q.lanes {
		next = Earliest(next, l.blocker.RetryAt)
	}
	switch {
	case next.IsZero() && q.timer != nil:
		q.timer.Stop()
	case next.IsZero():
	case q.timer == nil:
		q.timer = time.AfterFunc(next.Sub(now), func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.dispatch(time.Now())
		})
	default:
		q.timer.Reset(next.Sub(now))
	}
}

func (q *Queue) markForCheck(scope *Scope) {
	for _, l := range q.lanes {
		if l.key.contains(scope) {
			l.blocker = Decision{}
		}
	}
}

func (q *Queue) notify(scopes []*Scope) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, scope := range scopes {
		q.markForCheck(scope)
	}
	q.dispatch(time.Now())
}

// RecheckAll checks every waiting call, in linear time. It must follow a change of policy.
func (q *Queue) RecheckAll() { q.recheck(nil) }

// recheck checks the calls in scope, or all calls if scope is nil.
func (q *Queue) recheck(scope *Scope) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var waiters []*waiter
	for _, l := range q.lanes {
		if scope == nil || l.key.contains(scope) {
			l.blocker = Decision{}
			waiters = append(waiters, l.waiters...)
		}
	}
	slices.SortFunc(waiters, compareWaiters)
	now := time.Now()
	for _, w := range waiters {
		q.checkWaiter(w, now)
	}
	q.dispatch(now)
}

// CountBlocked returns the number of calls that are waiting for one of scopes, and not
// for an earlier limiter.
func (q *Queue) CountBlocked(scopes ...*Scope) (count int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.lanes {
		if slices.Contains(scopes, l.blocker.Scope) {
			count += l.Len()
		}
	}
	return count
}

package admission

import (
	"cmp"
	"slices"
	"time"
)

// laneKey has the scope that each limiter has assigned to a call.
type laneKey [MaxLimiters]*Scope

func (k *laneKey) contains(scope *Scope) bool { return slices.Contains(k[:], scope) }

// lane holds the waiters that have the same scopes. It is a heap, and never empty.
type lane struct {
	key         laneKey
	waiters     []*waiter
	newestFirst bool

	// blocker is the decision that the head waits for. Its zero value marks the lane for a check.
	blocker Decision
}

func newLane(key laneKey) *lane {
	return &lane{key: key, newestFirst: slices.ContainsFunc(key[:], func(s *Scope) bool { return s != nil && s.NewestFirst })}
}

func (l *lane) head() *waiter { return l.waiters[0] }

func (l *lane) needsCheck(now time.Time) bool {
	return l.blocker.Action != Wait || !l.blocker.RetryAt.IsZero() && !l.blocker.RetryAt.After(now)
}

func (l *lane) Len() int           { return len(l.waiters) }
func (l *lane) Less(i, j int) bool { return compareWaiters(l.waiters[i], l.waiters[j]) < 0 }

func (l *lane) Swap(i, j int) {
	l.waiters[i], l.waiters[j] = l.waiters[j], l.waiters[i]
	l.waiters[i].index, l.waiters[j].index = i, j
}

func (l *lane) Push(element any) {
	w := element.(*waiter)
	w.lane, w.index = l, len(l.waiters)
	l.waiters = append(l.waiters, w)
}

func (l *lane) Pop() any {
	last := len(l.waiters) - 1
	l.waiters[last].lane = nil
	l.waiters = slices.Delete(l.waiters, last, last+1)
	return nil
}

// waiter is a queued call. The queue's lock guards it.
type waiter struct {
	request  *Request
	chain    Chain
	sequence uint64 // orders calls with the same Start

	lane  *lane // nil once the call has left the queue
	index int   // in lane.waiters

	expiry   time.Time
	timer    *time.Timer   // fires at expiry
	done     chan struct{} // closed when decision is final
	decision Decision
	leases   Leases
}

// compareWaiters is the order of service, within a lane and across lanes.
func compareWaiters(a, b *waiter) int {
	if order := cmp.Compare(b.request.Priority, a.request.Priority); order != 0 {
		return order
	}
	oldestFirst := cmp.Or(a.request.Start.Compare(b.request.Start), cmp.Compare(a.sequence, b.sequence))
	switch {
	case a.lane.newestFirst && b.lane.newestFirst:
		return cmp.Or(cmp.Compare(a.request.AttemptCount, b.request.AttemptCount), -oldestFirst)
	case a.lane.newestFirst:
		return 1
	case b.lane.newestFirst:
		return -1
	}
	return oldestFirst
}

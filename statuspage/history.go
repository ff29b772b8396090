package statuspage

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/table"
)

const (
	step      = 10 * time.Second
	stepCount = 30
	// recentWindow is how long after its last event a problem counts as present.
	recentWindow = time.Minute
	// A history takes about a kilobyte. Healthy circuits get the first maxHealthyHistories.
	maxHistories        = 10_000
	maxHealthyHistories = 1000
)

// result is what happened to an attempt, a call that got none, or an endpoint.
type result int

const (
	succeeded result = iota
	failed
	throttled
	rejected   // by the circuit
	overloaded // at the Limit
	avoided    // an address
	retired    // a connection, for a fault
	resultCount
)

// nonThrottlingStatuses are retried like a 429, but do not ask the caller to slow down.
var nonThrottlingStatuses = []int{http.StatusRequestTimeout, http.StatusConflict, http.StatusMisdirectedRequest, http.StatusTooEarly}

func classifyEvent(e *fusebox.Event) (_ result, ok bool) {
	switch e.Kind {
	case fusebox.EventAttempt:
		if e.Unhealthy {
			return failed, true
		}
		if e.Reason == fusebox.ReasonStatus {
			return throttled, !slices.Contains(nonThrottlingStatuses, e.StatusCode)
		}
		return succeeded, e.Reason == ""
	case fusebox.EventBodyBroken:
		return failed, e.Unhealthy
	case fusebox.EventRejection:
		if e.Reason == fusebox.ReasonOverloaded {
			return overloaded, true
		}
		return rejected, !e.Shadow
	case fusebox.EventAddressAvoided:
		return avoided, true
	case fusebox.EventConnectionRetired:
		return retired, e.Reason != fusebox.ReasonAge
	}
	return 0, false
}

// counts has a number for each result.
type counts [resultCount]uint32

// run is a series of one result, with no gap longer than lately.
type run struct{ since, last time.Time }

func (r run) isOngoing(now time.Time) bool { return now.Sub(r.last) < recentWindow }

// timeline is the last minutes of one circuit.
type timeline struct {
	steps           [stepCount]counts // oldest first
	end             time.Time         // of the last step
	runs            [resultCount]run
	throttledStatus int // of the last throttled attempt
}

// advance drops the steps that are too old by now.
func (t *timeline) advance(now time.Time) {
	if now.Before(t.end) {
		return
	}
	passed := now.Sub(t.end)/step + 1
	kept := copy(t.steps[:], t.steps[min(passed, stepCount):])
	clear(t.steps[kept:])
	t.end = t.end.Add(passed * step)
}

// sum adds up the steps that cover the last d.
func (t *timeline) sum(d time.Duration) (sum counts) {
	for _, c := range t.steps[max(stepCount-1-d/step, 0):] {
		for r, n := range c {
			sum[r] += n
		}
	}
	return sum
}

// hasNonSuccess reports whether anything but successes is on record.
func (t *timeline) hasNonSuccess() bool {
	sum := t.sum(stepCount * step)
	return sum != counts{succeeded: sum[succeeded]}
}

type history struct {
	mu       sync.Mutex // guards timeline
	timeline timeline

	lastProblemAt atomic.Int64 // in Unix seconds: the last result that was no success
}

func (h *history) add(r result, statusCode int, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timeline.advance(now)
	h.timeline.steps[stepCount-1][r]++
	s := &h.timeline.runs[r]
	if !s.isOngoing(now) {
		s.since = now
	}
	s.last = now
	if r == throttled {
		h.timeline.throttledStatus = statusCode
	}
	if r != succeeded {
		h.lastProblemAt.Store(now.Unix())
	}
}

func (h *history) read(now time.Time) timeline {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timeline.advance(now)
	return h.timeline
}

// EvictionRank lets a circuit with a problem evict a healthy one.
func (h *history) EvictionRank() table.Rank {
	if time.Since(time.Unix(h.lastProblemAt.Load(), 0)) < stepCount*step {
		return table.Pinned
	}
	return table.Idle
}

// histories records some healthy circuits too, so that a chart shows the time before a problem began.
type histories struct {
	table *table.Table[*history]
	added atomic.Int64
	start time.Time // steps count from here, so that all charts line up
}

func newHistories() *histories {
	return &histories{table: table.New[*history](maxHistories), start: time.Now()}
}

// keySize is enough for most keys to stay on the stack.
const keySize = 128

func (all *histories) add(e *fusebox.Event) {
	if r, ok := classifyEvent(e); ok {
		if h := all.getOrCreate(nameFromEvent(e), r != succeeded); h != nil {
			h.add(r, e.StatusCode, time.Now())
		}
	}
}

// getOrCreate returns a circuit's history, or nil if it is healthy and too many are recorded.
func (all *histories) getOrCreate(n name, hasProblem bool) *history {
	key := n.appendKey(make([]byte, 0, keySize))
	h, ok := all.table.Get(key)
	if !ok && (hasProblem || all.added.Load() < maxHealthyHistories) {
		all.added.Add(1)
		h, _ = all.table.Add(string(key), &history{timeline: timeline{end: all.start}})
	}
	return h
}

// lookUp returns the zero timeline for a circuit without a history.
func (all *histories) lookUp(n name, now time.Time) timeline {
	if h, ok := all.table.Get(n.appendKey(make([]byte, 0, keySize))); ok {
		return h.read(now)
	}
	return timeline{}
}

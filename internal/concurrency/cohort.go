package concurrency

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// A cohort has half as many attempts as are in flight, within these bounds.
const minCohortSize, maxCohortSize = 8, 64

// attempt is one that is sampled or limited.
type attempt struct {
	sentAt      time.Time
	concurrency int           // the attempts in flight when it was sent, itself included
	timeout     time.Duration // zero or less is none
	cohort      *cohort

	outcome outcome
	latency time.Duration

	previous, next *attempt // in an inFlightList
}

// cohort is a run of consecutively sent attempts. Grouping by completion instead would be biased,
// since fast responses arrive first.
type cohort struct {
	attempts   []*attempt
	size       int
	endedCount int
	generation int  // of the window, when the cohort began
	isDelayed  bool // the window made one of its calls wait
}

func newCohort(inFlightCount, generation int) *cohort {
	return &cohort{size: min(max(inFlightCount/2, minCohortSize), maxCohortSize), generation: generation}
}

// sample summarizes a cohort.
type sample struct {
	sentAt      time.Time     // of its first attempt
	concurrency float64       // mean
	latency     time.Duration // median
	timeout     time.Duration // of the attempt at the median
	// spread is the variance of the logarithm of one attempt's latency.
	spread float64
	count  int
	// hasSuccess is set if any attempt succeeded, and isMostlyLost if most failed or timed out.
	hasSuccess, isMostlyLost bool
	// failureRate is the fraction of the ended attempts that were rejected.
	failureRate float64
}

// summarize returns a sample once the median is known: when the faster half of a full cohort has
// ended, and the pending attempts are already older than those.
func (c *cohort) summarize(now time.Time) (s sample, ok bool) {
	if len(c.attempts) < c.size || 2*c.endedCount <= c.size {
		return s, false
	}
	attempts := slices.DeleteFunc(slices.Clone(c.attempts), func(a *attempt) bool { return a.outcome == ignored })
	if 2*len(attempts) < minCohortSize {
		return s, false
	}
	for _, a := range attempts {
		if a.outcome == pending {
			a.latency = now.Sub(a.sentAt)
		}
		if a.outcome == rejected {
			s.failureRate += 1 / float64(c.endedCount-(len(c.attempts)-len(attempts)))
		}
		s.concurrency += float64(a.concurrency) / float64(len(attempts))
	}
	slices.SortStableFunc(attempts, func(a, b *attempt) int { return cmp.Compare(a.latency, b.latency) })
	faster := attempts[:len(attempts)/2+1]
	s.latency, s.timeout = max(faster[len(faster)-1].latency, time.Microsecond), faster[len(faster)-1].timeout
	var squareSum float64
	for _, a := range faster {
		if a.outcome == pending {
			return s, false
		}
		s.hasSuccess, s.isMostlyLost = s.hasSuccess || a.outcome == succeeded, a.outcome != succeeded
		squareSum += math.Pow(logRatio(max(a.latency, time.Microsecond), s.latency), 2)
	}
	s.sentAt = c.attempts[0].sentAt
	s.spread, s.count = squareSum/float64(len(faster)-1), len(attempts)
	return s, true
}

func logRatio[T time.Duration | float64](a, b T) float64 { return math.Log(float64(a) / float64(b)) }

// variance returns that of the logarithm of the median, which for normal values is π/2 times that of the mean.
func (s *sample) variance() float64 { return math.Pi / 2 * s.spread / float64(max(s.count, 1)) }

// inFlightList holds attempts in the order in which they were sent.
type inFlightList struct {
	oldest, newest *attempt
	length         int
}

func (l *inFlightList) push(a *attempt) {
	a.previous, l.newest = l.newest, a
	if a.previous == nil {
		l.oldest = a
	} else {
		a.previous.next = a
	}
	l.length++
}

func (l *inFlightList) remove(a *attempt) {
	switch {
	case a.previous != nil:
		a.previous.next = a.next
	case l.oldest == a:
		l.oldest = a.next
	default:
		return
	}
	if a.next == nil {
		l.newest = a.previous
	} else {
		a.next.previous = a.previous
	}
	a.previous, a.next = nil, nil
	l.length--
}

package ratelimit

import (
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/stats"
)

const (
	// releaseTime is the time over which the calls that a pause has delayed are spread.
	releaseTime = 200 * time.Millisecond
	// busyWaiterCount is the number of waiting calls from which a scope counts as busy.
	busyWaiterCount = 3
	// For warmupPeriod, a new scope allows for the attempts that were sent before it existed.
	warmupPeriod = time.Second
	// For overflowTTL after a call was sent out of turn, as a test or because it could not wait,
	// rejections are expected.
	overflowTTL = 2 * time.Second
)

// counter mirrors a limit that the host announces.
type counter interface {
	// nextSendAt returns when a call with aheadCount others ahead of it may be sent.
	nextSendAt(aheadCount int, now time.Time) time.Time
	recordSend(now time.Time)
	// recordEnd is called once for each send, and then recordReport if the response has the counter.
	recordEnd(attempt *lease)
	recordReport(report classify.RateLimit, attempt *lease, now time.Time)
	rate() float64
}

// scope is one limit of one credential. table.mu guards it.
type scope struct {
	name              limitName
	credential        uint32
	matcher           fingerprint.Matcher
	queue             admission.Scope
	isAlwaysAnnounced bool // successful responses have the counter too

	pausedAt, pausedUntil time.Time
	counter               counter // nil unless the host counts requests
	adaptive              adaptiveLimiter
	// expectsRejection is set if nothing suggests that the host will accept a call soon. Then only
	// calls with WaitOut wait for the adaptive limiter.
	expectsRejection bool

	verification
	lastReading, peak reading                  // peak is the latest with the most remaining
	lastOutlier       *fingerprint.Fingerprint // of the latest request whose counter contradicted the scope's
	// Until hasTenantsUntil, the scope is taken to hold several tenants that no fingerprint tells
	// apart. It then delays only retries, and calls that a rejection would fail.
	hasTenantsUntil time.Time

	hasPausedBusyQueue bool
	hasAnnouncedWait   bool      // in its latest rejection
	needsRecheck       bool      // a change may end waits anywhere in the queue
	unblockedAt        time.Time // the end of the latest long block, whatever its cause
	inFlightCount      float64
	coldStartCount     *atomic.Int32 // the Limiter's

	createdAt, lastReportAt, lastAcceptedAt, lastOverflowAt time.Time
}

// activeCounter returns nil for a counter that the host does not enforce.
func (s *scope) activeCounter() counter {
	if s.enforcement == refuted {
		return nil
	}
	return s.counter
}

// blockedUntil returns the time before which the host has said that it accepts nothing.
func (s *scope) blockedUntil(now time.Time) time.Time {
	if c := s.activeCounter(); c != nil {
		return latest(s.pausedUntil, c.nextSendAt(0, now))
	}
	return s.pausedUntil
}

// takeRecheck reports whether all waiting calls must be checked again, as when the scope is
// blocked for longer than some can wait.
func (s *scope) takeRecheck(now time.Time) bool {
	until := s.blockedUntil(now)
	needsRecheck := s.needsRecheck || until.Sub(latest(s.unblockedAt, now)) > maxRoundingError
	if until.Sub(now) > releaseTime {
		s.unblockedAt = until
	}
	s.needsRecheck = false
	return needsRecheck
}

func (s *scope) nextSendAt(r *admission.Request, aheadCount int, now time.Time) time.Time {
	next := s.pausedUntil
	if !s.expectsRejection || !r.WaitOutUntil.IsZero() {
		next = latest(next, s.adaptive.nextSendAt())
	}
	if c := s.activeCounter(); c != nil {
		next = latest(next, c.nextSendAt(aheadCount, now))
		if warmAt := s.createdAt.Add(warmupPeriod); now.Before(warmAt) {
			next = latest(next, earliest(c.nextSendAt(aheadCount+int(s.coldStartCount.Load()), now), warmAt))
		}
	}
	return next
}

// nextReleaseAt spreads the calls that a block has delayed over releaseTime.
func (s *scope) nextReleaseAt() time.Time {
	last, releaseEnd := s.adaptive.lastSendAt, s.unblockedAt.Add(releaseTime)
	if s.queue.Len() == 0 || last.Before(s.unblockedAt) || !last.Before(releaseEnd) {
		return time.Time{}
	}
	return last.Add(releaseEnd.Sub(last) / time.Duration(s.queue.Len()+busyWaiterCount))
}

// pauseEnd is at least now while every response has been a rejection with Retry-After. MaxRetryAfter
// then bounds the whole series, and not each short wait.
func (s *scope) pauseEnd(now time.Time) time.Time {
	if s.hasAnnouncedWait {
		return latest(s.pausedUntil, now)
	}
	return s.pausedUntil
}

// isWaitUseless reports whether the call is known to be unable to wait long enough.
func (s *scope) isWaitUseless(r *admission.Request, expiry, now time.Time) bool {
	isTooLate := func(t time.Time) bool { return !expiry.IsZero() && t.After(expiry) }
	if !r.IsQueued() && (s.queue.Len() >= maxWaiterCount || isTooLate(s.nextSendAt(r, s.queue.Len(), now))) {
		return true
	}
	pauseStart, blockedUntil := latest(r.WaitStart(now), s.lastAcceptedAt), s.blockedUntil(now)
	blockedUntil = latest(blockedUntil, s.pauseEnd(now))
	return s.pausedUntil.Sub(pauseStart) > r.MaxPause || blockedUntil.Sub(pauseStart) > r.MaxPause+maxRoundingError || isTooLate(blockedUntil)
}

func (s *scope) acquire(r *admission.Request, now time.Time) *lease {
	due := s.nextSendAt(r, 0, now)
	attempt := &lease{
		scope: s, counter: s.counter, request: *r.Fingerprint(), baseline: s.lastReading, sentAt: now,
		inFlightCount: s.inFlightCount, isGranted: !due.After(now), isRetry: r.AttemptCount > 0,
	}
	sendAt := now
	if r.IsQueued() {
		attempt.terms.Paused = max(earliest(s.pauseEnd(now), now).Sub(latest(r.QueuedAt, s.lastAcceptedAt)), 0)
		sendAt = earliest(latest(due, now.Add(-stats.MaxTimerLag)), now)
	}
	if !attempt.isGranted {
		testAt, canTest := s.nextTestAt(r, now)
		attempt.isTest, s.lastOverflowAt = canTest && !testAt.After(now), now
	}
	if attempt.isTest {
		s.testInFlightCount++
	}
	if attempt.isGranted && s.adaptive.lastSendAt.Before(s.pausedUntil) && s.queue.Len()+1 >= busyWaiterCount {
		s.hasPausedBusyQueue = true
	}
	attempt.sequence = s.adaptive.recordSend(sendAt)
	if s.counter != nil {
		s.counter.recordSend(now)
	}
	s.inFlightCount++
	return attempt
}

func (s *scope) finishAttempt(attempt *lease, isAccepted bool, now time.Time) {
	s.inFlightCount--
	if attempt.counter != nil {
		attempt.counter.recordEnd(attempt)
	}
	if attempt.isTest {
		s.testInFlightCount--
	}
	if !isAccepted {
		return
	}
	s.expectsRejection, s.hasAnnouncedWait, s.lastAcceptedAt = false, false, now
	if !attempt.isGranted && s.wasSentInPause(attempt) {
		s.pausedUntil = time.Time{}
		if s.sharing == unverified {
			s.sharing = refuted
		}
	}
}

func (s *scope) pause(now time.Time, duration time.Duration) {
	s.pausedAt, s.pausedUntil = now, latest(s.pausedUntil, now.Add(duration))
}

func (s *scope) recordReport(report classify.RateLimit, attempt *lease, now time.Time) {
	s.lastReportAt = now
	if report.IsThrottled {
		s.hasAnnouncedWait = report.Wait > 0
	}
	// While calls sent out of turn are taking the capacity, a rejection says nothing about the counter.
	isOverflowing := now.Sub(s.lastOverflowAt) <= overflowTTL
	if isOverflowing && report.IsExhausted() {
		attempt.isGranted = false
	}
	s.verify(report, attempt)
	if report.Kind != 0 {
		s.chooseCounter(report, attempt, now)
		s.isAlwaysAnnounced = s.isAlwaysAnnounced || !report.IsThrottled
		s.lastReading = newReading(report, attempt, now)
		if report.Remaining >= s.peak.remaining {
			s.peak = s.lastReading
		}
		if !s.isWindow() && report.Limit == 0 {
			report.Limit = s.peak.remaining + 1
		}
		s.counter.recordReport(report, attempt, now)
	}
	// The adaptive limiter is for the rejections that the counter could not have prevented.
	if report.IsThrottled && (!report.IsExhausted() || attempt.isGranted) {
		s.adaptive.recordRejection(attempt, isOverflowing, now)
	}
	// A host that rejects at random would keep a busy scope paused forever. So after one pause has
	// delayed a busy queue, a single rejection delays only its own call.
	// Under CUBIC a wait of one second is not shared, since it is mostly rounding.
	isShared := !s.hasPausedBusyQueue && s.sharing != refuted || s.adaptive.isConfident() && report.Wait != time.Second
	if report.Wait > 0 && (!report.IsThrottled || isShared) {
		s.pause(now, report.Wait)
	}
}

func (s *scope) isAdaptive() bool { return s.adaptive.cubic != nil && !s.expectsRejection }

func (s *scope) isPacing(now time.Time) bool {
	return s.isAdaptive() || s.blockedUntil(now).After(now)
}

// rate returns the calls a second, or zero if there is no rate.
func (s *scope) rate() float64 {
	switch {
	case s.isAdaptive():
		return s.adaptive.cubic.maxRate
	case s.activeCounter() != nil:
		return s.counter.rate()
	}
	return 0
}

// lastUsedAt is in the future for a scope that is delaying calls, or would.
func (s *scope) lastUsedAt(now time.Time) time.Time {
	if s.queue.Len() > 0 {
		return now.Add(maxPause)
	}
	return latest(s.lastReportAt, s.blockedUntil(now))
}

func (s *scope) hasExpired(now time.Time) bool {
	return now.Sub(s.lastReportAt) > scopeTTL && now.Sub(s.lastUsedAt(now)) > scopeTTL
}

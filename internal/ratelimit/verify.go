package ratelimit

import (
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
)

const (
	// An exhausted counter is ignored after maxAcceptedTestCount tests were accepted, and none
	// rejected. Each that is accepted allows one more in flight, as in TCP's slow start.
	maxAcceptedTestCount = 7
	// A window's reset can seem to grow as the next begins. After bucketResetGrowthCount times it is a bucket's.
	bucketResetGrowthCount = 3
	// After quietTime without a response, closed-loop callers are all waiting, so a new call is another's.
	quietTime = 100 * time.Millisecond
)

// hypothesis is the state of something that was inferred about a scope.
type hypothesis uint8

const (
	unverified hypothesis = iota
	confirmed
	refuted
)

// verification has what requests have shown about a scope. A test is a request that is sent
// although the scope would delay it.
type verification struct {
	// enforcement is the hypothesis that the host rejects requests once its counter is exhausted.
	enforcement       hypothesis
	acceptedTestCount uint8
	resetGrowthCount  uint8
	// sharing is the hypothesis that one call's rejection also applies to others. They may be those
	// of another tenant that no fingerprint shows, such as one named in the body.
	sharing           hypothesis
	testInFlightCount int32
}

// nextTestAt returns when r, which the scope would delay, may be sent as a test, if it may.
func (s *scope) nextTestAt(r *admission.Request, now time.Time) (testAt time.Time, ok bool) {
	switch last := &s.lastReading; {
	case r.AttemptCount > 0 || r.IsHedge || r.HasStandby:
		return now, false
	case s.hasTenantsUntil.After(now):
		return now, !r.IsLastAttempt
	case s.testInFlightCount > 0 && (s.enforcement != unverified || s.testInFlightCount > int32(s.acceptedTestCount)):
		return now, false
	case s.counter == nil:
		return now, s.sharing == unverified && s.pausedUntil.After(now)
	case r.IsLastAttempt:
		return now, false
	case s.enforcement == confirmed:
		isOtherCaller := !r.IsQueued() && s.queue.Len() > 0 && now.Sub(s.lastReportAt) > quietTime
		return now, s.sharing == unverified && isOtherCaller && s.blockedUntil(now).Sub(now) > maxRoundingError
	case last.remaining >= 1 && s.inFlightCount > 0 || s.pausedUntil.After(now):
		return now, false
	case s.isWindow() && last.limit > 0:
		// By then a bucket under the same header names would have gained a token.
		return last.readAt.Add(time.Duration(float64(last.reset) / last.limit)), true
	}
	return now, true
}

func (s *scope) isWindow() bool {
	_, isWindow := s.counter.(*fixedWindow)
	return isWindow
}

// wasSentInPause reports whether the scope was paused when the attempt was sent.
func (s *scope) wasSentInPause(attempt *lease) bool {
	return !attempt.sentAt.Before(s.pausedAt) && attempt.sentAt.Before(s.pausedUntil)
}

// verify updates the hypotheses from a report, before the counter and the pause use it.
func (s *scope) verify(report classify.RateLimit, attempt *lease) {
	baseline := &attempt.baseline
	switch {
	case report.IsThrottled:
		isSharingTest := s.counter == nil && !attempt.isRetry && s.wasSentInPause(attempt) || attempt.isTest && s.enforcement == confirmed
		if s.sharing == unverified && isSharingTest {
			s.sharing = confirmed
		}
		s.enforcement = confirmed
	case !report.IsExhausted():
	case attempt.isTest && s.enforcement == unverified:
		s.acceptedTestCount++
		if s.acceptedTestCount >= maxAcceptedTestCount {
			s.enforcement = refuted
		}
	case baseline.isExhausted() && report.Limit != 1:
		// A counter that was never above zero counts nothing. Nor does one that is still at zero as
		// a new window begins, since only a sliding window refills one request at a time.
		isConstant := s.peak.remaining == 0 && s.enforcement == unverified
		isFirstOfWindow := attempt.inFlightCount == 0 && !attempt.sentAt.Before(baseline.readAt.Add(baseline.reset))
		isStale := s.peak.remaining > 0 && isFirstOfWindow && report.Reset > max(s.peak.reset-time.Second, time.Second)
		if isConstant || isStale {
			s.enforcement = refuted
		}
	}
}

// chooseCounter picks the model that fits the host. Hosts use the same header names for both.
func (s *scope) chooseCounter(report classify.RateLimit, attempt *lease, now time.Time) {
	switch c := s.counter.(type) {
	case nil:
		s.counter = new(fixedWindow)
		if report.Kind == classify.Bucket {
			s.counter = new(bucketMirror)
		}
	case *bucketMirror:
		// A bucket that accepts a request only when it is full is a window. A wait of one second may be rounding.
		isWaitUntilFull := report.Wait > report.Reset-report.Reset/10 && report.Wait != time.Second
		if report.Kind == classify.Bucket && report.IsThrottled && report.IsExhausted() && isWaitUntilFull {
			s.counter = new(fixedWindow)
		}
	case *fixedWindow:
		// As a window empties its reset draws nearer, while that of a bucket recedes. And a window
		// accepts nothing between its exhaustion and its end.
		if s.lastReading.isContinuedBy(report, now) && report.Reset > c.period+time.Second/2 {
			s.resetGrowthCount++
		}
		isAcceptedEarly := !report.IsThrottled && attempt.baseline.isExhausted() && attempt.baseline.isCurrentAt(now)
		if s.resetGrowthCount >= bucketResetGrowthCount || isAcceptedEarly {
			s.resetGrowthCount = 0
			s.counter = new(bucketMirror)
		}
	}
}

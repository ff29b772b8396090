package ratelimit

import (
	"net/http"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// lease records how an attempt was sent. scope is nil if no limit was known at that time.
type lease struct {
	limiter  *Limiter
	scope    *scope
	counter  counter // the scope's, when the attempt was sent
	request  fingerprint.Fingerprint
	baseline reading // the scope's latest, when the attempt was sent
	sentAt   time.Time

	sequence      int64   // in the scope, from 1
	inFlightCount float64 // of other attempts, when it was sent
	isGranted     bool    // the scope allowed it, so its wait did not expire
	isTest        bool    // see verify.go
	isRetry       bool
	isColdStart   bool // it is part of coldStartCount
	isFinished    bool
	terms         RetryTerms
}

// RetryTerms says how a throttled attempt bears on its retry.
type RetryTerms struct {
	// IsPaced is set if a retry would wait for the limit or for as long as the host asks, and so add no load.
	IsPaced bool
	// WasProbe is set if the attempt tested the limit on behalf of other calls.
	WasProbe bool
	// Paused is how long the attempt had waited for a pause.
	Paused time.Duration
}

// RetryTerms returns those of an attempt, after its lease has recorded result.
func (l *Limiter) RetryTerms(attemptLease admission.Lease, result *classify.Result) RetryTerms {
	if !result.Verdict.Throttled {
		return RetryTerms{}
	}
	if scoped, ok := attemptLease.(*lease); ok {
		return scoped.terms
	}
	t := l.lockTable()
	defer t.mu.Unlock()
	s := t.findScope(new(fingerprint.FromRequest(result.Request)), result.EndedAt)
	return RetryTerms{IsPaced: result.Verdict.RetryAfter > 0 || s != nil && s.isPacing(result.EndedAt)}
}

func (l *lease) RecordResult(result classify.Result) { l.limiter.recordResult(l, &result) }

func (l *lease) Release() {
	if !l.isFinished {
		l.limiter.recordResult(l, &classify.Result{})
	}
}

// latency returns the time since the attempt was sent.
func (l *lease) latency(now time.Time) time.Duration { return now.Sub(l.sentAt) }

type unlimitedLease struct{ limiter *Limiter }

func (unlimitedLease) Release() {}

func (l unlimitedLease) RecordResult(result classify.Result) {
	l.limiter.countAccepted(&result)
	if mentionsLimit(&result) {
		l.limiter.recordUnscoped(&result, false)
	}
}

type coldStartLease struct{ unlimitedLease }

func (l coldStartLease) Release() { l.limiter.coldStartCount.Add(-1) }

func (l coldStartLease) RecordResult(result classify.Result) {
	l.limiter.countAccepted(&result)
	if mentionsLimit(&result) {
		l.limiter.recordUnscoped(&result, true)
	}
}

func mentionsLimit(result *classify.Result) bool {
	return result.Verdict.Throttled || result.Response != nil && classify.HasRateLimitHeaders(result.Response.Header)
}

func (l *Limiter) countAccepted(result *classify.Result) (isAccepted bool) {
	isAccepted = result.Response != nil && !result.Verdict.Throttled
	if isAccepted && l.acceptedCount.Load() < maxAcceptedCount {
		l.acceptedCount.Add(1)
	}
	return isAccepted
}

func (l *Limiter) recordUnscoped(result *classify.Result, isColdStart bool) {
	l.recordResult(&lease{request: fingerprint.FromRequest(result.Request), sentAt: result.SentAt, isRetry: result.IsRetry, isColdStart: isColdStart}, result)
}

func (l *Limiter) recordResult(attempt *lease, result *classify.Result) {
	attempt.isFinished = true
	now := time.Now()
	var report classify.RateLimit
	if mentionsLimit(result) {
		report = classify.ReadRateLimit(result, now)
		report.Wait, report.Reset = min(report.Wait, maxPause), min(report.Reset, maxPause)
	}

	t := l.lockTable()
	if attempt.isColdStart {
		// The attempt ends under the same lock as its report, or other calls would spend the
		// credit that it has used. Release comes later, and decrements the count for good.
		l.coldStartCount.Add(-1)
		defer l.coldStartCount.Add(1)
	}
	var changed []*scope
	if s := attempt.scope; s != nil {
		isAccepted := l.countAccepted(result)
		s.finishAttempt(attempt, isAccepted, now)
		changed = append(changed, s)
		// A response without the counter that its scope's responses carry is not subject to it.
		if s.isAlwaysAnnounced && isAccepted && report == (classify.RateLimit{}) &&
			result.Response.StatusCode < http.StatusMultipleChoices && !classify.IsCached(result.Response) {
			t.assignScope(limitName{isExempt: true}, attempt, report, now).lastReportAt = now
		}
	}
	if report != (classify.RateLimit{}) {
		changed = append(changed, l.applyReport(t, attempt, report, now)...)
	}
	rechecks := make([]bool, len(changed))
	for i, s := range changed {
		rechecks[i] = s.takeRecheck(now)
	}
	t.mu.Unlock()

	for i, s := range changed {
		if rechecks[i] {
			s.queue.RecheckAll()
		} else {
			s.queue.Notify()
		}
	}
}

// applyReport returns the scopes that it has changed. The caller must hold t.mu.
func (l *Limiter) applyReport(t *table, attempt *lease, report classify.RateLimit, now time.Time) []*scope {
	if report.IsGlobal {
		report.Kind = 0 // its counter is that of one route
	}
	s, own := t.assignScope(newLimitName(report), attempt, report, now), attempt
	if s != attempt.scope {
		attempt = &lease{request: attempt.request, sentAt: attempt.sentAt, isRetry: attempt.isRetry}
	}
	s.coldStartCount = &l.coldStartCount
	s.recordReport(report, attempt, now)
	if !report.IsThrottled {
		return []*scope{s}
	}
	s.expectsRejection = l.expectsRejection(s, now)
	t.rejectionCount++
	t.markThrottled(now, s.blockedUntil(now))
	isSearchProbe := attempt.isGranted && l.acceptedCount.Load() > 0 && s.adaptive.cubic != nil && s.queue.Len() > 0
	own.terms = RetryTerms{IsPaced: report.Wait > 0 || s.isPacing(now), WasProbe: own.isTest || isSearchProbe, Paused: own.terms.Paused}
	if !report.IsGlobal {
		return []*scope{s}
	}
	s.matcher.AddWildcards(fingerprint.Route | fingerprint.Access)
	all := t.scopes[attempt.request.Credential()]
	for _, other := range all {
		other.pause(now, report.Wait)
		other.sharing, other.enforcement = confirmed, confirmed
	}
	return slices.Clone(all)
}

// expectsRejection follows a rejection in s.
func (l *Limiter) expectsRejection(s *scope, now time.Time) bool {
	acceptedCount := l.acceptedCount.Load()
	if acceptedCount == 0 {
		return l.coldStartCount.Load() == 0 && s.inFlightCount == 0
	}
	return s.adaptive.blockedTime(now) > min(time.Duration(acceptedCount)*blockedTimePerAccepted, maxBlockedTime)
}

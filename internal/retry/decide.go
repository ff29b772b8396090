package retry

import (
	"cmp"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
)

// retryDecision says whether, where and when the next attempt is made.
type retryDecision struct {
	isRetry bool
	// stopReason is set without isRetry if a retry was worth making.
	stopReason classify.Reason

	originIndex int
	delay       time.Duration
	// terms is nil for a first attempt at that origin, which needs no delay and no budget.
	terms *retryTerms
}

// retryTerms is what an origin's last result says about the next attempt there.
type retryTerms struct {
	notBefore  time.Time
	retryAfter time.Duration // that the host asked for
	reason     classify.Reason
	usesBudget bool
}

// scheduleRetry reports whether another attempt follows, and waits until it is due.
func (c *call) scheduleRetry() bool {
	if c.last.verdict.Reason == "" || c.last.verdict.ByCaller {
		return false
	}
	decision := c.decideRetry()
	if !decision.isRetry {
		if decision.stopReason != "" {
			c.stopReason = decision.stopReason
			c.emit(&event.Event{Kind: event.RetryWithheld, Reason: c.stopReason})
		}
		return false
	}
	c.moveTo(decision.originIndex, c.last.verdict.Reason)
	c.origins.isPinned = decision.terms == nil && decision.originIndex == 0
	delay := decision.delay
	if terms := decision.terms; terms != nil {
		if terms.retryAfter > 0 {
			extra, done := c.origins.current().circuit.SpreadRetryAfter(terms.retryAfter)
			defer done()
			extra = min(extra, c.remainingPause()-terms.retryAfter, c.remainingWait()-delay, (c.timeUntilDeadline()-delay)/attemptShareDivisor)
			c.waits.paused += min(terms.retryAfter, delay) + extra
			delay += extra
		}
		c.emit(&event.Event{Kind: event.Retry, Reason: terms.reason, Duration: delay})
	}
	c.keepLastResponse()
	c.sleep(delay)
	return true
}

// decideRetry follows a failed attempt. In order of preference, the next attempt goes to an
// origin that the call has not tried, to the one whose retry is due first, or to the requested
// host once it recovers. A retry that it returns has been paid for.
func (c *call) decideRetry() retryDecision {
	c.firstWaitAt()
	c.origins.isPinned = false
	current := c.origins.current()
	current.terms = c.accountForFailure(current)
	retriable := c.origins.listRetriable(c.scope)

	var stopReason classify.Reason
	switch {
	case c.remainingAttempts() <= 0:
		stopReason = classify.ReasonAttempts
	case c.scope == classify.Nowhere:
		stopReason = classify.ReasonUnsafe
	case !c.body.Replayable():
		stopReason = classify.ReasonReplay
	default:
		index, action := c.findUntriedOrigin()
		if action == admission.Admit || action == admission.Wait && c.remainingAttempts() == 1 {
			return retryDecision{isRetry: true, originIndex: index}
		}
		for _, i := range retriable {
			delay, reason := c.checkRetry(i)
			if reason == "" {
				return retryDecision{isRetry: true, originIndex: i, delay: delay, terms: c.origins.get(i).terms}
			}
			stopReason = cmp.Or(stopReason, reason)
		}
		if action == admission.Wait {
			return retryDecision{isRetry: true, originIndex: index}
		}
	}
	if len(retriable) == 0 {
		return retryDecision{}
	}
	return retryDecision{stopReason: stopReason}
}

// findUntriedOrigin returns one that admits the call now, or else the requested host if the
// call can wait for it, as it would have without standbys.
func (c *call) findUntriedOrigin() (index int, action admission.Action) {
	// Another origin can also cure errors that a retry cannot, such as a bad certificate.
	verdict := &c.last.verdict
	isCurable := verdict.Retry || verdict.Unhealthy && c.last.err != nil
	action = admission.Reject
	if !isCurable || c.origins.standbys == nil || c.ctx.Err() != nil {
		return 0, action
	}
	for _, i := range c.origins.listUntried(c.scope) {
		switch result := c.origins.get(i).circuit.CheckAdmission(c.newAdmissionRequest(i)); {
		case result == admission.Admit:
			return i, result
		case i == 0:
			action = result
		}
	}
	return 0, action
}

// checkRetry returns the delay before a retry at an origin and pays for it, or returns the
// reason against it. No wait begins that is known to be useless.
func (c *call) checkRetry(index int) (time.Duration, classify.Reason) {
	o := c.origins.get(index)
	delay := max(time.Until(o.terms.notBefore), 0)
	switch {
	case o.terms.retryAfter > c.remainingPause():
		return 0, classify.ReasonRetryAfter
	case delay > c.remainingWait():
		return 0, classify.ReasonMaxWait
	case delay >= c.timeUntilDeadline()-o.circuit.Breaker.TypicalLatency():
		return 0, classify.ReasonDeadline
	case o.circuit.WillReject(c.newAdmissionRequest(index), time.Now().Add(delay)):
		return 0, classify.ReasonOpen
	case o.terms.usesBudget && !o.circuit.TryPayForRetry():
		return 0, classify.ReasonBudget
	}
	return delay, ""
}

// Uncounted attempts can go on for long, so whatever the Backoff, the delay before one is at
// least a fraction of the call's age.
const (
	uncountedDelayDivisor = 8
	minUncountedDelay     = 10 * time.Millisecond
	maxUncountedDelay     = 10 * time.Second
)

// accountForFailure decides whether the last attempt counts towards MaxAttempts, and returns the
// terms of a retry at its origin, or nil if none is worth making.
func (c *call) accountForFailure(o *origin) *retryTerms {
	verdict, rateLimit, now := &c.last.verdict, c.last.permit.RetryTerms(), time.Now()
	c.waits.paused += rateLimit.Paused
	isUnreachable := verdict.Reason == classify.ReasonConnect
	// An unreachable standby must not use up the attempts of the requested host.
	isDeadStandby := isUnreachable && o.url != nil && c.origins.primary.terms != nil
	var restartTime time.Duration

	isUncounted := true
	switch {
	case isDeadStandby && c.policy.HasDefaultAttempts, c.isWaitingOut():
	case rateLimit.WasProbe && c.policy.HasDefaultAttempts:
		// The queue sends its oldest call as the probe, which would exhaust that call's attempts.
	case isUnreachable && c.remainingRestartTime(o) > 0:
		restartTime = c.remainingRestartTime(o)
		c.restartAttemptCount++
	case isUnreachable: // it was no restart after all
		c.uncountedAttemptCount -= c.restartAttemptCount
		c.restartAttemptCount, isUncounted = 0, false
	default:
		isUncounted = false
	}
	if isUncounted {
		c.uncountedAttemptCount++
	}
	if !verdict.Retry || isDeadStandby && o.attemptCount > 1 {
		return nil
	}

	delay := c.policy.Backoff.Delay(o.attemptCount)
	if isUncounted && c.attemptCount >= c.policy.MaxAttempts {
		delay = max(delay, min(max(now.Sub(c.firstWaitAt())/uncountedDelayDivisor, minUncountedDelay), maxUncountedDelay))
	}
	if restartTime > 0 {
		delay = min(delay, restartTime)
	}
	isOtherEndpoint := c.last.permit.IsEndpointFault()
	if isOtherEndpoint && delay > c.remainingWait() {
		delay = 0 // the backoff protects a backend that this retry does not go to
	}
	return &retryTerms{
		notBefore: now.Add(max(delay, verdict.RetryAfter, 0)), retryAfter: verdict.RetryAfter, reason: verdict.Reason,
		usesBudget: !isUncounted && !rateLimit.IsPaced && !isOtherEndpoint,
	}
}

func (c *call) mayExceedMaxAttempts() bool {
	return !classify.NoRetry(c.ctx) && !c.policy.Shadow && c.remainingWait() > 0
}

// isWaitingOut reports whether Policy.WaitOut keeps attempts from counting.
func (c *call) isWaitingOut() bool {
	return c.remainingWaitOut() > 0 && c.options.MaxAttempts == 0 && c.mayExceedMaxAttempts()
}

// remainingRestartTime returns for how much longer failures to connect to an origin are taken
// for a restart. Such attempts send nothing, so by default they do not count.
func (c *call) remainingRestartTime(o *origin) time.Duration {
	downSince := o.circuit.DownSince()
	if downSince.IsZero() || !c.policy.HasDefaultAttempts || !c.policy.Breaker.HasDefaultWaits() || !c.mayExceedMaxAttempts() ||
		attempt.Mocked(c.client.Base) { // a mock that refuses will go on refusing
		return 0
	}
	return circuit.MaxRestartTime(c.isInteractive()) - time.Since(downSince)
}

func (c *call) remainingAttempts() int {
	if classify.NoRetry(c.ctx) {
		return 1 - c.attemptCount
	}
	return c.policy.MaxAttempts + c.uncountedAttemptCount - c.attemptCount
}

// keepLastResponse buffers the last response in case no better one comes, and frees its
// connection and its concurrency slot.
func (c *call) keepLastResponse() {
	c.last.resp = attempt.Keep(c.last.resp)
	c.last.permit.Release()
}

package retry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/wait"
)

const (
	// One part in attemptShareDivisor of a deadline is reserved for the attempt that follows a wait.
	attemptShareDivisor = 4
	// maxPauseWithDeadline replaces the default MaxRetryAfter for a call with a deadline, since many
	// rate limits are per minute.
	maxPauseWithDeadline = time.Minute
	// unlimitedPause keeps sums of times from overflowing.
	unlimitedPause = 365 * 24 * time.Hour
)

// waits accounts for the time that a call spends unsent.
type waits struct {
	firstAt time.Time // when it first had to wait, or zero
	total   time.Duration
	paused  time.Duration   // the part of it that a host asked for
	reason  classify.Reason // of the wait in progress, or of the one that ctx ended
}

func (c *call) firstWaitAt() time.Time {
	if c.waits.firstAt.IsZero() {
		c.waits.firstAt = time.Now()
	}
	return c.waits.firstAt
}

// recordWait adds the time since start.
func (c *call) recordWait(start time.Time, reason classify.Reason) {
	c.waits.total += time.Since(start)
	c.waits.reason = reason
}

func (c *call) sleep(delay time.Duration) {
	if delay > 0 {
		defer c.recordWait(time.Now(), reasonBackoff)
		wait.For(c.ctx, delay, nil)
	}
}

func (c *call) timeUntilDeadline() time.Duration {
	if deadline, ok := c.ctx.Deadline(); ok {
		return time.Until(deadline)
	}
	return wait.Forever
}

// remainingWait returns what is left of Policy.MaxWait.
func (c *call) remainingWait() time.Duration {
	if c.policy.MaxWait == 0 {
		return wait.Forever
	}
	return max(c.policy.MaxWait-c.waits.total, 0)
}

// remainingWaitOut returns what is left of Policy.WaitOut, within Policy.MaxWait.
func (c *call) remainingWaitOut() time.Duration {
	if c.policy.WaitOut <= 0 {
		return 0
	}
	return max(min(c.policy.WaitOut-time.Since(c.firstWaitAt()), c.remainingWait()), 0)
}

// remainingPause returns for how much longer the call waits because a host asks it to.
func (c *call) remainingPause() time.Duration {
	limit := c.policy.MaxRetryAfter
	if _, ok := c.ctx.Deadline(); ok && c.policy.HasDefaultRetryAfter {
		limit = maxPauseWithDeadline
	} else if limit < 0 {
		limit = unlimitedPause
	}
	return min(max(limit-c.waits.paused, c.remainingWaitOut(), 0), unlimitedPause)
}

// isInteractive reports whether the call serves an inbound request. A handler that starts
// background work detaches it with context.WithoutCancel.
func (c *call) isInteractive() bool {
	return c.ctx.Done() != nil && c.ctx.Value(http.ServerContextKey) != nil
}

// newAdmissionRequest describes the next attempt at an origin.
func (c *call) newAdmissionRequest(index int) *admission.Request {
	o, now := c.origins.get(index), time.Now()
	// A write that finds the port closed has not been sent, and can be retried.
	isUnreachable := o.circuit.IsUnreachable()
	r := &admission.Request{
		HTTP: c.req, Priority: c.options.Priority, Start: c.start, FirstWaitAt: cmp.Or(c.waits.firstAt, now), MaxPause: c.remainingPause(),
		AttemptCount: c.attemptCount, FailureCount: c.failureCountAt(o), IsReplacement: c.isReplacement, IsInteractive: c.isInteractive(),
		IsLastAttempt: classify.Final(c.req, o.circuit.Policy().Resend) && !isUnreachable ||
			c.remainingAttempts() <= 1 && !c.isWaitingOut() && (!isUnreachable || c.remainingRestartTime(o) <= 0),
		HasStandby: c.origins.findClosedAlternative(c.scope, index) != nil,
		HasMaxWait: c.policy.MaxWait != 0,
	}
	if deadline, ok := c.ctx.Deadline(); ok {
		r.Deadline, r.WaitDeadline = deadline, deadline.Add(-deadline.Sub(r.FirstWaitAt)/attemptShareDivisor)
	}
	if r.HasMaxWait {
		maxWaitEnd := now.Add(c.remainingWait())
		r.WaitDeadline = admission.Earliest(r.WaitDeadline, maxWaitEnd)
		r.EndsByMaxWait = r.WaitDeadline.Equal(maxWaitEnd)
	}
	if c.remainingWaitOut() > 0 {
		r.WaitOutUntil = c.firstWaitAt().Add(c.policy.WaitOut)
	}
	return r
}

// reasonBackoff is the wait before a retry.
const reasonBackoff classify.Reason = "backoff"

// contextError returns the error for a call whose context has ended.
func (c *call) contextError() error {
	err := cmp.Or(context.Cause(c.ctx), context.DeadlineExceeded) // a deadline passes before its timer fires
	if c.waits.total == 0 {
		return err
	}
	return &waitError{err: err, duration: c.waits.total, reason: c.waits.reason}
}

// waitError is the error of a context that ended while its call was waiting.
type waitError struct {
	err      error
	duration time.Duration
	reason   classify.Reason
}

func (e *waitError) Error() string {
	subject := map[classify.Reason]string{
		classify.ReasonOpen: "an open circuit", classify.ReasonOverloaded: "a concurrency or rate limit",
		classify.ReasonQuota: "the host's rate limit", reasonBackoff: "a retry",
	}[e.reason]
	return fmt.Sprintf("%v (fusebox: after waiting %v for %s)", e.err, e.duration.Round(time.Millisecond), subject)
}

func (e *waitError) Unwrap() error { return e.err }

// Timeout is needed since url.Error and os.IsTimeout do not unwrap.
func (e *waitError) Timeout() bool { return errors.Is(e.err, context.DeadlineExceeded) }

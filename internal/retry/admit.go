package retry

import (
	"context"
	"errors"
	"time"

	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/upstream"
)

// admit gets a permit for the next attempt. If there is none, the call's result
// is its last outcome, or an error that says why nothing was sent.
func (c *call) admit() bool {
	var denial upstream.Denial
	current, now := c.origins.current(), c.start
	if c.attemptCount > 0 || c.isResume {
		now = time.Now()
	}
	if !current.circuit.TryAdmitUnlimited(&c.next, c.req, c.failureCountAt(current) > 0, now) {
		denial = c.acquirePermit()
	}
	switch {
	case c.attemptCount > 0:
		return c.admitRetry(denial)
	case denial.IsDenied() && !denial.CanWait && (c.waits.total == 0 || c.ctx.Err() == nil):
		c.emit(&event.Event{Kind: event.Rejection, Reason: denial.Reason, Part: denial.Part})
		c.stopReason, c.last.verdict.Reason = denial.Reason, denial.Reason
		c.last.err = c.client.NewRejectionError(Rejection{c.origins.primary.circuit.Name, denial, c.waits.total, c.req.Response != nil})
	case !denial.IsDenied() && c.ctx.Err() == nil:
		return true
	default:
		c.endWithContextError()
		if !denial.IsDenied() && errors.Is(c.ctx.Err(), context.DeadlineExceeded) {
			c.next.RecordExpiredBeforeSend()
		}
	}
	return false
}

// admitRetry is admit for a call that has an earlier outcome to return.
func (c *call) admitRetry(denial upstream.Denial) bool {
	switch {
	case errors.Is(c.ctx.Err(), context.Canceled):
		c.endWithContextError()
		return false
	case c.timeUntilDeadline() <= 0:
		c.stopReason = classify.ReasonDeadline
	case denial.IsDenied():
		c.stopReason = denial.Reason
	case !c.body.Rewind(c.ctx):
		c.stopReason = classify.ReasonReplay
	default:
		c.origins.replaceOutcome(&c.last)
		return true
	}
	c.next.Release()
	c.emit(&event.Event{Kind: event.RetryWithheld, Reason: c.stopReason, Part: denial.Part})
	return false
}

func (c *call) endWithContextError() {
	c.last.discard()
	c.last = outcome{err: c.contextError(), verdict: classify.Verdict{Reason: classify.ReasonTimeout}}
	if errors.Is(c.ctx.Err(), context.Canceled) {
		c.last.verdict.Reason = classify.ReasonCanceled
	}
}

// acquirePermit takes a permit from the first origin that admits the call at once. Only if
// none does will the call wait. A rejection is that of the current origin.
func (c *call) acquirePermit() upstream.Denial {
	index := c.origins.currentIndex
	request := c.newAdmissionRequest(index)
	denial := c.origins.get(index).circuit.TryAdmit(&c.next, request)
	if !denial.IsDenied() {
		return denial
	}
	canWait := denial.CanWait
	for _, i := range c.origins.listAlternatives(c.scope, index) {
		otherRequest := c.newAdmissionRequest(i)
		other := c.origins.get(i).circuit.TryAdmit(&c.next, otherRequest)
		if !other.IsDenied() {
			c.moveTo(i, denial.Reason)
			return other
		}
		// If both are down, the requested host is the one to wait for.
		if other.CanWait && (!canWait || i == 0 && denial.Reason == classify.ReasonOpen) {
			index, request, canWait = i, otherRequest, true
		}
	}
	if !canWait {
		return denial
	}

	c.firstWaitAt()
	result := c.origins.get(index).circuit.Admit(&c.next, request)
	if request.IsQueued() {
		c.recordWait(request.QueuedAt, denial.Reason)
	}
	switch {
	case !result.IsDenied():
		c.moveTo(index, denial.Reason)
	case index != c.origins.currentIndex && !result.CanWait && !denial.CanWait:
		return denial
	}
	return result
}

// failureCountAt counts the call's failures at an origin. A call that goes on beyond
// MaxAttempts counts as a new one, or a single worker could never open the circuit.
func (c *call) failureCountAt(o *origin) int {
	if o.attemptCount >= c.policy.MaxAttempts && c.policy.WaitOut > 0 {
		return 0
	}
	return o.attemptCount
}

func (c *call) moveTo(index int, reason classify.Reason) {
	if index != c.origins.currentIndex {
		c.emit(&event.Event{Kind: event.Failover, Reason: reason, Origin: c.origins.get(index).circuit.Host})
		c.origins.currentIndex = index
	}
}

package retry

import (
	"cmp"
	"time"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/resume"
	"github.com/fusebox/fusebox/internal/upstream"
	"github.com/fusebox/fusebox/internal/wait"
)

// send makes the next attempt, and leaves its outcome in c.last.
func (c *call) send() {
	if c.policy.Hedge != nil && !c.isReplacement && isHedgeable(c.req, c.body) {
		c.sendHedged()
		return
	}
	o := &c.last
	c.prepareAttempt(o, false)
	if o.attempt == nil {
		o.resp, o.err = attempt.SendAsIs(c.client.Base, c.req)
	} else {
		o.resp, o.err = o.attempt.Send()
	}
	c.classifyAttempt(o)
}

// prepareAttempt spends the call's permit on a new attempt. o must be zero.
func (c *call) prepareAttempt(o *outcome, isRacing bool) {
	current := c.origins.current()
	c.attemptCount++
	current.attemptCount++
	o.permit, o.number = c.next, c.attemptCount
	c.next = upstream.Permit{}
	o.permit.RecordSend()

	isRead := classify.IsRead(c.req)
	timeout := c.chooseTimeout(&o.permit, isRead)
	if isRead && timeout.After <= 0 && c.body == nil && c.attemptCount == 1 && current.url == nil && !isRacing && current.circuit.Memory.Untraced() {
		return // there is nothing to add, so the caller's request is sent as it is
	}
	deadline, hasDeadline := c.ctx.Deadline()
	mayStall := o.permit.Policy().StallTimeout > 0 || isRead && timeout.After <= 0 && (!hasDeadline || deadline.Sub(c.start) > resume.DefaultStallLimit)
	options := attempt.Options{
		Number: c.attemptCount, Timeout: timeout, Racing: isRacing, Cancelable: mayStall, Origin: current.url, Memory: &current.circuit.Memory,
		Once: classify.Repeatable(c.req, o.permit.Policy().Resend) == classify.Nowhere,
	}
	if c.selection = o.permit.SelectConnection(c.selection, c.body.Repeatable()); c.selection != nil {
		options.Steerer = c.selection
	}
	o.attempt = attempt.New(c.client.Base, c.req, c.body, options)
}

func (c *call) attemptTimeout(policy *upstream.Policy) time.Duration {
	return cmp.Or(c.options.AttemptTimeout, policy.AttemptTimeout)
}

func (c *call) chooseTimeout(permit *upstream.Permit, isRead bool) attempt.Timeout {
	policy := permit.Policy()
	mayShorten, configured := isRead && !policy.Shadow && !policy.LongPoll, c.attemptTimeout(policy)
	timeout := attempt.TimeoutFor(c.req, configured, mayShorten)
	switch {
	case c.options.AttemptTimeout != 0:
		timeout.Setting = "RequestOptions.AttemptTimeout"
	case c.isResume && configured == 0:
		timeout = resumeTimeout(policy)
	}
	probeTimeout, isProbe := permit.ProbeTimeout()
	if !isProbe || !mayShorten {
		return timeout
	}
	if limit := c.maxProbeTime(permit.Circuit()); limit > 0 {
		probeTimeout = min(cmp.Or(probeTimeout, limit), limit)
	}
	if probeTimeout > 0 && (timeout.After <= 0 || probeTimeout < timeout.After) {
		return attempt.Timeout{After: probeTimeout, Setting: "a probe of an open circuit; see breaker.Config.ResetTimeout"}
	}
	return timeout
}

// maxProbeTime returns how long a read may be a probe and still leave another origin the time
// to respond. It returns zero if the deadline is too short for both, since a circuit whose
// probes all time out would never close.
func (c *call) maxProbeTime(probed *upstream.Circuit) time.Duration {
	other, remaining := c.origins.findClosedAlternative(c.scope, c.origins.currentIndex), c.timeUntilDeadline()
	if other == nil || remaining == wait.Forever || c.remainingAttempts() <= 0 {
		return 0
	}
	limit := remaining - max(remaining/attemptShareDivisor, 2*other.Breaker.TypicalLatency())
	if limit < max(remaining/2, probed.Breaker.TypicalLatency()) {
		return 0
	}
	return limit
}

package upstream

import (
	"net/http"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/isolation"
)

// Denial says why an attempt got no permit. The zero Denial is none.
type Denial struct {
	Reason classify.Reason
	// CanWait is set if no limiter has rejected the call, and [Circuit.Admit] may still admit it.
	CanWait bool

	// The rest is set only with classify.ReasonOpen.
	IsForced bool
	RetryAt  time.Time
	Part     isolation.Kind
	// Cause is why the host cannot be connected to, or nil.
	Cause error
}

// IsDenied reports whether there is a denial.
func (d *Denial) IsDenied() bool { return d.Reason != "" }

// TryAdmitUnlimited fills in p if no limiter has anything to decide, as is usual. It takes
// no lock and does not allocate.
func (c *Circuit) TryAdmitUnlimited(p *Permit, req *http.Request, isRetry bool, now time.Time) (ok bool) {
	if isRetry {
		c.refresh() // it may have been evicted since the last attempt, and missed a control
	}
	policy, limits := c.Policy(), c.limits.Load()
	if policy.Limit.isFixed() || limits.adaptive.IsActive() || c.rateLimiter.IsActive() || c.isolation().HasParts() {
		return false
	}
	if p.ticket, ok = c.Breaker.TryAcquireClosed(isRetry); !ok {
		return false
	}
	p.circuit, p.policy, p.req, p.isRetry, p.sentAt = c, policy, req, isRetry, now
	if policy.isPaced() {
		p.leases[rateLimitIndex] = c.rateLimiter.AcquireUnlimited()
	}
	if policy.hasAdaptiveLimit() {
		p.leases[adaptiveIndex] = limits.adaptive.AcquireUnlimited(req.Context(), now)
	}
	return true
}

// TryAdmit fills in p, which must be zero, if an attempt is admitted without a wait.
func (c *Circuit) TryAdmit(p *Permit, request *admission.Request) Denial {
	c.refresh().recordArrival(request)
	leases, decision := c.host.queue.get().TryAdmit(request, c)
	return c.finishAdmission(p, request, leases, decision)
}

// Admit follows a TryAdmit whose denial has CanWait, and waits. If the request's context
// ends first, it returns such a denial again.
func (c *Circuit) Admit(p *Permit, request *admission.Request) Denial {
	ctx := request.HTTP.Context()
	leases, decision := c.host.queue.get().Admit(ctx, request, c, func(wait admission.Decision) {
		c.Emit(&event.Event{Kind: event.Hold, Context: ctx, Attempt: request.AttemptCount, Reason: wait.Reason, Part: c.partKindOf(wait)})
		if wait.Reason == classify.ReasonQuota {
			c.rateLimiter.RecordWait(wait.RetryAt)
			c.emitLimiterEvents(ctx)
		}
	})
	return c.finishAdmission(p, request, leases, decision)
}

// CheckAdmission returns what TryAdmit would decide now, and changes nothing.
func (c *Circuit) CheckAdmission(request *admission.Request) admission.Action {
	return admission.Check(request, c.refresh()).Action
}

// WillReject reports whether an open circuit is expected to reject the request at a later time.
func (c *Circuit) WillReject(request *admission.Request, at time.Time) bool {
	if c.Policy().Shadow {
		return false
	}
	call, part := c.describeCall(request)
	return part != nil && part.Breaker.WillReject(&call, at) || !call.IsUnlikeFailures && c.Breaker.WillReject(&call, at)
}

func (c *Circuit) recordArrival(request *admission.Request) {
	if c.Breaker.IsClosed() && !c.isolation().HasParts() {
		return
	}
	c.removeEndedParts()
	now := time.Now()
	call, part := c.describeCall(request)
	if part != nil {
		c.isolation().KeepAlive(part, now)
		part.Breaker.RecordArrival(&call, now)
	}
	c.Breaker.RecordArrival(&call, now)
}

func (c *Circuit) finishAdmission(p *Permit, request *admission.Request, leases admission.Leases, decision admission.Decision) Denial {
	if decision.Action == admission.Admit {
		p.adoptLeases(c, request, leases)
		return Denial{}
	}
	denial := Denial{Reason: decision.Reason, CanWait: decision.Action == admission.Wait}
	if decision.Reason == classify.ReasonOpen && !denial.CanWait {
		denial.IsForced, denial.Part, denial.RetryAt = c.Breaker.IsForced(), c.partKindOf(decision), time.Now()
		if decision.RetryAt.After(denial.RetryAt) {
			denial.RetryAt = decision.RetryAt
		}
		if !denial.IsForced && denial.Part == "" {
			denial.Cause = c.lastFailure().cause
		}
	}
	return denial
}

func (c *Circuit) partKindOf(decision admission.Decision) isolation.Kind {
	for _, part := range c.isolation().OpenParts() {
		if part.Breaker.OwnsScope(decision.Scope) {
			return part.Kind
		}
	}
	return ""
}

package upstream

import (
	"net/http"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/isolation"
)

// RecordResult completes the result of attempt number, and gives it to the connection, the
// budget, every limiter and the listeners. It releases the permit, except for what a response
// body holds until it ends.
func (p *Permit) RecordResult(r *classify.Result, a *attempt.Attempt, number int, hasCallListener bool) {
	c := p.circuit
	p.completeResult(r)
	outcome := circuit.OutcomeOf(r)
	if r.Response != nil && !c.hasResponded.Load() {
		c.hasResponded.Store(true)
	}
	if p.selection != nil {
		p.recordWithConnection(r, number)
	}
	if outcome != circuit.Ignored && !p.isEndpointFault {
		c.host.budget.RecordAttempt(r.Verdict.Reason != "", p.policy.RetryBudget)
	}
	if hasCallListener || c.HasListeners() {
		p.emitAttempt(r, number)
	}
	p.recordWithLeases(r)
	p.recordWithCircuit(r, outcome)
	if r.Response != nil {
		p.watchBody(r, a)
	}
	body := p.body
	p.body = nil
	p.Release()
	p.body = body
}

// completeResult times the attempt, and applies the rules of the policy and the circuit to its verdict.
func (p *Permit) completeResult(r *classify.Result) {
	breaker, verdict := p.circuit.Breaker, &r.Verdict
	r.SentAt, r.EndedAt = p.sentAt, breaker.Now()
	r.Latency = r.EndedAt.Sub(p.sentAt)
	if since := r.Facts.HostSince; !since.IsZero() {
		r.Latency = r.EndedAt.Sub(since) // a slow upload is not a slow host
	}
	switch {
	case verdict.Unhealthy:
		isLongPollTimeout := p.policy.LongPoll && verdict.Reason == classify.ReasonTimeout && !r.Facts.Unsent
		verdict.Unhealthy = !isLongPollTimeout && (!verdict.Expired || !breaker.IsDeadlineTooShort(r.Latency))
	case r.Response != nil && !p.policy.LongPoll && breaker.IsSlow(r.Latency):
		verdict.Unhealthy, verdict.Reason, verdict.Detail = true, classify.ReasonSlow, "slow response"
	}
}

func (p *Permit) recordWithLeases(r *classify.Result) {
	c := p.circuit
	for i, lease := range p.leases {
		// A broken part or connection says nothing about the host's load.
		if lease != nil && (i != adaptiveIndex || p.part == nil && !p.isEndpointFault) {
			lease.RecordResult(*r)
		}
	}
	if r.Verdict.Reason != "" {
		if p.policy.isPaced() {
			p.retryTerms = c.rateLimiter.RetryTerms(p.leases[rateLimitIndex], r)
		} else {
			c.rateLimiter.RecordUnpaced(r)
		}
	}
	c.emitLimiterEvents(p.req.Context())
	if p.part != nil {
		c.removeEndedParts()
	}
}

// recordWithCircuit withholds a failure that one connection, one part or an overload explains.
func (p *Permit) recordWithCircuit(r *classify.Result, outcome circuit.Outcome) {
	c := p.circuit
	switch outcome {
	case circuit.Ignored:
		return
	case circuit.Success:
		// A success that began before the outage says nothing about which requests fail.
		if tracker := c.isolation(); tracker.HasSuspect() && (p.ticket.IsBypass() || c.Breaker.IsClosed()) {
			tracker.RecordSuccess(new(fingerprint.FromRequest(p.req)))
		}
		switch {
		case p.ticket.IsValid() && r.Verdict.Throttled:
			c.diagnostics.get().successCorrection.Add(-1)
		case !p.ticket.IsValid() && !r.Verdict.Throttled:
			c.diagnostics.get().successCorrection.Add(1)
		}
	default:
		c.recordFailure(r.Verdict, r.Err)
		if p.isEndpointFault || p.isExplainedByOverload(r) || p.attributeFailure(r, outcome) && !p.ticket.IsProbe() {
			return
		}
	}
	p.ticket.Record(p.req.Context(), outcome, r.EndedAt, r.Latency)
}

// isExplainedByOverload is false under a threshold that the user has set, which counts every failure.
func (p *Permit) isExplainedByOverload(r *classify.Result) bool {
	breaker := p.policy.Breaker
	return breaker.FailureThreshold == 0 && breaker.FailureRate == 0 && !p.ticket.IsProbe() && p.circuit.limits.Load().adaptive.ExplainsFailure(r)
}

// attributeFailure reports whether a part of the host explains a failure.
func (p *Permit) attributeFailure(r *classify.Result, outcome circuit.Outcome) (isExplained bool) {
	c, verdict := p.circuit, &r.Verdict
	if !p.policy.Blame || c.Breaker.IsForced() {
		return false
	}
	failure := isolation.Failure{
		Outcome: outcome, IsRetry: p.isRetry, IsProbe: p.ticket.IsProbe(), IsCallerDeadline: verdict.Expired, Detail: verdict.Detail,
		MayBeBadItem: r.Response != nil && r.Response.StatusCode == http.StatusInternalServerError,
	}
	if verdict.Reason != classify.ReasonConnect && verdict.Reason != classify.ReasonTLS {
		if p.part != nil {
			return true
		}
		failure.Request = new(fingerprint.FromRequest(p.req))
	}
	opened, isExplained := c.diagnostics.get().isolation.RecordFailure(failure, c.Breaker.Threshold(), p.policy.Breaker)
	if opened != nil {
		c.limits.Load().adaptive.DiscardFailures()
		c.Emit(&event.Event{Kind: event.PartOpened, Context: p.req.Context(), Part: opened.Kind, Reason: verdict.Reason})
	}
	return isExplained
}

func (p *Permit) emitAttempt(r *classify.Result, number int) {
	e := event.Event{
		Kind: event.Attempt, Context: p.req.Context(), Attempt: number, Duration: r.EndedAt.Sub(r.SentAt),
		Reason: r.Verdict.Reason, Unhealthy: r.Verdict.Unhealthy,
	}
	if r.Response != nil {
		e.StatusCode = r.Response.StatusCode
	}
	if p.part != nil {
		e.Part = p.part.Kind
	}
	p.circuit.Emit(&e)
}

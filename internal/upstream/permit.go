package upstream

import (
	"net/http"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/connpool"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/isolation"
	"github.com/fusebox/fusebox/internal/ratelimit"
)

// Permit is the right to send one attempt: the leases of all its limiters. The zero Permit is none.
type Permit struct {
	circuit *Circuit
	policy  *Policy
	req     *http.Request
	sentAt  time.Time

	// The circuit's lease is kept by value, so that a healthy call does not allocate one.
	ticket    circuit.Ticket
	leases    admission.Leases
	part      *isolation.Part
	selection *connpool.Selection // nil unless the attempt is steered
	body      *watchedBody        // holds the concurrency slot after a response

	isRetry         bool // the call has been to this circuit before
	isEndpointFault bool
	retryTerms      ratelimit.RetryTerms
}

func (p *Permit) adoptLeases(c *Circuit, request *admission.Request, leases admission.Leases) {
	p.circuit, p.policy, p.req, p.isRetry, p.sentAt = c, c.Policy(), request.HTTP, request.FailureCount > 0, time.Now()
	p.ticket, p.leases = *leases[circuitIndex].(*circuit.Ticket), leases
	p.leases[circuitIndex] = nil

	reportShadowRejection := func(part isolation.Kind) {
		c.Emit(&event.Event{Kind: event.Rejection, Context: p.req.Context(), Attempt: request.AttemptCount, Reason: classify.ReasonOpen, Part: part})
	}
	if lease, ok := leases[partIndex].(*isolation.Lease); ok {
		p.part = lease.Part
		if lease.IsRejected() {
			reportShadowRejection(p.part.Kind)
		}
	}
	if !p.ticket.IsValid() {
		reportShadowRejection("")
	}
	c.Breaker.NotifyObserver()
}

// Circuit returns the circuit that issued the permit, or nil.
func (p *Permit) Circuit() *Circuit { return p.circuit }

// Policy returns the policy under which the attempt runs.
func (p *Permit) Policy() *Policy { return p.policy }

// ProbeTimeout reports whether the attempt tests an open circuit, and after how long it
// should then be canceled. Zero is never.
func (p *Permit) ProbeTimeout() (timeout time.Duration, isProbe bool) {
	return p.ticket.ProbeTimeout(), p.ticket.IsProbe()
}

// RetryTerms says how a rate limit's rejection of the attempt bears on a retry.
func (p *Permit) RetryTerms() ratelimit.RetryTerms { return p.retryTerms }

// RecordSend says that the attempt is being sent.
func (p *Permit) RecordSend() {
	if !p.isRetry {
		p.circuit.host.budget.RecordCall(p.policy.RetryBudget)
	}
}

// Release frees all that the permit still holds. Later calls do nothing.
func (p *Permit) Release() {
	if p.circuit == nil {
		return
	}
	p.ticket.Release()
	p.selection.Release()
	for i, lease := range p.leases {
		if lease != nil {
			p.leases[i] = nil
			lease.Release()
		}
	}
	p.body.releaseSlot()
}

// RecordExpiredBeforeSend is for a call whose deadline had passed before it began. That says
// nothing about a host that has ever responded. But with a FailureThreshold, calls that always
// time out must open the circuit, however short their deadline.
func (p *Permit) RecordExpiredBeforeSend() {
	if p.policy.Breaker.FailureThreshold > 0 && !p.circuit.HasResponded() && !p.ticket.IsProbe() {
		p.circuit.recordFailure(classify.Verdict{Reason: classify.ReasonTimeout, Detail: "timeout"}, nil)
		p.ticket.Record(p.req.Context(), circuit.Timeout, time.Now(), 0)
	}
}

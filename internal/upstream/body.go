package upstream

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/resume"
)

// watchBody hands the attempt, the concurrency slot and the circuit's ticket over to the response
// body, whose end releases them and may count against the host.
func (p *Permit) watchBody(r *classify.Result, a *attempt.Attempt) {
	resp := r.Response
	if resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		// net/http is done with an upgraded connection and its context, and the caller needs the
		// body's Write.
		if r.Verdict.Reason == "" {
			p.ticket.RecordBody(p.req.Context(), circuit.Success)
		}
		a.Release()
		return
	}
	b := new(watchedBody)
	b.source, b.circuit, b.req, b.attempt = resp.Body, p.circuit, p.req, a
	b.isRangeable, b.isPartial = resume.SupportsRanges(p.req, resp), resp.StatusCode == http.StatusPartialContent
	b.slot, p.leases[concurrencyIndex] = p.leases[concurrencyIndex], nil
	if r.Verdict.Reason == "" { // the body of a failure says no more, and may be read by another goroutine
		b.ticket, b.sentAt, p.ticket = p.ticket, p.sentAt, circuit.Ticket{}
	}
	if p.policy.Limit.Max > 0 { // a caller that cancels need not close the body, as with net/http
		b.stopCancelWatch = context.AfterFunc(p.req.Context(), b.releaseSlot)
	}
	p.body, resp.Body = b, b
}

// watchedBody is the one allocation of a successful call.
type watchedBody struct {
	source  io.ReadCloser
	circuit *Circuit
	req     *http.Request
	attempt *attempt.Attempt
	ticket  circuit.Ticket
	sentAt  time.Time

	slot            admission.Lease
	stopCancelWatch func() bool

	isSlotReleased, hasEnded atomic.Bool
	isRangeable              bool // a request with Range could continue after a break
	isPartial                bool // it answers such a request
	hasProgress              bool // Read has returned a byte
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.source.Read(p)
	b.hasProgress = b.hasProgress || n > 0
	if err != nil {
		b.recordEnd(b.classifyReadError(err), err)
		b.attempt.Release()
	}
	return n, err
}

func (b *watchedBody) Close() error {
	b.recordEnd(circuit.Success, nil) // first, since closing makes a Read fail
	err := b.source.Close()
	b.attempt.Release()
	return err
}

// Abort implements resume.Aborter. It may be called during a Read.
func (b *watchedBody) Abort(hostFault error) {
	outcome := circuit.Ignored
	if hostFault != nil {
		outcome = b.classifyBreak(hostFault)
	}
	b.recordEnd(outcome, hostFault)
	b.attempt.Release()
}

func (b *watchedBody) releaseSlot() {
	if b != nil && b.slot != nil && !b.isSlotReleased.Swap(true) {
		b.slot.Release()
	}
}

func (b *watchedBody) recordEnd(outcome circuit.Outcome, cause error) {
	if b.hasEnded.Load() || b.hasEnded.Swap(true) {
		return
	}
	ctx := b.req.Context()
	if outcome == circuit.Failure && b.ticket.IsValid() {
		detail := "response broke off"
		if resume.IsStall(cause) {
			detail = "response stalled"
		}
		b.circuit.recordFailure(classify.Verdict{Reason: classify.ReasonBody, Detail: detail}, nil)
		b.circuit.Emit(&event.Event{Kind: event.BodyBroken, Context: ctx, Reason: classify.ReasonBody, Unhealthy: true})
	}
	b.ticket.RecordBody(ctx, outcome)
	if b.stopCancelWatch != nil {
		b.stopCancelWatch()
	}
	b.releaseSlot()
}

// classifyReadError takes a break after progress for no failure if the download can continue
// from there. A 206 shows that it does.
func (b *watchedBody) classifyReadError(err error) circuit.Outcome {
	switch canContinue := b.isRangeable && b.hasProgress; {
	case errors.Is(err, io.EOF), canContinue && b.isPartial:
		return circuit.Success
	case canContinue:
		return circuit.Ignored
	}
	return b.classifyBreak(err)
}

// classifyBreak decides whether a body that broke off or stalled counts against the host.
func (b *watchedBody) classifyBreak(cause error) circuit.Outcome {
	isExpected := b.circuit.Breaker.IsLongStream(time.Since(b.sentAt))
	if resume.IsStall(cause) {
		isExpected = b.circuit.Policy().LongPoll
	}
	if isExpected || classify.ContextError(b.req) != nil || b.attempt.Facts().BadBody {
		return circuit.Ignored
	}
	return circuit.Failure
}

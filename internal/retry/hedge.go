package retry

import (
	"context"
	"net/http"
	"time"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/panics"
	"github.com/fusebox/fusebox/internal/retry/hedge"
	"github.com/fusebox/fusebox/internal/upstream"
)

const defaultQuantile = 0.95

func isHedgeable(req *http.Request, body *attempt.Body) bool {
	return classify.IsRead(req) && body == nil && req.Header.Get("Upgrade") == ""
}

// racingAttempt runs on a goroutine of its own. Only the caller's goroutine uses this struct.
type racingAttempt struct {
	outcome
	result <-chan panics.Result[*http.Response] // nil unless it is in flight
}

// sendHedged makes an attempt, and a second beside it if the first is slow. It leaves
// the first good outcome in c.last, or else the better of the two.
func (c *call) sendHedged() {
	var first, second racingAttempt
	done, start, tracker := make(chan struct{}), time.Now(), c.origins.current().circuit.HedgeTracker()
	defer c.cancelRacing(&second)
	defer c.cancelRacing(&first)
	defer close(done)
	c.startRacing(&first, done)

	var hedgeDue <-chan time.Time
	if delay, ok := hedgeDelay(*c.policy.Hedge, tracker); ok {
		timer := time.NewTimer(delay)
		defer timer.Stop()
		hedgeDue = timer.C
	}
	for hasWinner := false; !hasWinner && (first.result != nil || second.result != nil); {
		select {
		case <-hedgeDue:
			if c.admitHedge(tracker) {
				c.emit(&event.Event{Kind: event.Hedge, Duration: time.Since(start)})
				c.startRacing(&second, done)
			}
		case result := <-first.result:
			hasWinner = c.finishRacing(&first, result, &second)
		case result := <-second.result:
			hasWinner = c.finishRacing(&second, result, &first)
		}
		if hasWinner {
			tracker.RecordLatency(time.Since(start))
		}
	}
}

func hedgeDelay(h upstream.Hedge, tracker *hedge.Tracker) (time.Duration, bool) {
	if h == (upstream.Hedge{}) {
		h.Quantile = defaultQuantile
	}
	if h.Quantile == 0 {
		return h.After, true
	}
	delay, isKnown := tracker.Quantile(h.Quantile)
	return max(delay, h.After, time.Nanosecond), isKnown || h.After > 0
}

// admitHedge gets a permit if a closed circuit gives one without a wait.
func (c *call) admitHedge(tracker *hedge.Tracker) bool {
	circuit := c.origins.current().circuit
	if c.remainingAttempts() <= 0 || c.ctx.Err() != nil || !circuit.Breaker.IsClosed() || !tracker.HasBudget() {
		return false
	}
	request := c.newAdmissionRequest(c.origins.currentIndex)
	request.IsHedge = true
	if denial := circuit.TryAdmit(&c.next, request); denial.IsDenied() {
		return false
	}
	tracker.Spend()
	return true
}

func (c *call) startRacing(r *racingAttempt, done <-chan struct{}) {
	c.prepareAttempt(&r.outcome, true)
	r.result = panics.Relay(r.attempt.Send, done, func(late *http.Response) { (&outcome{resp: late}).discard() })
}

// finishRacing classifies r, keeps the better of it and the last outcome, and reports whether it has won.
func (c *call) finishRacing(r *racingAttempt, result panics.Result[*http.Response], other *racingAttempt) bool {
	o := &r.outcome
	o.resp, o.err = result.Get() // a panic reaches the caller, as without a hedge
	c.classifyAttempt(o)
	r.result = nil
	if o.resp != nil || c.last.resp == nil || o.verdict.Reason == classify.ReasonCanceled {
		c.last.discard()
		c.last = *o
	}
	hasWon := o.resp != nil && o.verdict.Reason == ""
	if !hasWon && other.result != nil {
		c.keepLastResponse() // the other attempt may be waiting for its connection
	}
	return hasWon
}

// cancelRacing cancels an attempt that is still in flight. It counts as no failure.
func (c *call) cancelRacing(r *racingAttempt) {
	if r.result != nil {
		result := classify.Result{
			Request: c.req, Err: context.Canceled, Facts: r.attempt.Facts(),
			Verdict: classify.Verdict{ByCaller: true, Reason: classify.ReasonCanceled},
		}
		r.permit.RecordResult(&result, r.attempt, r.number, c.options.HasListener)
		r.discard()
	}
}

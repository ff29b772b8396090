package retry

import (
	"net/http"
	"time"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/classify"
)

// These bound how long Config.Classify may wait on a stalled response body.
const (
	defaultPeekTimeout  = time.Minute // unless there is an AttemptTimeout
	maxRetryPeekTimeout = time.Second // since it delays the retry
)

// classifyAttempt finds the verdict on an attempt, and records the result with its permit.
func (c *call) classifyAttempt(o *outcome) {
	var r classify.Result // filled in place, since a copy shows in the cost of a call
	r.Request, r.Response, r.Err, r.Resend = c.req, o.resp, o.err, o.permit.Policy().Resend
	r.HostAnswered, r.MayHaveArrived, r.Facts = o.permit.Circuit().HasResponded(), c.mayHaveArrived, o.attempt.Facts()
	r.IsRetry, r.Verdict = o.number > 1, r.Judge()
	if c.client.Classify != nil && !r.Verdict.ByCaller {
		c.applyUserClassifier(o, &r)
	}
	if r.Verdict.Reason != "" {
		o.verdict = r.Verdict
		c.scope, c.mayHaveArrived = min(c.scope, r.Repeatable()), c.mayHaveArrived || !r.Unprocessed()
	}
	o.permit.RecordResult(&r, o.attempt, o.number, c.options.HasListener)
	if o.resp == nil {
		o.discard()
	}
}

func (c *call) applyUserClassifier(o *outcome, r *classify.Result) {
	verdict := r.Verdict
	ask := func(resp *http.Response) { verdict = c.client.Classify(c.req, resp, o.err, verdict) }
	if o.resp == nil {
		ask(nil)
	} else {
		timeout := defaultPeekTimeout
		if configured := c.attemptTimeout(o.permit.Policy()); configured > 0 {
			timeout = configured
		}
		if verdict.Retry {
			timeout = min(timeout, maxRetryPeekTimeout)
		}
		o.resp = attempt.Peek(o.resp, timeout, ask)
	}
	r.Response = o.resp
	r.Verdict = r.Overrule(verdict, verdict.Unhealthy, verdict.Retry)
}

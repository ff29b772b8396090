package retry

import (
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/panics"
	"github.com/fusebox/fusebox/internal/resume"
	"github.com/fusebox/fusebox/internal/upstream"
)

// watchDownload makes the body that the caller gets resume, and obey StallTimeout.
func (c *call) watchDownload() {
	resp, policy := c.last.resp, c.last.permit.Policy()
	if resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		return
	}
	options := resume.Options{AttemptCount: c.attemptCount - c.uncountedAttemptCount, StallTimeout: policy.StallTimeout}
	switch {
	case resume.IsResumable(c.req, resp) && c.policy.Resuming && policy.Resuming && !classify.NoRetry(c.ctx):
		d := &download{client: c.client, policy: c.policy, partition: c.last.permit.Circuit().Partition}
		d.standby, options.Origin = c.origins.findURL(c.last.permit.Circuit()), d
		d.body.Wrap(c.req, resp, options)
	case policy.StallTimeout > 0:
		new(resume.Body).Wrap(c.req, resp, options)
	}
}

// findURL returns the URL of the standby that has the circuit, or nil. The call may
// have moved on since the response that it ends with.
func (all *origins) findURL(circuit *upstream.Circuit) *url.URL {
	if all.standbys == nil || circuit == all.primary.circuit {
		return nil
	}
	for _, o := range all.standbys.origins {
		if o.circuit == circuit {
			return o.url
		}
	}
	return nil
}

// download makes a call of its own for each further part of a body. It goes to the
// origin that sent the first, since another's validators mean nothing there.
type download struct {
	body      resume.Body
	client    *Client
	policy    *upstream.Policy
	partition string
	standby   *url.URL // nil for the requested host
}

var errNoAttempts = errors.New("no attempts are left")

func (d *download) Reissue(req *http.Request, gap resume.Gap) (resp *http.Response, attemptCount int, err error) {
	if gap.IsOpen { // there is no caller on this goroutine to take a panic
		defer func() {
			if panicked := recover(); panicked != nil {
				panics.Log("a request for the rest of a body", panicked)
				err = errors.New("the base panicked")
			}
		}()
	}
	if d.standby != nil {
		req.URL.Scheme, req.URL.Host, req.Host = d.standby.Scheme, d.standby.Host, ""
	}
	c := call{
		client: d.client, req: req, ctx: req.Context(), options: optionsFrom(req.Context()), start: time.Now(), policy: d.policy, scope: classify.SameOrigin,
		uncountedAttemptCount: -gap.AttemptCount, isResume: true, isReplacement: gap.IsOpen,
	}
	defer c.releaseAll()
	c.origins.primary.circuit = d.resolveCircuit(req)
	if !c.mayResume(gap) {
		return nil, 0, errNoAttempts
	}
	c.run()
	c.last.isDelivered = c.last.err == nil
	return c.last.resp, c.attemptCount - c.uncountedAttemptCount - gap.AttemptCount, c.last.err
}

// mayResume lets a call that follows progress go at once. Any other is a retry.
func (c *call) mayResume(gap resume.Gap) bool {
	if gap.AttemptCount == 0 {
		return true
	}
	delay := c.policy.Backoff.Delay(gap.AttemptCount)
	if c.remainingAttempts() <= 0 || delay > c.remainingWait() || !c.origins.primary.circuit.TryPayForRetry() {
		return false
	}
	c.sleep(delay)
	return true
}

func (d *download) ReportResume(req *http.Request, gap resume.Gap) {
	e := event.Event{Kind: event.Resume, Context: req.Context(), Reason: classify.ReasonBody}
	if gap.IsStall {
		e.Reason = classify.ReasonTimeout
	}
	d.resolveCircuit(req).Emit(&e)
}

// resolveCircuit is called each time, since a download may outlive its circuit.
func (d *download) resolveCircuit(req *http.Request) *upstream.Circuit {
	return d.client.Hosts.Resolve(req, req.URL, d.partition)
}

// resumeTimeout stands in for AttemptTimeout, since a Read is waiting. It also
// gets a call off an HTTP/2 connection that has died in silence.
func resumeTimeout(policy *upstream.Policy) attempt.Timeout {
	if policy.StallTimeout > 0 {
		return attempt.Timeout{After: policy.StallTimeout, Setting: "Policy.StallTimeout"}
	}
	return attempt.Timeout{After: resume.DefaultStallLimit, Setting: "the default for a resumed download; see Policy.AttemptTimeout"}
}

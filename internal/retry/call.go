// Package retry runs the loop of one call, which is one RoundTrip:
//
//	admit → send → classify → decideRetry → wait → admit → ...
//
// An origin is the requested host or one of its Policy.Failover. admit gets a permit from an
// origin, and decideRetry is the only place that decides whether, where and when another
// attempt follows. The package keeps no state between calls.
package retry

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/connpool"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/upstream"
)

// maxHostLength is well above the 253 bytes that DNS allows.
const maxHostLength = 1024

// Client is what all the calls of one transport share.
type Client struct {
	Hosts *upstream.Registry
	Base  http.RoundTripper
	// NewRejectionError returns the error for a call that was never admitted.
	NewRejectionError func(Rejection) error

	// These stand for the fields of the public Config, and may be nil.
	Partition func(*http.Request) string
	Classify  func(*http.Request, *http.Response, error, classify.Verdict) classify.Verdict
	Fallback  func(*http.Request, error) (*http.Response, error)
}

// Rejection describes a call that was never admitted.
type Rejection struct {
	upstream.Name
	upstream.Denial
	WaitDuration time.Duration
	IsRedirect   bool
}

// Do makes a call.
func (client *Client) Do(req *http.Request) (*http.Response, error) {
	reserveStack(-1)
	var c call
	defer c.releaseAll()
	if err := c.init(client, req); err != nil {
		return nil, err
	}
	c.run()
	resp, err := c.takeResult()
	c.reportEnd(resp)
	return resp, err
}

func (c *call) run() {
	for c.admit() {
		c.send()
		if !c.scheduleRetry() {
			break
		}
	}
}

// call lives on the caller's stack.
type call struct {
	client  *Client
	req     *http.Request
	ctx     context.Context
	body    *attempt.Body
	options *Options
	policy  *upstream.Policy // of the requested host when the call began, with options applied
	origins origins
	start   time.Time
	waits   waits

	attemptCount int
	// uncountedAttemptCount is how many attempts do not count towards MaxAttempts, and
	// restartAttemptCount how many of those only as long as the host may be restarting.
	uncountedAttemptCount, restartAttemptCount int

	scope          classify.Scope // where the request may be sent again
	mayHaveArrived bool           // an attempt may have been processed
	isResume       bool           // it requests the rest of a response body
	isReplacement  bool           // whose previous attempt has stalled, and is still open
	// stopReason is why a call was rejected, or why a retry that was worth making was not made.
	stopReason classify.Reason

	next      upstream.Permit // for the attempt that is about to be sent
	last      outcome
	selection *connpool.Selection // of the latest attempt
}

// outcome is an attempt and its result.
type outcome struct {
	permit  upstream.Permit
	attempt *attempt.Attempt
	number  int
	resp    *http.Response
	err     error

	verdict     classify.Verdict
	isDelivered bool // resp belongs to the caller
}

func (o *outcome) discard() {
	if o.resp != nil && o.resp.Body != nil {
		_ = o.resp.Body.Close()
	}
	o.resp = nil
	o.attempt.Release()
	o.permit.Release()
}

func (c *call) init(client *Client, req *http.Request) error {
	c.client, c.req, c.ctx, c.body, c.scope = client, req, req.Context(), attempt.NewBody(req), classify.Anywhere
	c.options = optionsFrom(c.ctx)
	switch {
	case req.URL == nil:
		return errors.New("fusebox: nil Request.URL")
	case req.Header == nil:
		return errors.New("fusebox: nil Request.Header")
	case len(req.URL.Host) > maxHostLength:
		return errors.New("fusebox: Host in request URL is longer than 1024 bytes")
	case c.options.Err != nil:
		return c.options.Err
	}
	var partition string
	if client.Partition != nil {
		partition = client.Partition(req)
	}
	primary := client.Hosts.Resolve(req, req.URL, partition)
	c.origins.primary.circuit, c.policy, c.start = primary, c.options.applyTo(primary.Policy()), primary.Breaker.Now()
	if c.policy.Failover != nil {
		c.origins.addStandbys(client.Hosts, req, c.policy.Failover)
	}
	return nil
}

// takeResult hands the last outcome over to the caller.
func (c *call) takeResult() (*http.Response, error) {
	isCanceled := c.last.err != nil && errors.Is(c.ctx.Err(), context.Canceled)
	if c.last.err != nil && !isCanceled && c.scope == classify.Anywhere { // not if a write may have reached the standby
		c.origins.preferPrimaryResponse(&c.last)
	}
	if c.last.err == nil {
		c.watchDownload()
		c.last.isDelivered = true
		return c.last.resp, nil
	}
	if c.client.Fallback != nil && !isCanceled {
		return c.callFallback(c.last.err)
	}
	return nil, c.last.err
}

// reportEnd emits event.CallEnd, and records a final failure for the handler that made the call.
func (c *call) reportEnd(resp *http.Response) {
	if resp == c.last.resp && c.isFinalFailure() { // not if a Fallback has responded
		recordFinalFailure(c.ctx)
	}
	primary := c.origins.primary.circuit
	if !c.options.HasListener && !primary.HasListeners() {
		return
	}
	e := event.Event{
		Kind: event.CallEnd, Context: c.ctx, Attempt: c.attemptCount, Duration: time.Since(c.start), WaitDuration: c.waits.total,
		Reason: c.last.verdict.Reason, Unhealthy: c.last.verdict.Unhealthy,
	}
	if resp != nil {
		e.StatusCode = resp.StatusCode
	}
	primary.Emit(&e)
}

// releaseAll frees all that the caller did not get, on every path and after a panic.
func (c *call) releaseAll() {
	c.origins.discardPrimaryResponse()
	c.body.End(c.last.isDelivered)
	c.next.Release()
	if !c.last.isDelivered {
		c.last.discard()
	}
}

// emit reports an event of the current origin.
func (c *call) emit(e *event.Event) {
	e.Context, e.Attempt = c.ctx, c.attemptCount
	c.origins.current().circuit.Emit(e)
}

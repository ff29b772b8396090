// Package attempt sends one attempt of a request. It enforces the attempt's
// timeout, leases it the request body, records how far the request got, and
// buffers the response for Config.Classify and across retries.
//
// An attempt consists of one or more sends, each on one connection. A request is
// sent again within its attempt only after a send that was provably not processed
// (RFC 9113, section 8.7), or if it is idempotent. [Sender] makes that decision,
// for three kinds of base:
//
//   - A pool of http.ClientConn, which never replays, calls a Sender itself.
//   - A known transport, such as http.Transport, replays requests. Its replays are
//     intercepted, and the Sender makes them instead.
//   - Any other base is opaque. Its replays are observed through httptrace, and are
//     canceled unless they are known to be safe.
package attempt

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

// Options says how an attempt differs from the caller's request.
type Options struct {
	// Number counts from 1.
	Number int
	// Timeout bounds the wait for the response headers, if its After is positive.
	Timeout Timeout
	// Once is set if the request must not reach the host twice.
	Once bool
	// Racing is set if the attempt may be released while it is in flight.
	Racing bool
	// Cancelable is set if Release must be able to end a Read of the response body.
	Cancelable bool
	// Origin, if not nil, replaces the scheme and the host.
	Origin *url.URL
	// Memory belongs to the host that the attempt goes to. It must not be nil.
	Memory *Memory
	// Steerer, if not nil, can reject the connection that the base selects.
	Steerer Steerer
}

// Steerer keeps an attempt off unhealthy connections.
type Steerer interface {
	// Close reports whether the request is to be the last on its connection.
	Close() bool
	// GotConn is called with each connection before a byte is written to it. It may
	// close a reused HTTP/1 connection and return true, and the request then takes another.
	GotConn(httptrace.GotConnInfo) (rejected bool)
}

// Attempt is one call of the base's RoundTrip. A nil *Attempt stands for a
// request that was sent by [SendAsIs].
type Attempt struct {
	options  Options
	base     http.RoundTripper
	original *http.Request
	req      http.Request
	ctx      attemptContext
	cancel   context.CancelCauseFunc // nil if the attempt never cancels ctx
	timer    *time.Timer
	body     *Body
	// senderCount is the number of direct Senders in use, such as beneath Config.Wrap.
	senderCount atomic.Int32

	mu          sync.Mutex // guards the rest, and the state of the attempt's traces
	facts       Facts      // Facts adds the derived fields
	queue       queueWait
	upload      uploadState
	sendCancels []context.CancelCauseFunc // of sends that have their own context
	sendCount   int                       // sends that the host may have processed
	resendCount int                       // resends and replays that count against the limit
	readCount   int                       // calls of the body's Read in progress
	returned    bool                      // the base's RoundTrip has returned
}

// New prepares an attempt on a copy of req. body is nil if req has none.
func New(base http.RoundTripper, req *http.Request, body *Body, options Options) *Attempt {
	a := &Attempt{options: options, base: base, original: req, body: body}
	a.ctx = attemptContext{req.Context(), a}
	if options.Timeout.After > 0 || options.Racing || options.Cancelable {
		a.ctx.Context, a.cancel = context.WithCancelCause(req.Context())
	}
	if options.Racing {
		// The caller may reuse its request while a canceled hedge is still being written.
		a.req = *req.Clone(&a.ctx)
	} else {
		a.req = *req.WithContext(&a.ctx)
	}
	if origin := options.Origin; origin != nil {
		target := *req.URL
		target.Scheme, target.Host = origin.Scheme, origin.Host
		a.req.URL, a.req.Host = &target, ""
	}
	if options.Steerer != nil && options.Steerer.Close() {
		a.req.Close = true
	}
	body.leaseTo(a)
	return a
}

// Send gives the attempt to the base, and returns either a response with a non-nil
// body or an error. After a response, the caller must call [Attempt.Release].
func (a *Attempt) Send() (*http.Response, error) {
	if timeout := a.options.Timeout.After; timeout > 0 {
		a.timer = time.AfterFunc(timeout, a.expire)
	}
	resp, err := a.roundTrip()

	a.mu.Lock()
	timedOut := a.facts.TimedOut
	// A mock, which reports no protocol version, does not upload in the background.
	a.upload.mayContinue = err == nil && !timedOut && resp != nil && resp.ProtoMajor > 0
	a.mu.Unlock()
	if timedOut {
		// A response that raced with the timer has lost its context.
		if err == nil && resp != nil && resp.Body != nil {
			_ = resp.Body.Close()
		}
		err = a.options.Timeout
	}
	if err = validateResponse(a.base, a.original, resp, err); err != nil {
		a.Release()
		return nil, err
	}
	a.options.Memory.add(hasResponded)
	if resp.Request != nil {
		resp.Request = a.original // the context of the copy ends with the attempt
	}
	return resp, nil
}

func (a *Attempt) roundTrip() (*http.Response, error) {
	defer func() { // also if the base panics
		a.setFlag(&a.returned)
		if a.timer != nil {
			a.timer.Stop()
		}
	}()
	if _, ok := a.base.(Own); ok && !Mocked(a.base) {
		return a.base.RoundTrip(&a.req)
	}
	return a.sendTraced(a.base, &a.req, isKnownTransport(a.base))
}

// SendAsIs is [Attempt.Send] for a request that needs no timeout, lease or trace.
func SendAsIs(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := base.RoundTrip(req)
	if err = validateResponse(base, req, resp, err); err != nil {
		return nil, err
	}
	return resp, nil
}

// validateResponse applies the checks and the default that http.Client applies to
// the result of a RoundTripper.
func validateResponse(base http.RoundTripper, req *http.Request, resp *http.Response, err error) error {
	switch {
	case err != nil:
		return err
	case resp == nil:
		return fmt.Errorf("fusebox: base %T returned neither a response nor an error", base)
	case resp.Body == nil && resp.ContentLength > 0 && req.Method != http.MethodHead:
		return fmt.Errorf("fusebox: base %T returned a response with a length but no body", base)
	case resp.Body == nil:
		resp.Body = http.NoBody
	}
	return nil
}

func (a *Attempt) setFlag(flag *bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	*flag = true
}

// attemptContext links a request, and every copy of it, to its attempt.
type attemptContext struct {
	context.Context
	attempt *Attempt
}

type attemptKey struct{}

func (c *attemptContext) Value(key any) any {
	if _, ok := key.(attemptKey); ok {
		return c.attempt
	}
	return c.Context.Value(key)
}

func fromContext(ctx context.Context) *Attempt {
	a, _ := ctx.Value(attemptKey{}).(*Attempt)
	return a
}

// SteererOf returns the Steerer of the attempt that ctx belongs to, which may be nil,
// and whether there is such an attempt.
func SteererOf(ctx context.Context) (steerer Steerer, isAttempt bool) {
	if a := fromContext(ctx); a != nil {
		return a.options.Steerer, true
	}
	return nil, false
}

// Number returns the number of the attempt that ctx belongs to, or 1.
func Number(ctx context.Context) int {
	if a := fromContext(ctx); a != nil {
		return a.options.Number
	}
	return 1
}

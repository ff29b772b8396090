package attempt

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"time"

	"github.com/fusebox/fusebox/internal/wait"
)

// resendDelays holds the delay before each resend of a call's first attempt. A later
// attempt gets only the first. Longer waits are left to the call's retries, which
// obey its backoff, budget and wait limits.
var resendDelays = [...]time.Duration{0, 10 * time.Millisecond, 40 * time.Millisecond, 160 * time.Millisecond}

// resendKind says whether the failure of a send permits another in the same attempt.
type resendKind int8

const (
	noResend resendKind = iota
	// countedResend follows a refusal or a closed connection, and is bounded by resendDelays.
	countedResend
	// freeResend follows a stale HTTP/1 connection. Each removes one from the pool, which bounds them.
	freeResend
)

// Sender sends one request on one connection after another, until it has a response
// or may not be sent again. It records each send in the request's attempt, and
// closes the request body on every path.
type Sender struct {
	attempt  *Attempt
	req      *http.Request
	body     io.ReadCloser // for the next send
	reusable *reusableBody // the body of a request without GetBody; nil otherwise
	once     bool          // req must not reach the host twice
	direct   bool          // no wrapper is between the Sender and the network client

	// The result of the last send.
	unprocessed bool
	resend      resendKind
}

// ConnInfo describes the connection of a send.
type ConnInfo struct {
	// Reused is set if the connection has carried an earlier request.
	Reused bool
	HTTP2  bool
}

// NewSender returns the Sender of req. Each use ends with a response, with
// [Sender.Abort], or with a [Sender.PrepareResend] that returns false.
func NewSender(req *http.Request) Sender { return findAttempt(req).newSender(req, true) }

// findAttempt returns the attempt in the context of req. If a wrapper has replaced
// that context, it returns a new one that nobody observes.
func findAttempt(req *http.Request) *Attempt {
	if a := fromContext(req.Context()); a != nil {
		return a
	}
	return &Attempt{original: req, options: Options{Number: 1, Once: !IsRead(req), Memory: new(Memory)}}
}

func (a *Attempt) newSender(req *http.Request, direct bool) Sender {
	if direct {
		a.senderCount.Add(1)
	}
	// Config.Wrap may send requests of its own, such as a POST for a token.
	s := Sender{attempt: a, req: req, body: req.Body, direct: direct, once: a.options.Once || req.Method != a.original.Method && !IsRead(req)}
	if hasBody(req) && req.GetBody == nil {
		s.reusable = &reusableBody{source: req.Body}
		s.body = s.reusable
	}
	return s
}

// EnterQueue records the start of a wait behind MaxConnsPerHost.
func (s *Sender) EnterQueue() {
	s.attempt.mu.Lock()
	defer s.attempt.mu.Unlock()
	s.attempt.queue.limited = true
	s.attempt.queue.enter()
}

// LeaveQueue records that the wait has ended with a connection or the start of a dial.
func (s *Sender) LeaveQueue() { s.attempt.leaveQueue() }

// Abort records that the request got no connection, and closes its body.
func (s *Sender) Abort() {
	a := s.attempt
	a.mu.Lock()
	a.recordRequest()
	a.facts.Connected = false
	a.mu.Unlock()
	s.closeBody()
	s.finish()
}

// finish ends the use of the Sender.
func (s *Sender) finish() {
	s.reusable.commit()
	if s.direct {
		s.attempt.senderCount.Add(-1)
	}
}

// Send sends the request on conn, which is an [*http.ClientConn].
func (s *Sender) Send(conn http.RoundTripper, info ConnInfo) (*http.Response, error) {
	a, req := s.attempt, s.req
	// An HTTP/1 error tells whether a byte was written, and HTTP/1 closes the body when
	// the upload ends. HTTP/2 reports both only by hooks.
	traced := info.HTTP2 && (s.once || hasBody(req))
	var wroteHeaders *bool
	if traced {
		wroteHeaders = new(bool)
		req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
			WroteHeaders: func() { a.setFlag(wroteHeaders) },
			WroteRequest: a.wroteRequest,
		}))
		req.Body = s.body
	} else if hasBody(req) && (s.reusable != nil || s.resend != noResend) {
		req = new(*req)
		req.Body = s.body
	}
	a.beginSend(traced && hasBody(req))
	resp, err := conn.RoundTrip(req)

	a.mu.Lock()
	s.unprocessed, s.resend = false, noResend
	if err != nil {
		s.classifyConnError(err, info, traced && !*wroteHeaders)
	}
	if s.unprocessed {
		a.sendCount--
	} else {
		a.facts.Wrote = true
	}
	a.mu.Unlock()

	if err == nil {
		s.finish()
		return resp, nil
	}
	for hasTypeName(err, nothingWrittenType) || hasTypeName(err, noResponseType) {
		err = errors.Unwrap(err)
	}
	return nil, err
}

func (a *Attempt) beginSend(tracesUpload bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.recordRequest()
	a.recordConn(tracesUpload)
}

func (s *Sender) classifyConnError(err error, info ConnInfo, headersUnwritten bool) {
	s.classifyError(err, info, headersUnwritten && !wasCanceled(s.req.Context(), err))
	if info.Reused && !s.once && isReplayableOnHTTP1(s.req) && hasTypeName(err, noResponseType) {
		s.resend = freeResend
	}
}

// classifyError sets the result of a send that had a connection. unwritten is proof
// from a hook that the headers were not written.
func (s *Sender) classifyError(err error, info ConnInfo, unwritten bool) {
	refused := isRefusal(err) || unwritten && err.Error() == cannotRewindText
	closed := isClosedBeforeWrite(err)
	s.unprocessed = refused || closed || unwritten || hasTypeName(err, nothingWrittenType)
	switch {
	case closed && info.Reused && !info.HTTP2:
		s.resend = freeResend
	case refused, info.Reused && (closed || unwritten && isConnLoss(err)): // the failure of a new connection is the host's
		s.resend = countedResend
	}
}

// Unprocessed reports proof that the host did not process the last send.
func (s *Sender) Unprocessed() bool { return s.unprocessed }

// PrepareResend reports whether to send the request again after an error. If so,
// it has waited for the backoff and rewound the body.
func (s *Sender) PrepareResend() bool {
	if s.waitToResend() && s.rewindBody() {
		return true
	}
	s.closeBody()
	s.finish()
	return false
}

func (s *Sender) waitToResend() bool {
	a, ctx := s.attempt, s.req.Context()
	if s.resend == noResend || ctx.Err() != nil {
		return false
	}
	if !s.reusable.reopen() {
		a.setFlag(&a.facts.NeedsGetBody)
		return false
	}
	return s.resend == freeResend || a.spendResend(ctx, s.unprocessed)
}

func (s *Sender) rewindBody() bool {
	if !hasBody(s.req) || s.reusable != nil {
		return true
	}
	s.closeBody()
	body, err := s.req.GetBody()
	if err == nil {
		s.body = body
	}
	return err == nil
}

// spendResend counts one resend, waits for its delay, and reports whether it is within
// the limit. An idempotent request that may have been processed is resent once per call.
func (a *Attempt) spendResend(ctx context.Context, unprocessed bool) bool {
	a.mu.Lock()
	index := a.resendCount
	a.resendCount++
	a.mu.Unlock()
	isFirstAttempt := a.options.Number == 1
	if !unprocessed {
		return isFirstAttempt && index == 0
	}
	if index > 0 && !isFirstAttempt || index >= len(resendDelays) {
		return false
	}
	wait.For(ctx, resendDelays[index], nil)
	return ctx.Err() == nil
}

func (s *Sender) closeBody() {
	if s.body != nil {
		_ = s.body.Close()
		s.body = nil
	}
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

package attempt

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
)

// A transport replays a request without reporting why:
//
//   - HTTP/1 does so on a reused connection, if it wrote nothing or if the request
//     satisfies isReplayableOnHTTP1.
//   - HTTP/2 does so after GOAWAY and REFUSED_STREAM, which prove that the request was
//     not processed. It has no bound across connections, and sleeps for 1 s or more
//     from the second replay on.
//   - x/net v0.51 and older also do so after PROTOCOL_ERROR, which proves nothing.
//
// A replay shows as a call of GetBody or as a second GotConn. This file stops it there.

var (
	errPossiblyProcessed = errors.New("fusebox: the host dropped the request without a response, and may have processed it")
	errRefused           = errors.New("fusebox: the host refused the request, or closed its connection, without processing it")
)

// needsCancel reports whether a replay of req may have to be stopped through its context.
func (t *tracedSend) needsCancel(req *http.Request) bool {
	switch {
	case t.direct && hasBody(req):
		return false // it cannot be replayed without GetBody
	case !t.attempt.options.Memory.isHTTP1():
		return true
	}
	// A host with TLS may switch to HTTP/2, which only an idempotent request can risk.
	return t.once && (req.URL.Scheme != "http" || isReplayableOnHTTP1(req)) || t.attempt.options.Number > 1
}

// interceptGetBody makes a known transport return an error instead of replaying a
// request with a body.
func (t *tracedSend) interceptGetBody() {
	a, getBody := t.attempt, t.req.GetBody
	if memory := a.options.Memory; t.once && !memory.isHTTP1() && !memory.isCompliant() {
		// Without GetBody, every HTTP/2 client names the cause in its error.
		t.reusable = &reusableBody{source: t.req.Body}
		t.req.Body, t.req.GetBody = t.reusable, nil
		return
	}
	t.req.GetBody = func() (io.ReadCloser, error) {
		a.mu.Lock()
		isReplay := t.last.connected || t.last.rejected // otherwise a registered protocol is calling
		if isReplay {
			t.stopReplay(nil)
		}
		stopErr := t.stopErr
		a.mu.Unlock()
		if isReplay {
			return nil, stopErr
		}
		return getBody()
	}
}

// permitReplay is called with each connection that the base selects, and reports
// whether the request may be sent on it.
func (t *tracedSend) permitReplay(next net.Conn) bool {
	a := t.attempt
	a.mu.Lock()
	last := t.last
	if !last.connected || last.responded { // the base follows a redirect, or answers a challenge
		a.mu.Unlock()
		return true
	}
	unprocessed := t.replayProvesUnprocessed(next)
	safe := unprocessed || !t.once
	intercepted := t.direct && !t.sawOtherHost
	uncounted := t.cancel == nil || !last.wroteHeaders || safe && t.isHTTP1()
	if uncounted && unprocessed && (intercepted || !last.wroteHeaders) {
		a.sendCount--
	}
	a.mu.Unlock()
	if uncounted || safe && !intercepted && a.spendResend(t.req.Context(), unprocessed) {
		return true
	}

	a.mu.Lock()
	t.stopReplay(next)
	if !intercepted {
		t.stopErr = errPossiblyProcessed // the replay may be a wrapper's own retry
	}
	stopErr := t.stopErr
	a.mu.Unlock()
	t.cancel(stopErr)
	return false
}

// stopReplay records that the base tried to replay the request on next, which is nil
// if it has no connection yet. The caller must hold Attempt.mu.
func (t *tracedSend) stopReplay(next net.Conn) {
	t.stopErr, t.stoppedConn = errPossiblyProcessed, next
	if t.replayProvesUnprocessed(next) {
		t.stopErr = errRefused
	}
}

// replayProvesUnprocessed reports whether the client would replay the last send only
// if it was not processed. The caller must hold Attempt.mu.
func (t *tracedSend) replayProvesUnprocessed(next net.Conn) bool {
	last, memory := t.last, t.attempt.options.Memory
	if !last.wroteHeaders || isSameConn(last.conn, next) { // of the other causes, only REFUSED_STREAM keeps the connection
		return true
	}
	_, isTLS := last.conn.(*tls.Conn)
	mayBeReusedHTTP1 := t.isHTTP1() || last.reused && !negotiatedHTTP2(last.conn) && (isTLS || !memory.isCompliant())
	if mayBeReusedHTTP1 && isReplayableOnHTTP1(&t.req) {
		return false
	}
	return t.isHTTP1() || memory.isCompliant() || t.isStandardTransport()
}

// classifyStoppedReplay sets the result of a send whose replay was stopped, and returns
// the error to report. The caller must hold Attempt.mu.
func (t *tracedSend) classifyStoppedReplay(s *Sender) error {
	s.unprocessed = errors.Is(t.stopErr, errRefused)
	if s.unprocessed && t.last.connected {
		t.attempt.sendCount--
	}
	switch {
	case !t.direct || t.once && !s.unprocessed:
	case t.last.rejected || t.isHTTP1():
		s.resend = freeResend
	default:
		s.resend = countedResend
	}
	return t.stopErr
}

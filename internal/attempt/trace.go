package attempt

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
)

// tracedSend is one RoundTrip of a base that selects its own connections, as seen
// through httptrace. Attempt.mu guards the fields that the hooks write.
type tracedSend struct {
	attempt  *Attempt
	base     http.RoundTripper
	req      http.Request
	hooks    httptrace.ClientTrace
	cancel   context.CancelCauseFunc // nil if no replay has to be stopped by the context
	reusable *reusableBody           // nil if the base can call GetBody
	once     bool
	direct   bool // base is a known transport, so every replay is that transport's own

	hostPort     string // from the first GetConn
	asked        bool
	sawOtherHost bool // the hooks also fire for another request, such as a dialer's
	handshakeErr error
	interimCount int
	stopErr      error // why a replay was stopped
	stoppedConn  net.Conn
	last         connUse
}

// connUse is the use of one connection by a tracedSend.
type connUse struct {
	conn         net.Conn
	connected    bool
	reused       bool
	rejected     bool // by the Steerer
	wroteHeaders bool
	responded    bool
}

// Through is transport.RoundTrip for a base that implements [Own]. It intercepts
// the transport's replays, whatever wraps that base.
func Through(transport *http.Transport, req *http.Request) (*http.Response, error) {
	if a := fromContext(req.Context()); a != nil {
		return a.sendTraced(transport, req, true)
	}
	return transport.RoundTrip(req)
}

func (a *Attempt) sendTraced(base http.RoundTripper, req *http.Request, direct bool) (*http.Response, error) {
	sender := a.newSender(req, direct)
	for {
		t := newTracedSend(&sender, base)
		resp, err := t.roundTrip(&sender)
		if err == nil {
			sender.finish()
			return resp, nil
		}
		if sender.reusable == nil && hasBody(req) {
			sender.body = nil // the base has closed it
		}
		if !sender.PrepareResend() {
			return nil, err
		}
	}
}

func newTracedSend(s *Sender, base http.RoundTripper) *tracedSend {
	t := &tracedSend{attempt: s.attempt, base: base, reusable: s.reusable, once: s.once, direct: s.direct}
	ctx := s.req.Context()
	if t.needsCancel(s.req) {
		ctx, t.cancel = t.attempt.newSendContext(ctx, t.direct)
	}
	t.setHooks(s.req)
	t.req = *s.req.WithContext(httptrace.WithClientTrace(ctx, &t.hooks))
	t.req.Body = s.body
	if t.direct && hasBody(s.req) && s.req.GetBody != nil {
		t.interceptGetBody()
	}
	return t
}

// newSendContext returns a context for a send that may have to be canceled. No resend
// follows a canceled send of an opaque base, so that can use the attempt's context.
func (a *Attempt) newSendContext(parent context.Context, direct bool) (context.Context, context.CancelCauseFunc) {
	if !direct && a.cancel != nil {
		return parent, a.cancel
	}
	ctx, cancel := context.WithCancelCause(parent)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sendCancels = append(a.sendCancels, cancel)
	return ctx, cancel
}

func (t *tracedSend) roundTrip(s *Sender) (*http.Response, error) {
	a := t.attempt
	resp, err := t.base.RoundTrip(&t.req)
	if t.reusable != s.reusable {
		t.reusable.commit()
	}

	a.mu.Lock()
	stopErr, last := t.stopErr, t.last
	if err != nil || stopErr != nil {
		err = t.classifyError(s, err)
	} else if t.asked && !last.connected {
		a.sendCount++
		a.options.Memory.add(usesUnknownClient | omitsGotConn)
	}
	a.mu.Unlock()

	switch {
	case resp == nil:
	case stopErr != nil && resp.Body != nil:
		_ = resp.Body.Close()
	case err == nil && last.connected:
		a.options.Memory.recordClient(resp, last.reused)
	}
	return resp, err
}

// classifyError sets the result of the send in s, and returns the error to report.
// The caller must hold Attempt.mu.
func (t *tracedSend) classifyError(s *Sender, err error) error {
	a, last := t.attempt, t.last
	s.unprocessed, s.resend = false, noResend
	switch {
	case t.stopErr != nil:
		return t.classifyStoppedReplay(s)
	case last.rejected:
		s.unprocessed, s.resend = true, freeResend
	case last.connected:
		t.classifyConnError(s, err)
	case t.asked && !t.provesNoConn(err):
		a.sendCount++
	}
	if s.unprocessed && last.connected {
		a.sendCount--
	}
	if !t.direct && a.sendCount > 0 {
		s.resend = noResend // the base has sent other requests, which would be repeated too
	}
	if t.reusable != s.reusable {
		return removeGetBodyAdvice(err)
	}
	return err
}

func (t *tracedSend) classifyConnError(s *Sender, err error) {
	if t.last.responded || t.sawOtherHost && !isRefusal(err) {
		return
	}
	last := t.last
	unwritten := !last.wroteHeaders && (err.Error() == cannotRewindText || t.isStandardTransport() && !wasCanceled(t.req.Context(), err))
	s.classifyError(err, ConnInfo{Reused: last.reused, HTTP2: !t.isHTTP1()}, unwritten)
	if t.direct && isConnectError(err) && t.replayProvesUnprocessed(nil) {
		s.unprocessed, t.attempt.facts.Connected = true, false // the dial was for a replay
	}
}

// provesNoConn reports whether a GetConn without a GotConn proves that nothing was
// sent. That takes more evidence, since not every client calls GotConn.
func (t *tracedSend) provesNoConn(err error) bool {
	memory := t.attempt.options.Memory
	callsGotConn := memory.has(tracesConns) && !memory.has(omitsGotConn)
	return isConnectError(err) || errors.Is(err, t.handshakeErr) || t.isStandardTransport() ||
		callsGotConn && wasCanceled(t.req.Context(), err)
}

// isStandardTransport reports whether the request is handled by net/http alone.
func (t *tracedSend) isStandardTransport() bool {
	scheme := t.req.URL.Scheme
	return t.asked && (scheme == "http" || scheme == "https") &&
		!t.attempt.options.Memory.has(usesUnknownClient) && UsesStandardProtocols(t.base)
}

func (t *tracedSend) isHTTP1() bool {
	return t.attempt.options.Memory.isHTTP1() && !negotiatedHTTP2(t.last.conn)
}

// setHooks sets only the hooks that req needs, since each is an allocation.
func (t *tracedSend) setHooks(req *http.Request) {
	hooks, memory := &t.hooks, t.attempt.options.Memory
	hooks.GetConn, hooks.GotConn, hooks.WroteHeaders = t.getConn, t.gotConn, t.wroteHeaders
	if hasBody(req) {
		hooks.WroteRequest = t.attempt.wroteRequest
	}
	if t.cancel != nil {
		hooks.GotFirstResponseByte = t.gotFirstResponseByte
	}
	if t.once && t.cancel != nil && !memory.isCompliant() {
		hooks.Got1xxResponse = t.got1xxResponse
	}
	if t.once && req.URL.Scheme == "https" {
		hooks.TLSHandshakeDone = t.tlsHandshakeDone
	}
	if t.mayQueue() {
		hooks.DNSStart = func(httptrace.DNSStartInfo) { t.attempt.leaveQueue() }
		hooks.ConnectStart = func(string, string) { t.attempt.leaveQueue() }
	}
}

// mayQueue reports whether the base may have a MaxConnsPerHost.
func (t *tracedSend) mayQueue() bool {
	transport, ok := t.base.(*http.Transport)
	return !t.direct || ok && transport.MaxConnsPerHost > 0
}

// isShadowed reports whether a hook fires for a send beneath Config.Wrap, which
// records itself.
func (t *tracedSend) isShadowed() bool { return !t.direct && t.attempt.senderCount.Load() > 0 }

func (t *tracedSend) getConn(hostPort string) {
	a := t.attempt
	a.mu.Lock()
	defer a.mu.Unlock()
	if t.isShadowed() {
		return
	}
	if t.hostPort == "" {
		t.hostPort = hostPort
	}
	t.last.rejected = false // the base selects another connection by itself
	t.asked, t.sawOtherHost = true, t.sawOtherHost || hostPort != t.hostPort
	a.recordRequest()
	if t.mayQueue() {
		a.queue.limited = a.queue.limited || t.direct
		a.queue.enter()
	}
}

func (t *tracedSend) gotConn(info httptrace.GotConnInfo) {
	a := t.attempt
	if t.isShadowed() || !t.permitReplay(info.Conn) {
		return
	}
	rejected := a.options.Steerer != nil && a.options.Steerer.GotConn(info)
	t.reusable.reopen()

	a.mu.Lock()
	defer a.mu.Unlock()
	// HTTP/2 skips GetConn for the first request on a connection that another dialed.
	t.asked = true
	a.recordRequest()
	t.last = connUse{conn: info.Conn, connected: !rejected, reused: info.Reused, rejected: rejected}
	if !rejected {
		a.recordConn(hasBody(&t.req))
	}
}

func (t *tracedSend) wroteHeaders() {
	a := t.attempt
	a.mu.Lock()
	stoppedConn := t.stoppedConn
	if t.last.connected {
		t.last.wroteHeaders, a.facts.Wrote = true, true
	}
	a.mu.Unlock()
	// HTTP/2 checks the context before it writes the headers. HTTP/1 does not, but it
	// calls this hook before it flushes them. quic-go's connections panic on Close.
	if stoppedConn != nil {
		if _, isQUIC := stoppedConn.LocalAddr().(*net.UDPAddr); !isQUIC {
			_ = stoppedConn.Close()
		}
	}
}

func (a *Attempt) wroteRequest(httptrace.WroteRequestInfo) { a.endUpload(true) }

func (t *tracedSend) gotFirstResponseByte() { t.attempt.setFlag(&t.last.responded) }

func (t *tracedSend) tlsHandshakeDone(_ tls.ConnectionState, err error) {
	t.attempt.mu.Lock()
	defer t.attempt.mu.Unlock()
	t.handshakeErr = err
}

// maxInterimResponses replaces net/http's bound on 1xx responses, which the
// Got1xxResponse hook disables.
const maxInterimResponses = 10_000

var errInterimResponses = errors.New("fusebox: too many 1xx informational responses")

// got1xxResponse undoes gotFirstResponseByte, since the final response is still due.
func (t *tracedSend) got1xxResponse(int, textproto.MIMEHeader) error {
	t.attempt.mu.Lock()
	defer t.attempt.mu.Unlock()
	t.last.responded = false
	t.interimCount++
	if t.interimCount > maxInterimResponses {
		return errInterimResponses
	}
	return nil
}

package classify

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/attempt"
)

// ProxyError is a proxy's refusal to open a tunnel. net/http gives it no type.
type ProxyError struct{ StatusCode int }

func (e *ProxyError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("proxy answered CONNECT with %d %s", e.StatusCode, http.StatusText(e.StatusCode)))
}

const detailTimeout = "timeout"

func (r *Result) classifyError() Verdict {
	contextErr, facts := ContextError(r.Request), &r.Facts
	switch {
	case facts.TimedOut:
		timeout, _ := errors.AsType[attempt.Timeout](r.Err)
		return Verdict{Unhealthy: !facts.Queued, Retry: !timeout.Final, Reason: ReasonTimeout, Detail: detailTimeout}
	case errors.Is(contextErr, context.Canceled), contextErr != nil && facts.Starved:
		return Verdict{ByCaller: true, Reason: ReasonCanceled, Detail: "canceled"}
	case contextErr != nil:
		return Verdict{Unhealthy: !facts.Queued, Expired: !facts.Queued, ByCaller: true, Reason: ReasonTimeout, Detail: detailTimeout}
	case facts.BadBody, r.isInvalidRequest():
		return Verdict{ByCaller: true, Reason: ReasonInvalid, Detail: "invalid request"}
	case facts.NeedsGetBody:
		// A graceful shutdown of one connection says nothing about the host's health.
		return Verdict{Retry: true, Reason: ReasonNetwork, Detail: "connection closed"}
	}
	return r.classifyNetworkError()
}

// classifyNetworkError classifies an error of the base that the caller did not cause.
func (r *Result) classifyNetworkError() Verdict {
	err := r.Err
	failure := func(retry bool, reason Reason, detail string) Verdict {
		return Verdict{Unhealthy: true, Retry: retry, Reason: reason, Detail: detail}
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		// A name that has worked is more likely to be missing for a moment, as
		// during a deploy, than to be mistyped.
		return failure(r.HostAnswered, ReasonConnect, "no such host")
	} else if ok {
		return failure(true, ReasonConnect, "DNS failure")
	}
	if proxy, ok := errors.AsType[*ProxyError](err); ok {
		unhealthy, retry := classifyStatus(proxy.StatusCode)
		return Verdict{Unhealthy: unhealthy, Retry: retry, Reason: ReasonConnect, Detail: "proxy: HTTP " + strconv.Itoa(proxy.StatusCode)}
	}
	if fault := describeTLSError(err); fault != "" {
		return failure(false, ReasonTLS, fault)
	}
	if isTimeout(err) {
		return failure(true, ReasonTimeout, detailTimeout)
	}
	op, ok := errors.AsType[*net.OpError](err)
	if ok && (op.Op == "dial" || op.Op == "proxyconnect") || r.Facts.Unsent && !r.Facts.Connected {
		return failure(true, ReasonConnect, describeError(err, "cannot connect"))
	}
	return failure(true, ReasonNetwork, describeError(err, "network error"))
}

// describeError picks a Detail by the error's text, since error numbers differ between
// systems and those of HTTP/2 have no exported type.
func describeError(err error, fallback string) string {
	text := err.Error()
	for _, known := range [...]struct{ substring, detail string }{
		{"stream error", "stream reset"},
		{"GOAWAY", "connection closed"},
		{"refused", "connection refused"},
		{"reset by peer", "connection reset"},
		{"unreachable", "host unreachable"},
		{"no route to host", "host unreachable"},
	} {
		if strings.Contains(text, known.substring) {
			return known.detail
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "connection closed"
	}
	return fallback
}

// The alerts that another handshake would meet again (RFC 8446, section 6).
var (
	certificateAlerts = []tls.AlertError{42, 43, 44, 45, 46, 48, 116}
	mismatchAlerts    = []tls.AlertError{40, 70, 71, 112, 120} // of ciphers, version, name or protocol
)

// describeTLSError returns the Detail of an error in how TLS is set up, or else "".
func describeTLSError(err error) string {
	const mismatch = "TLS handshake refused"
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" && op.Err != nil {
		// The type of an alert is not exported, but AlertError prints the same.
		sent := func(a tls.AlertError) bool { return a.Error() == op.Err.Error() }
		switch {
		case slices.ContainsFunc(certificateAlerts, sent):
			return "client certificate refused"
		case slices.ContainsFunc(mismatchAlerts, sent):
			return mismatch
		}
	}
	switch {
	case hasType[*tls.CertificateVerificationError](err), hasType[x509.UnknownAuthorityError](err),
		hasType[x509.HostnameError](err), hasType[x509.CertificateInvalidError](err):
		return "bad certificate"
	case hasType[tls.RecordHeaderError](err), errors.Is(err, http.ErrSchemeMismatch):
		return "no TLS on that port"
	case strings.Contains(err.Error(), "tls: server selected "), strings.Contains(err.Error(), "tls: server chose "):
		return mismatch // an old server does not refuse, but answers with what we did not offer
	}
	return ""
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[interface {
		error
		Timeout() bool
	}](err)
	return ok && timeout.Timeout() || errors.Is(err, context.DeadlineExceeded)
}

func hasType[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

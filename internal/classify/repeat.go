package classify

import (
	"net/http"
	"strings"

	"github.com/fusebox/fusebox/internal/attempt"
)

// Scope says where a request may be sent again without duplicating or reordering
// a write. A call's Scope is the least of those of its attempts.
type Scope int8

// The scopes, from the narrowest.
const (
	Nowhere    Scope = iota
	SameOrigin       // only the origin that got it knows its idempotency key
	Anywhere
)

// statusOriginTimeout is Cloudflare's 504.
const statusOriginTimeout = 524

// Repeatable returns, before req is sent, the Scope that it will have after a
// 503 or a dropped connection.
func Repeatable(req *http.Request, resend *Resend) Scope { return getScope(req, resend, false) }

// Final reports, before req is sent, whether such a failure would end its call
// however many attempts are left.
func Final(req *http.Request, resend *Resend) bool {
	oneShot := req.Body != nil && req.Body != http.NoBody && req.GetBody == nil
	return oneShot || Repeatable(req, resend) == Nowhere || NoRetry(req.Context())
}

// Repeatable returns the Scope that the attempt leaves. Nothing overrules it.
func (r *Result) Repeatable() Scope {
	if r.Unprocessed() {
		return Anywhere
	}
	return getScope(r.Request, r.Resend, r.mayStillBeRunning())
}

// Unprocessed reports proof that the attempt had no effect at the host.
func (r *Result) Unprocessed() bool {
	if r.Response == nil {
		return r.Facts.Unsent
	}
	if r.Facts.Replayed {
		return false // the status speaks for the last send alone
	}
	switch status := r.Response.StatusCode; {
	case status == http.StatusMisdirectedRequest, status == http.StatusTooEarly, r.Resend.allowsStatus(status):
		return true
	case status == http.StatusTooManyRequests:
		// No standard promises that, so it is trusted only where being wrong does little harm.
		return r.Request.Method == http.MethodPut || r.Request.Method == http.MethodDelete
	}
	return false
}

// mayStillBeRunning reports whether the client or a proxy timed out. The attempt is then
// likely to finish after its retry has reported success, and undo the next write.
func (r *Result) mayStillBeRunning() bool {
	if resp := r.Response; resp != nil {
		return resp.StatusCode == http.StatusGatewayTimeout || resp.StatusCode == statusOriginTimeout
	}
	// net/http gives the timeout of HTTP2.SendPingTimeout no type. If the text changes, a test fails.
	return isTimeout(r.Err) || strings.Contains(r.Err.Error(), "http2: client connection lost")
}

func getScope(req *http.Request, resend *Resend, stillRunning bool) Scope {
	switch {
	case IsRead(req), req.Context().Value(idempotentKey{}) != nil:
		return Anywhere
	case resend.allowsMethod(req.Method) && !stillRunning && !isConditional(req.Header):
		return Anywhere
	case hasIdempotencyKey(req.Header):
		return SameOrigin
	}
	return Nowhere
}

// IsRead reports whether req's method is one that changes nothing.
func IsRead(req *http.Request) bool { return attempt.IsRead(req) }

// hasIdempotencyKey ignores a blank key. A key with no values at all
// is net/http's way to opt in without sending the header.
func hasIdempotencyKey(header http.Header) bool {
	for name, values := range header {
		if equalsAny(name, "Idempotency-Key", "X-Idempotency-Key") && (len(values) == 0 || strings.TrimSpace(values[0]) != "") {
			return true
		}
	}
	return false
}

// isConditional finds the writes whose retry would report its own first attempt as
// a conflict.
func isConditional(header http.Header) bool {
	for name := range header {
		if equalsAny(name, "If-Match", "If-None-Match", "If-Unmodified-Since") {
			return true
		}
	}
	return false
}

package classify

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/attempt"
)

// Result describes a finished attempt. The limiters, the balancer and the listeners
// all receive the same one.
type Result struct {
	// Request is the caller's. Exactly one of Response and Err is set.
	Request  *http.Request
	Response *http.Response
	Err      error
	Facts    attempt.Facts
	// Resend is the policy's, or nil.
	Resend *Resend
	// HostAnswered is set if the host has answered an earlier request.
	HostAnswered bool
	// MayHaveArrived is set if [Result.Unprocessed] was false for an earlier
	// attempt of the same call.
	MayHaveArrived bool

	// IsRetry is set if the call has made an earlier attempt.
	IsRetry bool

	// SentAt is when the attempt was given to the base, and EndedAt when that returned.
	SentAt, EndedAt time.Time
	// Latency is the time until the response headers or the error, less any time spent
	// uploading the request body or queued behind the base's MaxConnsPerHost.
	Latency time.Duration
	// Verdict is final: it includes Config.Classify and the policy's own rules.
	Verdict Verdict
}

// Verdict is what an attempt says about the host. The zero Verdict is a success.
type Verdict struct {
	// Unhealthy counts the attempt against the host.
	Unhealthy bool
	// Retry says that another attempt is worth making, not that it is safe.
	Retry bool
	// Throttled says that a rate limit rejected the attempt.
	Throttled bool
	// RetryAfter is the wait that the host asks for, in any dialect.
	RetryAfter time.Duration
	// Expired is set beside Unhealthy if the caller's own deadline ran out, which
	// may have been too short.
	Expired bool
	// ByCaller is set if the caller's side brought the end about, so that
	// Config.Classify is not asked.
	ByCaller bool
	Reason   Reason
	// Detail is a few words for people, such as "HTTP 503". It takes no text from
	// the request, the response or the error, so it holds no secret.
	Detail string
}

// Judge returns the default verdict. It does not allocate for a success.
func (r *Result) Judge() Verdict {
	resp := r.Response
	switch {
	case resp == nil:
		return r.classifyError()
	case resp.StatusCode == http.StatusOK:
		if code := resp.Header["Grpc-Status"]; len(code) > 0 {
			return r.applyAdvice(classifyGRPCStatus(code[0]))
		}
		return Verdict{}
	case resp.StatusCode < http.StatusBadRequest:
		return Verdict{}
	}
	unhealthy, retry := classifyStatus(resp.StatusCode)
	retry = retry || r.Resend.allowsStatus(resp.StatusCode) || r.conflictsWithEarlierAttempt()
	return r.applyAdvice(Verdict{Unhealthy: unhealthy, Retry: retry})
}

// applyAdvice completes the verdict on a response with what its headers say about retrying.
func (r *Result) applyAdvice(v Verdict) Verdict {
	resp, now := r.Response, time.Now()
	// Envoy's rate limit filter answers gRPC calls with UNAVAILABLE.
	if isThrottled(resp, now) || v.Unhealthy && first(resp.Header, "X-Envoy-Ratelimited") != "" {
		v.Throttled, v.Unhealthy, v.Retry = true, false, true
	}
	v.RetryAfter = parseRetryAfter(resp.Header, now)
	if v.Throttled && v.RetryAfter == 0 {
		v.RetryAfter = throttledWait(resp, now)
	}
	if advice, ok := parseShouldRetry(resp.Header); ok && (resp.StatusCode >= http.StatusBadRequest || v.Retry) {
		v.Retry = advice
	}
	return r.Overrule(v, v.Unhealthy, v.Retry)
}

// Overrule returns v with other answers to its two questions, as Config.Classify
// gives them, and with a Reason and a Detail that fit.
func (r *Result) Overrule(v Verdict, unhealthy, retry bool) Verdict {
	v.Unhealthy, v.Retry = unhealthy, retry
	switch {
	case r.Response == nil:
	case !unhealthy && !retry && !v.Throttled:
		return Verdict{}
	case v.Reason == "":
		v.Reason, v.Detail = ReasonStatus, "HTTP "+strconv.Itoa(r.Response.StatusCode)
	}
	return v
}

func classifyStatus(status int) (unhealthy, retry bool) {
	switch status {
	case http.StatusRequestTimeout, http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusTooManyRequests:
		return false, true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported, http.StatusNetworkAuthenticationRequired:
		return true, false
	}
	return status >= 500, status >= 500
}

// conflictsWithEarlierAttempt finds the 409 by which a host says that an earlier request with the
// same idempotency key is still running.
func (r *Result) conflictsWithEarlierAttempt() bool {
	return r.Response.StatusCode == http.StatusConflict && (r.MayHaveArrived || r.Facts.Replayed) && hasIdempotencyKey(r.Request.Header)
}

// ForbidsRetry reports whether a response says that a retry would not help.
func ForbidsRetry(resp *http.Response) bool {
	advice, isGiven := parseShouldRetry(resp.Header)
	return isGiven && !advice
}

// parseShouldRetry reads the advice that OpenAI, Anthropic, Stripe and gRPC servers give their clients.
func parseShouldRetry(header http.Header) (advice, given bool) {
	if strings.HasPrefix(first(header, "Grpc-Retry-Pushback-Ms"), "-") {
		return false, true
	}
	for _, name := range [...]string{"X-Should-Retry", "Stripe-Should-Retry"} {
		if value := strings.TrimSpace(header.Get(name)); equalsAny(value, "true", "false") {
			return strings.EqualFold(value, "true"), true
		}
	}
	return false, false
}

// classifyGRPCStatus judges a call that failed before its first message, which gRPC
// reports in the headers of a 200. The other codes are the application's answers.
// So is UNKNOWN, which any plain error of a handler becomes.
func classifyGRPCStatus(code string) Verdict {
	var name string
	switch strings.TrimSpace(code) {
	case "4":
		name = "gRPC DEADLINE_EXCEEDED"
	case "13":
		name = "gRPC INTERNAL"
	case "14":
		name = "gRPC UNAVAILABLE"
	case "15":
		name = "gRPC DATA_LOSS"
	default:
		return Verdict{}
	}
	return Verdict{Unhealthy: true, Retry: true, Reason: ReasonStatus, Detail: name}
}

// equalsAny ignores case, since a header that is set on the map keeps its own.
func equalsAny(name string, names ...string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(name, n) })
}

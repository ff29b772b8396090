package classify

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox/internal/attempt"
)

func requestOf(method string, header ...string) *http.Request {
	req, _ := http.NewRequest(method, "https://api.test/", nil)
	for i := 0; i < len(header); i += 2 {
		req.Header[header[i]] = []string{header[i+1]}
	}
	return req
}

func responseOf(status int, header ...string) *http.Response {
	return &http.Response{StatusCode: status, Header: requestOf("GET", header...).Header}
}

func TestResponsesAreDescribed(t *testing.T) {
	for expected, resp := range map[Verdict]*http.Response{
		{}: responseOf(404),
		{Unhealthy: true, Retry: true, Reason: ReasonStatus, Detail: "HTTP 503"}:         responseOf(503),
		{Unhealthy: true, Reason: ReasonStatus, Detail: "HTTP 500"}:                      responseOf(500, "X-Should-Retry", "false"),
		{Retry: true, Throttled: true, Reason: ReasonStatus, Detail: "HTTP 429"}:         responseOf(429),
		{Unhealthy: true, Retry: true, Reason: ReasonStatus, Detail: "gRPC UNAVAILABLE"}: responseOf(200, "Grpc-Status", "14"),
	} {
		assert.Equal(t, expected, (&Result{Request: requestOf("GET"), Response: resp}).Judge())
	}
}

func TestJudgingASuccessAllocatesNothing(t *testing.T) {
	req, resp := requestOf("GET"), responseOf(200, "Content-Type", "text/plain")
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		o := Result{Request: req, Response: resp}
		assert.True(t, o.Judge() == Verdict{})
	}))
}

func TestAnOverruledVerdictGetsAReasonThatFits(t *testing.T) {
	o := Result{Request: requestOf("GET"), Response: responseOf(200)}
	assert.Equal(t, Verdict{Unhealthy: true, Reason: ReasonStatus, Detail: "HTTP 200"}, o.Overrule(o.Judge(), true, false))
	o.Response = responseOf(503)
	assert.Zero(t, o.Overrule(o.Judge(), false, false))
	o.Response, o.Err = nil, io.EOF
	assert.Equal(t, Verdict{Reason: ReasonNetwork, Detail: "connection closed"}, o.Overrule(o.Judge(), false, false))
}

func TestErrorsAreDescribedWithoutTheirText(t *testing.T) {
	alert := func(code tls.AlertError) error { return &net.OpError{Op: "remote error", Err: code} }
	for _, tt := range []struct {
		err    error
		reason Reason
		detail string
		retry  bool
	}{
		{&net.DNSError{IsNotFound: true}, ReasonConnect, "no such host", false},
		{&net.DNSError{IsTimeout: true}, ReasonConnect, "DNS failure", true},
		{&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}, ReasonConnect, "connection refused", true},
		{&ProxyError{StatusCode: 502}, ReasonConnect, "proxy: HTTP 502", true},
		{&net.OpError{Op: "read", Err: syscall.ECONNRESET}, ReasonNetwork, "connection reset", true},
		{errors.New("stream error: stream ID 1; INTERNAL_ERROR"), ReasonNetwork, "stream reset", true},
		{errors.New("a wrapper's own"), ReasonNetwork, "network error", true},
		{os.ErrDeadlineExceeded, ReasonTimeout, "timeout", true},
		{new(tls.CertificateVerificationError), ReasonTLS, "bad certificate", false},
		{alert(116), ReasonTLS, "client certificate refused", false},
		{alert(70), ReasonTLS, "TLS handshake refused", false},
		{errors.New("tls: server selected unsupported protocol version 302"), ReasonTLS, "TLS handshake refused", false},
		{alert(80), ReasonNetwork, "network error", true},
	} {
		o := Result{Request: requestOf("GET"), Err: &url.Error{Op: "Get", URL: "https://api.test/?key=secret", Err: tt.err}}
		assert.Equal(t, Verdict{Unhealthy: true, Retry: tt.retry, Reason: tt.reason, Detail: tt.detail}, o.Judge(), tt.err)
	}
}

func TestADeadlineCountsOnlyIfItWasSpentOnTheHost(t *testing.T) {
	ctx, cancel := context.WithDeadline(t.Context(), time.Unix(0, 0))
	defer cancel()
	for facts, expected := range map[attempt.Facts]bool{{}: true, {Queued: true}: false, {Starved: true}: false} {
		v := (&Result{Request: requestOf("GET").WithContext(ctx), Err: ctx.Err(), Facts: facts}).Judge()
		assert.Equal(t, []bool{expected, expected, true, false}, []bool{v.Unhealthy, v.Expired, v.ByCaller, v.Retry}, "%+v", facts)
	}
}

func TestARequestIsInvalidOnlyIfItFailedWhereNetHTTPChecksIt(t *testing.T) {
	good, bad, large := requestOf("GET"), requestOf("GET", "X", "line\nbreak"), requestOf("GET", "X", strings.Repeat("x", 5000))
	asked, connected, wrote := attempt.Facts{Asked: true}, attempt.Facts{Asked: true, Connected: true}, attempt.Facts{Asked: true, Connected: true, Wrote: true}
	const goAway = "http2: Transport received GOAWAY from server ErrCode:COMPRESSION_ERROR"
	for i, tt := range []struct {
		req     *http.Request
		facts   attempt.Facts
		err     string
		invalid bool
	}{
		{bad, attempt.Facts{}, "anything", true},
		{good, attempt.Facts{}, "invalid token", false},
		{bad, asked, "Service Unavailable", false},
		{good, connected, "http2: invalid Connection request header", true},
		{good, connected, "http2: client connection lost", false},
		{good, wrote, "invalid byte in chunk length", false},
		{large, wrote, goAway, true},
		{good, wrote, goAway, false},
		{large, wrote, "stream error: stream ID 1; PROTOCOL_ERROR", false},
	} {
		o := Result{Request: tt.req, Err: errors.New(tt.err), Facts: tt.facts}
		assert.Equal(t, tt.invalid, o.Judge().Reason == ReasonInvalid, fmt.Sprint("row ", i))
	}
}

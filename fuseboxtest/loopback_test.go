package fuseboxtest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/fuseboxtest"
)

const responseBody = "0123456789"

var respondOK = httpmock.NewStringResponder(200, responseBody)

func serveOK(w http.ResponseWriter) { _, _ = io.WriteString(w, responseBody) }

func resetConnection(w http.ResponseWriter) {
	conn, _, _ := http.NewResponseController(w).Hijack()
	_ = conn.(*net.TCPConn).SetLinger(0)
	_ = conn.Close()
}

// fault is one failure in its simulated form and in its real form.
type fault struct {
	newResponder func() fuseboxtest.Responder
	// serve handles a request whose body has been read. It is nil for a closed port.
	serve          func(w http.ResponseWriter, r *http.Request, requestNumber int64)
	attemptTimeout time.Duration
	// The expected numbers of attempts for the last call.
	getAttemptCount, postAttemptCount int
	precedingCallCount                int
}

var faults = map[string]fault{
	"refused": {newResponder: fuseboxtest.NewRefusedResponder, getAttemptCount: 2, postAttemptCount: 2},
	"reset": {
		newResponder:    fuseboxtest.NewResetResponder,
		serve:           func(w http.ResponseWriter, _ *http.Request, _ int64) { resetConnection(w) },
		getAttemptCount: 2, postAttemptCount: 1,
	},
	"hanging": {
		newResponder:   fuseboxtest.NewHangingResponder,
		serve:          func(_ http.ResponseWriter, r *http.Request, _ int64) { <-r.Context().Done() },
		attemptTimeout: time.Second, getAttemptCount: 2, postAttemptCount: 1,
	},
	"slow": {
		newResponder: func() fuseboxtest.Responder { return fuseboxtest.NewSlowResponder(20*time.Millisecond, respondOK) },
		serve: func(w http.ResponseWriter, _ *http.Request, _ int64) {
			time.Sleep(20 * time.Millisecond)
			serveOK(w)
		},
		getAttemptCount: 1, postAttemptCount: 1,
	},
	"flaky": {
		newResponder: func() fuseboxtest.Responder {
			return fuseboxtest.NewFlakyResponder(1, 2, fuseboxtest.NewResetResponder(), respondOK)
		},
		serve: func(w http.ResponseWriter, _ *http.Request, requestNumber int64) {
			if requestNumber%2 == 1 {
				resetConnection(w)
				return
			}
			serveOK(w)
		},
		getAttemptCount: 2, postAttemptCount: 1,
	},
	"rate limit": {
		newResponder: func() fuseboxtest.Responder { return fuseboxtest.NewRateLimitResponder(1, time.Hour, respondOK) },
		serve: func(w http.ResponseWriter, _ *http.Request, requestNumber int64) {
			if requestNumber == 1 {
				serveOK(w)
				return
			}
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(429)
		},
		precedingCallCount: 1, getAttemptCount: 1, postAttemptCount: 1,
	},
	"truncated": {
		newResponder: func() fuseboxtest.Responder { return fuseboxtest.NewTruncatedResponder(4, respondOK) },
		serve: func(w http.ResponseWriter, _ *http.Request, _ int64) {
			w.Header().Set("Content-Length", strconv.Itoa(len(responseBody)))
			_, _ = io.WriteString(w, responseBody[:4])
		},
		getAttemptCount: 1, postAttemptCount: 1,
	},
}

// startServer returns the URL of the real fault.
func (f fault) startServer(t *testing.T) string {
	if f.serve == nil {
		return "http://" + reserveClosedPort(t)
	}
	var requestCount atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		f.serve(w, r, requestCount.Add(1))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// reserveClosedPort returns an address without a listener. An accepted connection keeps
// the port from being assigned to another process.
func reserveClosedPort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	client, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	accepted, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = client.Close(), accepted.Close() })
	return listener.Addr().String()
}

// outcome is what a caller and a listener observe of one call.
type outcome struct {
	statusCode   int
	body         string
	causes       []error
	attemptCount int
	events       []string
}

func (f fault) runCall(t *testing.T, base http.RoundTripper, url string, request requestKind) (result outcome) {
	client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: base, Policy: fusebox.Policy{
		MaxAttempts: 2, Backoff: backoff.Decay{Base: time.Millisecond}, AttemptTimeout: f.attemptTimeout,
	}})}
	defer client.CloseIdleConnections()
	for range f.precedingCallCount {
		resp, err := client.Get(url)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
	}
	ctx := fusebox.WithRequestOptions(t.Context(), fusebox.RequestOptions{OnEvent: func(e fusebox.Event) {
		if e.Kind == fusebox.EventAttempt {
			result.attemptCount++
		}
		if e.Kind != fusebox.EventConnectionRetired && e.Kind != fusebox.EventAddressAvoided { // a mock has no connections
			result.events = append(result.events, fmt.Sprint(e.Kind, " ", e.Reason, " ", e.StatusCode, " ", e.Unhealthy))
		}
	}})
	req, err := http.NewRequestWithContext(ctx, request.method, url, request.newBody())
	require.NoError(t, err)
	if request.hasIdempotencyKey {
		req.Header.Set("Idempotency-Key", "1")
	}
	resp, err := client.Do(req)
	if err == nil {
		var body []byte
		body, err = io.ReadAll(resp.Body)
		require.NoError(t, resp.Body.Close())
		result.statusCode, result.body = resp.StatusCode, string(body)
	}
	for _, cause := range []error{syscall.ECONNREFUSED, syscall.ECONNRESET, io.ErrUnexpectedEOF, context.DeadlineExceeded} {
		if errors.Is(err, cause) {
			result.causes = append(result.causes, cause)
		}
	}
	require.Equal(t, err != nil, len(result.causes) > 0, "unexpected error: %v", err)
	return result
}

type requestKind struct {
	method            string
	newBody           func() io.Reader
	hasIdempotencyKey bool
}

func newStream() io.Reader { return io.MultiReader(strings.NewReader("order")) }

var requestKinds = map[string]requestKind{
	"GET":                 {"GET", func() io.Reader { return nil }, false},
	"POST":                {"POST", func() io.Reader { return strings.NewReader("order") }, false},
	"streamed POST":       {"POST", newStream, false},
	"streamed keyed POST": {"POST", newStream, true},
}

func TestEachResponderMatchesTheRealFault(t *testing.T) {
	for faultName, f := range faults {
		for requestName, request := range requestKinds {
			t.Run(faultName+"/"+requestName, func(t *testing.T) {
				t.Parallel()
				expected := f.runCall(t, nil, f.startServer(t), request)
				if request.method == "GET" {
					assert.Equal(t, f.getAttemptCount, expected.attemptCount)
				} else {
					assert.Equal(t, f.postAttemptCount, expected.attemptCount)
				}
				synctest.Test(t, func(t *testing.T) {
					assert.Equal(t, expected, f.runCall(t, newMock(f.newResponder()), mockURL, request))
				})
			})
		}
	}
}

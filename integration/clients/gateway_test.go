package clients

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

var (
	gatewayGet  = operation{name: "gateway get", retrier: byFusebox, serve: serveEcho, dial: dialGateway(http.MethodGet)}
	gatewayPost = operation{name: "gateway post", serve: serveEcho, dial: dialGateway(http.MethodPost)}
)

func newGateway(t *testing.T, upstream string, transport http.RoundTripper) *httputil.ReverseProxy {
	target, err := url.Parse(upstream)
	require.NoError(t, err)
	gateway := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: transport,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			var open *fusebox.OpenError
			switch {
			case errors.As(err, &open):
				seconds := math.Ceil(time.Until(open.RetryAt).Seconds())
				w.Header().Set("Retry-After", strconv.Itoa(max(1, int(seconds))))
				w.WriteHeader(http.StatusServiceUnavailable)
			case errors.Is(err, fusebox.ErrOverloaded):
				w.WriteHeader(http.StatusServiceUnavailable)
			case errors.Is(err, context.DeadlineExceeded):
				w.WriteHeader(http.StatusGatewayTimeout)
			default:
				w.WriteHeader(http.StatusBadGateway)
			}
		},
	}
	return gateway
}

func serveFront(t *testing.T, gateway http.Handler) *httptest.Server {
	front := httptest.NewServer(gateway)
	t.Cleanup(front.Close)
	return front
}

// dialGateway gives calls that fail with the error which the ErrorHandler got.
func dialGateway(method string) func(*testing.T, string, http.RoundTripper) call {
	return func(t *testing.T, upstream string, transport http.RoundTripper) call {
		gateway := newGateway(t, upstream, transport)
		var causes sync.Map
		answer := gateway.ErrorHandler
		gateway.ErrorHandler = func(w http.ResponseWriter, r *http.Request, err error) {
			causes.Store(r.URL.Path, err)
			answer(w, r, err)
		}
		front := serveFront(t, gateway)
		return func(ctx context.Context, message string) (string, error) {
			got, err := send(ctx, front.Client(), method, front.URL, message)
			if cause, ok := causes.LoadAndDelete("/" + message); ok {
				return "", cause.(error)
			}
			return got, err
		}
	}
}

// send calls serveEcho with plain net/http.
func send(ctx context.Context, client *http.Client, method, origin, message string) (string, error) {
	var body io.Reader
	if method != http.MethodGet {
		body = strings.NewReader(message)
	}
	req, err := http.NewRequestWithContext(ctx, method, origin+"/"+message, body)
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("status %d", resp.StatusCode)
	}
	got, err := io.ReadAll(resp.Body)
	return string(got), err
}

// serveEcho answers a GET with its path, and any other request with its body.
func serveEcho(_ *testing.T, done *effectCounter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		message, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if r.Method == http.MethodGet {
			message = []byte(r.URL.Path[1:])
		}
		done.add(string(message))
		_, _ = w.Write(message)
	})
}

func TestGatewayAnswersAnOpenCircuitWithRetryAfter(t *testing.T) {
	t.Parallel()
	r := newFixture(t, gatewayGet, fusebox.Config{Policy: fusebox.Policy{
		Breaker: &breaker.Config{FailureThreshold: 1, ResetTimeout: time.Hour},
	}})
	gateway := newGateway(t, r.url, r.transport)
	r.faultProxy.cut()

	failed, rejected := httptest.NewRecorder(), httptest.NewRecorder()
	gateway.ServeHTTP(failed, httptest.NewRequest(http.MethodGet, "/", nil))
	gateway.ServeHTTP(rejected, httptest.NewRequest(http.MethodGet, "/", nil))

	assert.Equal(t, http.StatusBadGateway, failed.Code)
	assert.Equal(t, http.StatusServiceUnavailable, rejected.Code)
	seconds, err := strconv.Atoi(rejected.Header().Get("Retry-After"))
	require.NoError(t, err)
	assert.InDelta(t, time.Hour.Seconds(), seconds, testTimeout.Seconds())
}

func TestGatewayAnswersATimeoutWith504(t *testing.T) {
	t.Parallel()
	r := newFixture(t, gatewayGet, fusebox.Config{Policy: fusebox.Policy{MaxAttempts: 1, AttemptTimeout: pollInterval}})
	r.host.fail(func(_ http.ResponseWriter, req *http.Request, _ http.Handler) { <-req.Context().Done() })

	w := httptest.NewRecorder()
	newGateway(t, r.url, r.transport).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))

	assert.Equal(t, http.StatusGatewayTimeout, w.Code)
}

// Otherwise the gateway's own clients could open the circuit for everyone.
func TestGatewayDoesNotBlameTheHostForAnAbandonedUpload(t *testing.T) {
	t.Parallel()
	r := newFixture(t, gatewayPost, fusebox.Config{})
	front := serveFront(t, newGateway(t, r.url, r.transport))
	conn, err := net.Dial("tcp", front.Listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()

	_, err = io.WriteString(conn, "POST / HTTP/1.1\r\nHost: front\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n")
	require.NoError(t, err)
	require.Eventually(t, func() bool { return len(r.host.received()) == 1 }, testTimeout, pollInterval)
	require.NoError(t, conn.Close())
	front.Close() // waits for the gateway's handler

	assert.Zero(t, r.status().Failures)
	assert.Len(t, r.host.received(), 1)
}

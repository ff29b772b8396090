package test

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
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

func TestClassificationTable(t *testing.T) {
	type row struct {
		base             responder
		unhealthy, retry bool
	}
	rows := map[string]row{
		"refused":             {failure(errRefused), true, true},
		"reset":               {failure(errReset), true, true},
		"any other error":     {failure(errors.New("no such host, request canceled")), true, true},
		"not our cancel":      {failure(context.Canceled), true, true},
		"attempt timeout":     {hang, true, true},
		"temporary DNS error": {failure(&net.DNSError{IsTemporary: true}), true, true},
		"no such host":        {failure(&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}), true, false},
		"bad certificate":     {failure(fmt.Errorf("wrapped: %w", new(tls.CertificateVerificationError))), true, false},
	}
	for _, codes := range []struct {
		codes            []int
		unhealthy, retry bool
	}{
		{[]int{200, 204, 304, 400, 401, 403, 404, 409, 499}, false, false},
		{[]int{408, 421, 425, 429}, false, true},
		{[]int{500, 502, 503, 504, 529, 599}, true, true},
		{[]int{501, 505, 511}, true, false},
	} {
		for _, code := range codes.codes {
			rows[fmt.Sprint(code)] = row{status(code), codes.unhealthy, codes.retry}
		}
	}
	for name, tt := range rows {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newClientWithPolicy(t, tt.base, fusebox.Policy{AttemptTimeout: time.Second, MaxAttempts: 2})
			r.get(api)
			assert.Equal(t, tt.retry, len(r.sent()) == 2, "retried")

			r = newClientWithPolicy(t, tt.base, fusebox.Policy{AttemptTimeout: time.Second, Breaker: newFixedBreaker(1, time.Hour)})
			r.get(api)
			assert.Equal(t, tt.unhealthy, r.host().State == breaker.Open, "opened")
		})
	}
}

func TestDeadlinesCountAndCancellationsDoNot(t *testing.T) {
	policy := fusebox.Policy{Breaker: newFixedBreaker(3, time.Hour)}
	// As net/http does when Client.Timeout closes Request.Cancel.
	respondWithCancelText := responder(func(req *http.Request) (*http.Response, error) {
		_, _ = hang(req)
		return nil, errors.New("net/http: request canceled")
	})
	runWithFakeClock(t, "context", func(t *testing.T) {
		r := newClientWithPolicy(t, respondWithCancelText, policy)
		runOpenLoop(3, 0, func(int) result { return r.doWithTimeout(time.Second, r.request("GET", api, nil)) })
		assert.Len(t, r.sent(), 3)
		assert.Equal(t, breaker.Open, r.host().State)
	})
	runWithFakeClock(t, "Client.Timeout", func(t *testing.T) {
		r := newClientWithPolicy(t, respondWithCancelText, policy)
		r.client.Timeout = time.Second
		runOpenLoop(3, 0, func(int) result { return r.get(api) })
		assert.Equal(t, breaker.Open, r.host().State)
	})
	runWithFakeClock(t, "cancel with a respondWithCancelText cause", func(t *testing.T) {
		r := newClientWithPolicy(t, hang, policy)
		for range 20 {
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(time.Second, func() { cancel(context.DeadlineExceeded) })
			assert.Error(t, r.do(r.request("GET", api, nil).WithContext(ctx)).err)
		}
		assert.Len(t, r.sent(), 20)
		assert.Zero(t, r.host().Failures)
	})
}

func TestADeadlineThatRanOutBeforeTheCall(t *testing.T) {
	expired := func(r *testClient) error { return r.doWithTimeout(-1, r.request("GET", api, nil)).err }
	runWithFakeClock(t, "counts with a threshold on a host that never answered, but never probes", func(t *testing.T) {
		r := newClientWithPolicy(t, status(200), fusebox.Policy{Breaker: newFixedBreaker(1, time.Second)})
		assert.ErrorIs(t, expired(r), context.DeadlineExceeded)
		assert.ErrorIs(t, expired(r), fusebox.ErrCircuitOpen)
		time.Sleep(time.Second)
		assert.ErrorIs(t, expired(r), fusebox.ErrCircuitOpen)
		assert.Empty(t, r.sent())
		assert.Equal(t, ok200, r.get(api))
		assert.ErrorIs(t, expired(r), context.DeadlineExceeded)
		assert.Equal(t, breaker.Closed, r.host().State, "it has answered now")
	})
	runWithFakeClock(t, "never counts without one", func(t *testing.T) {
		r := newTestClient(t, status(200), fusebox.Config{})
		for range 100 {
			assert.ErrorIs(t, expired(r), context.DeadlineExceeded)
		}
		assert.Zero(t, r.host().Failures)
	})
}

func TestOneTenantsThrottlingLeavesTheCircuitClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, status(429), fusebox.Config{})
		runOpenLoop(1000, ms, func(int) result { return r.get(api) })
		assert.Empty(t, r.eventsOf(fusebox.EventTransition))
		assert.Less(t, len(r.sent()), 1040, "a 429 earns no budget")
	})
}

func TestInvalidRequestsAreNotTheHostsFault(t *testing.T) {
	errBody := errors.New("disk error")
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(func(_ int, _ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
		withBody := func(body io.Reader, length int64) func(*http.Request) {
			return func(req *http.Request) { req.Body, req.ContentLength = io.NopCloser(body), length }
		}
		for name, invalidate := range map[string]func(*http.Request){
			"scheme":       func(req *http.Request) { req.URL.Scheme = "ftp" },
			"header name":  func(req *http.Request) { req.Header["bad name"] = []string{"x"} },
			"header value": func(req *http.Request) { req.Header.Set("X", "line\nbreak") },
			"trailer":      func(req *http.Request) { req.Trailer = http.Header{"bad name": nil} },
			"method":       func(req *http.Request) { req.Method = "G T" },
			"Connection":   func(req *http.Request) { req.Header.Set("Connection", "TE") },
			"Upgrade":      func(req *http.Request) { req.Header.Set("Upgrade", "SPDY/3.1") },
			"trailer name": func(req *http.Request) {
				req.Body, req.Trailer = io.NopCloser(strings.NewReader("x")), http.Header{"Content-Length": {"1"}}
			},
			"port":         func(req *http.Request) { req.URL.Host = "127.0.0.1:99999" },
			"failing body": withBody(iotest.ErrReader(errBody), 0),
			"long body":    withBody(strings.NewReader("too long"), 2),
		} {
			r := newClientWithPolicy(t, s.base, fusebox.Policy{Backoff: fastBackoff, Breaker: newFixedBreaker(1, time.Hour)})
			req := r.request("PUT", s.URL, nil)
			invalidate(req)
			err := r.do(req).err
			if name == "failing body" {
				assert.ErrorIs(t, err, errBody)
			}
			assert.Len(t, r.sent(), 1, "%s: %v", name, err)
			assert.Zero(t, r.host().Failures, "%s: %v", name, err)
			mayBeAnswered := []string{"long body", "method", "Connection", "Upgrade"}
			assert.True(t, err != nil || slices.Contains(mayBeAnswered, name), name)
		}
	})
}

func TestTLSFaultsCountButAreNotRetried(t *testing.T) {
	noopHandler := func(int, http.ResponseWriter, *http.Request) {}
	secure, plain := server(t, true)(noopHandler), server(t, false)(noopHandler)
	r := newClientWithPolicy(t, nil, fusebox.Policy{Backoff: fastBackoff})
	var untrusted *tls.CertificateVerificationError
	assert.ErrorAs(t, r.get(secure.URL).err, &untrusted)
	assert.ErrorIs(t, r.get(strings.Replace(plain.URL, "http", "https", 1)).err, http.ErrSchemeMismatch)
	assert.Equal(t, []fusebox.Reason{fusebox.ReasonTLS, fusebox.ReasonTLS}, r.reasons(fusebox.EventAttempt))
	for _, host := range r.Status() {
		assert.EqualValues(t, 1, host.Failures)
	}
}

func TestAProxysRefusalIsClassifiedByItsStatus(t *testing.T) {
	for code, attempts := range map[int]int{407: 1, 403: 1, 502: 4} {
		proxy := server(t, false)(func(_ int, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) })
		r := newClientWithPolicy(t, nil, fusebox.Policy{Backoff: fastBackoff})
		address, err := url.Parse(proxy.URL)
		require.NoError(t, err)
		r.Base().(*http.Transport).Proxy = http.ProxyURL(address)
		assert.ErrorContains(t, r.get("https://127.0.0.1:1/").err, http.StatusText(code))
		assert.EqualValues(t, attempts, proxy.requestCount.Load())
		assert.Equal(t, code == 502, r.host().Failures > 0)
	}
}

func TestClassifyOverrulesAndMayReadTheBody(t *testing.T) {
	long := strings.Repeat("x", 200<<10)
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(func(_ int, w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/" {
				w.WriteHeader(503)
			}
			_, _ = io.WriteString(w, "busy"+long)
		})
		r := newTestClient(t, s.base, fusebox.Config{
			Policy: fusebox.Policy{Backoff: fastBackoff},
			Classify: func(req *http.Request, resp *http.Response, _ error, v fusebox.Verdict) fusebox.Verdict {
				defer resp.Body.Close()
				if v.Unhealthy {
					all, err := io.ReadAll(resp.Body)
					assert.NoError(t, err)
					assert.Len(t, all, len(long)+4)
					return fusebox.Verdict{}
				}
				start, _ := io.ReadAll(io.LimitReader(resp.Body, 4))
				return fusebox.Verdict{Unhealthy: req.Method == "POST", Retry: string(start) == "busy"}
			},
		})
		assert.Equal(t, result{code: 503, body: "busy" + long}, r.get(s.URL))
		assert.Len(t, r.sent(), 1)
		assert.Equal(t, result{code: 200, body: "busy" + long}, r.get(s.URL+"/hidden"))
		assert.Len(t, r.sent(), 5)
		assert.Zero(t, r.host().Failures)
		assert.Equal(t, 200, r.do(r.request("POST", s.URL+"/hidden", nil)).code)
		assert.Len(t, r.sent(), 6, "Classify cannot make a POST safe")
		assert.EqualValues(t, 1, r.host().Failures)
	})
}

func TestTimeouts(t *testing.T) {
	runWithFakeClock(t, "a hung attempt is retried", func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(hang, status(200)), fusebox.Policy{AttemptTimeout: 100 * ms, Backoff: fastBackoff})
		assert.Equal(t, ok200, r.doWithTimeout(5*time.Second, r.request("GET", api, nil)))
		assert.Equal(t, 101*ms, r.elapsed())
	})
	runWithFakeClock(t, "the error is a timeout and names the setting", func(t *testing.T) {
		err := newClientWithPolicy(t, hang, fusebox.Policy{AttemptTimeout: time.Second}).get(api).err
		assert.True(t, os.IsTimeout(err))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "1s (Policy.AttemptTimeout)")
	})
	runWithFakeClock(t, "the default timeout ends a read without a deadline, unretried", func(t *testing.T) {
		r := newTestClient(t, hang, fusebox.Config{})
		assert.ErrorContains(t, r.get(api).err, "AttemptTimeout")
		assert.Equal(t, 15*time.Minute, r.elapsed())
	})
	runWithFakeClock(t, "and nothing else", func(t *testing.T) {
		slow := status(200).after(30 * time.Minute)
		r := newTestClient(t, slow, fusebox.Config{})
		assert.Equal(t, ok200, r.do(r.request("POST", api, strings.NewReader("prompt"))))
		assert.Equal(t, ok200, r.do(r.request("DELETE", api, nil)))
		assert.Equal(t, ok200, r.do(r.request("GET", api, strings.NewReader("query"))))
		assert.Equal(t, ok200, r.doWithTimeout(time.Hour, r.request("GET", api, nil)))
		assert.Equal(t, ok200, newClientWithPolicy(t, slow, fusebox.Policy{AttemptTimeout: fusebox.Off}).get(api))
	})
	for _, gap := range []time.Duration{900 * ms, time.Second, time.Minute} {
		runWithFakeClock(t, "an upload that moves every "+gap.String(), func(t *testing.T) {
			slow := io.LimitReader(readerFunc(func([]byte) (int, error) { time.Sleep(gap); return 1, nil }), 50)
			r := newClientWithPolicy(t, status(200), fusebox.Policy{AttemptTimeout: time.Second})
			assert.Equal(t, ok200, r.do(r.request("PUT", api, slow)))
		})
	}
	runWithFakeClock(t, "the wait after an upload is bounded", func(t *testing.T) {
		r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
			time.Sleep(900 * ms)
			_, _ = io.ReadAll(req.Body)
			return hang(req)
		}), fusebox.Policy{AttemptTimeout: time.Second})
		assert.True(t, os.IsTimeout(r.do(r.request("POST", api, &closeCountingBody{Reader: strings.NewReader("x")})).err))
		assert.Equal(t, 1900*ms, r.elapsed())
	})
	runWithFakeClock(t, "a slow producer's deadline is not the host's fault", func(t *testing.T) {
		r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
			_, _ = req.Body.Read(make([]byte, 1))
			return nil, req.Context().Err()
		}), fusebox.Config{})
		slow := readerFunc(func([]byte) (int, error) { time.Sleep(time.Minute); return 1, nil })
		assert.ErrorIs(t, r.doWithTimeout(time.Second, r.request("POST", api, slow)).err, context.DeadlineExceeded)
		assert.Zero(t, r.host().Failures)
	})
}

func TestAStalledBodyDoesNotHoldUpClassifyOrTheRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalls := func(*http.Request) (*http.Response, error) {
			body, _ := io.Pipe()
			return &http.Response{StatusCode: 503, Body: body}, nil
		}
		r := newTestClient(t, respondInSequence(stalls, status(200)), fusebox.Config{
			Classify: func(_ *http.Request, resp *http.Response, _ error, v fusebox.Verdict) fusebox.Verdict {
				_, err := io.ReadAll(resp.Body)
				assert.Equal(t, v.Retry, err != nil)
				return v
			},
		})
		assert.Equal(t, ok200, r.get(api))
		assert.Less(t, r.elapsed(), 2*time.Second)
	})
}

func TestASlowUploadIsNoSlowCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(200), fusebox.Policy{Breaker: &breaker.Config{SlowCall: time.Second}})
		r.do(r.request("POST", api, readerFunc(func([]byte) (int, error) { time.Sleep(time.Minute); return 0, io.EOF })))
		assert.EqualValues(t, 1, r.host().Successes)
	})
}

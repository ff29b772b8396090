package test

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

const shortTimeout = 100 * ms

var shortTimeoutPolicy = fusebox.Policy{AttemptTimeout: shortTimeout, Backoff: fastBackoff}

func TestAStreamOutlivesTheAttemptTimeoutUnbuffered(t *testing.T) {
	tail := strings.Repeat("x", 512<<10)
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		received := make(chan struct{})
		s := serve(func(_ int, w http.ResponseWriter, _ *http.Request) {
			for range 5 {
				_, _ = io.WriteString(w, "data: tick\n")
				flush(w)
				<-received
				<-time.After(shortTimeout)
			}
			_, _ = io.WriteString(w, tail)
		})
		resp, err := newClientWithPolicy(t, s.base, shortTimeoutPolicy).client.Get(s.URL)
		require.NoError(t, err)
		defer resp.Body.Close()
		events := bufio.NewReader(resp.Body)
		for range 5 {
			line, err := events.ReadString('\n')
			require.NoError(t, err)
			assert.Equal(t, "data: tick\n", line)
			received <- struct{}{}
		}
		rest, err := io.ReadAll(events)
		require.NoError(t, err)
		assert.Len(t, rest, len(tail))
	})
}

func TestAnUpgradedConnectionStaysWritable(t *testing.T) {
	s := server(t, false)(func(_ int, w http.ResponseWriter, _ *http.Request) {
		conn, in, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = io.Copy(conn, in)
	})
	policy := shortTimeoutPolicy
	policy.Limit, policy.Hedge = &fusebox.Limit{Max: 1}, &fusebox.Hedge{After: 1}
	r := newTestClient(t, nil, fusebox.Config{
		Policy: policy,
		Classify: func(_ *http.Request, resp *http.Response, _ error, v fusebox.Verdict) fusebox.Verdict {
			if resp != nil {
				_, _ = io.ReadAll(resp.Body)
			}
			return v
		},
	})
	resp, err := r.client.Do(r.request("GET", s.URL, nil, "Connection", "Upgrade", "Upgrade", "echo"))
	require.NoError(t, err)
	<-time.After(2 * shortTimeout)
	conn, ok := resp.Body.(interface {
		io.Writer
		CloseWrite() error
	})
	require.True(t, ok)
	_, err = io.WriteString(conn, "hello")
	require.NoError(t, err)
	require.NoError(t, conn.CloseWrite())
	assert.Zero(t, r.host().InFlight)
	assert.Equal(t, result{code: 101, body: "hello"}, readResult(resp, nil))
}

func TestFailedResponsesFreeTheOnlyConnection(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		for _, kind := range []string{"short", "long", "stalled"} {
			s := serve(func(hit int, w http.ResponseWriter, r *http.Request) {
				if hit > 2 {
					return
				}
				w.WriteHeader(503)
				_, _ = w.Write(make([]byte, map[string]int{"short": 1000, "long": 8 << 20, "stalled": 10}[kind]))
				if kind == "stalled" {
					flush(w)
					<-r.Context().Done()
				}
			})
			s.base.MaxConnsPerHost = 1
			r := newClientWithPolicy(t, s.base, fusebox.Policy{Backoff: fastBackoff, Steering: fusebox.Off})
			assert.Equal(t, result{code: 200}, r.doWithTimeout(20*time.Second, r.request("GET", s.URL, nil)), kind)
			if kind == "short" {
				assert.EqualValues(t, 1, s.conns.Load())
			}
		}
	})
}

func TestAKeptResponseIsWholeOrSaysThatItIsNot(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		for _, kind := range []string{"long", "stalled", "broken"} {
			head, returned := strings.Repeat("x", map[string]int{"long": 1 << 20}[kind])+"head", make(chan struct{})
			s := serve(func(_ int, w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(503)
				_, _ = io.WriteString(w, head)
				flush(w)
				<-returned
				if kind == "broken" {
					panic(http.ErrAbortHandler)
				}
				_, _ = io.WriteString(w, "tail")
			})
			var r *testClient
			r = newTestClient(t, s.base, fusebox.Config{OnEvent: func(e fusebox.Event) {
				if e.Kind == fusebox.EventRetry {
					assert.NoError(t, r.ForceOpen(e.Host, time.Hour))
				}
			}})
			resp, err := r.client.Get(s.URL)
			close(returned)
			if got := readResult(resp, err); kind == "broken" {
				assert.Error(t, got.err)
			} else {
				assert.Equal(t, result{code: 503, body: head + "tail"}, got)
			}
		}
	})
}

func TestBodiesThatBreakOffOpenTheCircuit(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		bodyStarted := make(chan struct{})
		s := serve(func(_ int, w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, "half")
			flush(w)
			select {
			case <-bodyStarted:
				panic(http.ErrAbortHandler)
			case <-r.Context().Done():
			}
		})
		r := newTestClient(t, s.base, fusebox.Config{})
		for i := range 12 { // not when the caller is the cause
			ctx, cancel := context.WithCancel(t.Context())
			resp, err := r.client.Do(r.request("GET", s.URL+"/", nil).WithContext(ctx))
			require.NoError(t, err)
			if i%2 == 0 {
				cancel()
			} else {
				_ = resp.Body.Close()
			}
			assert.Error(t, readResult(resp, nil).err)
			cancel()
		}
		assert.Zero(t, r.host().Failures)

		for range 5 {
			resp, err := r.client.Get(s.URL)
			require.NoError(t, err)
			stop := make(chan struct{})
			go func() { // handlers of the calls above may still be listening
				for {
					select {
					case bodyStarted <- struct{}{}:
					case <-stop:
						return
					}
				}
			}()
			assert.Error(t, readResult(resp, nil).err)
			stop <- struct{}{}
		}
		assert.Equal(t, breaker.Open, r.host().State)
		assert.Equal(t, fusebox.ReasonBody, r.host().LastFailure)
	})
}

// respondWithStream answers 200 with a body that ends in err after d.
func respondWithStream(d time.Duration, err error) responder {
	return func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 200, Body: io.NopCloser(readerFunc(func([]byte) (int, error) {
			time.Sleep(d)
			return 0, err
		}))}, nil
	}
}

func TestBodiesThatKeepBreakingKeepTheCircuitOpen(t *testing.T) {
	for name, config := range map[string]*breaker.Config{
		"self-tuning":     {},
		"fixed threshold": newFixedBreaker(5, time.Second),
		"two probes":      {ProbesToClose: 2, MaxProbes: 2},
	} {
		for kind, healed := range map[string]responder{"short": status(200), "endless": respondWithStream(time.Hour, io.EOF)} {
			runWithFakeClock(t, name+", "+kind, func(t *testing.T) {
				r := newClientWithPolicy(t, respondWithStream(ms, errReset).until(20*time.Second, healed), fusebox.Policy{Breaker: config})
				call := func(int) result { return r.get(api) }
				runOpenLoop(1900, 10*ms, call)
				assert.Less(t, len(r.sent()), 120) // about 100, with jitter
				closings := slices.DeleteFunc(r.eventsOf(fusebox.EventTransition), func(e fusebox.Event) bool { return e.To != breaker.Closed })
				assert.Len(t, closings, 1, "the first time, it might have been a restart")
				time.AfterFunc(5*time.Second, func() { assert.Equal(t, breaker.Closed, r.host().State) })
				runOpenLoop(600, 10*ms, call)
			})
		}
	}
}

func TestARestartThatBreaksStreamsLosesNoLaterCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		dying := responder(func(req *http.Request) (*http.Response, error) {
			return respondWithStream(time.Second-time.Since(start), errReset)(req)
		})
		r := newClientWithPolicy(t, dying.until(time.Second, status(503).until(3200*ms, respondWithStream(2*time.Second, io.EOF))), fusebox.Policy{})
		assert.Zero(t, runOpenLoop(100, 49*ms, func(int) result { return r.do(r.request("POST", api, strings.NewReader("x"))) }))
	})
}

func TestTheAttemptsContextEndsWithItsBody(t *testing.T) {
	var ctx context.Context
	r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
		ctx = req.Context()
		return status(200)(req)
	}), fusebox.Config{})
	for _, end := range []func(io.ReadCloser){
		func(body io.ReadCloser) { _ = body.Close() },
		func(body io.ReadCloser) { _, _ = io.ReadAll(body) },
	} {
		req := r.request("GET", api, nil)
		resp, err := r.client.Do(req)
		require.NoError(t, err)
		assert.Same(t, req, resp.Request)
		assert.NoError(t, ctx.Err())
		end(resp.Body)
		assert.Error(t, ctx.Err())
	}
}

func TestAKeptResponseGetsItsTrailersWithoutARace(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(func(_ int, w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Trailer", "Why")
			w.WriteHeader(503)
			flush(w)
			w.Header().Set("Why", "repairs")
		})
		r := newClientWithPolicy(t, s.base, fastRetryPolicy)
		req := r.request("PUT", s.URL, strings.NewReader("x"))
		req.GetBody = func() (io.ReadCloser, error) { return nil, io.ErrClosedPipe }
		resp, err := r.client.Do(req)
		require.NoError(t, err)
		assert.Equal(t, http.Header{"Why": nil}, resp.Trailer)
		assert.Equal(t, result{code: 503}, readResult(resp, nil))
		assert.Equal(t, "repairs", resp.Trailer.Get("Why"))
	})
}

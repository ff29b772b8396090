package cost

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	cenkalti "github.com/cenkalti/backoff/v5"
	"github.com/sony/gobreaker/v2"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/breaker"
)

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// emptyBody is not http.NoBody, for which fusebox would skip work.
type emptyBody struct{}

func (emptyBody) Read([]byte) (int, error) { return 0, io.EOF }
func (emptyBody) Close() error             { return nil }

func newMockBase(status func(*http.Request) int) http.RoundTripper {
	return baseFunc(func(req *http.Request) (*http.Response, error) {
		if req.Body != nil {
			_, _ = io.Copy(io.Discard, req.Body)
			_ = req.Body.Close()
		}
		return &http.Response{StatusCode: status(req), Body: emptyBody{}, Request: req}, nil
	})
}

var (
	healthy = newMockBase(func(*http.Request) int { return 200 })
	broken  = newMockBase(func(*http.Request) int { return 500 })
)

// withTraceHooks adds to base nothing but the httptrace hooks that net/http calls for a
// request on a kept-alive connection. Only a library that sets them bears their cost.
func withTraceHooks(base http.RoundTripper) http.RoundTripper {
	conn, _ := net.Pipe()
	return baseFunc(func(req *http.Request) (*http.Response, error) {
		if trace := httptrace.ContextClientTrace(req.Context()); trace != nil {
			callHooks(trace, req.URL.Host, conn)
		}
		return base.RoundTrip(req)
	})
}

func callHooks(trace *httptrace.ClientTrace, host string, conn net.Conn) {
	if trace.GetConn != nil {
		trace.GetConn(host)
	}
	if trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: conn, Reused: true, WasIdle: true})
	}
	if trace.WroteHeaders != nil {
		trace.WroteHeaders()
	}
	if trace.WroteRequest != nil {
		trace.WroteRequest(httptrace.WroteRequestInfo{})
	}
	if trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
}

func newRequests(ctx context.Context, b *testing.B, hosts int) []*http.Request {
	all := make([]*http.Request, hosts)
	for i := range all {
		var err error
		if all[i], err = http.NewRequestWithContext(ctx, "GET", fmt.Sprintf("https://api%d.example.com/v1/items", i), nil); err != nil {
			b.Fatal(err)
		}
	}
	return all
}

func withDeadline(b *testing.B) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	b.Cleanup(cancel)
	return ctx
}

// sendRequest returns the status, or zero after an error.
func sendRequest(transport http.RoundTripper, req *http.Request) int {
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return 0
	}
	_ = resp.Body.Close()
	return resp.StatusCode
}

// measureCalls times calls that must end with the status expected. goroutines is 1 or 1,000.
func measureCalls(b *testing.B, transport http.RoundTripper, reqs []*http.Request, goroutines, expected int) {
	for _, req := range reqs {
		sendRequest(transport, req)
	}
	b.ReportAllocs()
	if goroutines == 1 {
		for i := 0; b.Loop(); i++ {
			if i == len(reqs) {
				i = 0
			}
			if actual := sendRequest(transport, reqs[i]); actual != expected {
				b.Fatalf("status %d", actual)
			}
		}
		return
	}
	var started atomic.Int64
	b.SetParallelism(goroutines / runtime.GOMAXPROCS(0))
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for i := int(started.Add(7919)); pb.Next(); i++ {
			if actual := sendRequest(transport, reqs[i%len(reqs)]); actual != expected {
				b.Errorf("status %d", actual)
				return
			}
		}
	})
}

func runAtEachScale(b *testing.B, libraries []library.Library, run func(b *testing.B, c library.Library, hosts, goroutines int)) {
	for _, hosts := range []int{1, 10_000} {
		for _, goroutines := range []int{1, 1000} {
			for _, c := range libraries {
				name := fmt.Sprintf("hosts=%d/goroutines=%d/by=%s", hosts, goroutines, strings.Fields(c.Name)[0])
				b.Run(name, func(b *testing.B) { run(b, c, hosts, goroutines) })
			}
		}
	}
}

func newFusebox(policy fusebox.Policy) library.Library {
	return library.Fusebox("fusebox", fusebox.Config{Policy: policy})
}

// The bare base is in each run, so that its cost can be subtracted from the others.
func BenchmarkCallerHasDeadline(b *testing.B) { measureWithDeadline(b, healthy) }

// A base that does nothing calls no hook, and so could hide what tracing costs.
func BenchmarkBaseCallsHooks(b *testing.B) { measureWithDeadline(b, withTraceHooks(healthy)) }

func measureWithDeadline(b *testing.B, base http.RoundTripper) {
	runAtEachScale(b, []library.Library{
		library.Bare(), newFusebox(fusebox.Policy{}), library.Gobreaker(time.Second, 0),
		library.Failsafe(time.Second, library.Extras{}), library.Retryable(),
	}, func(b *testing.B, c library.Library, hosts, goroutines int) {
		measureCalls(b, c.Wrap(base), newRequests(withDeadline(b), b, hosts), goroutines, 200)
	})
}

func BenchmarkAttemptTimeout(b *testing.B) {
	runAtEachScale(b, []library.Library{
		library.Bare(), newFusebox(fusebox.Policy{AttemptTimeout: time.Minute}), library.Gobreaker(time.Second, time.Minute),
		library.Failsafe(time.Second, library.Extras{Timeout: time.Minute}),
	}, func(b *testing.B, c library.Library, hosts, goroutines int) {
		measureCalls(b, c.Wrap(healthy), newRequests(context.Background(), b, hosts), goroutines, 200)
	})
}

// The peers would sleep between rejections, so here gobreaker has no retries.
func BenchmarkRejection(b *testing.B) {
	withoutRetries := library.Library{Name: "gobreaker", Wrap: library.GobreakerAlone}
	open := newFusebox(fusebox.Policy{MaxAttempts: 1, Breaker: &breaker.Config{FailureThreshold: 6, ResetTimeout: time.Hour}})
	runAtEachScale(b, []library.Library{open, withoutRetries}, func(b *testing.B, c library.Library, hosts, goroutines int) {
		transport, reqs := c.Wrap(broken), newRequests(withDeadline(b), b, hosts)
		for i := range 6 * hosts {
			sendRequest(transport, reqs[i%hosts])
		}
		measureCalls(b, transport, reqs, goroutines, 0)
	})
}

func BenchmarkRetriedCall(b *testing.B) {
	succeedsOnRetry := newMockBase(func(req *http.Request) int { return 800 - 300*fusebox.AttemptNumber(req.Context()) })
	withoutBackoff := newFusebox(fusebox.Policy{Backoff: backoff.Decay{}, RetryBudget: fusebox.Off, Breaker: &breaker.Config{FailureThreshold: 1 << 30}})
	runAtEachScale(b, []library.Library{withoutBackoff}, func(b *testing.B, c library.Library, hosts, goroutines int) {
		measureCalls(b, c.Wrap(succeedsOnRetry), newRequests(withDeadline(b), b, hosts), goroutines, 200)
	})
}

func BenchmarkFeature(b *testing.B) {
	patterns := map[string]fusebox.Policy{}
	for i := range 1000 {
		patterns[fmt.Sprintf("*.zone%d.example.com", i)] = fusebox.Policy{}
	}
	for _, c := range []library.Library{
		library.Bare(),
		library.Fusebox("none", fusebox.Config{}),
		library.Fusebox("patterns", fusebox.Config{Hosts: patterns}),
		library.Fusebox("partition", fusebox.Config{Partition: func(req *http.Request) string { return req.URL.Path }}),
		library.Fusebox("hook", fusebox.Config{OnEvent: func(fusebox.Event) {}}),
		library.Fusebox("logger", fusebox.Config{Logger: slog.New(slog.NewJSONHandler(io.Discard, nil))}),
		library.Fusebox("classify", fusebox.Config{
			Classify: func(_ *http.Request, _ *http.Response, _ error, v fusebox.Verdict) fusebox.Verdict { return v },
		}),
		library.Fusebox("limit", fusebox.Config{Policy: fusebox.Policy{Limit: &fusebox.Limit{Adaptive: true}}}),
		library.Fusebox("hedge", fusebox.Config{Policy: fusebox.Policy{Hedge: &fusebox.Hedge{Quantile: 0.95, After: time.Second}}}),
		library.Fusebox("failover", fusebox.Config{Hosts: map[string]fusebox.Policy{"api0.example.com": {Failover: []string{"https://eu.example.com"}}}}),
		library.Fusebox("fallback", fusebox.Config{Fallback: func(_ *http.Request, err error) (*http.Response, error) { return nil, err }}),
	} {
		b.Run(c.Name, func(b *testing.B) { measureCalls(b, c.Wrap(healthy), newRequests(withDeadline(b), b, 1), 1, 200) })
	}
}

func BenchmarkFunction(b *testing.B) {
	ctx := context.Background()
	fuseboxBreaker, peerBreaker := breaker.NewSyncCircuitBreaker(5, time.Second), gobreaker.NewCircuitBreaker[int](gobreaker.Settings{})
	for _, tt := range []struct {
		name string
		run  func()
	}{
		{"Do", func() { fuseboxBreaker.Do(func() error { return nil }, nil, nil) }},
		{"gobreaker", func() { _, _ = peerBreaker.Execute(func() (int, error) { return 0, nil }) }},
		{"Execute", func() {
			_, _ = breaker.Execute(ctx, breaker.SingleUse{}, func(context.Context) (int, error) { return 0, nil })
		}},
		{"backoff.Retry", func() { _, _ = cenkalti.Retry(ctx, func() (int, error) { return 0, nil }) }},
	} {
		b.Run(tt.name+"/serial", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				tt.run()
			}
		})
		b.Run(tt.name+"/parallel", func(b *testing.B) {
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					tt.run()
				}
			})
		})
	}
}

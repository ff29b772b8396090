package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

// newDistinctRequest returns a request that shares no path, query or credential with another.
func (r *testClient) newDistinctRequest(i int) *http.Request {
	method := []string{"GET", "POST", "GET", "DELETE"}[i%4]
	return r.request(method, fmt.Sprintf("%sa%d/b%[2]d?c=%[2]d", api, i), nil, "Authorization", fmt.Sprint("key", i))
}

func TestADeadHostIsClosedToEveryCallAfterAFew(t *testing.T) {
	for name, dead := range map[string]responder{
		"refused": closedPort.after(ms), "503": status(503).after(5 * ms), "500": status(500).after(5 * ms), "reset": failure(errReset).after(ms), "hang": hang,
	} {
		for _, alikeAtFirst := range []int{0, 200} {
			runWithFakeClock(t, fmt.Sprintf("%s after %d alike", name, alikeAtFirst), func(t *testing.T) {
				r := newTestClient(t, dead, fusebox.Config{})
				runOpenLoop(alikeAtFirst, 10*ms, func(int) result { return r.doWithTimeout(time.Second, r.newDistinctRequest(0)) })
				runOpenLoop(300, 10*ms, func(i int) result { return r.doWithTimeout(time.Second, r.newDistinctRequest(i)) })
				const calls = 400
				before := len(r.sent())
				var rejected atomic.Int32
				runOpenLoop(calls, 10*ms, func(i int) result {
					got := r.doWithTimeout(time.Second, r.newDistinctRequest(calls+i))
					var open *fusebox.OpenError
					if errors.As(got.err, &open) && open.Part == "" {
						rejected.Add(1)
					}
					return got
				})

				assert.Less(t, len(r.sent())-before, calls/10, "attempts")
				assert.Greater(t, int(rejected.Load()), calls*8/10, "rejected for the whole host")
				assert.NotEqual(t, breaker.Closed, r.host().State)
			})
		}
	}
}

func TestABrokenPartIsNamedByItsKindAlone(t *testing.T) {
	const secret = "hunter2"
	for kind, bad := range map[string]func(r *testClient, id int) *http.Request{
		"route": func(r *testClient, id int) *http.Request {
			return r.request("GET", fmt.Sprint(api, secret, "/", id), nil, "Authorization", "key")
		},
		"credential": func(r *testClient, id int) *http.Request {
			return r.request("GET", fmt.Sprint(api, "items/", id), nil, "Authorization", secret)
		},
		"writes": func(r *testClient, id int) *http.Request {
			return r.request("POST", fmt.Sprint(api, "items/", id), nil, "Authorization", "key")
		},
	} {
		runWithFakeClock(t, kind, func(t *testing.T) {
			var log lineRecorder
			r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
				if req.Method == "POST" || strings.Contains(req.URL.Path+req.Header.Get("Authorization"), secret) {
					return status(500).after(5 * ms)(req)
				}
				return healthy(req)
			}), fusebox.Config{Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
			var rejection atomic.Pointer[fusebox.OpenError]
			mixed := func(i int) result {
				if i%4 == 0 {
					got := r.do(r.request("GET", fmt.Sprint(api, "items/", i), nil, "Authorization", "key"))
					assert.Equal(t, ok200, got)
					return got
				}
				got := r.do(bad(r, i))
				var open *fusebox.OpenError
				if errors.As(got.err, &open) {
					rejection.Store(open)
				}
				return got
			}
			runOpenLoop(200, 10*ms, mixed)

			// By now the host is known to be up.
			var transitions atomic.Int32
			defer r.Watch(func(fusebox.Event) { transitions.Add(1) })()
			runOpenLoop(2000, 10*ms, mixed)
			assert.Zero(t, transitions.Load(), "transitions")
			assert.Equal(t, breaker.Closed, r.host().State)

			open := rejection.Load()
			require.NotNil(t, open)
			assert.ErrorIs(t, open, fusebox.ErrCircuitOpen)
			assert.EqualValues(t, kind, open.Part)
			assert.ErrorContains(t, open, kind)
			opened := r.eventsOf(fusebox.EventPartOpened)
			require.NotEmpty(t, opened)
			assert.EqualValues(t, kind, opened[len(opened)-1].Part)
			assert.Contains(t, fmt.Sprintf("%+v", r.host().Parts), kind)

			status, err := json.Marshal(r.Status())
			require.NoError(t, err)
			assert.NotContains(t, fmt.Sprintf("%v %+v %s %+v %v", open, *open, status, r.events, &log), secret)
		})
	}
}

func TestAPartThatHealsGetsItsCallsBack(t *testing.T) {
	const brokenFor = 20 * time.Second
	runWithFakeClock(t, "route", func(t *testing.T) {
		reports := status(500).after(5*ms).until(brokenFor, healthy)
		r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
			if strings.HasPrefix(req.URL.Path, "/reports/") {
				return reports(req)
			}
			return healthy(req)
		}), fusebox.Config{})
		mixed := func(i int) result { return r.get(fmt.Sprint(api, []string{"items/", "reports/"}[i%2], i)) }
		runOpenLoop(int((brokenFor+2*time.Second)/(50*ms)), 50*ms, mixed)
		assert.Zero(t, runOpenLoop(200, 50*ms, mixed))
		assert.NotEmpty(t, r.eventsOf(fusebox.EventPartClosed))
		assert.Empty(t, r.host().Parts)
	})
}

func measureLiveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // for what pools held
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestStateDoesNotGrowWithPathsOrCredentials(t *testing.T) {
	const distinct, repeats = 1000, 6
	for name, mark := range map[string]func(req *http.Request, id string){
		"paths":       func(req *http.Request, id string) { req.URL.Path = "/" + id },
		"credentials": func(req *http.Request, id string) { req.Header.Set("Authorization", id) },
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := &testClient{T: t} // a whole one would keep a record of each call
			good, bad := r.request("GET", api, nil), r.request("GET", api, nil)
			transport := fusebox.MustNew(fusebox.Config{
				Policy: fusebox.Policy{MaxAttempts: 1, Breaker: &breaker.Config{Grace: fusebox.Off}},
				Base: responder(func(req *http.Request) (*http.Response, error) {
					if req.URL == good.URL {
						return status(200)(req)
					}
					return status(500)(req)
				}),
			})
			// Each fails often enough, beside successes, to earn a circuit of its own.
			play := func(first int) int {
				for i := range distinct * repeats {
					mark(bad, fmt.Sprint(first+i/repeats))
					readResult(transport.RoundTrip(bad))
					readResult(transport.RoundTrip(good))
				}
				return measureLiveHeap()
			}
			filled := play(0)
			const bytesEach = 16 // less than an entry in a map
			assert.Less(t, play(distinct)-filled, distinct*bytesEach)
			assert.Len(t, transport.Status(), 1)
		})
	}
}

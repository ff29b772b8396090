package test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox"
)

var hedgePolicy = fusebox.Policy{Hedge: &fusebox.Hedge{After: 100 * ms}, Backoff: second, Breaker: newFixedBreaker(3, time.Minute)}

func TestTheFirstGoodAnswerWins(t *testing.T) {
	for name, tt := range map[string]struct {
		base     responder
		took     time.Duration
		sent     int
		failures uint64
	}{
		"no need":            {status(200).after(99 * ms), 99 * ms, 1, 0},
		"the hedge":          {respondInSequence(hang, status(200).after(10*ms)), 110 * ms, 2, 0},
		"the first":          {respondInSequence(status(200).after(150*ms), hang), 150 * ms, 2, 0},
		"not a bad hedge":    {respondInSequence(status(200).after(150*ms), status(500)), 150 * ms, 2, 1},
		"a retry after both": {respondInSequence(status(500).after(150*ms), status(500), status(200)), 1150 * ms, 3, 2},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newClientWithPolicy(t, tt.base, hedgePolicy)
			assert.Equal(t, ok200, r.get(api))
			assert.Equal(t, tt.took, r.elapsed())
			assert.Len(t, r.sent(), tt.sent)
			assert.Equal(t, tt.failures, r.host().Failures)
		})
	}
}

func TestALoserThatAnswersLateIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body := &closeCountingBody{Reader: strings.NewReader("late")}
		r := newClientWithPolicy(t, respondInSequence(func(*http.Request) (*http.Response, error) {
			time.Sleep(time.Second)
			return &http.Response{StatusCode: 500, Body: body}, nil
		}, status(200)), hedgePolicy)
		assert.Equal(t, ok200, r.get(api))
		time.Sleep(2 * time.Second)
		assert.EqualValues(t, 1, body.closes.Load())
		assert.Zero(t, r.host().Failures)
		assert.EqualValues(t, 1, r.host().Hedges)
	})
}

func TestALoserIsCancelledOnTheWire(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		cancelled := make(chan struct{})
		s := serve(func(hit int, w http.ResponseWriter, r *http.Request) {
			if hit == 1 {
				<-r.Context().Done()
				close(cancelled)
				return
			}
			flush(w)
			<-cancelled
			_, _ = io.WriteString(w, "OK")
		})
		assert.Equal(t, ok200, newClientWithPolicy(t, s.base, hedgePolicy).get(s.URL))
	})
}

func TestWhatIsNeverHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := status(200).after(time.Second)
		r := newClientWithPolicy(t, respondInSequence(status(500), status(500), status(500), slow), hedgePolicy)
		r.get(api)
		time.Sleep(time.Minute)
		for _, req := range []*http.Request{
			r.request("GET", api, nil), // as the probe
			r.request("POST", api, nil, "Idempotency-Key", "k"),
			r.request("DELETE", api, nil),
			r.request("GET", api, strings.NewReader("query")),
			r.request("GET", api, nil, "Upgrade", "websocket"),
			r.request("GET", api, nil).WithContext(fusebox.NoRetry(t.Context())),
		} {
			assert.Equal(t, ok200, r.do(req))
		}
		assert.Len(t, r.sent(), 9)
	})
}

func TestHedgesArePaidFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(200).after(time.Second), hedgePolicy)
		assert.Zero(t, runOpenLoop(1000, 100*ms, func(int) result { return r.get(api) }))
		assert.InDelta(t, 1115, len(r.sent()), 10)
	})
}

func TestAQuantileFollowsTheHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var usual atomic.Int64
		r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/stuck" && fusebox.AttemptNumber(req.Context()) == 1 {
				return hang(req)
			}
			return status(200).after(time.Duration(usual.Load()))(req)
		}), fusebox.Policy{Hedge: &fusebox.Hedge{Quantile: 0.9}})
		for _, latency := range []time.Duration{200 * ms, 20 * ms} {
			usual.Store(int64(latency))
			runOpenLoop(1000, 10*ms, func(int) result { return r.get(api) })
			start := time.Now()
			assert.Equal(t, ok200, r.get(api+"stuck"))
			assert.InEpsilon(t, 2*latency, time.Since(start), 0.05)
		}
		assert.EqualValues(t, 2, r.host().Hedges)
	})
}

func TestAPanicInAHedgedAttemptReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(hang, func(*http.Request) (*http.Response, error) { panic("base") }), hedgePolicy)
		assert.PanicsWithValue(t, "base", func() { r.get(api) })
	})
}

func TestAFailedAttemptFreesTheConnectionThatItsHedgeWaitsFor(t *testing.T) {
	hedged := make(chan struct{})
	s := server(t, false)(func(hit int, w http.ResponseWriter, _ *http.Request) {
		if hit == 1 {
			<-hedged
			http.Error(w, "busy", http.StatusServiceUnavailable)
		}
	})
	s.base.MaxConnsPerHost = 1
	r := newTestClient(t, s.base, fusebox.Config{Policy: hedgePolicy, OnEvent: func(e fusebox.Event) {
		if e.Kind == fusebox.EventHedge {
			close(hedged)
		}
	}})
	assert.Equal(t, result{code: 200}, r.doWithTimeout(10*time.Second, r.request("GET", s.URL, nil)))
}

func TestOfTwoFailuresTheResponseIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(429, "Retry-After", "3600").after(150*ms), failure(errReset).after(time.Second)), hedgePolicy)
		assert.Equal(t, result{code: 429, body: "Too Many Requests"}, r.get(api))
	})
}

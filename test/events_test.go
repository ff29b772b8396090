package test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

func TestEventsDescribeACall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(503).after(5*ms), failure(errRefused), status(200)),
			fusebox.Policy{Backoff: second, Breaker: newFixedBreaker(2, time.Minute)})
		r.get(api)
		r.get(api)
		time.Sleep(time.Minute)
		r.get(api)
		expected := []fusebox.Event{
			{Kind: fusebox.EventAttempt, Attempt: 1, StatusCode: 503, Duration: 5 * ms, Reason: fusebox.ReasonStatus, Unhealthy: true},
			{Kind: fusebox.EventRetry, Attempt: 1, Duration: time.Second, Reason: fusebox.ReasonStatus},
			{Kind: fusebox.EventAttempt, Attempt: 2, Reason: fusebox.ReasonConnect, Unhealthy: true},
			{Kind: fusebox.EventTransition, From: breaker.Closed, To: breaker.Open, Cause: breaker.CauseFailures, Reason: fusebox.ReasonConnect},
			{Kind: fusebox.EventRetryWithheld, Attempt: 2, Reason: fusebox.ReasonOpen},
			{Kind: fusebox.EventCallEnd, Attempt: 2, Duration: time.Second + 5*ms, WaitDuration: time.Second, Reason: fusebox.ReasonConnect, Unhealthy: true},
			{Kind: fusebox.EventRejection, Reason: fusebox.ReasonOpen},
			{Kind: fusebox.EventCallEnd, Reason: fusebox.ReasonOpen},
			{Kind: fusebox.EventTransition, From: breaker.Open, To: breaker.HalfOpen, Cause: breaker.CauseProbe},
			{Kind: fusebox.EventAttempt, Attempt: 1, StatusCode: 200},
			{Kind: fusebox.EventTransition, From: breaker.HalfOpen, To: breaker.Closed, Cause: breaker.CauseProbe},
			{Kind: fusebox.EventCallEnd, Attempt: 1, StatusCode: 200},
		}
		for i := range expected {
			expected[i].Host, expected[i].Context = "api.test:443", t.Context()
		}
		assert.Equal(t, expected, r.events)
	})
}

func TestAWithheldRetryGivesItsReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(500), status(503, "Retry-After", "60"), status(408)), fusebox.Policy{Backoff: fastBackoff, MaxAttempts: 31})
		r.do(r.request("POST", api, nil))
		r.get(api)
		r.get(api)
		r.get(api)
		assert.Equal(t, []fusebox.Reason{fusebox.ReasonUnsafe, fusebox.ReasonRetryAfter, fusebox.ReasonAttempts, fusebox.ReasonBudget},
			r.reasons(fusebox.EventRetryWithheld))
	})
}

func TestHooksMayCallBackAndSeeTransitionsInOrder(t *testing.T) {
	var r *testClient
	r = newTestClient(t, status(500), fusebox.Config{
		Policy: fusebox.Policy{MaxAttempts: 1, Breaker: newFixedBreaker(1, time.Microsecond)},
		OnEvent: func(e fusebox.Event) {
			if assert.NotEmpty(t, r.Status()) && e.From == breaker.HalfOpen && e.To == breaker.Open {
				assert.NoError(t, r.Reset(e.Host))
			}
		},
	})
	runOpenLoop(16, 0, func(int) result {
		for range 200 {
			r.get(api)
		}
		return result{}
	})

	transitions := r.eventsOf(fusebox.EventTransition)
	require.Greater(t, len(transitions), 3)
	state := breaker.Closed
	for _, e := range transitions {
		require.Equal(t, state, e.From)
		state = e.To
	}
	assert.Equal(t, state, r.host().State)
}

func TestAHookThatPanicsHarmsNothing(t *testing.T) {
	var logged strings.Builder
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	synctest.Test(t, func(t *testing.T) {
		heard := 0
		r := newTestClient(t, respondInSequence(status(500), status(200)), fusebox.Config{
			Policy:  fusebox.Policy{Breaker: newFixedBreaker(1, time.Second)},
			OnEvent: fusebox.Combine(func(fusebox.Event) { panic("broken hook") }, nil, func(fusebox.Event) { heard++ }),
		})
		assert.Equal(t, 500, r.get(api).code)
		time.Sleep(time.Second)
		assert.Equal(t, ok200, r.get(api))
		assert.Equal(t, breaker.Closed, r.host().State)
		assert.Len(t, r.events, heard)
	})
	assert.Contains(t, logged.String(), "broken hook")
}

func TestWatchHearsTransitionsUntilStopped(t *testing.T) {
	r := newTestClient(t, status(200), fusebox.Config{})
	var heard []breaker.State
	stop := r.Watch(func(e fusebox.Event) { heard = append(heard, e.To) })
	r.get(api)
	require.NoError(t, r.ForceOpen("api.test", time.Hour))
	stop()
	require.NoError(t, r.Reset("api.test"))
	assert.Equal(t, []breaker.State{breaker.Open}, heard)
}

// lineRecorder is a log that many goroutines may write to.
type lineRecorder struct {
	mu  sync.Mutex // guards all
	all []string
}

func (l *lineRecorder) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.all = append(l.all, string(p))
	return len(p), nil
}

func TestAnOutageMakesTwoLogLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out lineRecorder
		r := newTestClient(t, status(503).until(10*time.Second, status(200)), fusebox.Config{Logger: slog.New(slog.NewTextHandler(&out, nil))})
		runOpenLoop(6000, 2*ms, func(int) result { return r.get(api) })
		require.Len(t, out.all, 2)
		assert.Contains(t, out.all[0], `level=WARN msg="fusebox: circuit open" host=api.test:443 from=closed cause=failures reason=status`)
		assert.Contains(t, out.all[1], `level=INFO msg="fusebox: circuit closed" host=api.test:443 from=half-open cause=probe`)
	})
}

func TestSecretsAppearNowhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out lineRecorder
		tellsAll := func(req *http.Request) (*http.Response, error) { return nil, fmt.Errorf("%v %v", req.URL, req.Header) }
		r := newTestClient(t, respondInSequence(tellsAll, hang), fusebox.Config{
			Policy: fusebox.Policy{AttemptTimeout: time.Second, Breaker: newFixedBreaker(2, time.Hour)},
			Logger: slog.New(slog.NewJSONHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug})),
		})
		var said []string
		for range 2 {
			req := r.request("GET", "https://secret:secret@api.test/secret?secret#secret", nil, "X-Key", "secret")
			said = append(said, fmt.Sprintf("%v %#[1]v", errors.Unwrap(r.do(req.WithContext(context.Background())).err)))
		}
		text := fmt.Sprintf("%v %+v %+v %v", said, r.events, r.Status(), out.all)
		assert.Contains(t, text, "fusebox: retry")
		assert.NotContains(t, text, "secret")
	})
}

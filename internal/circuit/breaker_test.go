package circuit_test

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/circuit"
)

const ms = time.Millisecond

var (
	read       = testCall{isRead: true}
	write      = testCall{}
	stateNames = [...]string{circuit.Closed: "closed", circuit.Open: "open", circuit.HalfOpen: "half-open"}
)

type testCall struct {
	failureCount                                                           int
	isRead, isLastAttempt, hasStandby, isUnlike, mayBeBadItem, cannotProbe bool
}

// testBreaker is a circuit behind an admission queue, on a fake clock.
type testBreaker struct {
	*testing.T
	*circuit.Breaker
	queue       admission.Queue
	mu          sync.Mutex // guards transitions
	transitions []string
}

func runWithBreaker(t *testing.T, config circuit.Config, test func(r *testBreaker)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &testBreaker{T: t}
		r.Breaker = circuit.New(&config, func(tr circuit.Transition) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.transitions = append(r.transitions, stateNames[tr.From]+">"+stateNames[tr.To])
		})
		test(r)
	})
}

func (r *testBreaker) state() circuit.State {
	synctest.Wait()
	return r.Snapshot().State
}

func (r *testBreaker) newCall(c testCall) circuit.Call {
	return circuit.Call{
		Request: &admission.Request{Start: time.Now(), AttemptCount: c.failureCount, FailureCount: c.failureCount, HasStandby: c.hasStandby},
		Context: r.Context(), IsAbortable: c.isRead, AvoidsProbing: c.isLastAttempt, CannotProbe: c.cannotProbe,
		IsUnlikeFailures: c.isUnlike, MayBeBadItem: c.mayBeBadItem, MayPassEarly: !c.hasStandby,
	}
}

// testTicket remembers when it was issued.
type testTicket struct {
	circuit.Ticket
	issuedAt time.Time
}

// finish reports an attempt that has no body.
func (t *testTicket) finish(ctx context.Context, outcome circuit.Outcome) {
	t.Record(ctx, outcome, time.Now(), time.Since(t.issuedAt))
	t.Release()
}

func (r *testBreaker) tryAcquire(c testCall) *testTicket {
	call := r.newCall(c)
	call.SkipsGrace = true
	ticket, _ := r.TryAcquire(call, time.Now())
	r.NotifyObserver()
	return &testTicket{ticket, time.Now()}
}

func (r *testBreaker) mustAcquire(call testCall) *testTicket {
	r.Helper()
	ticket := r.tryAcquire(call)
	require.True(r, ticket.IsValid(), "rejected")
	return ticket
}

func (r *testBreaker) rejects(call testCall) bool {
	ticket := r.tryAcquire(call)
	defer ticket.Release()
	return !ticket.IsValid()
}

func (r *testBreaker) runAttempts(count int, latency time.Duration, outcome circuit.Outcome) {
	r.Helper()
	for range count {
		ticket := r.mustAcquire(read)
		time.Sleep(latency)
		ticket.finish(r.Context(), outcome)
	}
}

// sleepUntilProbe sleeps until call may pass, and returns how long that was.
func (r *testBreaker) sleepUntilProbe(c testCall) time.Duration {
	c.cannotProbe = true
	call := r.newCall(c)
	delay := max(time.Until(r.CheckAdmission(&call, time.Now()).RetryAt), 0)
	time.Sleep(delay)
	return delay
}

func TestTheCycleWithFixedSettings(t *testing.T) {
	runWithBreaker(t, circuit.Config{FailureThreshold: 3, ResetTimeout: time.Second}, func(r *testBreaker) {
		r.runAttempts(2, 0, circuit.Failure)
		r.runAttempts(1, 0, circuit.Success)
		r.runAttempts(2, 0, circuit.Failure)
		r.runAttempts(5, 0, circuit.Ignored)
		assert.Equal(r, circuit.Closed, r.state())
		r.runAttempts(1, 0, circuit.Failure)

		for _, outcome := range []circuit.Outcome{circuit.Failure, circuit.Success} {
			time.Sleep(time.Second - 1)
			for range 200 {
				require.True(r, r.rejects(read))
			}
			time.Sleep(time.Nanosecond)
			probe := r.mustAcquire(read)
			assert.Zero(r, probe.ProbeTimeout())
			assert.True(r, r.rejects(read), "one probe at a time")
			probe.finish(r.Context(), outcome)
		}
		assert.Equal(r, []string{"closed>open", "open>half-open", "half-open>open", "open>half-open", "half-open>closed"}, r.transitions)
	})
}

func TestOneOfManyBecomesTheProbe(t *testing.T) {
	runWithBreaker(t, circuit.Config{FailureThreshold: 1, ResetTimeout: time.Second}, func(r *testBreaker) {
		r.runAttempts(1, 0, circuit.Failure)
		var admitted atomic.Int32
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() {
				time.Sleep(time.Second)
				if r.tryAcquire(read).IsValid() {
					admitted.Add(1)
				}
			})
		}
		wg.Wait()
		assert.EqualValues(r, 1, admitted.Load())
	})
}

func TestSilentProbeFreesItsSlotAndStillCounts(t *testing.T) {
	runWithBreaker(t, circuit.Config{FailureThreshold: 1, ResetTimeout: time.Second}, func(r *testBreaker) {
		r.runAttempts(1, 0, circuit.Failure)
		time.Sleep(time.Second)
		silent := r.mustAcquire(read)
		time.Sleep(time.Minute - 1)
		assert.True(r, r.rejects(read))
		time.Sleep(time.Nanosecond)
		assert.False(r, r.rejects(read))
		silent.finish(r.Context(), circuit.Success)
		assert.Equal(r, circuit.Closed, r.state())
	})
}

func TestResetTimeoutDoublesUpToItsMaximum(t *testing.T) {
	runWithBreaker(t, circuit.Config{FailureThreshold: 1, ResetTimeout: time.Second, MaxResetTimeout: 5 * time.Second}, func(r *testBreaker) {
		for _, expected := range []time.Duration{1, 2, 4, 5, 5} {
			r.runAttempts(1, 0, circuit.Failure)
			assert.Equal(r, expected*time.Second, r.sleepUntilProbe(read))
		}
		r.runAttempts(1, 0, circuit.Success)
		r.runAttempts(1, 0, circuit.Failure)
		assert.Equal(r, time.Second, r.sleepUntilProbe(read))
	})
}

func TestHugeResetTimeoutDoesNotOverflow(t *testing.T) {
	runWithBreaker(t, circuit.Config{FailureThreshold: 1, ResetTimeout: math.MaxInt64}, func(r *testBreaker) {
		r.runAttempts(1, time.Second, circuit.Failure)
		assert.True(r, r.rejects(read))
		assert.True(r, r.Snapshot().NextProbe.After(time.Now()))
	})
}

func TestFailureRateNeedsItsMinimumAndForgets(t *testing.T) {
	config := circuit.Config{FailureRate: 0.5, MinCalls: 10, Window: 10 * time.Second, ResetTimeout: time.Second}
	runWithBreaker(t, config, func(r *testBreaker) {
		r.runAttempts(9, 0, circuit.Failure)
		assert.Equal(r, circuit.Closed, r.state(), "below the minimum, and no streak applies")
		time.Sleep(10 * time.Second)
		r.runAttempts(6, 0, circuit.Success)
		time.Sleep(9 * time.Second)
		r.runAttempts(5, 0, circuit.Failure)
		assert.Equal(r, circuit.Closed, r.state(), "5 of 11")
		r.runAttempts(1, 0, circuit.Failure)
		assert.Equal(r, circuit.Open, r.state(), "6 of 12")
		r.sleepUntilProbe(read)
		r.runAttempts(1, 0, circuit.Success)
		r.runAttempts(9, 0, circuit.Failure)
		assert.Equal(r, circuit.Closed, r.state(), "closing empties the window")
	})
}

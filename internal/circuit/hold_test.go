package circuit_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/circuit"
)

// callLimiter is the circuit as the only limiter of one call.
type callLimiter struct {
	*circuit.Breaker
	call circuit.Call
}

func (l *callLimiter) Limiters() admission.Limiters { return admission.Limiters{l} }

func (l *callLimiter) CheckAdmission(_ *admission.Request, now time.Time) admission.Decision {
	return l.Breaker.CheckAdmission(&l.call, now)
}

func (l *callLimiter) Acquire(_ *admission.Request, now time.Time) admission.Lease {
	return &testTicket{l.Breaker.Acquire(&l.call, now), now}
}

// admit returns nil if the call is rejected or canceled.
func (r *testBreaker) admit(ctx context.Context, c testCall, maxWait, waitOut time.Duration) *testTicket {
	limiter := &callLimiter{r.Breaker, r.newCall(c)}
	limiter.call.WaitDeadline = time.Now().Add(maxWait)
	if waitOut > 0 {
		limiter.call.WaitOutUntil = time.Now().Add(waitOut)
	}
	r.RecordArrival(&limiter.call, time.Now())
	leases, _ := r.queue.Admit(ctx, limiter.call.Request, limiter, func(admission.Decision) {})
	r.NotifyObserver()
	ticket, _ := leases[0].(*testTicket)
	return ticket
}

// openWithoutProbes opens the circuit, and leaves the probing to another replica.
func (r *testBreaker) openWithoutProbes() {
	r.openCircuit()
	r.ReportDown(0, 24*time.Hour)
}

func TestASingleCallsWaitEnds(t *testing.T) {
	last := testCall{isLastAttempt: true}
	for name, tt := range map[string]struct {
		config                     circuit.Config
		call                       testCall
		maxWait, waitOut, expected time.Duration
		afterOneSecond             func(r *testBreaker, cancel func())
		isProbe                    bool
	}{
		"with the grace period":         {maxWait: time.Hour, expected: 3 * time.Second},
		"with its WaitDeadline":         {maxWait: 2 * time.Second, expected: 2 * time.Second},
		"with its WaitOut":              {maxWait: time.Hour, waitOut: time.Minute, expected: time.Minute},
		"at once if Grace is off":       {config: circuit.Config{Grace: -1}, maxWait: time.Hour},
		"at once with a ResetTimeout":   {config: circuit.Config{ResetTimeout: time.Second}, maxWait: time.Hour},
		"as the probe":                  {call: read, maxWait: time.Hour, expected: 50 * ms, isProbe: true},
		"late, if a failure is final":   {call: last, maxWait: time.Hour, expected: 2700 * ms, isProbe: true},
		"in time for its own deadline":  {call: last, maxWait: time.Second, expected: 900 * ms, isProbe: true},
		"as the fixed schedule's probe": {config: circuit.Config{ResetTimeout: time.Minute}, maxWait: time.Hour, waitOut: time.Hour, expected: time.Minute, isProbe: true},
		"by cancellation": {
			maxWait: time.Hour, expected: time.Second,
			afterOneSecond: func(_ *testBreaker, cancel func()) { cancel() },
		},
		"by an override that outlasts it": {
			maxWait: time.Hour, waitOut: time.Minute, expected: time.Second,
			afterOneSecond: func(r *testBreaker, _ func()) {
				r.Force(circuit.Open, time.Now().Add(time.Hour))
				r.Notify()
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			runWithBreaker(t, tt.config, func(r *testBreaker) {
				if tt.isProbe {
					r.openCircuit()
				} else {
					r.openWithoutProbes()
				}
				ctx, cancel := context.WithCancel(r.Context())
				defer cancel()
				if tt.afterOneSecond != nil {
					time.AfterFunc(time.Second, func() { tt.afterOneSecond(r, cancel) })
				}
				start := time.Now()
				ticket := r.admit(ctx, tt.call, tt.maxWait, tt.waitOut)
				assert.Equal(r, tt.isProbe, ticket != nil && ticket.IsProbe())
				assert.Equal(r, tt.expected, time.Since(start))
				assert.Zero(r, r.Snapshot().Held)
			})
		})
	}
}

func TestWaitOutOutlastsAShortOverride(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		start := time.Now()
		r.Force(circuit.Open, start.Add(time.Minute))
		assert.NotNil(r, r.admit(r.Context(), read, time.Hour, time.Hour))
		assert.Equal(r, time.Minute, time.Since(start))
	})
}

// runArrivals has count calls ask for admission, gap apart, and returns when each left the queue.
// Those that are admitted end with outcome.
func (r *testBreaker) runArrivals(count int, gap time.Duration, outcome circuit.Outcome) []time.Duration {
	start, leftAt := time.Now(), make([]time.Duration, count)
	var wg sync.WaitGroup
	for i := range count {
		wg.Go(func() {
			ticket := r.admit(r.Context(), read, time.Hour, 0)
			leftAt[i] = time.Since(start)
			if ticket != nil {
				ticket.finish(r.Context(), outcome)
			}
		})
		time.Sleep(gap)
	}
	wg.Wait()
	return leftAt
}

func (r *testBreaker) closeAfter(delay time.Duration) {
	time.AfterFunc(delay, func() {
		r.Reset()
		r.Notify()
	})
}

func TestClosedLoopLoadIsHeldForLonger(t *testing.T) {
	for name, tt := range map[string]struct {
		config    circuit.Config
		callCount int
		expected  time.Duration
	}{
		"workers":         {callCount: 2, expected: 15 * time.Second},
		"open-loop load":  {callCount: 50, expected: 3 * time.Second},
		"a Grace was set": {config: circuit.Config{Grace: time.Second}, callCount: 2, expected: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			runWithBreaker(t, tt.config, func(r *testBreaker) {
				r.openWithoutProbes()
				assert.Equal(r, tt.expected, r.runArrivals(tt.callCount, 100*ms, circuit.Ignored)[0])
			})
		})
	}
}

func TestHeldCallsAreReleasedInOrder(t *testing.T) {
	// releaseTime returns how long 150 calls take to leave after an outage with 100 arrivals a second.
	releaseTime := func(t *testing.T, config circuit.Config, outcome circuit.Outcome) (duration time.Duration) {
		runWithBreaker(t, config, func(r *testBreaker) {
			r.openWithoutProbes()
			r.closeAfter(2005 * ms)
			leftAt := r.runArrivals(400, 10*ms, outcome)
			assert.True(r, slices.IsSorted(leftAt))
			duration = leftAt[160] - leftAt[10]
		})
		return duration
	}
	assert.InDelta(t, 1, releaseTime(t, circuit.Config{}, circuit.Ignored).Seconds(), 0.02, "a little faster than they arrived")
	assert.Less(t, releaseTime(t, circuit.Config{}, circuit.Success), 400*ms, "faster while they succeed")
	assert.InDelta(t, 1.43, releaseTime(t, circuit.Config{FailureThreshold: 999}, circuit.Failure).Seconds(), 0.03, "slower while they fail")
}

func TestThousandsOfHeldCallsTakeASecondToLeave(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.openWithoutProbes()
		r.closeAfter(time.Second)
		assert.InDelta(r, 2, slices.Max(r.runArrivals(3000, 0, circuit.Success)).Seconds(), 0.05)
	})
}

func TestAfterAFalseAlarmHeldCallsLeaveAtOnce(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.openWithoutProbes()
		r.closeAfter(205 * ms)
		assert.Equal(r, 205*ms, slices.Max(r.runArrivals(20, 10*ms, circuit.Ignored)))
	})
}

func TestTheNewestCallThatHasNotFailedIsTheProbe(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.openCircuit()
		probes := make(chan int, 4)
		for i, failureCount := range []int{0, 0, 1, 2} {
			go func() {
				if r.admit(r.Context(), testCall{failureCount: failureCount}, time.Hour, 0) != nil {
					probes <- i
				}
			}()
			time.Sleep(ms)
		}
		assert.Equal(r, 1, <-probes)
	})
}

func TestTheNumberOfHeldCallsIsBounded(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.openWithoutProbes()
		for range 5010 {
			go r.admit(r.Context(), read, time.Hour, 0)
		}
		synctest.Wait()
		assert.Equal(r, 5000, r.Snapshot().Held)
	})
}

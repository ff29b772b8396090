package concurrency

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
)

func TestASteadyHostNeedsNoLockAndNoAllocation(t *testing.T) {
	var a Adaptive
	a.Configure(Config{})
	result := classify.Result{Request: new(http.Request), Response: new(http.Response), Latency: ms, EndedAt: testStart}
	var leases [20]admission.Lease
	var next int
	replaceOldest := func() {
		if oldest := leases[next%len(leases)]; oldest != nil {
			oldest.RecordResult(result)
			oldest.Release()
		}
		leases[next%len(leases)] = a.AcquireUnlimited(t.Context(), testStart)
		next++
	}
	for range 200 {
		replaceOldest()
	}
	s := a.state.Load()
	s.mu.Lock() // a call that takes the lock deadlocks
	defer s.mu.Unlock()
	assert.Zero(t, testing.AllocsPerRun(100, replaceOldest))
	assert.False(t, a.IsActive())
}

func TestACallThatCouldOnlyJustFinishIsServedNewestFirst(t *testing.T) {
	var s state
	s.latency.Record(time.Second)
	for remaining, expected := range map[time.Duration]*admission.Scope{2 * time.Second: &s.onTime, 1100 * ms: &s.late} {
		assert.Same(t, expected, s.planWait(&admission.Request{Deadline: testStart.Add(remaining)}, testStart).Scope, remaining)
	}
}

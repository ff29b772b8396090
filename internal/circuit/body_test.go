package circuit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/circuit"
)

// receiveHeaders returns the ticket of a success whose body has not ended.
func (r *testBreaker) receiveHeaders() *testTicket {
	ticket := r.mustAcquire(read)
	ticket.Record(r.Context(), circuit.Success, time.Now(), 0)
	return ticket
}

func (r *testBreaker) receiveBody(end circuit.Outcome) {
	r.receiveHeaders().RecordBody(r.Context(), end)
}

func TestBrokenBodiesHaveTheirOwnStreak(t *testing.T) {
	runWithBreaker(t, circuit.Config{FailureThreshold: 2, ResetTimeout: time.Second}, func(r *testBreaker) {
		early := r.receiveHeaders()
		for _, end := range []circuit.Outcome{circuit.Failure, circuit.Success, circuit.Failure, circuit.Ignored, circuit.Failure} {
			require.Equal(r, circuit.Closed, r.state())
			r.receiveBody(end)
		}
		assert.Equal(r, circuit.Open, r.state())
		r.sleepUntilProbe(read)
		r.receiveBody(circuit.Failure)
		early.RecordBody(r.Context(), circuit.Failure)
		assert.Equal(r, circuit.Closed, r.state(), "a stream from before the outage moves nothing")

		time.Sleep(time.Minute)
		r.receiveBody(circuit.Failure)
		r.sleepUntilProbe(read)
		r.receiveHeaders()
		assert.Equal(r, circuit.Closed, r.state(), "so much later, it was no relapse")
	})
}

// runAfterRelapse runs test when a probe is due, and two must pass.
func runAfterRelapse(t *testing.T, test func(*testBreaker)) {
	runWithBreaker(t, circuit.Config{FailureThreshold: 1, ResetTimeout: time.Second, ProbesToClose: 2, MaxProbes: 2}, func(r *testBreaker) {
		r.receiveBody(circuit.Failure)
		r.sleepUntilProbe(read)
		r.receiveHeaders()
		r.receiveBody(circuit.Failure)
		r.sleepUntilProbe(read)
		test(r)
	})
}

func TestAfterARelapseEachProbeMustDeliverItsBody(t *testing.T) {
	runAfterRelapse(t, func(r *testBreaker) {
		first, second := r.receiveHeaders(), r.receiveHeaders()
		first.RecordBody(r.Context(), circuit.Success)
		assert.Equal(r, circuit.HalfOpen, r.state())
		second.RecordBody(r.Context(), circuit.Success)
		assert.Equal(r, circuit.Closed, r.state())
	})
	runAfterRelapse(t, func(r *testBreaker) {
		first := r.receiveHeaders()
		time.Sleep(time.Second)
		second := r.receiveHeaders()
		first.RecordBody(r.Context(), circuit.Success)
		second.RecordBody(r.Context(), circuit.Failure)
		assert.Equal(r, circuit.Open, r.state(), "the first passed once, by lasting")
	})
	runAfterRelapse(t, func(r *testBreaker) {
		r.receiveBody(circuit.Ignored)
		r.receiveBody(circuit.Ignored)
		time.Sleep(time.Minute)
		r.receiveBody(circuit.Success)
		assert.Equal(r, circuit.HalfOpen, r.state(), "streams that were given up prove nothing")
	})
	runAfterRelapse(t, func(r *testBreaker) {
		first, _ := r.receiveHeaders(), r.receiveHeaders()
		time.Sleep(time.Hour)
		first.RecordBody(r.Context(), circuit.Failure)
		assert.Equal(r, circuit.Closed, r.state(), "both lasted, though nobody looked")
	})
}

package circuit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/circuit"
)

// openCircuit fails calls until the circuit opens, and returns how many that latency.
func (r *testBreaker) openCircuit() (failures int) {
	for ; r.state() == circuit.Closed; failures++ {
		r.runAttempts(1, 0, circuit.Failure)
	}
	return failures
}

func (r *testBreaker) runProbe(latency time.Duration, outcome circuit.Outcome) {
	r.Helper()
	r.sleepUntilProbe(read)
	r.runAttempts(1, latency, outcome)
}

func TestOneCallerCannotOpenTheCircuit(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		for range 50 {
			r.mustAcquire(testCall{failureCount: 1}).finish(r.Context(), circuit.Failure)
		}
		assert.Equal(r, circuit.Closed, r.state(), "by retrying")
		r.runAttempts(20, 100*ms, circuit.Success)
		assert.True(r, r.IsDeadlineTooShort(10*ms), "by a short deadline")
		assert.False(r, r.IsDeadlineTooShort(200*ms))
	})
}

func TestOneVerySlowCallHardlyMovesTheTypicalLatency(t *testing.T) {
	for before := range 40 {
		runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
			r.runAttempts(before, 10*ms, circuit.Success)
			r.runAttempts(1, 3*time.Minute, circuit.Success)
			r.runAttempts(15, 10*ms, circuit.Success)
			assert.Less(r, r.TypicalLatency(), 200*ms)
		})
	}
}

func TestTheThresholdFollowsTheStreaksThatHaveEnded(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.runAttempts(4, 0, circuit.Failure)
		r.runAttempts(1, 0, circuit.Success)
		assert.Equal(r, 12, r.openCircuit())
		for _, expected := range []int{36, 80} {
			r.runProbe(0, circuit.Success)
			assert.Equal(r, expected, r.openCircuit(), "after a false alarm")
		}
		r.runProbe(0, circuit.Success)
		r.runAttempts(1000, 0, circuit.Success)
		assert.Equal(r, 5, r.openCircuit(), "after many successes")
	})
}

func TestProbesSlowDownAsTheOutageAges(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.openCircuit()
		for _, tt := range []struct{ age, pause time.Duration }{
			{0, 50 * ms}, {time.Second, 250 * ms}, {10 * time.Second, 500 * ms}, {30 * time.Second, time.Second},
			{3 * time.Minute, 3 * time.Second}, {time.Hour, 10 * time.Second},
		} {
			if tt.age > 0 {
				time.Sleep(tt.age - time.Since(r.Snapshot().Since))
				r.runAttempts(1, 0, circuit.Failure)
			}
			wait := r.sleepUntilProbe(read)
			assert.LessOrEqual(r, wait, tt.pause, "at %v", tt.age)
			assert.GreaterOrEqual(r, wait, tt.pause*3/4, "at %v", tt.age)
		}
	})
}

// countRejectionsPerProbe fails n probes without letting time pass, and returns the rejections before each.
func (r *testBreaker) countRejectionsPerProbe(call testCall, n int) (counts []int) {
	for range n {
		rejected := 0
		for ; r.rejects(call); rejected++ {
			require.Less(r, rejected, 1000)
		}
		r.mustAcquire(call).finish(r.Context(), circuit.Failure)
		counts = append(counts, rejected)
	}
	return counts
}

func TestRejectionsPerProbeGrowWithTheLostCalls(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.openCircuit()
		counts := r.countRejectionsPerProbe(read, 100)
		assert.Equal(r, []int{2, 2, 2}, counts[:3])
		assert.IsNonDecreasing(r, counts)
		assert.Equal(r, 50, counts[99])
	})
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.openCircuit()
		counts := r.countRejectionsPerProbe(testCall{mayBeBadItem: true}, 40)
		assert.Equal(r, []int{0, 1}, counts[31:33], "for what may be a run of bad items")
	})
}

func TestAProbePassesEarlyAfterFastFailures(t *testing.T) {
	for failure, passAfter := range map[time.Duration]time.Duration{ms: 100 * ms, 200 * ms: 800 * ms} {
		runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
			r.runAttempts(5, failure, circuit.Failure)
			r.sleepUntilProbe(read)
			assert.Zero(r, r.mustAcquire(read).ProbeTimeout())
			time.Sleep(passAfter - 1)
			r.Notify()
			assert.Equal(r, circuit.HalfOpen, r.state())
			time.Sleep(time.Nanosecond)
			r.Notify()
			assert.Equal(r, circuit.Closed, r.state())
		})
	}
}

func TestAWrongEarlyPassIsNotRepeatedForSlowFailures(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.runAttempts(5, time.Minute, circuit.Failure) // they may have died in a restart
		r.runProbe(time.Minute, circuit.Failure)
		require.Equal(r, circuit.Closed, r.state())
		for r.state() == circuit.Closed {
			r.runAttempts(1, time.Minute, circuit.Failure)
		}
		r.sleepUntilProbe(read)
		assert.Equal(r, time.Second, r.mustAcquire(read).ProbeTimeout())
	})
}

func TestAWrongEarlyPassLengthensTheNext(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.openCircuit()
		r.runProbe(150*ms, circuit.Failure)
		require.Equal(r, circuit.Closed, r.state())
		r.openCircuit()
		r.runProbe(390*ms, circuit.Failure)
		assert.Equal(r, circuit.Open, r.state())
	})
}

func TestNoProbePassesEarlyWhileAStandbyServes(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.openCircuit()
		r.sleepUntilProbe(read)
		r.mustAcquire(testCall{hasStandby: true})
		time.Sleep(time.Minute)
		r.Notify()
		assert.Equal(r, circuit.HalfOpen, r.state())
	})
}

func TestACallUnlikeTheFailuresPassesAndItsSuccessCloses(t *testing.T) {
	unlike := testCall{isUnlike: true}
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.openCircuit()
		r.mustAcquire(unlike).finish(r.Context(), circuit.Failure)
		assert.Equal(r, circuit.Open, r.state())
		r.mustAcquire(unlike).finish(r.Context(), circuit.Success)
		assert.Equal(r, circuit.Closed, r.state())
	})
	runWithBreaker(t, circuit.Config{FailureRate: 0.5}, func(r *testBreaker) {
		r.openCircuit()
		assert.True(r, r.rejects(unlike), "a rate says nothing about which calls fail")
	})
}

func TestProbesOfAHangingServiceAreShortAndPaused(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.runAttempts(5, time.Minute, circuit.Timeout)
		time.Sleep(10 * time.Second)
		for _, tt := range []struct {
			others int
			pause  time.Duration
		}{{100, time.Second}, {0, 4 * time.Second}} {
			r.sleepUntilProbe(read)
			probe := r.mustAcquire(read)
			assert.Equal(r, time.Second, probe.ProbeTimeout())
			for range tt.others {
				r.rejects(read)
			}
			time.Sleep(time.Second)
			probe.finish(r.Context(), circuit.Timeout)
			assert.Equal(r, tt.pause, r.sleepUntilProbe(read), "with %d other callers", tt.others)
		}
	})
}

func TestAShortProbeAllowsForASlowService(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.runAttempts(10, 2*time.Second, circuit.Success)
		r.runAttempts(5, time.Minute, circuit.Timeout)
		r.sleepUntilProbe(read)
		assert.InDelta(r, 8, r.mustAcquire(read).ProbeTimeout().Seconds(), 0.01)
	})
}

func TestAFullProbeClosesTheCircuitOfAServiceThatCameBackSlower(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		nextFull := func() (*testTicket, time.Duration) {
			for start := time.Now(); time.Since(start) < time.Hour; {
				r.sleepUntilProbe(read)
				probe := r.mustAcquire(read)
				if probe.ProbeTimeout() == 0 {
					return probe, time.Since(start)
				}
				time.Sleep(probe.ProbeTimeout())
				probe.finish(r.Context(), circuit.Timeout)
			}
			r.Fatal("no probe got its full time")
			return nil, 0
		}
		r.runAttempts(5, time.Minute, circuit.Timeout)
		full, waited := nextFull()
		assert.InDelta(r, 62, waited.Seconds(), 3)
		time.Sleep(30 * time.Second)
		full.finish(r.Context(), circuit.Timeout)

		full, waited = nextFull()
		assert.InDelta(r, 123, waited.Seconds(), 3, "it hangs a fifth of the time")
		time.Sleep(time.Second)
		r.runAttempts(1, time.Second, circuit.Timeout) // a short probe is not held up
		full.finish(r.Context(), circuit.Success)
		assert.Equal(r, circuit.Closed, r.state())
	})
}

func TestAWriteThatHangsAsAProbeKeepsOnlyWritesOff(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.runAttempts(5, time.Second, circuit.Timeout)
		time.Sleep(time.Hour)
		probe := r.mustAcquire(write)
		assert.Zero(r, probe.ProbeTimeout())
		time.Sleep(20 * time.Second)
		for range 10 {
			assert.True(r, r.rejects(write))
		}
		probe.finish(r.Context(), circuit.Timeout)
		time.Sleep(10 * time.Second)
		assert.False(r, r.rejects(read))
		assert.Equal(r, 10*time.Second, r.sleepUntilProbe(write))
	})
}

func TestASuccessIsDatedByItsEndAndRefutesOtherReplicas(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.runAttempts(20, 5*time.Second, circuit.Success)
		assert.Equal(r, time.Now(), r.Snapshot().LastSuccess)
		time.Sleep(time.Minute)
		slow := r.mustAcquire(read)
		r.ReportDown(0, time.Hour)
		require.Equal(r, circuit.Open, r.state())
		slow.finish(r.Context(), circuit.Success)
		assert.Equal(r, circuit.Closed, r.state())
	})
}

func TestReplicasDoNotProbeInStep(t *testing.T) {
	intervals := map[time.Duration]bool{}
	for range 5 {
		runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
			r.openCircuit()
			time.Sleep(time.Minute)
			r.runAttempts(1, 0, circuit.Failure)
			intervals[r.sleepUntilProbe(read)] = true
		})
	}
	assert.Greater(t, len(intervals), 1)
}

func TestACallWithAStandbyNeitherProbesEarlyNorRisksItsLastAttempt(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.openCircuit()
		for range 100 {
			require.True(r, r.rejects(testCall{isRead: true, hasStandby: true}))
		}
		time.Sleep(time.Second)
		assert.True(r, r.rejects(testCall{hasStandby: true, isLastAttempt: true}))
		assert.False(r, r.rejects(testCall{hasStandby: true}))
	})
}

func TestFewCallsUnlikeTheFailuresPassAHang(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.runAttempts(5, time.Second, circuit.Timeout)
		passedCount := 0
		for range 100 {
			if ticket := r.tryAcquire(testCall{isUnlike: true}); ticket.IsBypass() {
				passedCount++
			}
		}
		assert.Equal(r, 8, passedCount)
	})
}

func TestASlowServiceGetsItsLatencyAddedToTheGraceAndToAStreamsAge(t *testing.T) {
	runWithBreaker(t, circuit.Config{}, func(r *testBreaker) {
		r.runAttempts(5, 10*time.Second, circuit.Success)
		assert.False(r, r.IsLongStream(20*time.Second))
		assert.True(r, r.IsLongStream(30*time.Second))
		r.openCircuit()
		call := r.newCall(read)
		assert.InDelta(r, 13, time.Until(r.CheckAdmission(&call, time.Now()).Expiry).Seconds(), 0.1)
	})
}

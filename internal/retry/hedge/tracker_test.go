package hedge

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func observe(tracker *Tracker, calls int, took time.Duration) {
	for range calls {
		tracker.RecordLatency(took)
	}
}

// assertQuantile allows for the width of a class, but only upwards: a delay
// below the latency would hedge the calls that are on time.
func assertQuantile(t *testing.T, tracker *Tracker, q float64, expected time.Duration) {
	t.Helper()
	got, ok := tracker.Quantile(q)
	require.True(t, ok)
	assert.GreaterOrEqual(t, got, expected)
	assert.LessOrEqual(t, got, expected+expected/10)
}

func TestThereIsNoQuantileBefore20Calls(t *testing.T) {
	var tracker Tracker
	observe(&tracker, 19, time.Second)
	_, ok := tracker.Quantile(0.5)
	assert.False(t, ok)
	tracker.RecordLatency(time.Second)
	assertQuantile(t, &tracker, 0.5, time.Second)
}

func TestAQuantileIsWithinATenthAboveTheTruth(t *testing.T) {
	for _, unit := range []time.Duration{time.Microsecond, time.Millisecond, time.Second} {
		var tracker Tracker
		for i := range 1000 {
			tracker.RecordLatency(time.Duration(i+1) * unit)
		}
		for q, rank := range map[float64]time.Duration{0.01: 10, 0.5: 500, 0.95: 950, 1: 1000} {
			assertQuantile(t, &tracker, q, rank*unit)
		}
	}
}

func TestOnlyTheLast1000CallsCount(t *testing.T) {
	var tracker Tracker
	observe(&tracker, 5000, time.Millisecond)
	observe(&tracker, 999, time.Second)
	assertQuantile(t, &tracker, 0.001, time.Millisecond)
	assertQuantile(t, &tracker, 0.002, time.Second)
	tracker.RecordLatency(time.Second)
	assertQuantile(t, &tracker, 0.001, time.Second)
	observe(&tracker, 1000, time.Millisecond)
	assertQuantile(t, &tracker, 1, time.Millisecond)
}

func TestExtremeLatenciesGoIntoTheOuterClasses(t *testing.T) {
	var tracker Tracker
	observe(&tracker, 10, 0)
	observe(&tracker, 10, math.MaxInt64)
	assertQuantile(t, &tracker, 0.5, time.Microsecond)
	longest, _ := tracker.Quantile(1)
	assert.Greater(t, longest, time.Hour)
}

func TestAfterABurstOf20OneCallInTenIsHedged(t *testing.T) {
	var tracker Tracker
	for range 20 {
		require.True(t, tracker.HasBudget())
		tracker.Spend()
	}
	require.False(t, tracker.HasBudget())
	hedges := 0
	for range 1000 {
		tracker.RecordLatency(time.Millisecond)
		if tracker.HasBudget() {
			tracker.Spend()
			hedges++
		}
	}
	assert.InDelta(t, 100, hedges, 1)
}

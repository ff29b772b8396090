package concurrency

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestGrowthDetector(t *testing.T) {
	type step struct {
		concurrency   float64
		latency       time.Duration
		inFlightCount int
	}
	for name, tt := range map[string]struct {
		steps                  []step
		spread                 float64
		isSequential, expected bool
	}{
		"a growing queue":               {steps: []step{{5, 100 * ms, 5}, {10, 200 * ms, 20}, {20, 400 * ms, 40}}, expected: true},
		"the same, a little later":      {steps: []step{{5, 100 * ms, 5}, {10, 200 * ms, 20}, {20, 400 * ms, 40}, {24, 480 * ms, 50}}, expected: true},
		"a queue that grows slowly":     {steps: []step{{5, 100 * ms, 20}, {10, 200 * ms, 20}, {20, 400 * ms, 20}}, isSequential: true, expected: true},
		"one burst":                     {steps: []step{{5, 100 * ms, 20}, {10, 200 * ms, 20}, {20, 400 * ms, 20}}},
		"a slowdown":                    {steps: []step{{5, 100 * ms, 5}, {10, 900 * ms, 20}, {40, 950 * ms, 50}}},
		"two slowdowns":                 {steps: []step{{5, 100 * ms, 5}, {10, 300 * ms, 20}, {20, 290 * ms, 25}, {40, 900 * ms, 50}}},
		"a recovery between the rises":  {steps: []step{{5, 100 * ms, 5}, {10, 300 * ms, 20}, {5, 100 * ms, 5}, {20, 900 * ms, 50}}},
		"workers on a host that slows":  {steps: []step{{8, 100 * ms, 8}, {8, 200 * ms, 8}, {8, 400 * ms, 8}}, isSequential: true},
		"rises within the noise":        {steps: []step{{5, 100 * ms, 5}, {10, 200 * ms, 20}, {20, 400 * ms, 40}}, spread: 1},
		"rises too small to be of note": {steps: []step{{5, 100 * ms, 5}, {10, 110 * ms, 20}, {20, 121 * ms, 40}}},
	} {
		var d growthDetector
		var isDetected bool
		for i, step := range tt.steps {
			s, now := newSample(step.concurrency, step.latency), testStart.Add(time.Duration(i)*time.Second)
			s.spread = tt.spread
			if tt.isSequential {
				s.sentAt = now.Add(-step.latency)
			}
			isDetected = d.detectQueue(s, step.inFlightCount, now)
		}
		assert.Equal(t, tt.expected, isDetected, name)
	}
}

func TestTimeoutsStartATrialOnlyAfterSlowSuccesses(t *testing.T) {
	for name, tt := range map[string]struct {
		successLatency, pause time.Duration
		timeoutCount          int
		expected              bool
	}{
		"a queue":             {3 * time.Second, 0, 13, true},
		"a hang":              {time.Second, 0, 13, false},
		"a hang, much later":  {3 * time.Second, time.Minute, 13, false},
		"a few of many calls": {3 * time.Second, 0, 8, false},
	} {
		w := newTestWindow()
		w.recordUnsampled(10, succeeded, tt.successLatency)
		w.now = w.now.Add(tt.pause)
		w.recordUnsampled(tt.timeoutCount, timedOut, 4*time.Second)
		assert.Equal(t, tt.expected, w.isLimiting(), name)
	}
}

func TestAfterARefutedTrialTimeoutsStartOneOnlyOnSchedule(t *testing.T) {
	for offset, tt := range map[time.Duration]struct {
		timeoutCount int
		expected     bool
	}{-time.Second: {20, false}, 0: {10, true}, 2 * time.Second: {10, false}} {
		w := newTestWindow()
		w.endLimit(w.now)
		w.now = w.scheduledAt.Add(offset)
		w.recordUnsampled(10, succeeded, 3*time.Second)
		w.recordUnsampled(tt.timeoutCount, timedOut, 4*time.Second)
		assert.Equal(t, tt.expected, w.isLimiting(), offset)
	}
}

func TestARunOfTimeoutsAmongManyAttemptsStartsNoTrial(t *testing.T) {
	var d lossDetector
	for range 13 {
		d.updateRate(1, 400)
	}
	assert.Less(t, d.rate, maxScheduledLossRate)
}

func TestTimeoutsOfTheLastAttemptsBeforeAPauseStartNoTrial(t *testing.T) {
	w := newTestWindow()
	w.runCohort(200, succeeded, 3*time.Second)
	w.recordUnsampled(20, timedOut, 4*time.Second)
	assert.False(t, w.isLimiting())
}

func TestFailuresThatShowNoQueueAreIgnored(t *testing.T) {
	w := newTestWindow()
	w.baseline.latency = time.Second
	w.recordUnsampled(5, rejected, 1200*ms) // as slow as a success
	w.recordUnsampled(5, timedOut, 1900*ms) // sent with only a part of its timeout left
	assert.Zero(t, w.loss.rate)
}

func TestTimeoutsAreNoRiseOfLatency(t *testing.T) {
	w := newTestWindow()
	w.runCohort(12, succeeded, 300*ms)
	w.runCohort(16, timedOut, 4*time.Second)
	assert.False(t, w.isLimiting())
}

package concurrency

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAQueueStartsATrialOnlyAboveTheTargetLatency(t *testing.T) {
	w := newTestWindow()
	w.runCohort(16, succeeded, 200*ms)
	w.runCohort(32, succeeded, 400*ms)
	assert.False(t, w.isLimiting())
	w.runCohort(80, succeeded, time.Second)
	require.True(t, w.isLimiting())
	assert.InDelta(t, 40, w.size, 0.1)
	assert.False(t, w.isConfirmed)
	assert.False(t, w.isActive(w.now.Add(minTrialTime)), "without a verdict")
}

func TestACohortIsSummarizedOnceItsMedianIsKnown(t *testing.T) {
	w := &testWindow{now: testStart}
	var attempts []*attempt
	for range 8 {
		attempts = append(attempts, w.send(8))
		w.now = w.now.Add(100 * ms)
	}
	for _, a := range attempts[:5] {
		w.finish(a, succeeded, 400*ms)
	}
	assert.Zero(t, w.baseline.sampleCount, "the pending attempts may yet be faster")
	w.now = w.now.Add(time.Second)
	w.finish(attempts[5], succeeded, 1300*ms)
	assert.Equal(t, 400*ms, w.baseline.latency.Round(ms))
}

func TestTheLastCohortBeforeACutIsTheReference(t *testing.T) {
	w := newTestWindow()
	var attempts []*attempt
	for range 8 {
		attempts = append(attempts, w.send(16))
	}
	w.startTrial(newSample(16, 2*time.Second), cutFraction, w.now)
	w.now = w.now.Add(time.Second)
	for _, a := range attempts {
		w.finish(a, succeeded, time.Second)
	}
	w.runAtSize(2, succeeded, time.Second)
	assert.False(t, w.isConfirmed)
}

func TestATrialOutlastsTheBacklogFromBeforeItsCut(t *testing.T) {
	w := newTestWindow()
	var attempts []*attempt
	for range 8 {
		attempts = append(attempts, w.send(16))
	}
	w.startTrial(newSample(16, time.Second), cutFraction, w.now)
	w.now = w.now.Add(3500 * ms)
	for _, a := range attempts {
		w.finish(a, succeeded, 3400*ms)
	}
	assert.True(t, w.isActive(w.now.Add(5*time.Second)))
}

func TestTrial(t *testing.T) {
	for name, tt := range map[string]struct {
		latencies []time.Duration
		spread    float64
		isLost    bool
		expected  verdict
	}{
		"latency falls":                   {latencies: []time.Duration{600 * ms}, expected: confirmed},
		"it stays":                        {latencies: []time.Duration{1950 * ms, 1950 * ms}, expected: refuted},
		"it falls far less than the load": {latencies: []time.Duration{1400 * ms}, expected: refuted},
		"the same, from timeouts":         {latencies: []time.Duration{1400 * ms}, isLost: true, expected: confirmed},
		"a backlog comes first":           {latencies: []time.Duration{3 * time.Second, 600 * ms}, expected: confirmed},
		"the same, at the same latency":   {latencies: []time.Duration{1900 * ms, 600 * ms}, isLost: true, expected: confirmed},
		"it is noisy":                     {latencies: []time.Duration{time.Second}, spread: 2, expected: undecided},
		"it stays noisy":                  {latencies: []time.Duration{time.Second, time.Second, time.Second}, spread: 4, expected: refuted},
	} {
		trial := trial{reference: *newSample(40, 2*time.Second)}
		trial.reference.isMostlyLost = tt.isLost
		result := undecided
		for _, latency := range tt.latencies {
			require.Equal(t, undecided, result, name)
			s := newSample(10, latency)
			s.spread = tt.spread
			result = trial.recordSample(s, 500*ms)
		}
		assert.Equal(t, tt.expected, result, name)
	}
}

func TestARefutedTrialRaisesTheTargetUpToTheCeiling(t *testing.T) {
	for latency, expected := range map[time.Duration]time.Duration{time.Second: 1400 * ms, 1600 * ms: 1800 * ms, 2 * time.Second: 2300 * ms} {
		w := newTestWindow()
		w.startTrial(newSample(40, latency), cutFraction, w.now)
		w.runAtSize(2, succeeded, latency)
		assert.Equal(t, expected, w.target.Round(ms))
		assert.InDelta(t, 40, w.size, 0)
	}
	w := newTestWindow()
	w.startTrial(newSample(40, 3*time.Second), cutFraction, w.now)
	w.runAtSize(2, succeeded, 3*time.Second)
	assert.False(t, w.isLimiting(), "far above the ceiling")
}

func TestALatencyJustAboveTheTargetCannotStarveAHost(t *testing.T) {
	w := newLimitedWindow()
	for range 40 {
		w.runAtSize(1, succeeded, 600*ms)
		require.Greater(t, w.size, 10.0)
	}
}

func TestTheWindowDoublesUntilLatencyRises(t *testing.T) {
	w := newTestWindow()
	w.baseline.latency = time.Second
	w.startTrial(newSample(20, 3*time.Second), cutFraction, w.now)
	size := w.size
	w.runAtSize(2, succeeded, time.Second)
	assert.InDelta(t, 4*size, w.size, 0.1)
	w.runAtSize(1, succeeded, 1400*ms)
	w.runAtSize(1, succeeded, time.Second)
	assert.Less(t, w.size, 6*size)
}

func TestAConfirmedWindow(t *testing.T) {
	for name, tt := range map[string]struct {
		concurrency int
		result      outcome
		latency     time.Duration
		expected    float64
	}{
		"grows additively at the target":    {21, succeeded, 500 * ms, 20.5},
		"does not grow unused":              {5, succeeded, 100 * ms, 20.25},
		"is cut far above the target":       {20, succeeded, 750 * ms, 12},
		"is halved while nothing completes": {21, timedOut, 4 * time.Second, 10.125},
	} {
		w := newLimitedWindow()
		require.True(t, w.isConfirmed)
		w.runCohort(tt.concurrency, tt.result, tt.latency)
		assert.InDelta(t, tt.expected, w.size, 0.01, name)
	}
}

func TestALimitLastsWhileTheHostDrainsItsQueue(t *testing.T) {
	w := newLimitedWindow()
	w.runAtSize(10, timedOut, 4*time.Second)
	assert.True(t, w.isLimiting())
}

func TestAStaleAttemptLeavesTheWindow(t *testing.T) {
	w := newLimitedWindow()
	for range 21 {
		w.send(21)
	}
	staleAt := w.now.Add(3 * time.Second)
	assert.Equal(t, staleAt, w.availableAt(w.now))
	assert.Equal(t, staleAt, w.availableAt(staleAt))
}

func TestTheBaselineFallsOnlyHalfwayToABoundOnASample(t *testing.T) {
	b := baseline{latency: 400 * ms}
	b.recordSample(&sample{latency: time.Second, count: 8})
	assert.Equal(t, 400*ms, b.latency)
	b.recordSample(&sample{latency: 100 * ms, count: 8})
	assert.Equal(t, 200*ms, b.latency)
	b.recordSample(&sample{latency: 150 * ms, spread: 3, count: 8})
	assert.Equal(t, 200*ms, b.latency)
}

func TestSlowFailuresRestartTheWindow(t *testing.T) {
	fail := func(hasSuccess bool) *testWindow {
		w := &testWindow{now: testStart}
		w.recordUnsampled(15, rejected, time.Second)
		if hasSuccess {
			w.recordUnsampled(1, succeeded, time.Second)
		}
		w.recordUnsampled(25, rejected, time.Second)
		return w
	}
	assert.False(t, fail(false).isLimiting(), "in an outage")

	w := fail(true)
	assert.InDelta(t, restartSize, w.size, 0)
	w.runAtSize(4, rejected, time.Second)
	assert.InDelta(t, 1, w.size, 0)
	w.now = w.now.Add(30 * time.Second)
	w.runAtSize(3, succeeded, time.Second)
	assert.True(t, w.isConfirmed)
	assert.InDelta(t, 8, w.size, 0)
}

func TestTrialsAreAlignedAndBackOff(t *testing.T) {
	var l limit
	now := testStart.Add(1300 * ms)
	for _, expected := range []time.Duration{4, 16, 32, 64} {
		l.end(now, 0)
		assert.Equal(t, testStart.Add(expected*time.Second), l.scheduledAt)
		now = l.scheduledAt.Add(700 * ms)
	}
	l.isConfirmed = true
	l.end(now, 0)
	assert.Equal(t, testStart.Add(65*time.Second), l.scheduledAt)
	l.end(now, 10*time.Second)
	assert.Equal(t, testStart.Add(80*time.Second), l.scheduledAt)
}

func TestAfterARestart(t *testing.T) {
	restart := func() *testWindow {
		w := newLimitedWindow()
		w.recordUnsampled(40, rejected, time.Second) // no success is needed under a limit
		require.True(t, w.isRejecting)
		return w
	}
	w := restart()
	w.runAtSize(1, succeeded, time.Second)
	assert.Equal(t, 1400*ms, w.target, "the baseline is measured again")

	w = restart()
	w.runAtSize(2, rejected, time.Second)
	w.adjust(&sample{concurrency: 1, latency: time.Second, failureRate: 0.6}, true, w.now)
	assert.False(t, w.isRejecting, "if single attempts fail at random")
}

func TestTheReferenceOfAGradualCut(t *testing.T) {
	w := newLimitedWindow()
	w.runAtSize(1, succeeded, 520*ms)
	w.runAtSize(1, succeeded, time.Second)
	assert.Equal(t, time.Second, w.trial.reference.latency, "is replaced by a much slower cohort")

	w = newLimitedWindow()
	w.runAtSize(1, succeeded, 520*ms)
	w.runAtSize(2, succeeded, 400*ms)
	assert.Nil(t, w.trial, "is dropped when the window has grown back")
}

func TestTheBaselineIsKnownBeforeTheFirstCohort(t *testing.T) {
	w := &testWindow{now: testStart}
	w.recordUnsampled(1, succeeded, 100*ms)
	w.runCohort(8, succeeded, time.Second)
	assert.Equal(t, 500*ms, w.target)
}

func TestATrialAfterTimeoutsHasATargetWithinTheCeiling(t *testing.T) {
	w := newTestWindow()
	w.baseline.latency = 2500 * ms
	w.recordUnsampled(10, succeeded, 3*time.Second)
	w.recordUnsampled(13, timedOut, 4*time.Second)
	assert.Equal(t, 1800*ms, w.target.Round(ms))
}

func TestTheCeilingDoesNotApplyToAHostThatHasLongBeenSlowAndHealthy(t *testing.T) {
	w := &testWindow{now: testStart}
	w.runCohort(8, succeeded, 2*time.Second)
	assert.Equal(t, 1800*ms, w.target)
	for range minEstablishedCount {
		w.runCohort(8, succeeded, 2*time.Second)
	}
	assert.Equal(t, 2800*ms, w.target)
}

func TestFailuresAsFastAsSuccessesRestartNothing(t *testing.T) {
	w := &testWindow{now: testStart}
	w.recordUnsampled(10, succeeded, time.Second)
	for range 5 {
		w.recordUnsampled(20, rejected, time.Second)
		w.recordUnsampled(1, succeeded, time.Second)
	}
	assert.False(t, w.isLimiting())
}

func TestASampleThatHappensToBeUniformKeepsTheUsualSpread(t *testing.T) {
	b, s := baseline{spread: 1, sampleCount: 10}, sample{latency: time.Second}
	b.recordSample(&s)
	assert.InDelta(t, 0.75, s.spread, 0)
}

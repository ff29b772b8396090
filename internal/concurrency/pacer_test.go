package concurrency

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/stats"
)

// testPacer has evenly spaced calls, whose results come at once.
type testPacer struct {
	pacer
	now        time.Time
	sentCount  int
	trialCount int
}

// run offers demand calls a second. hasFailed gets the number of an attempt, and the send rate.
func (p *testPacer) run(duration time.Duration, demand float64, hasFailed func(n int, rate float64) bool) {
	for end := p.now.Add(duration); p.now.Before(end); p.sentCount++ {
		p.expire(p.now)
		rate, wasActive := demand, p.isActive(p.now)
		if wasActive {
			rate = min(rate, p.tokens.Rate)
		}
		p.recordSend(p.now)
		p.recordResult(hasFailed(p.sentCount, rate), 1, ms, p.now, p.now)
		if !wasActive && p.isActive(p.now) {
			p.trialCount++
		}
		p.now = p.now.Add(stats.Seconds(1 / rate))
	}
}

// failFraction spreads the failures evenly.
func failFraction(fraction float64) func(int, float64) bool {
	return func(n int, _ float64) bool { return int(float64(n+1)*fraction) > int(float64(n)*fraction) }
}

func shedAbove(capacity float64) func(int, float64) bool {
	return func(n int, rate float64) bool { return failFraction(max(1-capacity/rate, 0))(n, rate) }
}

func newConfirmedPacer(t *testing.T) *testPacer {
	p := &testPacer{now: testStart}
	p.run(5*time.Second, 200, shedAbove(100))
	require.True(t, p.isConfirmed)
	return p
}

func TestThePacerFollowsTheCapacity(t *testing.T) {
	p := newConfirmedPacer(t)
	assert.InDelta(t, 108, p.tokens.Rate, 10)
	p.run(3*time.Second, 1000, shedAbove(400))
	assert.InDelta(t, 432, p.tokens.Rate, 100)
	p.run(15*time.Second, 200, shedAbove(400))
	assert.False(t, p.isActive(p.now), "once it delays no call")
	assert.Equal(t, 1, p.trialCount)
}

func TestALimitThatStopsHelpingEndsBeforeItCostsGoodput(t *testing.T) {
	p := newConfirmedPacer(t)
	for p.isConfirmed {
		require.GreaterOrEqual(t, p.tokens.Rate, 99.0)
		require.Less(t, p.now.Sub(testStart), 10*time.Second)
		p.run(10*ms, 200, failFraction(0.3))
	}
}

func TestRandomFailuresRefuteEachTrial(t *testing.T) {
	p := &testPacer{now: testStart}
	p.run(time.Minute, 100, failFraction(0.4))
	assert.Equal(t, 4, p.trialCount, "at 1, 4, 16 and 32 s")
	assert.False(t, p.isActive(p.now))
}

func TestFailuresThatStartNoTrial(t *testing.T) {
	for name, tt := range map[string]struct {
		demand    float64
		hasFailed func(int, float64) bool
	}{
		"few failures":  {1000, failFraction(0.12)},
		"few calls":     {3, failFraction(0.4)},
		"short outages": {100, func(n int, _ float64) bool { return n < 800 && n%200 < 150 }},
		"past failures": {100, func(n int, _ float64) bool { return n < 80 && n%2 == 0 }},
	} {
		p := &testPacer{now: testStart}
		p.run(time.Minute, tt.demand, tt.hasFailed)
		assert.Zero(t, p.trialCount, name)
	}
}

func TestATrialShedsNoCallBeforeItHasEvidence(t *testing.T) {
	p := &testPacer{now: testStart}
	p.run(1100*ms, 200, shedAbove(100))
	require.True(t, p.isActive(p.now))
	assert.False(t, p.mayShed(p.now))
	p.run(350*ms, 200, shedAbove(100))
	assert.True(t, p.mayShed(p.now))

	p = &testPacer{now: testStart}
	p.run(1100*ms, 500, shedAbove(100))
	assert.True(t, p.mayShed(p.now), "unless most attempts fail")
}

func TestOneSuccessConfirmsNothing(t *testing.T) {
	reference := round{failureCount: 1000, successCount: 5}
	assert.Less(t, reference.computeLikelihood(2, 0), float64(confirmBound))
}

func TestGoodputOmitsPausesAndCountsAttemptsInFlight(t *testing.T) {
	r := round{startedAt: testStart}
	now := testStart
	for i := range 200 {
		now = now.Add(10 * ms)
		if i == 100 {
			now = now.Add(time.Minute)
		}
		r.advance(i, now)
		r.recordResult(false)
	}
	assert.InDelta(t, 400/2.4, r.goodput(now), 5)
}

func TestOneLongRunOfFailuresSchedulesNoTrial(t *testing.T) {
	p := &testPacer{now: testStart}
	p.run(1500*ms, 100, func(n int, _ float64) bool { return n != 1 && n < 100 })
	assert.Zero(t, p.scheduledAt)
}

func TestATrialWaitsForTheSuccessesOfASlowHost(t *testing.T) {
	var p pacer
	for i := range 300 {
		now := testStart.Add(time.Duration(i) * 10 * ms)
		p.recordResult(i%2 == 0, 1, 2*time.Second, now, now)
	}
	assert.Zero(t, p.limit)
}

func TestEarlierFailuresDoNotDiluteTheEvidence(t *testing.T) {
	p := &testPacer{now: testStart}
	p.run(20*time.Second, 200, failFraction(1))
	p.run(3*time.Second, 200, shedAbove(100))
	assert.InDelta(t, 100, p.referenceGoodput, 10, "after an outage")

	p = &testPacer{now: testStart}
	p.run(5*time.Minute, 200, failFraction(0.1))
	p.run(3*time.Second, 200, shedAbove(100))
	assert.Equal(t, 1, p.trialCount, "after random failures")
}

func TestARefutedTrialKeepsItsEvidenceForTheNext(t *testing.T) {
	p := &testPacer{now: testStart}
	for p.refutedAt.IsZero() {
		p.run(10*ms, 100, failFraction(0.5))
	}
	require.Equal(t, 1, p.trialCount)
	p.now = p.scheduledAt
	p.run(20*ms, 100, failFraction(0.5))
	assert.Equal(t, 2, p.trialCount)
}

func TestManyFailuresEndARoundEarly(t *testing.T) {
	p := newConfirmedPacer(t)
	p.startRound(20, p.now)
	start := p.now
	p.run(600*ms, 200, failFraction(0.7))
	assert.True(t, p.round.startedAt.After(start))
}

func TestALowRateWithoutFailuresGrowsBeforeTheRoundIsFull(t *testing.T) {
	p := newConfirmedPacer(t)
	p.referenceGoodput = 4
	p.startRound(4, p.now)
	p.run(3*time.Second, 200, failFraction(0))
	assert.Greater(t, p.tokens.Rate, 4.2)
}

func TestCallsThatCouldNotWaitLeaveNoDebt(t *testing.T) {
	p := newConfirmedPacer(t)
	for range 1000 {
		p.recordSend(p.now)
	}
	assert.WithinDuration(t, p.now, p.availableAt(p.now), 50*ms)
}

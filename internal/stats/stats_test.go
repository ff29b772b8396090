package stats

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestATokenBucketStartsFullAndRefillsAtItsRate(t *testing.T) {
	b, now := TokenBucket{Rate: 2, Capacity: 3}, time.Now()
	for range 3 {
		assert.True(t, b.TryTake(now))
	}
	assert.False(t, b.TryTake(now))
	assert.Equal(t, now.Add(500*time.Millisecond), b.AvailableAt(now, 1))

	b.Add(now, -2)
	assert.InDelta(t, 0, b.Tokens(now.Add(time.Second)), 1e-9, "an overdraft is repaid first")
	b.SetRate(now.Add(time.Second), 1, 3)
	assert.InDelta(t, 1, b.Tokens(now.Add(2*time.Second)), 1e-9)
	assert.InDelta(t, 3, b.Tokens(now.Add(time.Hour)), 1e-9)
	assert.True(t, (&TokenBucket{Capacity: 1}).AvailableAt(now, 2).After(now.Add(time.Hour)), "a zero rate does not overflow")
}

func TestLatencyFollowsAShiftButNotAnOutlier(t *testing.T) {
	var l Latency
	assert.Zero(t, l.Median())
	for range 50 {
		l.Record(10 * time.Millisecond)
	}
	l.Record(time.Hour)
	assert.Less(t, l.Median(), 13*time.Millisecond)
	assert.Greater(t, l.Typical(), l.Median())
	for range 50 {
		l.Record(time.Second)
	}
	assert.InEpsilon(t, time.Second, l.Median(), 0.05)
}

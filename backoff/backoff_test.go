package backoff_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox/backoff"
)

func TestDecayGrowsFromBaseTimesRate(t *testing.T) {
	for _, tt := range []struct {
		decay    backoff.Decay
		retry    int
		expected time.Duration
	}{
		{backoff.Decay{Base: time.Second}, 1, 2 * time.Second},
		{backoff.Decay{Base: time.Second}, 4, 16 * time.Second},
		{backoff.Decay{Base: 50 * time.Millisecond, Rate: 3}, 2, 450 * time.Millisecond},
		{backoff.Decay{Base: time.Second, Rate: 1}, 99, time.Second},
		{backoff.Decay{Base: time.Second, Max: 5 * time.Second}, 3, 5 * time.Second},
		{backoff.Decay{Base: time.Second}, 34, math.MaxInt64},
		{backoff.Decay{Base: time.Second}, math.MaxInt, math.MaxInt64},
		{backoff.Decay{}, math.MaxInt, 0},
	} {
		assert.Equal(t, tt.expected, tt.decay.Delay(tt.retry), "%+v, retry %d", tt.decay, tt.retry)
	}
}

func TestJitterTakesAShareOffTheCappedDelay(t *testing.T) {
	decay := backoff.Decay{Base: time.Second, Max: time.Second, Jitter: 0.5}
	least, most := time.Hour, time.Duration(0)
	for range 2000 {
		delay := decay.Delay(9)
		least, most = min(least, delay), max(most, delay)
		assert.GreaterOrEqual(t, backoff.Decay{Base: time.Hour, Jitter: 1}.Delay(1000), time.Duration(0))
	}
	assert.InDelta(t, 525*time.Millisecond, least, float64(25*time.Millisecond))
	assert.InDelta(t, 975*time.Millisecond, most, float64(25*time.Millisecond))
}

func ExampleDecay() {
	decay := backoff.Decay{Base: 100 * time.Millisecond, Rate: 2, Max: time.Second}
	fmt.Println(decay.Delay(1), decay.Delay(2), decay.Delay(3), decay.Delay(4))
	// Output: 200ms 400ms 800ms 1s
}

func ExampleFunc() {
	var linear backoff.Strategy = backoff.Func(func(retry int) time.Duration {
		return time.Duration(retry) * time.Second
	})
	fmt.Println(linear.Delay(1), linear.Delay(2))
	// Output: 1s 2s
}

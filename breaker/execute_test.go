package breaker_test

import (
	"context"
	"log"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
)

func TestExecuteDefaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, starts := time.Now(), make(chan float64, 10)
		_, err := breaker.Execute(t.Context(), breaker.SingleUse{}, func(context.Context) (int, error) {
			starts <- time.Since(began).Seconds()
			<-t.Context().Done() // ignores its own context
			return 1, nil
		})
		var threshold *breaker.ThresholdError
		require.ErrorAs(t, err, &threshold)
		assert.Equal(t, 5, threshold.Attempts)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 55*time.Second, time.Since(began))
		require.Len(t, starts, 5)
		assert.Equal(t, []float64{0, 7, 16, 29, 50}, []float64{<-starts, <-starts, <-starts, <-starts, <-starts})
	})
}

func TestExecuteDropsALateResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		value, err := breaker.Execute(t.Context(), breaker.SingleUse{}, func(context.Context) (string, error) {
			if time.Since(began) == 0 {
				time.Sleep(8 * time.Second)
				return "late", nil
			}
			time.Sleep(2 * time.Second)
			return "in time", nil
		})
		require.NoError(t, err)
		assert.Equal(t, "in time", value)
	})
}

func TestExecuteEndsEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		fail := func(context.Context) (int, error) { runs++; return 0, errTask }

		_, err := breaker.Execute(t.Context(), breaker.SingleUse{Counts: func(error) bool { return false }}, fail)
		assert.Equal(t, errTask, err)
		assert.Equal(t, 1, runs)

		_, err = breaker.Execute(t.Context(), breaker.SingleUse{Threshold: 1, Timeout: breaker.Off}, fail)
		assert.ErrorIs(t, err, errTask)
		assert.Equal(t, 3, runs)

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		began := time.Now()
		for range 2 {
			_, err = breaker.Execute(ctx, breaker.SingleUse{}, fail)
			assert.Equal(t, context.Canceled, err)
		}
		assert.Equal(t, time.Second, time.Since(began))
		assert.Equal(t, 4, runs)

		for expected, s := range map[string]breaker.SingleUse{
			"Threshold is -2": {Threshold: -2}, "Timeout is -1s": {Timeout: -time.Second},
			"Backoff.Jitter is 2": {Backoff: backoff.Decay{Jitter: 2}},
		} {
			_, err = breaker.Execute(t.Context(), s, fail)
			assert.ErrorContains(t, err, expected)
		}
		assert.Equal(t, 4, runs)
	})
}

func TestExecutePanics(t *testing.T) {
	var logged strings.Builder
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		assert.PanicsWithValue(t, "second", func() {
			_, _ = breaker.Execute(t.Context(), breaker.SingleUse{}, func(context.Context) (int, error) {
				if time.Since(began) == 0 {
					time.Sleep(6 * time.Second)
					panic("first")
				}
				panic("second")
			})
		})
	})
	assert.Contains(t, logged.String(), "given up: first")
}

// Package wait has the one way in which fusebox sleeps.
package wait

import (
	"context"
	"math"
	"time"
)

// Forever is longer than any wait.
const Forever time.Duration = math.MaxInt64

// For waits until d has passed, ctx has ended or wake is ready, and reports
// whether it was wake. A nil wake is never ready.
func For(ctx context.Context, d time.Duration, wake <-chan struct{}) (woken bool) {
	if d <= 0 {
		return false
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-wake:
		return true
	case <-timer.C:
	case <-ctx.Done():
	}
	return false
}

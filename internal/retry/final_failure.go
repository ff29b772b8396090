package retry

import (
	"context"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/classify"
)

type finalFailureKey struct{}

// WithFinalFailureFlag returns a context whose calls set flag if they fail in a way that a
// retry by an outer tier would only repeat.
func WithFinalFailureFlag(ctx context.Context, flag *atomic.Bool) context.Context {
	return context.WithValue(ctx, finalFailureKey{}, flag)
}

func recordFinalFailure(ctx context.Context) {
	if flag, ok := ctx.Value(finalFailureKey{}).(*atomic.Bool); ok {
		flag.Store(true)
	}
}

// isFinalFailure reports whether the call failed after retries, here or in an inner tier, or
// because the host's circuit or retry budget allowed none.
func (c *call) isFinalFailure() bool {
	verdict, resp := &c.last.verdict, c.last.resp
	switch {
	case verdict.Reason == "" || verdict.Reason == classify.ReasonSlow || c.stopReason == classify.ReasonOverloaded:
		return false
	case c.stopReason == classify.ReasonOpen || c.stopReason == classify.ReasonBudget:
		return true
	}
	return c.attemptCount > 1 && (verdict.Unhealthy || verdict.Retry) || resp != nil && classify.ForbidsRetry(resp)
}

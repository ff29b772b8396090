package classify

import (
	"context"
	"net/http"
	"time"
)

// ContextError returns context.Canceled or context.DeadlineExceeded if the caller has
// stopped waiting, and nil otherwise. It compares the deadline with the clock, since
// Client.Timeout may interrupt the base before the context reports an error.
func ContextError(req *http.Request) error {
	ctx := req.Context()
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return nil
}

type (
	noRetryKey    struct{}
	idempotentKey struct{}
)

// WithNoRetry marks the requests of a context for a single attempt.
func WithNoRetry(ctx context.Context) context.Context {
	return context.WithValue(ctx, noRetryKey{}, true)
}

// NoRetry reports whether ctx comes from [WithNoRetry].
func NoRetry(ctx context.Context) bool { return ctx.Value(noRetryKey{}) != nil }

// WithIdempotent marks the requests of a context as safe to repeat anywhere.
func WithIdempotent(ctx context.Context) context.Context {
	return context.WithValue(ctx, idempotentKey{}, true)
}

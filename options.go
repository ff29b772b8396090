package fusebox

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/check"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/retry"
)

// RequestOptions overrides the [Policy] for some requests. A zero field inherits: from the
// options that the context has already, and then from the policy. No option can make an
// unsafe write repeat.
type RequestOptions struct {
	// MaxAttempts replaces [Policy.MaxAttempts]. Every attempt counts, even under WaitOut.
	MaxAttempts int
	// AttemptTimeout replaces [Policy.AttemptTimeout].
	AttemptTimeout time.Duration
	// MaxWait replaces [Policy.MaxWait]. [NoWait] fails fast.
	MaxWait time.Duration
	// Priority orders the calls that wait for one host.
	Priority Priority
	// OnEvent receives the events of these calls only, as [Config.OnEvent] would.
	OnEvent func(Event)
}

// Priority orders waiting calls. Under overload, those of the lowest are shed first.
type Priority int

// The priorities.
const (
	PriorityLow Priority = iota - 1
	PriorityNormal
	PriorityHigh
)

// WithRequestOptions returns a context whose requests use options. If an option is invalid,
// each of them fails unsent, with an error that names it.
func WithRequestOptions(ctx context.Context, options RequestOptions) context.Context {
	err := cmp.Or(
		validateCallLimits(options.MaxAttempts, options.AttemptTimeout, options.MaxWait),
		check.That(options.Priority >= PriorityLow && options.Priority <= PriorityHigh,
			"Priority", int(options.Priority), "must be PriorityLow, PriorityNormal or PriorityHigh"),
	)
	if err != nil {
		err = fmt.Errorf("fusebox: RequestOptions.%w", err)
	}
	if options.OnEvent != nil {
		ctx = event.WithCallListener(ctx, adaptListener(options.OnEvent))
	}
	return retry.WithOptions(ctx, retry.Options{
		MaxAttempts: options.MaxAttempts, AttemptTimeout: options.AttemptTimeout, MaxWait: options.MaxWait,
		Priority: admission.Priority(options.Priority), HasListener: options.OnEvent != nil, Err: err,
	})
}

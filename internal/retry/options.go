package retry

import (
	"cmp"
	"context"
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/upstream"
)

// Options overrides the policy for the calls of one context. Zero fields inherit.
type Options struct {
	MaxAttempts             int
	AttemptTimeout, MaxWait time.Duration
	Priority                admission.Priority
	// HasListener is set if the context comes from event.WithCallListener.
	HasListener bool
	// Err says which option is invalid. It fails the call.
	Err error
}

type optionsKey struct{}

var noOptions Options

// WithOptions returns a context with options, whose zero fields inherit from those of ctx.
func WithOptions(ctx context.Context, options Options) context.Context {
	parent := optionsFrom(ctx)
	return context.WithValue(ctx, optionsKey{}, &Options{
		MaxAttempts:    cmp.Or(options.MaxAttempts, parent.MaxAttempts),
		AttemptTimeout: cmp.Or(options.AttemptTimeout, parent.AttemptTimeout),
		MaxWait:        cmp.Or(options.MaxWait, parent.MaxWait),
		Priority:       cmp.Or(options.Priority, parent.Priority),
		HasListener:    options.HasListener || parent.HasListener,
		Err:            cmp.Or(options.Err, parent.Err),
	})
}

func optionsFrom(ctx context.Context) *Options {
	if options, ok := ctx.Value(optionsKey{}).(*Options); ok {
		return options
	}
	return &noOptions
}

// applyTo returns policy with the options that belong to a whole call. AttemptTimeout is applied
// to each attempt, since each origin has its own.
func (o *Options) applyTo(policy *upstream.Policy) *upstream.Policy {
	if o.MaxAttempts == 0 && o.MaxWait == 0 {
		return policy
	}
	changed := *policy
	changed.MaxAttempts, changed.MaxWait = cmp.Or(o.MaxAttempts, policy.MaxAttempts), cmp.Or(o.MaxWait, policy.MaxWait)
	changed.HasDefaultAttempts = policy.HasDefaultAttempts && o.MaxAttempts == 0
	return &changed
}

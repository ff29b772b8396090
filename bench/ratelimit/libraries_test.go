package ratelimit

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"golang.org/x/time/rate"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/internal/wait"
)

// selectLibraries returns fusebox's zero Config, and with -full its peers. One of them is
// configured with the true rate, and so shows what is possible.
func selectLibraries(perSecond float64) []library.Library {
	all := []library.Library{defaultFusebox, library.Retryable(), newAWSAdaptive(), newThrottler(), newKnownRate(perSecond), library.Bare()}
	if !*isFull {
		return all[:1]
	}
	return library.Select(*libraryFilter, all...)
}

var defaultFusebox = library.Fusebox("fusebox", fusebox.Config{})

// isThrottled counts GitHub's 403 too, for the peers that can be configured so.
func isThrottled(resp *http.Response, _ error) bool {
	return resp != nil && (resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == http.StatusForbidden)
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// newKnownRate is x/time/rate, without retries.
func newKnownRate(perSecond float64) library.Library {
	return library.Library{Name: "x/time/rate, given the rate", Wrap: func(base http.RoundTripper) http.RoundTripper {
		limiter := rate.NewLimiter(rate.Limit(perSecond), 1)
		return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if err := limiter.Wait(req.Context()); err != nil {
				return nil, err
			}
			return base.RoundTrip(req)
		})
	}}
}

// newThrottler is failsafe-go's adaptive throttler with its defaults, inside its HTTP
// retry policy, which also retries what the throttler rejects.
func newThrottler() library.Library {
	return library.Library{Name: "failsafe-go throttler", Wrap: func(base http.RoundTripper) http.RoundTripper {
		return failsafehttp.NewRoundTripper(base,
			failsafehttp.NewRetryPolicyBuilder().HandleIf(isThrottled).WithMaxAttempts(4).
				WithBackoff(100*time.Millisecond, 2*time.Second).WithJitterFactor(0.25).Build(),
			adaptivethrottler.NewBuilder[*http.Response]().HandleIf(isThrottled).Build())
	}}
}

// newAWSAdaptive is the AWS SDK's adaptive retry mode, driven as the SDK's own loop
// drives it. Like the SDK, it resends writes.
func newAWSAdaptive() library.Library {
	return library.Library{Name: "AWS adaptive", Wrap: func(base http.RoundTripper) http.RoundTripper {
		return awsAdaptive{base, retry.NewAdaptiveMode(func(o *retry.AdaptiveModeOptions) { o.FailOnNoAttemptTokens = true }), make(chan struct{}, 1)}
	}}
}

type awsAdaptive struct {
	base     http.RoundTripper
	mode     *retry.AdaptiveMode
	pollLock chan struct{} // held by the call that polls
}

// pollAttemptToken polls, since the mode's own sleep can round down to zero, and then never ends in virtual time.
func (a awsAdaptive) pollAttemptToken(ctx context.Context) (done func(error) error, err error) {
	select {
	case a.pollLock <- struct{}{}:
		defer func() { <-a.pollLock }()
	case <-ctx.Done():
	}
	for ; ctx.Err() == nil; wait.For(ctx, 2*time.Millisecond, nil) {
		if done, err = a.mode.GetAttemptToken(ctx); err == nil {
			return done, nil
		}
	}
	return nil, ctx.Err()
}

func (a awsAdaptive) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, refund := req.Context(), func(error) error { return nil }
	for attempt := 1; ; attempt++ {
		done, err := a.pollAttemptToken(ctx)
		if err != nil {
			return nil, err
		}
		resp, err := a.base.RoundTrip(req)
		verdict := err
		if isThrottled(resp, err) {
			verdict = &smithy.GenericAPIError{Code: "ThrottlingException"}
		}
		_, _ = refund(verdict), done(verdict)
		if verdict == nil || !a.mode.IsErrorRetryable(verdict) || attempt == a.mode.MaxAttempts() {
			return resp, err
		}
		if refund = a.waitForRetry(ctx, attempt, verdict); refund == nil {
			return resp, err
		}
	}
}

// waitForRetry pays for a retry and waits for it. It returns nil if the retry quota is exhausted.
func (a awsAdaptive) waitForRetry(ctx context.Context, attempt int, verdict error) (refund func(error) error) {
	refund, err := a.mode.GetRetryToken(ctx, verdict)
	if err != nil {
		return nil
	}
	delay, _ := a.mode.RetryDelay(attempt, verdict)
	wait.For(ctx, delay, nil)
	return refund
}

// wrapPoliteRetries makes up to four attempts of a read, and obeys Retry-After up to a minute.
func wrapPoliteRetries(base http.RoundTripper) http.RoundTripper {
	return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
		for attempt, backoff := 1, 250*time.Millisecond; ; attempt, backoff = attempt+1, 2*backoff {
			resp, err := base.RoundTrip(req)
			if !isThrottled(resp, err) || attempt == 4 || req.Method != http.MethodGet {
				return resp, err
			}
			seconds, _ := strconv.ParseFloat(resp.Header.Get("Retry-After"), 64)
			if seconds > 60 {
				return resp, nil
			}
			resp.Body.Close()
			wait.For(req.Context(), max(backoff, toDuration(seconds)), nil)
		}
	})
}

package library

import (
	"fmt"
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/failsafe-go/failsafe-go/timeout"
)

// Extras are failsafe-go's further policies.
type Extras struct {
	Timeout time.Duration
	Limiter bool // adaptive, with queueing
	Hedge   bool // at the 95th percentile
}

// Failsafe is failsafe-go with 4 attempts from 100 ms to 2 s apart, its default
// budget, and a breaker that opens at half of at least 20 calls in 10 s.
func Failsafe(open time.Duration, extras Extras) Library {
	name := fmt.Sprintf("failsafe-go %.0fs", open.Seconds())
	if extras.Limiter {
		name += " + limiter"
	}
	if extras.Hedge {
		name += " + hedge"
	}
	return Library{Name: name, HasBreaker: true, Wrap: func(base http.RoundTripper) http.RoundTripper {
		base = orDefault(base)
		return &perHost{build: func() http.RoundTripper {
			return failsafehttp.NewRoundTripper(base, buildPolicies(open, extras)...)
		}}
	}}
}

// buildPolicies lists them from the outermost in.
func buildPolicies(open time.Duration, extras Extras) []failsafe.Policy[*http.Response] {
	all := []failsafe.Policy[*http.Response]{
		failsafehttp.NewRetryPolicyBuilder().WithMaxAttempts(4).
			WithBackoff(100*time.Millisecond, 2*time.Second).WithJitterFactor(0.25).
			WithBudget(budget.New()).Build(),
	}
	if extras.Hedge {
		all = append(all, hedgepolicy.NewWithDelayQuantile[*http.Response](0.95, 1000, 20))
	}
	if extras.Limiter { // outside the breaker, so that its rejections do not open it
		all = append(all, newFailsafeLimiter())
	}
	all = append(all, circuitbreaker.NewBuilder[*http.Response]().
		HandleIf(func(resp *http.Response, err error) bool { return err != nil || resp.StatusCode >= 500 }).
		WithFailureRateThreshold(0.5, 20, 10*time.Second).WithDelay(open).Build())
	if extras.Timeout > 0 {
		all = append(all, timeout.New[*http.Response](extras.Timeout))
	}
	return all
}

package library

import (
	"errors"
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"
)

func newFailsafeLimiter() adaptivelimiter.AdaptiveLimiter[*http.Response] {
	return adaptivelimiter.NewBuilder[*http.Response]().WithQueueing(2, 3).WithMaxWaitTime(3750 * time.Millisecond).Build()
}

// FailsafeLimiter is failsafe-go's adaptive limiter alone, with queueing.
func FailsafeLimiter() Library {
	return Library{Name: "failsafe-go limiter", Wrap: func(base http.RoundTripper) http.RoundTripper {
		return failsafehttp.NewRoundTripper(orDefault(base), newFailsafeLimiter())
	}}
}

// ConcurrencyLimits is the default limiter of platinummonkey/go-concurrency-limits, which is
// based on TCP Vegas. Errors, 429 and 5xx count as drops.
func ConcurrencyLimits() Library {
	return Library{Name: "go-concurrency-limits", Wrap: func(base http.RoundTripper) http.RoundTripper {
		const initialLimit = 20 // that of its Vegas limit
		l, err := limiter.NewDefaultLimiterWithDefaults("host", strategy.NewSimpleStrategy(initialLimit), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance)
		if err != nil {
			panic(err)
		}
		return &limitedTransport{orDefault(base), l}
	}}
}

var errLimitExceeded = errors.New("the concurrency limit is exceeded")

type limitedTransport struct {
	base    http.RoundTripper
	limiter core.Limiter
}

func (t *limitedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	listener, ok := t.limiter.Acquire(req.Context())
	if !ok {
		return nil, errLimitExceeded
	}
	resp, err := t.base.RoundTrip(req)
	if err != nil || resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode >= http.StatusInternalServerError {
		listener.OnDropped()
	} else {
		listener.OnSuccess()
	}
	return resp, err
}

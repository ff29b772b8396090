package fuseboxtest

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/check"
	"github.com/fusebox/fusebox/internal/wait"
)

// NewSlowResponder simulates a host that reads the request, and calls next after delay.
// If the request's context ends first, it returns that error and does not call next.
func NewSlowResponder(delay time.Duration, next Responder) Responder {
	requireValid(check.NotNegative("delay", delay))
	return withUpload(func(req *http.Request) (*http.Response, error) {
		wait.For(req.Context(), delay, nil)
		if err := context.Cause(req.Context()); err != nil {
			return nil, err
		}
		return next(req)
	})
}

// NewFlakyResponder passes the first failureCount of every cycleLength requests to
// failure, and the others to success.
func NewFlakyResponder(failureCount, cycleLength int, failure, success Responder) Responder {
	requireValid(cmp.Or(
		check.That(cycleLength > 0, "cycleLength", cycleLength, "must be positive"),
		check.That(failureCount >= 0 && failureCount <= cycleLength, "failureCount", failureCount, "must be from 0 to cycleLength"),
	))
	var requestCount atomic.Int64
	return func(req *http.Request) (*http.Response, error) {
		index := requestCount.Add(1) - 1
		if index%int64(cycleLength) < int64(failureCount) {
			return failure(req)
		}
		return success(req)
	}
}

// NewRateLimitResponder simulates a fixed-window rate limit. It passes limit requests
// per window to next, and answers the others with 429 and a Retry-After that is rounded
// up to seconds. A window starts with the first request after the last window has ended.
func NewRateLimitResponder(limit int, window time.Duration, next Responder) Responder {
	requireValid(cmp.Or(check.NotNegative("limit", limit), check.That(window > 0, "window", window, "must be positive")))
	limiter := &fixedWindow{limit: limit, length: window}
	return withUpload(func(req *http.Request) (*http.Response, error) {
		retryAfter := limiter.countRequest()
		if retryAfter == 0 {
			return next(req)
		}
		return &http.Response{
			Status:     "429 Too Many Requests",
			StatusCode: http.StatusTooManyRequests,
			Header:     http.Header{"Retry-After": {strconv.FormatFloat(math.Ceil(retryAfter.Seconds()), 'f', 0, 64)}},
			Body:       http.NoBody,
			Request:    req,
		}, nil
	})
}

type fixedWindow struct {
	limit  int
	length time.Duration

	mu           sync.Mutex // guards the rest
	endsAt       time.Time
	requestCount int
}

// countRequest returns zero for a request within the limit, and otherwise the time
// until the window ends.
func (w *fixedWindow) countRequest() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if !now.Before(w.endsAt) {
		w.endsAt, w.requestCount = now.Add(w.length), 0
	}
	w.requestCount++
	if w.requestCount <= w.limit {
		return 0
	}
	return w.endsAt.Sub(now)
}

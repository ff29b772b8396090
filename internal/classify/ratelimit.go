package classify

import (
	"cmp"
	"net/http"
	"strings"
	"time"
)

// RateLimit is what a response says about the caller's rate limit.
type RateLimit struct {
	// IsThrottled is set if the request was rejected for exceeding it.
	IsThrottled bool
	// Wait is the time for which no request will be accepted. IsGlobal extends that to all routes.
	Wait     time.Duration
	IsGlobal bool

	// Kind is zero if the response does not count requests, and then so is the rest.
	Kind CounterKind
	// Name tells one limit of a caller from another, where the host names them.
	Name string
	// Limit is zero if it is not given.
	Limit, Remaining float64
	// Reset is the time until the window ends, or until the bucket is full.
	Reset time.Duration
	// IsAbsolute is set if Reset was given as a point in time.
	IsAbsolute bool
}

// IsExhausted reports whether the response says that no request remains.
func (l RateLimit) IsExhausted() bool { return l.Kind != 0 && l.Remaining < 1 }

// CounterKind is the way in which a limit is refilled.
type CounterKind uint8

// The kinds.
const (
	Window CounterKind = 1 + iota // all at once
	Bucket                        // continuously
)

// isThrottled reports whether a response rejects a request for a rate limit. GitHub does so with a
// 403 too. Atlassian Data Center sends "Retry-After: 0" with every response.
func isThrottled(resp *http.Response, now time.Time) bool {
	return resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == http.StatusForbidden &&
		(parseRetryAfter(resp.Header, now) > 0 || first(resp.Header, "X-Ratelimit-Remaining") == "0")
}

// HasRateLimitHeaders is a quick check of whether a successful response may have a counter.
func HasRateLimitHeaders(header http.Header) bool {
	if len(header) == 0 {
		return false
	}
	for i := range dialects {
		if _, ok := header[dialects[i].remaining]; ok {
			return true
		}
	}
	return false
}

// IsCached reports whether a response comes from a cache, so that what it says
// about a rate limit is stale, and perhaps about another caller.
func IsCached(resp *http.Response) bool {
	age, _ := parseNumber(first(resp.Header, "Age"))
	return age > 0 || first(resp.Header, "X-From-Cache") != ""
}

const (
	// What a request costs in tokens is unknown, so they delay calls only when none remain. Their
	// bucket then need not fill up: a fraction of it will do.
	tokenWaitDivisor = 10
	minTokenWait     = 5 * time.Second
	// gitHubSecondaryWait is what GitHub's documentation requires after a secondary rate limit.
	gitHubSecondaryWait = time.Minute
)

// ReadRateLimit reads a result that arrived at now. Its Verdict decides whether it is throttled.
func ReadRateLimit(result *Result, now time.Time) RateLimit {
	var limit RateLimit
	if resp := result.Response; resp != nil {
		var tokenReset time.Duration
		limit, tokenReset = readCounters(resp, now.Sub(result.SentAt), now)
		limit.Wait = min(tokenReset, max(tokenReset/tokenWaitDivisor, minTokenWait))
		limit.IsGlobal = result.Verdict.Throttled && (strings.EqualFold(first(resp.Header, "X-Ratelimit-Global"), "true") ||
			isGitHubSecondaryLimit(resp, limit))
	}
	if result.Verdict.Throttled {
		limit.IsThrottled, limit.Wait = true, result.Verdict.RetryAfter
	}
	return limit
}

// readCounters returns the counter with the fewest requests remaining, and the reset of an
// exhausted limit in another unit. It skips values that make no sense.
func readCounters(resp *http.Response, latency time.Duration, now time.Time) (tightest RateLimit, tokenReset time.Duration) {
	if IsCached(resp) {
		return tightest, 0
	}
	for i := range dialects {
		for found := range dialects[i].read(resp, now) {
			switch {
			case found.Reset <= -latency-time.Second: // it had passed before the request was sent
			case found.Kind == 0 && found.Remaining < 1:
				tokenReset = max(tokenReset, found.Reset)
			case found.Kind != 0 && found.isTighterThan(tightest):
				tightest = found
			}
		}
	}
	return tightest, tokenReset
}

// throttledWait returns the wait that a throttled response implies without a Retry-After.
func throttledWait(resp *http.Response, now time.Time) time.Duration {
	limit, tokenReset := readCounters(resp, 0, now)
	if isGitHubSecondaryLimit(resp, limit) {
		return gitHubSecondaryWait
	}
	return max(tokenReset, limit.timeUntilNextRequest())
}

func isGitHubSecondaryLimit(resp *http.Response, limit RateLimit) bool {
	return first(resp.Header, "X-Github-Request-Id") != "" && !limit.IsExhausted()
}

func (l RateLimit) isTighterThan(other RateLimit) bool {
	return other.Kind == 0 || cmp.Or(cmp.Compare(l.Remaining, other.Remaining), cmp.Compare(other.Reset, l.Reset)) < 0
}

func (l RateLimit) timeUntilNextRequest() time.Duration {
	switch {
	case l.Remaining >= 1 || l.Reset < 0:
		return 0
	case l.Kind == Bucket:
		return toDuration(float64(l.Reset)/l.Limit, 1)
	}
	return l.Reset
}

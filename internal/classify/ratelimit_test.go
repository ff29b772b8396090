package classify

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/wait"
)

var testNow = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func unixIn(d time.Duration) string { return strconv.FormatInt(testNow.Add(d).Unix(), 10) }

func newResponse(status int, header ...string) *http.Response {
	resp := &http.Response{StatusCode: status, Header: http.Header{}}
	for pair := range slices.Chunk(header, 2) {
		resp.Header.Add(pair[0], pair[1])
	}
	return resp
}

func readResponse(resp *http.Response) RateLimit {
	result := Result{Response: resp, SentAt: testNow}
	if isThrottled(resp, testNow) {
		result.Verdict = Verdict{Throttled: true, RetryAfter: cmp.Or(parseRetryAfter(resp.Header, testNow), throttledWait(resp, testNow))}
	}
	return ReadRateLimit(&result, testNow)
}

func TestEachDialectIsRead(t *testing.T) {
	const s = time.Second
	for name, tt := range map[string]struct {
		header   []string
		expected RateLimit
	}{
		"IETF":          {[]string{"RateLimit", `"default";r=50;t=30`}, RateLimit{Kind: Window, Name: `"default"`, Remaining: 50, Reset: 30 * s}},
		"IETF draft 12": {[]string{"RateLimit", `"default";a=50;w=30;pk=:YQ==:`}, RateLimit{Kind: Window, Name: `"default"`, Remaining: 50, Reset: 30 * s}},
		"IETF draft 7":  {[]string{"RateLimit", "limit=100, remaining=50, reset=30"}, RateLimit{Kind: Window, Limit: 100, Remaining: 50, Reset: 30 * s}},
		"IETF, the tightest of several": {
			[]string{"RateLimit", `"min"; r=20; t=23, "none";r=1, "hour";r=3;t=2402`, "RateLimit", `"day";r=900;t=40000`},
			RateLimit{Kind: Window, Name: `"min""none""hour""day"`, Remaining: 3, Reset: 2402 * s},
		},
		"IETF draft 6": {
			[]string{"RateLimit-Limit", "100", "RateLimit-Remaining", " 50 ", "RateLimit-Reset", "30"},
			RateLimit{Kind: Window, Limit: 100, Remaining: 50, Reset: 30 * s},
		},
		"GitLab": {[]string{"RateLimit-Remaining", "5", "RateLimit-Reset", unixIn(30 * s)}, RateLimit{Kind: Window, Remaining: 5, Reset: 30 * s, IsAbsolute: true}},
		"GitHub": {
			[]string{"x-ratelimit-limit", "30", "x-ratelimit-remaining", "5", "x-ratelimit-reset", unixIn(30 * s), "x-ratelimit-resource", "search"},
			RateLimit{Kind: Window, Name: "search", Limit: 30, Remaining: 5, Reset: 30 * s, IsAbsolute: true},
		},
		"Discord": {
			[]string{"X-RateLimit-Remaining", "4", "X-RateLimit-Reset", unixIn(s) + ".25", "X-RateLimit-Bucket", "abcd"},
			RateLimit{Kind: Window, Name: "abcd", Remaining: 4, Reset: 1250 * time.Millisecond, IsAbsolute: true},
		},
		"Reddit":       {[]string{"X-Ratelimit-Remaining", "598.0", "X-Ratelimit-Reset", "42"}, RateLimit{Kind: Window, Remaining: 598, Reset: 42 * s}},
		"Atlassian":    {[]string{"X-RateLimit-Remaining", "1", "X-RateLimit-Reset", "2026-03-01T12:02Z"}, RateLimit{Kind: Window, Remaining: 1, Reset: 120 * s, IsAbsolute: true}},
		"X":            {[]string{"x-rate-limit-remaining", "7", "x-rate-limit-reset", unixIn(900 * s)}, RateLimit{Kind: Window, Remaining: 7, Reset: 900 * s, IsAbsolute: true}},
		"Sentry":       {[]string{"X-Sentry-Rate-Limit-Limit", "40", "X-Sentry-Rate-Limit-Remaining", "39", "X-Sentry-Rate-Limit-Reset", unixIn(s)}, RateLimit{Kind: Window, Limit: 40, Remaining: 39, Reset: s, IsAbsolute: true}},
		"milliseconds": {[]string{"x-rate-limit-remaining", "7", "x-rate-limit-reset", unixIn(9*s) + "000"}, RateLimit{Kind: Window, Remaining: 7, Reset: 9 * s, IsAbsolute: true}},
		"a host whose clock is an hour ahead": {
			[]string{"X-RateLimit-Remaining", "5", "X-RateLimit-Reset", unixIn(time.Hour + 30*s), "Date", "Sun, 01 Mar 2026 13:00:00 GMT"},
			RateLimit{Kind: Window, Remaining: 5, Reset: 30 * s, IsAbsolute: true},
		},
		"OpenAI": {
			[]string{
				"x-ratelimit-limit-requests", "60", "x-ratelimit-remaining-requests", "59", "x-ratelimit-reset-requests", "1s",
				"x-ratelimit-remaining-tokens", "12", "x-ratelimit-reset-tokens", "6m0s",
			},
			RateLimit{Kind: Bucket, Limit: 60, Remaining: 59, Reset: s},
		},
		"OpenAI without tokens": {[]string{"x-ratelimit-remaining-tokens", "0", "x-ratelimit-reset-tokens", "1.5s"}, RateLimit{Wait: 1500 * time.Millisecond}},
		"a bucket of no size":   {[]string{"x-ratelimit-remaining-requests", "9", "x-ratelimit-reset-requests", "10"}, RateLimit{Kind: Window, Remaining: 9, Reset: 10 * s}},
		"Anthropic": {
			[]string{
				"anthropic-ratelimit-requests-limit", "50", "anthropic-ratelimit-requests-remaining", "49", "anthropic-ratelimit-requests-reset", "2026-03-01T12:00:02Z",
				"anthropic-ratelimit-output-tokens-remaining", "0", "anthropic-ratelimit-output-tokens-reset", "2026-03-01T12:01:00Z",
			},
			RateLimit{Wait: 6 * s, Kind: Bucket, Limit: 50, Remaining: 49, Reset: 2 * s, IsAbsolute: true},
		},
	} {
		resp := newResponse(200, tt.header...)
		assert.True(t, HasRateLimitHeaders(resp.Header), name)
		assert.Equal(t, tt.expected, readResponse(resp), name)
	}
}

func TestAnInvalidCounterIsIgnored(t *testing.T) {
	for _, header := range [][]string{
		{"x-ratelimit-remaining-requests", "-1", "x-ratelimit-reset-requests", "0"},
		{"x-ratelimit-remaining-tokens", "0", "x-ratelimit-reset-tokens", "-5s"},
		{"X-RateLimit-Remaining", "0"},
		{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "-30"},
		{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "soon"},
		{"X-RateLimit-Remaining", "NaN", "X-RateLimit-Reset", "30"},
		{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", unixIn(-5 * time.Second)},
		{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "30", "Age", "12"},
		{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "30", "X-From-Cache", "1"},
		{"RateLimit", `"a";r=0, "b";t=30`},
	} {
		assert.Zero(t, readResponse(newResponse(200, header...)), "%q", header)
	}
}

func TestARejectionSaysHowLongToWait(t *testing.T) {
	exhausted := []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "3600"}
	for _, tt := range []struct {
		resp     *http.Response
		expected time.Duration
	}{
		{newResponse(429), 0},
		{newResponse(429, exhausted...), time.Hour},
		{newResponse(403, exhausted...), time.Hour},
		{newResponse(403, "Retry-After", "60"), time.Minute},
		{newResponse(429, append(exhausted, "Retry-After", "2")...), 2 * time.Second},
		{newResponse(429, "X-RateLimit-Remaining", "9", "X-RateLimit-Reset", "3600"), 0},
		{newResponse(429, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "99999999999999999999"), wait.Forever},
		{newResponse(429, "x-ratelimit-limit-requests", "60", "x-ratelimit-remaining-requests", "0", "x-ratelimit-reset-requests", "1m"), time.Second},
	} {
		report := readResponse(tt.resp)
		assert.True(t, report.IsThrottled, "%v", tt.resp)
		assert.Equal(t, tt.expected, report.Wait, "%v", tt.resp)
	}
	assert.False(t, isThrottled(newResponse(403, "X-RateLimit-Remaining", "4999"), testNow), "a 403 for lack of permission")
	assert.False(t, isThrottled(newResponse(503, "Retry-After", "1"), testNow))
}

func TestDialectsAreInCanonicalForm(t *testing.T) {
	for _, d := range dialects {
		for _, name := range []string{d.remaining, d.reset, d.limit} {
			assert.Equal(t, http.CanonicalHeaderKey(name), name)
		}
	}
}

func FuzzReadRateLimit(f *testing.F) {
	for i, reset := range []string{"30", "1772366430.5", "6m0s", "2026-03-01T12:00:09Z", "9999-12-31T23:59Z", "-1", "99999999999999999999"} {
		f.Add(uint8(i), true, "0", reset, "50")
		f.Add(uint8(0), false, `"a";r=0;t=`+reset, "", "")
	}
	f.Fuzz(func(t *testing.T, dialectIndex uint8, isRejected bool, remaining, reset, limit string) {
		d, resp := dialects[int(dialectIndex)%len(dialects)], newResponse(200)
		if resp.Header = (http.Header{d.remaining: {remaining}, d.reset: {reset}, d.limit: {limit}}); isRejected {
			resp.StatusCode = 429
		}
		report := readResponse(resp)
		require.True(t, HasRateLimitHeaders(resp.Header))
		require.Equal(t, isRejected, report.IsThrottled)
		require.GreaterOrEqual(t, report.Wait, time.Duration(0))
		require.Greater(t, report.Reset, -time.Second)
		require.True(t, report.Remaining >= 0 && report.Remaining <= maxCount && report.Limit >= 0 && report.Limit <= maxCount, "%+v", report)
		require.True(t, report.Kind != Bucket || report.Limit >= max(report.Remaining, 1), "%+v", report)
	})
}

func BenchmarkResponseWithoutRateLimit(b *testing.B) {
	resp := newResponse(200, "Date", "", "Content-Type", "", "Content-Length", "", "Server", "", "Vary", "", "Etag", "")
	for b.Loop() {
		HasRateLimitHeaders(resp.Header)
	}
}

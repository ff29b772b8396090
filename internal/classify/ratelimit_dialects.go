package classify

import (
	"cmp"
	"iter"
	"math"
	"net/http"
	"strings"
	"time"
)

// dialect is a set of headers by which hosts announce a rate limit. The names are in
// canonical form. One without a kind counts a unit of which a request takes an unknown amount.
type dialect struct {
	kind                    CounterKind
	remaining, reset, limit string

	isStructured bool // remaining holds all the values, for one limit or several
}

// dialects leaves out counters that come without a reset: HubSpot's, which has only the length of
// its window, and Azure Resource Manager's. Those hosts, Slack and Kubernetes are paced by their 429s.
var dialects = [...]dialect{
	// The IETF drafts from 7 on.
	{kind: Window, remaining: "Ratelimit", isStructured: true},
	// The earlier drafts, and GitLab.
	{kind: Window, remaining: "Ratelimit-Remaining", reset: "Ratelimit-Reset", limit: "Ratelimit-Limit"},
	// GitHub, Discord, Reddit and Atlassian.
	{kind: Window, remaining: "X-Ratelimit-Remaining", reset: "X-Ratelimit-Reset", limit: "X-Ratelimit-Limit"},
	// X and Okta.
	{kind: Window, remaining: "X-Rate-Limit-Remaining", reset: "X-Rate-Limit-Reset", limit: "X-Rate-Limit-Limit"},
	// Sentry.
	{kind: Window, remaining: "X-Sentry-Rate-Limit-Remaining", reset: "X-Sentry-Rate-Limit-Reset", limit: "X-Sentry-Rate-Limit-Limit"},
	// OpenAI.
	{kind: Bucket, remaining: "X-Ratelimit-Remaining-Requests", reset: "X-Ratelimit-Reset-Requests", limit: "X-Ratelimit-Limit-Requests"},
	{remaining: "X-Ratelimit-Remaining-Tokens", reset: "X-Ratelimit-Reset-Tokens"},
	{remaining: "X-Rate-Limit-Remaining-Tokens", reset: "X-Rate-Limit-Reset-Tokens"},
	// Anthropic.
	{kind: Bucket, remaining: "Anthropic-Ratelimit-Requests-Remaining", reset: "Anthropic-Ratelimit-Requests-Reset", limit: "Anthropic-Ratelimit-Requests-Limit"},
	{remaining: "Anthropic-Ratelimit-Tokens-Remaining", reset: "Anthropic-Ratelimit-Tokens-Reset"},
	{remaining: "Anthropic-Ratelimit-Input-Tokens-Remaining", reset: "Anthropic-Ratelimit-Input-Tokens-Reset"},
	{remaining: "Anthropic-Ratelimit-Output-Tokens-Remaining", reset: "Anthropic-Ratelimit-Output-Tokens-Reset"},
}

// maxCount is above any real limit, and keeps sums of counts exact.
const maxCount = 1e15

// read yields each limit that the response announces in this dialect.
func (d *dialect) read(resp *http.Response, now time.Time) iter.Seq[RateLimit] {
	return func(yield func(RateLimit) bool) {
		header := resp.Header
		name, counters := d.split(resp)
		for _, c := range counters {
			// GitHub, Discord and others name their limits by these headers.
			limit := RateLimit{Kind: d.kind, Name: cmp.Or(name, first(header, "X-Ratelimit-Resource"), first(header, "X-Ratelimit-Bucket"), first(header, "X-Ratelimit-Name"))}
			var hasRemaining, hasReset bool
			limit.Remaining, hasRemaining = parseCount(c.remaining)
			limit.Reset, limit.IsAbsolute, hasReset = parseReset(c.reset, header, now)
			limit.Limit, _ = parseCount(c.limit)
			if limit.Kind == Bucket && limit.Limit < max(limit.Remaining, 1) {
				limit.Kind = Window // without its size, all we know of a bucket is when it is full
			}
			if hasRemaining && hasReset && !yield(limit) {
				return
			}
		}
	}
}

// counterText has the unparsed values of one limit.
type counterText struct{ remaining, reset, limit string }

// split returns the limits in the dialect's headers, and their joined names if they have any.
func (d *dialect) split(resp *http.Response) (name string, counters []counterText) {
	header := resp.Header
	if d.isStructured {
		return splitStructured(strings.Join(header[d.remaining], ","))
	}
	remaining, reset := first(header, d.remaining), first(header, d.reset)
	if remaining == "" && reset != "" && resp.StatusCode == http.StatusTooManyRequests {
		return "", []counterText{{remaining: "0", reset: reset}} // only the exhausted limit is named
	}
	// Several limits are listed in parallel, as in "0, 2000". A limit may be followed by its policy, as in "100, 100;w=60".
	for limits := first(header, d.limit); remaining != ""; {
		var c counterText
		var hasMore bool
		c.remaining, remaining, hasMore = strings.Cut(remaining, ",")
		c.limit, limits, _ = strings.Cut(limits, ",")
		c.limit, _, _ = strings.Cut(c.limit, ";")
		if c.reset = reset; hasMore || len(counters) > 0 { // a single reset may be a date, which has a comma
			c.reset, reset, _ = strings.Cut(reset, ",")
		}
		counters = append(counters, c)
	}
	return "", counters
}

// splitStructured reads `"a";r=50;t=30, "b";r=9;t=1`. Draft 12 renames those keys to a
// and w, and draft 7 has `limit=100, remaining=50, reset=30`.
func splitStructured(list string) (names string, counters []counterText) {
	var c counterText
	for member := range strings.SplitSeq(list, ",") {
		if name, _, hasParameters := strings.Cut(member, ";"); hasParameters {
			names, c = names+strings.TrimSpace(name), counterText{}
		}
		for parameter := range strings.SplitSeq(member, ";") {
			key, value, _ := strings.Cut(strings.TrimSpace(parameter), "=")
			switch strings.ToLower(key) {
			case "r", "a", "remaining":
				c.remaining = value
			case "t", "w", "reset":
				c.reset = value
			case "limit":
				c.limit = value
			}
		}
		if c.remaining != "" && c.reset != "" {
			counters = append(counters, c)
		}
	}
	return names, counters
}

func parseCount(text string) (float64, bool) {
	n, ok := parseNumber(strings.TrimSpace(text))
	return min(math.Floor(n), maxCount), ok
}

// Hosts use the same header for a number of seconds and for a Unix time, so only
// its size tells them apart.
const (
	minUnixSeconds = 1e8 // in 1973, or three years
	minUnixMillis  = 1e11
	maxUnixMillis  = 1e14
)

// parseReset reads the time until a reset, in any of the forms that hosts use.
func parseReset(text string, header http.Header, now time.Time) (reset time.Duration, isAbsolute, ok bool) {
	text = strings.TrimSpace(text)
	n, isNumber := parseNumber(text)
	switch {
	case !isNumber:
	case n < minUnixSeconds || n > maxUnixMillis:
		return toDuration(n, time.Second), false, true
	case n < minUnixMillis:
		return timeUntil(time.UnixMilli(int64(math.Ceil(n*1000))), header, now)
	default:
		return timeUntil(time.UnixMilli(int64(n)), header, now)
	}
	if d, err := time.ParseDuration(text); err == nil {
		return d, false, d >= 0
	}
	for _, layout := range [...]string{time.RFC3339, "2006-01-02T15:04Z07:00", http.TimeFormat} {
		if at, err := time.Parse(layout, text); err == nil {
			return timeUntil(at, header, now)
		}
	}
	return 0, false, false
}

// maxDateAge allows for the fraction of a second that Date has lost, and for its transit time.
const maxDateAge = 1250 * time.Millisecond

// timeUntil returns the time until a reset, which is negative if that has passed. Our
// own clock is more exact than Date, and is used if the two agree.
func timeUntil(at time.Time, header http.Header, now time.Time) (reset time.Duration, isAbsolute, ok bool) {
	if date := hostTime(header, now); now.Before(date) || now.Sub(date) > maxDateAge {
		now = date
	}
	return at.Sub(now), true, true
}

package sim

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"
)

// Refill is the way in which a host refills a quota.
type Refill string

// The ways to refill.
const (
	FixedWindow    Refill = "fixed window"    // all at once, by the clock
	AnchoredWindow Refill = "anchored window" // all at once, a period after the first request
	SlidingWindow  Refill = "sliding window"  // each request counts for a period
	TokenBucket    Refill = "bucket"          // continuously
)

// Style is the way in which a host announces a quota.
type Style string

// The styles. Unless it is noted, a rejection is a 429 without Retry-After.
const (
	Bare       Style = "bare 429"
	RetryAfter Style = "Retry-After"
	IETF       Style = "IETF"        // with Retry-After
	RateLimit  Style = "RateLimit-*" // with Retry-After
	GitHub     Style = "GitHub"      // rejects with 403
	Discord    Style = "Discord"     // with a fractional Retry-After
	Reddit     Style = "Reddit"      // rounds seconds down
	OpenAI     Style = "OpenAI"      // with retry-after-ms
	Anthropic  Style = "Anthropic"   // with Retry-After
)

// Quota allows Limit requests in each Period. It is not safe for concurrent use.
type Quota struct {
	Style  Style
	Refill Refill
	Limit  int
	Period time.Duration
	// Misreport, if set, changes the remaining count that the headers announce.
	Misreport func(remaining int) int

	accepted []time.Time // those that still count, in a window
	end      time.Time   // of the window, or when the bucket is full
}

// PerSecond returns the rate that the quota allows in the long run.
func (q *Quota) PerSecond() float64 { return float64(q.Limit) / q.Period.Seconds() }

// Admit counts a request, writes the headers of its response, and returns the status.
func (q *Quota) Admit(now time.Time, header http.Header) int {
	admit := q.admitInWindow
	if q.Refill == TokenBucket {
		admit = q.admitFromBucket
	}
	ok, remaining, retryAfter := admit(now)
	if q.Misreport != nil {
		remaining = q.Misreport(remaining)
	}
	q.writeHeaders(header, now, strconv.Itoa(remaining))
	if ok {
		return http.StatusOK
	}
	switch q.Style {
	case GitHub:
		return http.StatusForbidden
	case RetryAfter, IETF, RateLimit, Anthropic:
		header.Set("Retry-After", roundUp(retryAfter, time.Second))
	case Discord:
		header.Set("Retry-After", fmt.Sprintf("%.3f", (retryAfter+time.Millisecond).Seconds()))
	case OpenAI:
		header.Set("Retry-After-Ms", roundUp(retryAfter, time.Millisecond))
	}
	return http.StatusTooManyRequests
}

func (q *Quota) admitFromBucket(now time.Time) (ok bool, remaining int, retryAfter time.Duration) {
	cost := q.Period / time.Duration(q.Limit)
	available := q.Period - max(q.end.Sub(now), 0)
	if available < cost {
		return false, 0, cost - available
	}
	q.end = now.Add(q.Period - available + cost)
	return true, int(available/cost) - 1, 0
}

func (q *Quota) admitInWindow(now time.Time) (ok bool, remaining int, retryAfter time.Duration) {
	switch {
	case q.Refill == SlidingWindow:
		for len(q.accepted) > 0 && now.Sub(q.accepted[0]) >= q.Period {
			q.accepted = q.accepted[1:]
		}
		if q.end = now.Add(q.Period); len(q.accepted) > 0 {
			q.end = q.accepted[0].Add(q.Period)
		}
	case now.Before(q.end):
	case q.Refill == AnchoredWindow:
		q.accepted, q.end = nil, now.Add(q.Period)
	default:
		q.accepted, q.end = nil, now.Truncate(q.Period).Add(q.Period)
	}
	if len(q.accepted) >= q.Limit {
		return false, 0, q.end.Sub(now)
	}
	q.accepted = append(q.accepted, now)
	return true, q.Limit - len(q.accepted), 0
}

func (q *Quota) writeHeaders(header http.Header, now time.Time, remaining string) {
	set := func(format, reset string) {
		header.Set(fmt.Sprintf(format, "Limit"), strconv.Itoa(q.Limit))
		header.Set(fmt.Sprintf(format, "Remaining"), remaining)
		header.Set(fmt.Sprintf(format, "Reset"), reset)
	}
	untilEnd, nextSecond := q.end.Sub(now), q.end.Add(time.Second-1)
	header.Set("Date", now.UTC().Format(http.TimeFormat))
	switch q.Style {
	case IETF:
		header.Set("RateLimit-Policy", fmt.Sprintf(`"default";q=%d;w=%s`, q.Limit, roundUp(q.Period, time.Second)))
		header.Set("RateLimit", fmt.Sprintf(`"default";r=%s;t=%s`, remaining, roundUp(untilEnd, time.Second)))
	case RateLimit:
		set("RateLimit-%s", roundUp(untilEnd, time.Second))
	case GitHub:
		set("X-RateLimit-%s", strconv.FormatInt(nextSecond.Unix(), 10))
		header.Set("X-RateLimit-Resource", "core")
	case Discord:
		set("X-RateLimit-%s", fmt.Sprintf("%.3f", float64(q.end.Add(time.Millisecond-1).UnixMilli())/1000))
	case Reddit:
		set("X-RateLimit-%s", strconv.Itoa(int(untilEnd.Seconds())))
	case OpenAI:
		set("X-RateLimit-%s-Requests", untilEnd.Round(time.Millisecond).String())
	case Anthropic:
		set("Anthropic-RateLimit-Requests-%s", nextSecond.UTC().Format(time.RFC3339))
	}
}

func roundUp(d, unit time.Duration) string {
	return strconv.Itoa(int(math.Ceil(float64(d) / float64(unit))))
}

// Fault enforces the quota on the calls for which applies is true, or if that is nil on all.
func (q *Quota) Fault(applies func(*Call) bool) Fault {
	return Fault{Kind: "quota", Description: fmt.Sprintf("%v, %v of %d in %v", q.Style, q.Refill, q.Limit, q.Period), OnAttempt: func(v *Attempt) {
		if applies != nil && !applies(v.Call) {
			return
		}
		if status := q.Admit(time.Now(), v.Header); status != http.StatusOK {
			v.Fail(Failure(status))
		}
	}}
}

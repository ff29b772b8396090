// Package stats has the token bucket and the latency estimator that all limiters share.
package stats

import "time"

// maxDuration keeps sums of times from overflowing.
const maxDuration = 365 * 24 * time.Hour

// MaxTimerLag is how much time a paced queue may make up after a timer has fired late.
const MaxTimerLag = 10 * time.Millisecond

// Seconds converts a number of seconds to a duration, clamped to a year either way.
func Seconds(seconds float64) time.Duration {
	return time.Duration(min(max(seconds, -maxDuration.Seconds()), maxDuration.Seconds()) * float64(time.Second))
}

// TokenBucket holds up to Capacity tokens, and gains Rate tokens a second. It starts
// full, and may be overdrawn. It is not safe for concurrent use.
type TokenBucket struct {
	// Change these through [TokenBucket.SetRate] once the bucket is in use.
	Rate, Capacity float64

	deficit   float64 // tokens missing at updatedAt
	updatedAt time.Time
}

// Tokens returns the balance at now, which is negative if the bucket is overdrawn.
func (b *TokenBucket) Tokens(now time.Time) float64 { return b.Capacity - b.deficitAt(now) }

func (b *TokenBucket) deficitAt(now time.Time) float64 {
	if b.deficit == 0 || !now.After(b.updatedAt) {
		return b.deficit
	}
	return max(b.deficit-b.Rate*now.Sub(b.updatedAt).Seconds(), 0)
}

// Add changes the balance by tokens, which may be negative, up to Capacity.
func (b *TokenBucket) Add(now time.Time, tokens float64) {
	b.deficit = max(b.deficitAt(now)-tokens, 0)
	if now.After(b.updatedAt) {
		b.updatedAt = now
	}
}

// TryTake takes one token if the bucket has one.
func (b *TokenBucket) TryTake(now time.Time) bool {
	if b.Tokens(now) < 1 {
		return false
	}
	b.Add(now, -1)
	return true
}

// SetRate changes Rate and Capacity from now on. The number of missing tokens stays the same.
func (b *TokenBucket) SetRate(now time.Time, rate, capacity float64) {
	b.Add(now, 0)
	b.Rate, b.Capacity = rate, capacity
}

// SetSmoothRate is SetRate for evenly spaced events. Timers fire late, so the capacity lets
// them catch up; with a single token, no rate above some hundreds a second would be reached.
func (b *TokenBucket) SetSmoothRate(now time.Time, rate float64) {
	b.SetRate(now, rate, max(rate*MaxTimerLag.Seconds(), 1))
}

// AvailableAt returns when the bucket will have gained enough to hold tokens, ignoring
// Capacity. The result is not after now if it holds them already.
func (b *TokenBucket) AvailableAt(now time.Time, tokens float64) time.Time {
	missing := tokens - (b.Capacity - b.deficit)
	if missing <= 0 {
		return now
	}
	from := b.updatedAt
	if b.deficitAt(now) == 0 && tokens > b.Capacity {
		from, missing = now, tokens-b.Capacity
	}
	return from.Add(Seconds(missing / b.Rate))
}

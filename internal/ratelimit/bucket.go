package ratelimit

import (
	"time"

	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/stats"
)

// Our share of a bucket falls with each round of rejections, and rises with each response that finds it well filled.
const shareDecrease, shareIncrease, minShare = 2.0 / 3, 1.05, 0.01

// bucketMirror is a copy of the host's token bucket, which each response corrects.
type bucketMirror struct {
	tokens        stats.TokenBucket // its Rate is our share of refillRate
	refillRate    float64
	share         float64
	inFlightCount float64

	// reserve stays in the bucket, to absorb errors in the copy. That costs no throughput, since
	// only a full bucket wastes tokens.
	reserve         float64
	reserveRaisedAt time.Time
}

func (b *bucketMirror) rate() float64 { return b.tokens.Rate }

func (b *bucketMirror) nextSendAt(aheadCount int, now time.Time) time.Time {
	missing := b.reserve + 1 - b.tokens.Tokens(now)
	if missing+float64(aheadCount) <= 0 || b.refillRate == 0 {
		return time.Time{}
	}
	// Our share may rise, so the calls ahead are assumed to be served at the full rate.
	return b.tokens.AvailableAt(now, b.reserve+1).Add(stats.Seconds((float64(aheadCount) + min(missing, 0)) / b.refillRate))
}

func (b *bucketMirror) setLevel(now time.Time, level float64) {
	b.tokens.Add(now, level-b.tokens.Tokens(now))
}

func (b *bucketMirror) recordSend(now time.Time) {
	b.setLevel(now, max(b.tokens.Tokens(now)-1, -1))
	b.inFlightCount++
}

func (b *bucketMirror) recordEnd(*lease) { b.inFlightCount = max(b.inFlightCount-1, 0) }

func (b *bucketMirror) recordReport(report classify.RateLimit, attempt *lease, now time.Time) {
	level := b.tokens.Tokens(now)
	if b.share == 0 {
		level, b.share = report.Remaining, 1
	}
	b.reserve = min(b.reserve, (report.Limit-1)/2)
	if report.IsAbsolute {
		report.Reset += attempt.latency(now) // the host counted when the attempt arrived
	}
	if report.Reset > 0 {
		// Rounding makes a reset later, so the fastest refill is the most exact.
		b.refillRate = max(b.refillRate, (report.Limit-report.Remaining)/report.Reset.Seconds())
	}

	if attempt.scope == nil {
		level = min(level, max(report.Remaining-b.inFlightCount, -1))
	} else {
		// Attempts overtake each other, so among many in flight one response has little weight.
		laterCount := float64(attempt.scope.adaptive.sentCount - attempt.sequence)
		reported := min(report.Remaining+b.refillRate*b.share*attempt.latency(now).Seconds()-laterCount, report.Limit)
		level += (reported - level) / (1 + max(b.inFlightCount, attempt.inFlightCount))
	}
	if report.IsThrottled && report.IsExhausted() && attempt.isGranted && attempt.sentAt.After(b.reserveRaisedAt) {
		if b.reserve >= 1 {
			b.share = max(b.share*shareDecrease, minShare)
		}
		level, b.reserve, b.reserveRaisedAt = min(level, 0), min(2*b.reserve+1, (report.Limit-1)/2), now
	} else if attempt.scope != nil && report.Remaining > (report.Limit+b.reserve)/2 {
		b.share = min(b.share*shareIncrease, 1)
	}
	b.tokens.SetRate(now, b.refillRate*b.share, report.Limit)
	b.setLevel(now, level)
}

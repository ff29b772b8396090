package ratelimit

import (
	"math"
	"time"

	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/stats"
)

const (
	// While nothing is known of a new window, one more call is sent each probeInterval.
	probeInterval = time.Second
	// A window may begin when our first attempt arrives, which is up to windowMargin after we sent it.
	windowMargin = 20 * time.Millisecond
	// maxRoundingError is the most by which the announced end of a window can be late.
	maxRoundingError = time.Second + windowMargin
	// reserveDecay is the fraction of the reserve that each window keeps.
	reserveDecay = 0.95
)

// fixedWindow mirrors a limit that is refilled all at once. Calls spend what the host says
// remains, less what is in flight, and then wait for the reset.
type fixedWindow struct {
	remaining float64
	readAt    time.Time // of remaining; zero while that is an estimate

	openedAt                 time.Time // when we assumed that it began; zero for the first
	sentCount, inFlightCount float64   // since openedAt
	start, end               time.Time // as the responses suggest

	size, peak float64       // the most that the previous window, and this one, were seen to allow
	limit      float64       // zero if the host does not announce it
	period     time.Duration // the longest reset that was seen
	roundsDown bool          // the host's resets are up to a second early
	log        slidingWindowLog

	// These stay zero until a rejection shows that other clients share the limit.
	cost    float64 // what all clients spend for each of our attempts
	reserve float64 // what the others spend before a response shows it
}

// credit returns the number of attempts that may still be sent.
func (w *fixedWindow) credit() float64 {
	switch {
	case w.cost > 0:
		return math.Ceil((w.remaining-math.Floor(w.reserve))/w.cost) - w.inFlightCount
	case !w.openedAt.IsZero():
		// The host has already counted most slow attempts, and we know how many we sent.
		return max(w.remaining-w.inFlightCount, min(w.remaining, w.peak-w.sentCount))
	}
	return w.remaining - w.inFlightCount
}

func (w *fixedWindow) nextSendAt(aheadCount int, now time.Time) time.Time {
	announced := w.announcedSendAt(aheadCount, now)
	logged, isEstimate := w.log.nextSendAt(aheadCount, w.period), w.readAt.IsZero() || !now.Before(w.end)
	switch {
	case w.log.isTrusted && isEstimate:
		return logged
	case w.log.isTrusted:
		return earliest(logged, announced)
	case isEstimate:
		return latest(logged, announced)
	}
	return announced
}

func (w *fixedWindow) announcedSendAt(aheadCount int, now time.Time) time.Time {
	switch credit := w.credit(); {
	case !now.Before(w.end):
	case float64(aheadCount) < credit:
		return time.Time{}
	case w.readAt.IsZero():
		return earliest(w.end, w.openedAt.Add(stats.Seconds((1-credit)*probeInterval.Seconds())))
	}
	return w.end
}

func (w *fixedWindow) recordSend(now time.Time) {
	if !now.Before(w.end) {
		w.openNextWindow(now)
	}
	w.log.add(now, w.period)
	w.sentCount++
	w.inFlightCount++
}

// openNextWindow estimates the size of a window until a response arrives. Hosts differ in what
// a reset gives a client that has only just run out, so that one sends half of the usual number.
func (w *fixedWindow) openNextWindow(now time.Time) {
	if w.cost > 0 && w.sentCount > 0 && !w.readAt.IsZero() {
		w.cost = (w.cost + max((w.peak-w.remaining)/w.sentCount, 1)) / 2
	}
	if w.peak > 0 {
		w.size = w.peak
	}
	if w.cost == 0 && (w.credit() > 0 || now.Sub(w.end) > w.period) {
		w.remaining = max(w.size, w.limit, 1)
	} else {
		w.remaining = max(math.Ceil(w.size/2), 1)
	}
	w.openedAt, w.start, w.end = now, now, now.Add(w.period+windowMargin)
	w.sentCount, w.inFlightCount, w.peak, w.readAt = 0, 0, 0, time.Time{}
	w.reserve *= reserveDecay
}

func (w *fixedWindow) recordEnd(attempt *lease) {
	if !attempt.sentAt.Before(w.openedAt) {
		w.inFlightCount = max(w.inFlightCount-1, 0)
	}
}

func (w *fixedWindow) recordReport(report classify.RateLimit, attempt *lease, now time.Time) {
	end, isScoped := now.Add(w.updateShape(report, attempt, now)), attempt.scope != nil
	if isScoped && !report.IsAbsolute { // a point in time says too little about the period
		w.log.compare(report.Limit, report.Remaining, attempt.sentAt, w.period)
	}
	switch {
	case attempt.sentAt.Before(w.openedAt):
		return // it describes an earlier window
	case w.readAt.IsZero(), !isScoped && !now.Before(w.end):
		w.end = end
	case report.Remaining > w.remaining && attempt.sentAt.Before(w.readAt):
		return // a later response has overtaken it
	case report.Remaining > w.remaining: // the host has begun a new window
		w.start, w.end = attempt.sentAt, end
	case report.IsThrottled || end.Sub(w.end) > maxRoundingError:
		w.end = end
	default:
		w.end = earliest(w.end, end)
	}
	w.remaining, w.readAt = report.Remaining, now
	if !report.IsAbsolute && !report.IsThrottled && !w.start.IsZero() {
		// Counting from the response's arrival would lose its latency in every window.
		w.end = earliest(w.end, w.start.Add(w.period+windowMargin))
	}
}

// updateShape records what a response shows about all windows, and returns the time until its own ends.
func (w *fixedWindow) updateShape(report classify.RateLimit, attempt *lease, now time.Time) time.Duration {
	reset := report.Reset
	w.limit = report.Limit
	switch {
	case !report.IsThrottled:
		w.peak = max(w.peak, report.Remaining+1)
	case report.IsExhausted():
		// A point in time may also have passed while the rejection was on its way.
		isEarly := !report.IsAbsolute || attempt.scope != nil && report.Reset+attempt.latency(now) <= 0
		reset, w.roundsDown = report.Wait, w.roundsDown || report.Wait == 0 && isEarly
		if attempt.isGranted && w.peak > 0 && !w.log.isTrusted {
			w.cost = max(w.cost, 1)
			w.reserve = min(w.reserve+w.cost/2, w.size/2)
		}
	}
	if w.roundsDown {
		reset += time.Second
	}
	w.period = max(w.period, reset)
	if report.IsAbsolute {
		w.period = max(w.period, (reset + attempt.latency(now)).Round(time.Second))
	}
	return reset
}

func (w *fixedWindow) rate() float64 {
	return max(w.size, w.peak) / max(w.cost, 1) / max(w.period, time.Second).Seconds()
}

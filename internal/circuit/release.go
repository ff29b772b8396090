package circuit

import (
	"time"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/stats"
)

const (
	// Rates are multiples of the rate at which the held calls arrived.
	initialReleaseRate = 1.5
	minReleaseRate     = 1.05
	decreaseFactor     = 0.9
	// slowStartGain is the natural logarithm of the factor by which the rate would grow if
	// every held call succeeded. It stops at maxReleaseRate, or at the backlog in one second.
	slowStartGain  = 4
	maxReleaseRate = 2000 // calls a second

	// After an outage shorter than minPacedOutage, which was a false alarm, all calls go at once.
	minPacedOutage = 300 * time.Millisecond
	// Calls that arrived at once, as workers do, are spread over a fraction of the outage.
	spreadDivisor = 4
	maxSpread     = time.Second
	// New calls queue behind the held ones for at most this multiple of maxWait.
	releaseTimeMultiplier = 4
)

// release paces the held calls after the circuit has closed, so that a service that has just
// restarted does not get them all at once. As in TCP slow start, the rate grows with each
// success until the first failure, and then decreases multiplicatively. Slow start finds the
// capacity by exceeding it, so it also ends with the first call that could not be retried.
type release struct {
	tokens          stats.TokenBucket
	arrivalRate     float64
	backlog         float64
	isSlowStartOver bool

	startedAt time.Time
	maxWait   time.Duration // zero if calls are only put in order, and not paced
}

// newRelease returns nil if there are no calls to put in order. The caller must hold b.mu.
func (b *Breaker) newRelease(now time.Time) *release {
	heldCount, age := b.scopes.heldCount(), now.Sub(b.since)
	if heldCount < 2 {
		return nil
	}
	r := &release{backlog: float64(heldCount), startedAt: now}
	if age >= minPacedOutage {
		fillTime := min(b.outage.lastGrowthAt.Sub(b.since), closedLoopGrace)
		r.maxWait = max(fillTime, min(age/spreadDivisor, maxSpread))
		r.arrivalRate = float64(max(heldCount, b.outage.peakHeldCount)) / r.maxWait.Seconds()
		r.setRate(now, initialReleaseRate*r.arrivalRate)
		r.maxWait = max(r.maxWait, stats.Seconds(r.backlog/r.tokens.Rate))
	}
	return r
}

func (r *release) setRate(now time.Time, rate float64) {
	r.tokens.SetSmoothRate(now, min(rate, max(maxReleaseRate, r.backlog)))
}

func (r *release) recordSuccess(now time.Time) {
	if !r.isSlowStartOver {
		r.setRate(now, r.tokens.Rate*(1+slowStartGain/r.backlog))
	}
}

func (r *release) recordFailure(now time.Time) {
	if r != nil {
		r.setRate(now, max(decreaseFactor*min(r.tokens.Rate, initialReleaseRate*r.arrivalRate), minReleaseRate*r.arrivalRate))
		r.isSlowStartOver = true
	}
}

func (r *release) isOver(now time.Time) bool {
	return now.Sub(r.startedAt) >= releaseTimeMultiplier*r.maxWait
}

// checkRelease only delays: a call that cannot wait for its turn is sent.
func (b *Breaker) checkRelease(call *Call, now time.Time) admission.Decision {
	r := b.release.Load()
	if r == nil {
		return admission.Decision{}
	}
	decision := admission.Decision{Scope: &b.scopes.released, Reason: classify.ReasonOpen, OnExpiry: admission.Admit}
	switch {
	case b.scopes.heldCount() > 0:
		// Held calls are in newest-first order. None is sent until all have changed scope.
		decision.RetryAt = now.Add(time.Millisecond)
	case r.isOver(now):
	default:
		decision.RetryAt = r.tokens.AvailableAt(now, 1)
	}
	if decision.RetryAt.After(now) {
		decision.Action = admission.Wait
		decision.Expiry = latest(call.WaitStart(now), r.startedAt).Add(max(r.maxWait, minPacedOutage))
	}
	return decision
}

func (b *Breaker) takeReleaseToken(call *Call, now time.Time) {
	r := b.release.Load()
	if r == nil {
		return
	}
	r.isSlowStartOver = r.isSlowStartOver || !call.IsAbortable || call.AvoidsProbing
	switch {
	case b.scopes.heldCount()+b.scopes.released.Len() == 0:
		b.release.Store(nil)
	case r.tokens.Tokens(now) > 0: // a call that could not wait leaves no debt
		r.tokens.Add(now, -1)
	}
}

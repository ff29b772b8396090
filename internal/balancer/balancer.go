// Package balancer scores the endpoints of a host, so that each request goes to the cheapest. An
// endpoint is an address, or one connection to an address that several backends share.
//
// The cost is that of peak EWMA (Finagle, Linkerd), with two additions:
//
//	cost = latency^1.5 × (in flight + 1) × failure penalty
//
// Latency is at least the age of an unanswered request, so a hang shows before any timeout. The
// penalty grows with how far an endpoint's failure rate is above the host's, as in outlier detection,
// and applies fully only to requests like those that failed. Both decay while an endpoint is not
// used, so it is tried again.
//
// Nothing here is safe for concurrent use.
package balancer

import (
	"math"
	"net/http"
	"time"

	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/stats"
)

const (
	// latencyFloor is added to every latency, so that scheduling noise does not rank fast endpoints.
	latencyFloor = 5 * time.Millisecond
	// An endpoint is an outlier if its cost without load is outlierFactor times that of a new one.
	// That is three times the latency, or one failure on a host that rarely fails.
	outlierFactor = 5

	// What is known of an endpoint is halved after halfLife, but not before the host has had
	// halfLifePicks requests. That bounds the share of requests spent on retrying a bad one.
	halfLife      = 5 * time.Second
	halfLifePicks = 50

	// These are the weights of one result in the failure rate of an endpoint, and of the host.
	endpointFailureWeight = 0.3
	hostFailureWeight     = 1.0 / 32
	// minFailureRate stands in for the host's while it has none, and so bounds the penalty.
	minFailureRate = 0.03

	// The baseline follows a faster host within some results, and a slower one within baselineRiseTime.
	baselineWeight   = 1.0 / 16
	baselineRiseTime = time.Minute
	// maxBaselineStep caps a rise, as a multiple of the baseline, so that a long backlog is not taken for normal.
	maxBaselineStep = 2
)

// Host is what the endpoints of one host are compared with. The zero Host is ready.
type Host struct {
	latency     stats.Latency
	baseline    time.Duration // the usual latency; zero until a response has been timed
	baselineAt  time.Time
	failureRate float64 // of endpoints that are not outliers
	pickCount   uint64

	hasSucceeded bool
	// failureRun identifies the failures since the last success, and failedCount counts their endpoints.
	failureRun  uint64
	failedCount int
}

// Baseline returns the host's usual latency, or zero.
func (h *Host) Baseline() time.Duration { return h.baseline }

// FailedEndpointCount returns how many endpoints have failed since the last success. It is as
// large as possible for a host that has never succeeded.
func (h *Host) FailedEndpointCount() int {
	if !h.hasSucceeded {
		return math.MaxInt
	}
	return h.failedCount
}

// Endpoint is the load and health of one. The zero Endpoint is assumed to be like its host.
type Endpoint struct {
	inFlightCount int
	// unansweredSince is when the first request was sent that no response has followed, or zero.
	unansweredSince time.Time

	// These are as of updatedAt, when the host had had updatedPicks requests.
	latency      time.Duration
	failureRate  float64
	updatedAt    time.Time
	updatedPicks uint64

	failed     *fingerprint.Matcher // nil unless failureRate is positive
	failureRun uint64               // the host's at the last failure, plus one
}

// InFlight returns the number of requests that are waiting for response headers.
func (e *Endpoint) InFlight() int { return e.inFlightCount }

// Query is a request for which endpoints are compared.
type Query struct {
	Host *Host
	Now  time.Time
	// Request may be nil, which is like every failure.
	Request *http.Request

	fingerprint *fingerprint.Fingerprint
}

func (q *Query) getFingerprint() *fingerprint.Fingerprint {
	if q.fingerprint == nil {
		q.fingerprint = new(fingerprint.FromRequest(q.Request))
	}
	return q.fingerprint
}

func (q *Query) isLikeFailures(e *Endpoint) bool {
	return q.Request == nil || e.failed.Matches(q.getFingerprint())
}

// Estimate is the state of an endpoint at one time.
type Estimate struct {
	Latency     time.Duration
	FailureRate float64
	// IsStalled is set if Latency is the age of an unanswered request.
	IsStalled bool

	penalty float64
}

// Estimate returns what to expect of e.
func (q *Query) Estimate(e *Endpoint) Estimate {
	estimate := q.decay(e)
	if !e.unansweredSince.IsZero() && q.Host.baseline > 0 && q.Now.Sub(e.unansweredSince) > estimate.Latency {
		estimate.Latency, estimate.IsStalled = q.Now.Sub(e.unansweredSince), true
	}
	if estimate.FailureRate > 0 {
		excess := estimate.FailureRate / max(q.Host.failureRate, minFailureRate)
		estimate.penalty += excess * excess
		if !q.isLikeFailures(e) {
			estimate.penalty = math.Sqrt(estimate.penalty)
		}
	}
	return estimate
}

func (q *Query) decay(e *Endpoint) Estimate {
	h := q.Host
	estimate := Estimate{Latency: h.baseline, penalty: 1}
	if e.updatedAt.IsZero() {
		return estimate
	}
	weight := stats.ApproximateExp2(-min(float64(q.Now.Sub(e.updatedAt))/float64(halfLife), float64(h.pickCount-e.updatedPicks)/halfLifePicks))
	if e.latency > 0 {
		estimate.Latency += time.Duration(weight * float64(e.latency-h.baseline))
	}
	estimate.FailureRate = weight * e.failureRate
	return estimate
}

// Cost returns that of a request that first waits for delay, such as a handshake, and then
// shares the endpoint with inFlightCount others.
func (e Estimate) Cost(delay time.Duration, inFlightCount int) float64 {
	latency := (e.Latency + delay + latencyFloor).Seconds()
	return latency * math.Sqrt(latency) * float64(inFlightCount+1) * e.penalty
}

// IsFailing reports whether failures alone make the endpoint an outlier.
func (e Estimate) IsFailing() bool { return e.penalty >= outlierFactor }

// NewEndpoint returns the estimate for one that has never been used.
func (q *Query) NewEndpoint() Estimate { return Estimate{Latency: q.Host.baseline, penalty: 1} }

// IsOutlier reports whether a new endpoint would be much better.
func (q *Query) IsOutlier(e Estimate) bool {
	return e.Cost(0, 0) >= outlierFactor*q.NewEndpoint().Cost(0, 0)
}

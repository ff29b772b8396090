package balancer

import (
	"math"
	"time"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

// negligibleFailureRate is the rate below which an endpoint's failures are forgotten.
const negligibleFailureRate = 0.005

// Result is what one request says about its endpoint.
type Result struct {
	// Failure is 0 for a success, 1 for a failure, and between them for a response that hints at one.
	Failure float64
	// IsIgnored is set if the request was canceled, so that Failure says nothing.
	IsIgnored   bool
	HasResponse bool
	// Latency is zero for a request whose duration says nothing about the endpoint.
	Latency time.Duration
}

// RecordStart counts a request on each of endpoints: its connection and its address. isTimed is
// false for a long poll or an upload.
func (q *Query) RecordStart(isTimed bool, endpoints ...*Endpoint) {
	q.Host.pickCount++
	for _, e := range endpoints {
		e.inFlightCount++
		if isTimed && e.unansweredSince.IsZero() {
			e.unansweredSince = q.Now
		}
	}
}

// RecordEnd follows RecordStart. The first of endpoints is the one that the host's failures are counted by.
func (q *Query) RecordEnd(result Result, endpoints ...*Endpoint) {
	if !result.IsIgnored {
		q.updateHost(result, endpoints[0])
	}
	for _, e := range endpoints {
		e.inFlightCount--
		if result.HasResponse || e.inFlightCount == 0 {
			e.unansweredSince = time.Time{}
		}
		q.updateEndpoint(e, result)
	}
}

// RecordDialFailure counts against an address for every request.
func (q *Query) RecordDialFailure(e *Endpoint) {
	anyRequest := Query{Host: q.Host, Now: q.Now}
	anyRequest.updateEndpoint(e, Result{Failure: 1})
}

func (q *Query) updateHost(result Result, e *Endpoint) {
	h := q.Host
	// An outlier must not raise the rate that it is compared with.
	if e.failureRate == 0 || !q.Estimate(e).IsFailing() {
		h.failureRate += hostFailureWeight * (result.Failure - h.failureRate)
	}
	if result.Failure == 1 {
		if e.failureRun != h.failureRun+1 {
			e.failureRun, h.failedCount = h.failureRun+1, h.failedCount+1
		}
		return
	}
	h.hasSucceeded, h.failureRun, h.failedCount = true, h.failureRun+1, 0
	if result.Failure > 0 || result.Latency == 0 {
		return
	}
	h.latency.Record(result.Latency)
	median, weight := h.latency.Median(), baselineWeight
	if h.baseline == 0 {
		h.baseline = median
	} else if median > h.baseline {
		weight = min(weight, float64(q.Now.Sub(h.baselineAt))/float64(baselineRiseTime))
	}
	h.baseline, h.baselineAt = h.baseline+time.Duration(weight*float64(min(median-h.baseline, maxBaselineStep*h.baseline))), q.Now
}

func (q *Query) updateEndpoint(e *Endpoint, result Result) {
	current := q.decay(e)
	e.latency, e.failureRate, e.updatedAt, e.updatedPicks = current.Latency, current.FailureRate, q.Now, q.Host.pickCount

	// A fast error must not make an endpoint attractive, so only a success can lower its latency.
	if isSuccess := result.Failure == 0 && !result.IsIgnored; result.Latency > e.latency || isSuccess && result.Latency > 0 {
		e.latency = time.Duration(math.Sqrt(float64(max(e.latency, time.Microsecond)) * float64(result.Latency)))
	}
	if result.IsIgnored || result.Failure == 0 && (e.failed == nil || !q.isLikeFailures(e)) {
		return
	}
	e.failureRate += endpointFailureWeight * (result.Failure - e.failureRate)
	switch {
	case e.failureRate < negligibleFailureRate:
		e.failureRate, e.failed = 0, nil
	case result.Failure == 0:
	case q.Request == nil:
		e.failed = new(fingerprint.Matcher)
		e.failed.AddWildcards(fingerprint.AllKinds)
	case e.failed == nil || current.FailureRate < negligibleFailureRate:
		e.failed = new(fingerprint.NewMatcher(q.getFingerprint()))
	default:
		e.failed.Generalize(q.getFingerprint())
	}
}

package connpool

import (
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/balancer"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
)

const (
	// maxTimedBody is the largest request body whose upload does not distort the latency.
	maxTimedBody = 64 << 10
	// clientErrorWeight keeps a backend that answers every request with a fast 4xx from attracting traffic.
	clientErrorWeight = 0.2
	// Once more than maxExcusedEndpoints have failed in a row, the failures are the host's.
	maxExcusedEndpoints = 2
)

// Host is what the transport keeps of one host's connections. The zero Host is ready.
type Host struct {
	pooled       atomic.Pointer[host] // that its attempts last used
	foreign      atomic.Pointer[foreignConns]
	retiredCount atomic.Int64
}

// Options describes an attempt.
type Options struct {
	// Previous is the selection of the call's last attempt, or of the one that this one hedges. It may be nil.
	Previous *Selection
	// IsReplayable is set if the request has no body, or one that can be read again.
	IsReplayable bool
	IsProbe      bool
	IsLongPoll   bool
}

// Selection is one attempt's choice of a connection. It is the attempt's attempt.Steerer, by which
// it reaches the pool through any middleware.
type Selection struct {
	host     *Host
	req      *http.Request
	options  Options
	previous previousPick

	mu     sync.Mutex // guards the rest; taken after host.mu
	pick   pick
	last   previousPick
	isDone bool
	foreignSelection
}

// pick is a request that a connection is carrying.
type pick struct {
	conn      *conn
	req       *http.Request // after any middleware
	startedAt time.Time
	isTimed   bool
}

type previousPick struct {
	conn                   *conn
	hasFailed, hasResponse bool
}

// NewSelection returns the selection for an attempt of req.
func (h *Host) NewSelection(req *http.Request, options Options) *Selection {
	s := &Selection{host: h, req: req, options: options}
	if previous := options.Previous; previous != nil && previous.host == h {
		previous.mu.Lock()
		s.previous = previous.last
		previous.mu.Unlock()
	}
	s.options.Previous = nil
	return s
}

// startPick must be called with host.mu held.
func (s *Selection) startPick(q *balancer.Query, c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isDone || s.pick.conn != nil { // middleware is sending a further request with the attempt's context
		return
	}
	req := q.Request
	isTimed := !s.options.IsLongPoll && (req.Body == nil || req.Body == http.NoBody || req.ContentLength > 0 && req.ContentLength <= maxTimedBody)
	s.pick, s.last = pick{c, req, q.Now, isTimed}, previousPick{conn: c}
	c.host.inFlightCount++
	q.RecordStart(isTimed, &c.health, &c.address.health)
	if s.host != nil && s.host.pooled.Load() != c.host {
		s.host.pooled.Store(c.host)
	}
}

// endPick ends a send that says nothing about its connection.
func (s *Selection) endPick() { s.finishPick(balancer.Result{IsIgnored: true}, time.Time{}, false) }

// Release ends the selection without a result. A nil Selection ignores it.
func (s *Selection) Release() {
	if s != nil {
		s.finishPick(balancer.Result{IsIgnored: true}, time.Time{}, true)
	}
}

// Report is what an attempt's result has shown about connections.
type Report struct {
	Events []event.Event
	// IsEndpointFault is set if the failure is that of one endpoint, which a retry can avoid.
	IsEndpointFault bool
}

// RecordResult ends the selection.
func (s *Selection) RecordResult(r *classify.Result) Report {
	result, status := balancer.Result{HasResponse: r.Response != nil}, 0
	if result.HasResponse {
		status = r.Response.StatusCode
	}
	switch {
	case r.Verdict.Unhealthy, status == http.StatusMisdirectedRequest:
		result.Failure = 1
	case !result.HasResponse:
		result.IsIgnored = true
	case status >= http.StatusBadRequest && status != http.StatusUnauthorized && status != http.StatusProxyAuthRequired:
		result.Failure = clientErrorWeight
	}
	report := s.finishPick(result, r.EndedAt, true)
	s.recordForeignResult(result, r.Response, &report)
	for i := range report.Events {
		if report.Events[i].Kind == event.ConnectionRetired {
			s.host.retiredCount.Add(1)
		}
	}
	return report
}

// finishPick takes the zero time for now if the pick's duration says nothing.
func (s *Selection) finishPick(result balancer.Result, now time.Time, isDone bool) (report Report) {
	s.mu.Lock()
	p := s.pick
	s.pick, s.isDone = pick{}, s.isDone || isDone
	if p.conn != nil {
		s.last.hasFailed, s.last.hasResponse = result.Failure == 1, result.HasResponse
	}
	s.mu.Unlock()
	if p.conn == nil {
		return report
	}
	c, h, hasVerdict := p.conn, p.conn.host, !now.IsZero()
	if !hasVerdict {
		now = time.Now()
	} else if p.isTimed {
		result.Latency = max(now.Sub(p.startedAt), 1)
	}

	h.mu.Lock()
	defer h.unlock()
	h.inFlightCount--
	q := balancer.Query{Host: &h.health, Now: now, Request: p.req}
	unit, other, alternativeCount := &c.address.health, &c.health, h.listedCount-1
	if alternativeCount < 1 { // the backends, if there are several, are behind one address
		unit, other, alternativeCount = other, unit, 0
		if h.replacements.Tokens(now) >= 1 || c.isRetired || c.isBeingReplaced || h.connCount > 1 {
			alternativeCount = maxExcusedEndpoints
		}
	}
	q.RecordEnd(result, unit, other)
	h.updateAvoidance(&q, c.address)
	if result.HasResponse && result.Failure < 1 {
		c.pendingRetirement = ""
	} else if c.pendingRetirement != "" && c.health.InFlight() == 0 {
		c.retire(c.pendingRetirement)
	}
	report.IsEndpointFault = result.Failure == 1 && (result.HasResponse || c.isHTTP2 || h.listedCount > 1) &&
		h.health.FailedEndpointCount() <= min(alternativeCount, maxExcusedEndpoints) && q.Estimate(unit).IsFailing()
	if hasVerdict {
		report.Events, h.pendingEvents = h.pendingEvents, nil
	}
	return report
}

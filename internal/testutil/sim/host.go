package sim

import (
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const (
	// callHeader tells the host which call an attempt belongs to.
	callHeader = "X-Call"
	// latencySigma is the standard deviation of a latency's logarithm.
	latencySigma = 0.4
)

var (
	errRefused = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	errReset   = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
)

// Attempt is an attempt that has reached the host. It starts out as a success,
// and each [Fault] may change the result.
type Attempt struct {
	Call *Call
	At   time.Duration
	// Rand gives the same numbers in each run of this attempt of this call.
	Rand *rand.Rand

	// Status and Header are the response, unless there is an Err. Either comes after Latency.
	Status  int
	Header  http.Header
	Err     error
	Latency time.Duration

	errorLatency time.Duration
}

// Host is the base transport of one run of a scenario.
type Host struct {
	scenario Scenario
	start    time.Time

	mu    sync.Mutex // guards calls, their attempts and deliveries, and the state of faults
	calls []*Call
}

// NewHost starts the scenario's clock.
func NewHost(s Scenario) *Host { return &Host{scenario: s, start: time.Now()} }

func (h *Host) now() time.Duration { return time.Since(h.start) }

// RoundTrip serves a request of [Host.RunCalls]. It calls the httptrace hooks
// when net/http would, but has no net.Conn.
func (h *Host) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	ctx := req.Context()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	index, err := strconv.Atoi(req.Header.Get(callHeader))
	if err != nil {
		return nil, err
	}
	trace := httptrace.ContextClientTrace(ctx)
	if trace == nil {
		trace = &httptrace.ClientTrace{}
	}
	if trace.GetConn != nil {
		trace.GetConn(req.URL.Host)
	}
	a := h.startAttempt(index)
	if err := Sleep(ctx, scale(h.scenario.NetworkDelay, a.Rand.Float64())); err != nil {
		return nil, err
	}
	h.applyFaults(a)
	if !a.isRefused() {
		WriteRequest(req, trace)
	}
	if err := Sleep(ctx, a.Latency); err != nil {
		return nil, err
	}
	if a.Err != nil {
		return nil, a.Err
	}
	if trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	return &http.Response{StatusCode: a.Status, Header: a.Header, Body: http.NoBody, Request: req}, nil
}

// Sleep waits for duration or the end of ctx, and returns the cause if ctx has ended.
func Sleep(ctx context.Context, duration time.Duration) error {
	if duration > 0 {
		select {
		case <-time.After(duration):
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// WriteRequest reads the body of req, and calls the hooks of trace as net/http would. trace may be nil.
func WriteRequest(req *http.Request, trace *httptrace.ClientTrace) {
	if trace == nil {
		trace = &httptrace.ClientTrace{}
	}
	if trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{})
	}
	if trace.WroteHeaders != nil {
		trace.WroteHeaders()
	}
	var err error
	if req.Body != nil {
		_, err = io.Copy(io.Discard, req.Body)
	}
	if trace.WroteRequest != nil {
		trace.WroteRequest(httptrace.WroteRequestInfo{Err: err})
	}
}

func (h *Host) startAttempt(index int) *Attempt {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.calls[index]
	random := h.scenario.newRand(c.ID, forAttempt+len(c.Attempts))
	c.Attempts = append(c.Attempts, h.now())
	vary := func(median time.Duration) time.Duration {
		return scale(median, math.Exp(latencySigma*random.NormFloat64()))
	}
	return &Attempt{
		Call: c, Rand: random, Status: http.StatusOK, Header: http.Header{},
		Latency: vary(h.scenario.Latency), errorLatency: vary(h.scenario.ErrorLatency),
	}
}

func (h *Host) applyFaults(a *Attempt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	a.At = h.now()
	for _, f := range h.scenario.Faults {
		if f.OnAttempt != nil && !a.isRefused() {
			f.OnAttempt(a)
		}
	}
	if !a.isRefused() {
		a.Call.Deliveries++
	}
}

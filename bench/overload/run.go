package overload

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// The routes. Streams and uploads last for longCallDuration, and do not load the server.
const (
	normalRoute = "items"
	// highPriorityRoute is called with fusebox.PriorityHigh.
	highPriorityRoute = "checkout"
	streamRoute       = "stream"
	uploadRoute       = "upload"

	longCallDuration = 20 * time.Second
)

// Scenario is one server and its callers.
type Scenario struct {
	Seed              uint64
	Kind, Description string
	// The period from Start to End is the one under test. Calls go on for recoveryDuration.
	Start, End time.Duration

	hardware  *hardware
	newServer func(*hardware) server

	// getRate returns the calls per second of an open loop.
	getRate func(at time.Duration) float64
	// workerCount, if set, makes the load closed-loop instead.
	workerCount int
	clientCount int
	// foreignFraction of the calls come from bare clients, and are not recorded.
	foreignFraction                                       float64
	writeFraction, highPriorityFraction, longCallFraction float64
	timeout                                               time.Duration // zero is none
}

const recoveryDuration = 10 * time.Second

// Run returns the calls of the scenario, made through l.
func (s *Scenario) Run(t *testing.T, l library.Library) (calls sim.Calls) {
	synctest.Test(t, func(*testing.T) {
		h, random := s.hardware, rand.New(rand.NewPCG(s.Seed, 1))
		h.start, h.random = time.Now(), rand.New(rand.NewPCG(s.Seed, 2))
		base := &transport{serve: s.newServer(h), start: h.start}
		clients := make([]*http.Client, s.clientCount)
		for i := range clients {
			clients[i] = &http.Client{Transport: l.Wrap(base)}
		}
		var mu sync.Mutex // guards random and calls
		prepareCall := func() func() {
			mu.Lock()
			defer mu.Unlock()
			c, client := s.drawCall(random), clients[random.IntN(len(clients))]
			if random.Float64() < s.foreignFraction {
				client = &http.Client{Transport: base}
			} else {
				calls = append(calls, c)
			}
			return func() { base.runCall(client, c) }
		}
		var callers sync.WaitGroup
		isRunning := func() bool { return time.Since(h.start) < s.End+recoveryDuration }
		for range s.workerCount {
			callers.Go(func() {
				for isRunning() {
					prepareCall()()
					time.Sleep(time.Millisecond)
				}
			})
		}
		for s.workerCount == 0 && isRunning() {
			callers.Go(prepareCall())
			time.Sleep(scale(time.Second, random.ExpFloat64()/s.getRate(time.Since(h.start))))
		}
		callers.Wait()
		time.Sleep(time.Hour) // for what a library has left running
	})
	return calls
}

func (s *Scenario) drawCall(random *rand.Rand) *sim.Call {
	c := &sim.Call{Route: normalRoute, Deadline: s.timeout, Write: random.Float64() < s.writeFraction}
	switch x := random.Float64(); {
	case x < s.highPriorityFraction:
		c.Route = highPriorityRoute
	case x > 1-s.longCallFraction/2:
		c.Route, c.Write, c.Deadline = streamRoute, false, 0
	case x > 1-s.longCallFraction:
		c.Route, c.Write, c.Deadline = uploadRoute, true, 0
	}
	return c
}

// transport is the base of every client in a run.
type transport struct {
	serve server
	start time.Time
}

type callKey struct{}

func (t *transport) runCall(client *http.Client, c *sim.Call) {
	ctx := context.WithValue(context.Background(), callKey{}, c)
	if c.Deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Deadline)
		defer cancel()
	}
	if c.Route == highPriorityRoute {
		ctx = fusebox.WithRequestOptions(ctx, fusebox.RequestOptions{Priority: fusebox.PriorityHigh})
	}
	method, body := http.MethodGet, io.Reader(nil)
	if c.Route == uploadRoute {
		method, body = http.MethodPost, new(slowBody)
	} else if c.Write {
		method, body = http.MethodPost, strings.NewReader("{}")
	}
	c.Start = time.Since(t.start)
	defer func() { c.End = time.Since(t.start) }()
	req, err := http.NewRequestWithContext(ctx, method, sim.URL+"/"+c.Route, body)
	if err != nil {
		panic(err)
	}
	resp, err := client.Do(req)
	if c.Err = err; err == nil {
		defer resp.Body.Close()
		_, c.Err = io.Copy(io.Discard, resp.Body)
		c.Status = resp.StatusCode
	}
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	if req.Body != nil {
		defer req.Body.Close()
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	c := ctx.Value(callKey{}).(*sim.Call)
	c.Attempts = append(c.Attempts, time.Since(t.start))
	sim.WriteRequest(req, httptrace.ContextClientTrace(ctx))
	status, err := t.serve(ctx)
	if err != nil {
		return nil, err
	}
	resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody, Request: req}
	if c.Route == streamRoute {
		resp.Body = io.NopCloser(new(slowBody))
	}
	return resp, nil
}

// slowBody yields one byte a second for longCallDuration.
type slowBody struct{ byteCount atomic.Int64 }

func (b *slowBody) Read(p []byte) (int, error) {
	if time.Duration(b.byteCount.Add(1))*time.Second > longCallDuration {
		return 0, io.EOF
	}
	time.Sleep(time.Second)
	return copy(p, "x"), nil
}

// ComputeGoodput returns the successes from Start to End, as a fraction of those that both
// the demand and the server's capacity allowed.
func (s *Scenario) ComputeGoodput(calls sim.Calls) float64 {
	const step = 100 * time.Millisecond
	var possibleCount float64
	for at := s.Start; at < s.End; at += step {
		possibleCount += min(s.getRate(at), s.hardware.capacityAt(at)) * step.Seconds()
	}
	return float64(len(calls.Filter(func(c *sim.Call) bool { return !c.Failed() && c.End >= s.Start && c.End < s.End }))) / possibleCount
}

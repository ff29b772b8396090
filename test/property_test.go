package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/testutil/h2relay"
)

// faultTrial is one generated call, and what became of it.
type faultTrial struct {
	data   []byte
	faults []string // by arrival at a handler
	unsafe bool

	mu                 sync.Mutex // guards the rest
	attempts, arrivals int
	lastAttempt        int                  // one that was turned away unsent may come to the base again
	bodies             []*closeCountingBody // the caller's, and those of GetBody
	responses          []*closeCountingBody
	contexts           []context.Context // that fusebox made for attempts
	mangled            bool
}

func (tr *faultTrial) withLock(f func()) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	f()
}

func (tr *faultTrial) newBody() *closeCountingBody {
	body := &closeCountingBody{Reader: bytes.NewReader(tr.data)}
	tr.withLock(func() { tr.bodies = append(tr.bodies, body) })
	return body
}

func (tr *faultTrial) serve(w http.ResponseWriter, r *http.Request) {
	var fault string
	tr.withLock(func() { fault = tr.faults[tr.arrivals%len(tr.faults)]; tr.arrivals++ })
	switch fault {
	case "reset before":
		panic(http.ErrAbortHandler)
	case "reset during":
		_, _ = io.CopyN(io.Discard, r.Body, int64(len(tr.data)/2))
		panic(http.ErrAbortHandler)
	case "early 503":
		if respondEarly(w, 503); r.ProtoMajor == 2 {
			return // its client sends no more
		}
	}
	if got, err := io.ReadAll(r.Body); err == nil && !bytes.Equal(got, tr.data) {
		tr.withLock(func() { tr.mangled = true })
	}
	switch fault {
	case "reset after":
		panic(http.ErrAbortHandler)
	case "protocol error":
		h2relay.Reset(r, h2relay.ProtocolError)
	case "hang":
		<-r.Context().Done()
	case "goaway":
		w.Header().Set("Connection", "close")
		w.WriteHeader(503)
	case "500":
		w.WriteHeader(500)
	}
	_, _ = w.Write(tr.data)
}

// send is the base: it notes each attempt, and what must be closed after it.
func (tr *faultTrial) send(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := base.RoundTrip(req)
	tr.withLock(func() {
		if tr.contexts = append(tr.contexts, req.Context()); err == nil {
			body := &closeCountingBody{Reader: resp.Body}
			resp.Body, tr.responses = body, append(tr.responses, body)
		}
	})
	return resp, err
}

func (tr *faultTrial) call(t *testing.T, r *testClient, url string, rng *rand.Rand) {
	ctx, cancel := context.WithCancel(context.Background())
	t.Cleanup(cancel) // not sooner, or it would hide a context that was left
	if rng.IntN(5) == 0 {
		defer time.AfterFunc(time.Duration(rng.IntN(5000))*time.Microsecond, cancel).Stop()
	}
	req := r.request(pick(rng, "GET", "GET", "PUT", "POST", "POST"), url, nil).WithContext(ctx)
	if req.Method == "GET" {
		tr.data = nil
	} else {
		req.Body, req.ContentLength = tr.newBody(), int64(len(tr.data)*rng.IntN(2))
		if rng.IntN(2) == 0 {
			req.GetBody = func() (io.ReadCloser, error) { return tr.newBody(), nil }
		}
	}
	if tr.unsafe = req.Method != "GET"; tr.unsafe && rng.IntN(3) == 0 {
		tr.unsafe = false
		req.Header.Set("Idempotency-Key", "k")
	}
	describe := func() string {
		return fmt.Sprintf("%v %v %v %v %p %p", req.URL, req.Host, req.Header, req.ContentLength, req.Body, req.GetBody)
	}
	before := describe()
	got := r.do(req)
	assert.Equal(t, before, describe(), "the request was changed")
	if got.code == 200 && got.err == nil {
		assert.True(t, got.body == string(tr.data), "the response was changed")
	}
	if errors.Is(got.err, fusebox.ErrCircuitOpen) || errors.Is(got.err, fusebox.ErrOverloaded) {
		tr.withLock(func() { assert.Zero(t, tr.attempts, "it was rejected, and yet sent") })
	}
}

func (tr *faultTrial) check(t *testing.T, maxAttempts int) {
	settled := func() (done bool) {
		tr.withLock(func() {
			done = len(tr.contexts) == tr.attempts
			for _, body := range append(tr.responses, tr.bodies...) {
				done = done && body.closes.Load() > 0
			}
			for _, ctx := range tr.contexts {
				done = done && ctx.Err() != nil
			}
		})
		return done
	}
	if !settled() {
		waitUntil(t, "every body is closed, and every attempt's context and timer ended", settled)
	}
	tr.withLock(func() {
		assert.LessOrEqual(t, tr.lastAttempt, maxAttempts, "too many attempts")
		assert.False(t, tr.unsafe && tr.arrivals > 1, "an unsafe request arrived twice")
		assert.False(t, tr.mangled, "a handler read other bytes than the caller's")
		for _, body := range tr.bodies {
			assert.EqualValues(t, 1, body.closes.Load(), "closings of a request body")
		}
	})
}

// generateConfig returns the combination of features that the bits of n stand for.
func generateConfig(n uint64, rng *rand.Rand, home, other string) fusebox.Config {
	config := fusebox.Config{Policy: fusebox.Policy{
		MaxAttempts: 1 + rng.IntN(4), AttemptTimeout: 30 * ms, Backoff: fastBackoff,
		Breaker: []*breaker.Config{{Grace: 50 * ms}, newFixedBreaker(4, 2*ms)}[n>>4&1],
	}}
	if n&1 != 0 {
		config.Policy.Hedge = &fusebox.Hedge{After: 2 * ms}
	}
	if n&2 != 0 {
		config.Policy.Limit = &fusebox.Limit{Max: 3, Queue: 2, Adaptive: rng.IntN(2) == 0}
	}
	if n&4 != 0 {
		config.Hosts = map[string]fusebox.Policy{home: {Failover: []string{other}}}
	}
	if n&8 != 0 {
		config.Fallback = func(req *http.Request, _ error) (*http.Response, error) {
			return map[string]*http.Response{"GET": {StatusCode: 203}}[req.Method], nil
		}
	}
	return config
}

func runUnderFaults(t *testing.T, serve serveFunc, seed uint64) {
	const workers, each = 6, 8
	rng := rand.New(rand.NewPCG(seed, 0))
	trials := make([]*faultTrial, workers*each)
	for i := range trials {
		trials[i] = &faultTrial{data: randomBytes(rng, pick(rng, 1, 2000, 100_000))}
		for range 4 {
			trials[i].faults = append(trials[i].faults,
				pick(rng, "none", "none", "none", "500", "500", "early 503", "goaway", "hang", "reset before", "reset during", "reset after",
					"protocol error"))
		}
	}
	trialOf := func(req *http.Request) *faultTrial {
		i, _ := strconv.Atoi(req.URL.Path[1:])
		return trials[i]
	}
	over := make(chan struct{})
	handle := func(_ int, w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/stream" {
			trialOf(r).serve(w, r)
			return
		}
		flush(w)
		select {
		case <-over:
			_, _ = io.WriteString(w, "OK")
		case <-r.Context().Done():
		}
	}
	home, other := serve(handle), serve(handle)
	bystander, err := (&http.Client{Transport: home.base}).Get(home.URL + "/stream") // on a connection that may be retired
	require.NoError(t, err)
	refuseDials(home.base, func(dial int) bool { return dial%4 == 1 })
	config := generateConfig(seed, rng, home.URL, other.URL)
	watch := func(base http.RoundTripper) http.RoundTripper {
		return responder(func(req *http.Request) (*http.Response, error) {
			tr := trialOf(req)
			tr.withLock(func() {
				tr.attempts, tr.lastAttempt = tr.attempts+1, max(tr.lastAttempt, fusebox.AttemptNumber(req.Context()))
			})
			return tr.send(base, req)
		})
	}
	// Steering has one way on a base that it can see into, and another on the rest.
	if config.Base, config.Wrap = home.base, watch; rng.IntN(2) == 0 {
		config.Base, config.Wrap = watch(home.base), nil
	}
	if rng.IntN(4) == 0 {
		config.Policy.Steering = fusebox.Off
	}
	r := newTestClient(t, nil, config)

	runOpenLoop(workers, 0, func(worker int) result {
		for i := worker * each; i < (worker+1)*each; i++ {
			trials[i].call(t, r, fmt.Sprint(home.URL, "/", i), rand.New(rand.NewPCG(seed, uint64(i))))
			<-time.After(ms)
		}
		return result{}
	})

	for _, tr := range trials {
		tr.check(t, config.Policy.MaxAttempts)
	}
	close(over)
	assert.Equal(t, ok200, readResult(bystander, nil), "a stream was cut")
	for _, host := range r.Status() {
		assert.Zero(t, host.InFlight+host.Queued+host.Held, "a place was not given back")
	}
	waitUntil(t, "no connection is left", func() bool {
		home.base.CloseIdleConnections()
		return home.open.Load()+other.open.Load() == 0
	})
}

// Goroutines that are left are found by TestMain as well.
func TestInvariantsHoldUnderFaultsWithEveryCombinationOfFeatures(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for seed := range uint64(32) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Run("http1", func(t *testing.T) { runUnderFaults(t, server(t, false), seed) })
			t.Run("http2", func(t *testing.T) {
				runUnderFaults(t, newRelayServer(t, rand.New(rand.NewPCG(seed, 1)).IntN(4) == 0, nil), seed)
			})
		})
	}
}

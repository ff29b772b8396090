package test

import (
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
)

// closedPort fails as net/http does when nothing listens.
var closedPort responder = func(req *http.Request) (*http.Response, error) {
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil {
		trace.GetConn(req.URL.Host)
	}
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return nil, errRefused
}

var healthy = status(200).after(20 * ms)

func TestARestartCostsLatencyNotErrors(t *testing.T) {
	for _, method := range []string{"GET", "POST"} {
		runWithFakeClock(t, method, func(t *testing.T) {
			r := newTestClient(t, closedPort.until(2*time.Second, healthy), fusebox.Config{})
			assert.Zero(t, runOpenLoop(800, 5*ms, func(int) result {
				return r.doWithTimeout(5*time.Second, r.request(method, api, strings.NewReader("order")))
			}))
			assert.Less(t, slices.IndexFunc(r.sent(), func(at time.Duration) bool { return at >= 2*time.Second }), 30,
				"attempts while it was down")
		})
	}
}

func TestWritesAreNotSpentAsProbesWhileTheyCanWait(t *testing.T) {
	for _, deadline := range []time.Duration{2 * time.Second, time.Minute} {
		runWithFakeClock(t, deadline.String(), func(t *testing.T) {
			r := newTestClient(t, status(503).until(time.Second, healthy), fusebox.Config{})
			post := func(int) result { return r.doWithTimeout(deadline, r.request("POST", api, nil)) }
			assert.Equal(t, 5, runOpenLoop(5, ms, post))
			assert.Zero(t, runOpenLoop(100, 0, post))
			assert.Len(t, r.sent(), 105)
		})
	}
}

func TestAHoldIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, status(503), fusebox.Config{})
		post := func(deadline time.Duration) (result, time.Duration) {
			start := time.Now()
			return r.doWithTimeout(deadline, r.request("POST", api, nil)), time.Since(start)
		}
		for range 5 {
			post(time.Hour)
		}
		for deadline, most := range map[time.Duration]time.Duration{400 * ms: 300 * ms, time.Hour: 3500 * ms} {
			go runOpenLoop(150, 20*ms+ms/2, func(int) result {
				got, waited := post(deadline)
				assert.LessOrEqual(t, waited, most)
				if got.code != 503 {
					assert.ErrorIs(t, got.err, fusebox.ErrCircuitOpen)
				}
				return got
			})

		}
		go runOpenLoop(100, 10*ms, func(int) result { time.Sleep(3 * time.Second); got, _ := post(time.Hour); return got })
		time.Sleep(5 * time.Second)
		synctest.Wait()
		_, waited := post(time.Hour)
		assert.Zero(t, waited)
		assert.Zero(t, r.host().Held)
	})
}

func TestAFloodNeitherPilesUpNorStampedes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, status(503).until(2*time.Second, healthy), fusebox.Config{})
		var wg sync.WaitGroup
		mostHeld := 0
		for range 100 {
			for range 1000 {
				wg.Go(func() { r.doWithTimeout(5*time.Second, r.request("GET", api, nil)) })
			}
			time.Sleep(10 * ms)
			mostHeld = max(mostHeld, r.host().Held)
		}
		wg.Wait()
		assert.Equal(t, 5000, mostHeld)

		perTick := map[time.Duration]int{}
		for _, at := range r.sent() {
			if at >= 2*time.Second {
				perTick[at.Truncate(10*ms)]++
			}
		}
		for at, n := range perTick {
			assert.Less(t, n, 250, "attempts in the 10 ms from %v", at)
		}
		assert.GreaterOrEqual(t, r.host().Successes, uint64(5000))
	})
}

func TestAFlakyHostIsRetriedAndAnOverloadedOneIsLeftAlone(t *testing.T) {
	const calls = 4000
	steady := backoff.Decay{Base: 37_001 * time.Microsecond, Rate: 3} // no jitter and no ties, so each run is the same
	load := func(t *testing.T, fails func() bool) float64 {
		var mu sync.Mutex // guards the state of fails
		r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
			mu.Lock()
			defer mu.Unlock()
			if fails() {
				return status(503)(req)
			}
			return status(200)(req)
		}), fusebox.Config{Policy: fusebox.Policy{Backoff: steady}})
		runOpenLoop(calls, 5*ms, func(int) result { return r.doWithTimeout(5*time.Second, r.request("GET", api, nil)) })
		return float64(len(r.sent())) / calls
	}
	runWithFakeClock(t, "every other attempt fails", func(t *testing.T) {
		attempts := 0
		assert.InDelta(t, 1.57, load(t, func() bool { attempts++; return attempts%2 == 0 }), 0.05)
	})
	runWithFakeClock(t, "it can take 120 attempts a second", func(t *testing.T) {
		credit, last := 0.0, time.Now()
		assert.Less(t, load(t, func() bool {
			credit, last = max(min(credit+120*time.Since(last).Seconds(), 5), -5), time.Now()
			if credit < 1 {
				credit -= 0.2
				return true
			}
			credit--
			return false
		}), 1.25)
	})
}

func TestAQuarterOfErrorsRejectsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex // guards rng
		rng := rand.New(rand.NewPCG(1, 1))
		r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
			mu.Lock()
			defer mu.Unlock()
			return status([]int{500, 200, 200, 200}[rng.IntN(4)])(req)
		}), fusebox.Config{})
		assert.Less(t, runOpenLoop(5000, 5*ms, func(int) result { return r.get(api) }), 50)
		assert.Zero(t, r.host().Rejections)
	})
}

func TestAHostThatComesBackSlowerClosesTheCircuit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, hang.until(20*time.Second, status(200).after(3*time.Second)), fusebox.Config{})
		runOpenLoop(300, 200*ms, func(int) result { return r.doWithTimeout(5*time.Second, r.request("GET", api, nil)) })
		assert.NotZero(t, r.host().Rejections)
		assert.Equal(t, breaker.Closed, r.host().State)
	})
}

func TestNobodyWaitsForAHostThatDoesNotExist(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, failure(&net.DNSError{IsNotFound: true}), fusebox.Config{})
		assert.Equal(t, 100, runOpenLoop(100, 0, func(int) result { return r.get(api) }))
		assert.NotZero(t, r.host().Rejections)
		assert.Zero(t, r.elapsed())
	})
}

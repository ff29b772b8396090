package main

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// scenario is one fault at one host.
type scenario struct {
	host, fault, expectation string
	run                      func(*service) result
}

// result is a client's outcome in a scenario, and whether it meets the expectation.
type result struct {
	text       string
	isExpected bool
}

var scenarios = []scenario{
	{"files", "A download of 8 MiB is interrupted after every MiB.", "The download resumes at the same offset.", runDownload},
	{"orders", "A service restarts, and refuses connections for a second.", "Calls wait until it is back.", runRestart},
	{"users", "One pod of three returns 503.", "Calls move to the connections that work.", runFailingPod},
	{"catalog", "Over HTTP/2, the busiest pod of three slows from 10 to 300 ms.", "Calls move to a connection to a faster pod.", runSlowPod},
	{"llm", "A batch of POSTs exceeds a rate limit of 20 a second.", "Calls are paced to the limit that the host announces.", runRateLimit},
	{"shop", "One route returns 500, beside a healthy one.", "Only the broken route is rejected.", runBrokenRoute},
	{"search", "A service is permanently down.", "The circuit opens, which takes the load off the host.", runOutage},
}

func serveOK(http.ResponseWriter, *http.Request) {}

// newFailingHandler counts its requests.
func newFailingHandler(status int, requestCount *atomic.Int32) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		requestCount.Add(1)
		w.WriteHeader(status)
	}
}

// isLoadReduced allows for a busy machine. On an idle one, under half of the calls are sent.
func isLoadReduced(requestCount *atomic.Int32, callCount int32) bool {
	return requestCount.Load() < callCount*3/4
}

func runRestart(s *service) result {
	s.start(serveOK)
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() {
		time.Sleep(time.Second / 2)
		s.stop()
		time.Sleep(time.Second)
		s.start(serveOK)
	})
	counts := s.sendTraffic(newOpenLoop(100), http.MethodGet, "/orders")
	return result{counts.String(), counts.lost == 0}
}

func runBrokenRoute(s *service) result {
	const callCount = 300
	var requestCount atomic.Int32
	s.start(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/reports") {
			newFailingHandler(http.StatusInternalServerError, &requestCount)(w, r)
		}
	})
	var background sync.WaitGroup
	background.Go(func() { s.sendTraffic(newOpenLoop(callCount), http.MethodGet, "/reports") })
	counts := s.sendTraffic(newOpenLoop(callCount), http.MethodGet, "/products")
	background.Wait()
	return result{fmt.Sprintf("%v on the healthy route; %d requests reached the broken one", counts, requestCount.Load()), counts.lost == 0 && isLoadReduced(&requestCount, callCount)}
}

func runRateLimit(s *service) result {
	const perSecond, workers = 20, 8
	var (
		mu        sync.Mutex // guards remaining and reset
		remaining int
		reset     time.Time
	)
	s.start(func(w http.ResponseWriter, _ *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if time.Until(reset) <= 0 {
			remaining, reset = perSecond, time.Now().Add(time.Second)
		}
		remaining--
		w.Header().Set("RateLimit-Limit", fmt.Sprint(perSecond))
		w.Header().Set("RateLimit-Remaining", fmt.Sprint(max(remaining, 0)))
		w.Header().Set("RateLimit-Reset", "1")
		if remaining < 0 {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	start := time.Now()
	counts := s.sendTraffic(workload{callCount: 4 * perSecond, maxConcurrency: workers}, http.MethodPost, "/completions")
	// The first calls are sent before the limit is known. On a busy machine one may arrive after it is exhausted.
	return result{fmt.Sprintf("%v, in %.1f s", counts, time.Since(start).Seconds()), counts.lost < workers}
}

func runFailingPod(s *service) result {
	var requestCount atomic.Int32
	serveSlowly := func(http.ResponseWriter, *http.Request) { time.Sleep(time.Second / 10) } // so that there are several connections
	s.start(serveSlowly, newFailingHandler(http.StatusServiceUnavailable, &requestCount), serveSlowly)
	counts := s.sendTraffic(newOpenLoop(150), http.MethodGet, "/users")
	return result{fmt.Sprintf("%v; %d reached the failing pod", counts, requestCount.Load()), counts.lost == 0}
}

func runSlowPod(s *service) result {
	const warmupCallCount, callCount, workerCount = 50, 200, 8
	var requestCounts [3]atomic.Int32
	var slowPod atomic.Pointer[atomic.Int32] // the counter of the pod that is slow
	var pods []http.HandlerFunc
	for i := range requestCounts {
		pods = append(pods, func(http.ResponseWriter, *http.Request) {
			requestCounts[i].Add(1)
			latency := 10 * time.Millisecond
			if slowPod.Load() == &requestCounts[i] {
				latency = 300 * time.Millisecond
			}
			time.Sleep(latency)
		})
	}
	s.startHTTP2(pods...)
	s.sendTraffic(workload{callCount: warmupCallCount, maxConcurrency: 1}, http.MethodGet, "/items")
	busiest := &requestCounts[0]
	for i := range requestCounts {
		if requestCounts[i].Load() > busiest.Load() {
			busiest = &requestCounts[i]
		}
	}
	busiest.Store(0)
	slowPod.Store(busiest)
	start := time.Now()
	counts := s.sendTraffic(workload{callCount: callCount, maxConcurrency: workerCount}, http.MethodGet, "/items")
	text := fmt.Sprintf("%3d of %d calls were slow, and all took %.1f s", busiest.Load(), callCount, time.Since(start).Seconds())
	return result{text, counts.lost == 0 && isLoadReduced(busiest, callCount)}
}

func runOutage(s *service) result {
	const callCount = 300
	var requestCount atomic.Int32
	s.start(newFailingHandler(http.StatusServiceUnavailable, &requestCount))
	s.sendTraffic(newOpenLoop(callCount), http.MethodGet, "/search")
	return result{fmt.Sprintf("%3d requests reached the host, for %d calls", requestCount.Load(), callCount), isLoadReduced(&requestCount, callCount)}
}

const mib = 1 << 20

func runDownload(s *service) result {
	file := make([]byte, 8*mib)
	_, _ = rand.Read(file)
	s.start(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(&truncatingWriter{w, mib}, r, "file.bin", time.Time{}, bytes.NewReader(file))
	})
	var received bytes.Buffer
	ok := s.sendRequest(http.MethodGet, "/file.bin", &received)
	return result{fmt.Sprintf("%3d of %d MiB arrive", received.Len()/mib, len(file)/mib), ok && bytes.Equal(received.Bytes(), file)}
}

// truncatingWriter fails after remaining bytes, which makes net/http close the connection.
type truncatingWriter struct {
	http.ResponseWriter
	remaining int
}

func (c *truncatingWriter) Write(p []byte) (int, error) {
	c.remaining -= len(p)
	if c.remaining < 0 {
		return 0, io.ErrShortWrite
	}
	return c.ResponseWriter.Write(p)
}

package balancing

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
)

type clientKind string

const (
	fuseboxClient clientKind = "fusebox"
	bareClient    clientKind = "bare"
	leastRequest  clientKind = "least request"
	peakEWMA      clientKind = "peak EWMA"
)

func (s *service) newTransport(kind clientKind) http.RoundTripper {
	if kind == fuseboxClient {
		var config fusebox.Config
		if s.discovery == byResolver {
			config.Resolver = s
		}
		transport := fusebox.MustNew(config)
		s.network.Configure(transport.Base().(*http.Transport), s.isHTTP2)
		return transport
	}
	base := s.network.Configure(&http.Transport{MaxIdleConnsPerHost: 1024, IdleConnTimeout: 90 * time.Second}, s.isHTTP2)
	if kind == bareClient {
		return base
	}
	return &twoChoiceBalancer{service: s, base: base, usesEWMA: kind == peakEWMA, byBackend: map[*backend]*load{}}
}

// result covers the calls of a whole run. A lost call has the latency at which its caller gave up or got its error.
type result struct {
	lostShare, requestsPerCall float64
	mean, p99                  time.Duration
	connCount                  int64
}

func runScenario(t *testing.T, sc scenario, kind clientKind) (r result) {
	synctest.Test(t, func(*testing.T) {
		s, rng := startService(&sc), rand.New(rand.NewPCG(sc.seed, 2))
		clients := make([]*http.Client, sc.clientCount)
		for i := range clients {
			clients[i] = &http.Client{Transport: s.newTransport(kind)}
		}
		var running sync.WaitGroup
		running.Go(s.runFault)

		var mu sync.Mutex // guards latencies and lostCount
		var latencies []time.Duration
		lostCount := 0
		for start := time.Now(); time.Since(start) < sc.duration; time.Sleep(time.Duration(rng.ExpFloat64() / sc.callsPerSecond * 1e9)) {
			client, isPost := clients[rng.IntN(len(clients))], rng.Float64() < sc.postShare
			url := fmt.Sprintf("%s/%c/%d", serviceURL, 'a'+rng.IntN(routeCount), rng.Int32())
			running.Go(func() {
				start := time.Now()
				ok := makeCall(client, url, isPost, sc.deadline)
				mu.Lock()
				defer mu.Unlock()
				if latencies = append(latencies, time.Since(start)); !ok {
					lostCount++
				}
			})
		}
		running.Wait()

		slices.Sort(latencies)
		callCount := len(latencies)
		r = result{
			lostShare: float64(lostCount) / float64(callCount), requestsPerCall: float64(s.requestCount.Load()) / float64(callCount),
			p99: latencies[callCount*99/100], connCount: s.network.DialCount.Load(),
		}
		for _, latency := range latencies {
			r.mean += latency / time.Duration(callCount)
		}
		time.Sleep(time.Second) // for dials in the background
		s.close()
		time.Sleep(time.Hour)
	})
	return r
}

func makeCall(client *http.Client, url string, isPost bool, deadline time.Duration) (ok bool) {
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	method, body := http.MethodGet, io.Reader(nil)
	if isPost {
		method, body = http.MethodPost, strings.NewReader("order")
	}
	req, _ := http.NewRequestWithContext(ctx, method, url, body)
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}

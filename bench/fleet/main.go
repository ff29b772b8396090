// Fleet measures 50 replicas that share their circuits through a real Redis,
// beside the same replicas alone and beside gobreaker's Redis mode. It needs
// redis-server, runs in real time, and takes about five minutes.
package main

import (
	"context"
	"flag"
	"fmt"
	"iter"
	"log"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/fusebox/fusebox"
	fuseredis "github.com/fusebox/fusebox/contrib/redis"
)

const (
	replicas = 50
	rate     = 500 // calls a second, in all
	outage   = 30 * time.Second
)

// host is a base that answers in 20 ms, or with a 503 in 2.
type host struct {
	isDown       atomic.Bool
	hasNoLatency bool
	requestCount atomic.Int64
}

func (h *host) RoundTrip(*http.Request) (*http.Response, error) {
	status, latency := http.StatusOK, 20*time.Millisecond
	h.requestCount.Add(1)
	if h.isDown.Load() {
		status, latency = http.StatusServiceUnavailable, 2*time.Millisecond
	}
	if !h.hasNoLatency {
		time.Sleep(latency)
	}
	return &http.Response{StatusCode: status, Body: http.NoBody}, nil
}

type transportFactory func(ctx context.Context, h *host, client *redis.Client) http.RoundTripper

func newStandaloneTransport(_ context.Context, h *host, _ *redis.Client) http.RoundTripper {
	return fusebox.MustNew(fusebox.Config{Base: h})
}

func newFleetTransport(ctx context.Context, h *host, client *redis.Client) http.RoundTripper {
	transport := fusebox.MustNew(fusebox.Config{Base: h})
	must(fuseredis.Join(ctx, transport, client, fuseredis.Options{Name: "bench", Logger: slog.New(slog.DiscardHandler)}))
	return transport
}

func main() {
	openings := flag.Bool("openings", false, "only time how fast an opening spreads")
	flag.Parse()
	logging.Disable()
	measureOpenings()
	if *openings {
		return
	}
	for _, c := range []struct {
		name         string
		newTransport transportFactory
	}{{"fusebox, in a fleet", newFleetTransport}, {"fusebox, alone", newStandaloneTransport}, {"gobreaker, through Redis", newDistributedGobreaker}} {
		fmt.Println(c.name)
		measureOutage(c.newTransport, replicas)
		measureCallCost(c.newTransport)
	}
	fmt.Println("fusebox, in a fleet of 1,000")
	measureOutage(newFleetTransport, 1000)
}

func measureOutage(newTransport transportFactory, replicas int) {
	fleet := newDeployment(newTransport, new(host), replicas)
	defer fleet.stop()
	var wg sync.WaitGroup
	runPhase := func(name string, d time.Duration) {
		requestCount, before := fleet.host.requestCount.Load(), fleet.getRedisLoad()
		var calls, failed atomic.Int64
		var pending sync.WaitGroup
		for range generateArrivals(d) {
			calls.Add(1)
			pending.Go(func() {
				if !sendGET(fleet.transports[rand.N(replicas)]) {
					failed.Add(1)
				}
			})
		}
		requestCount, after := fleet.host.requestCount.Load()-requestCount, fleet.getRedisLoad()
		wg.Go(func() {
			pending.Wait()
			fmt.Printf("  %-13s %5d calls, %5d failed, %5d attempts; Redis: %.0f scripts/s, %.1f%% of a core\n", name, calls.Load(), failed.Load(), requestCount,
				max(after.scripts-before.scripts, 0)/d.Seconds(), 100*max(after.cpu-before.cpu, 0)/d.Seconds())
		})
	}
	runPhase("healthy", 5*time.Second)
	fleet.host.isDown.Store(true)
	runPhase("outage", outage)
	fleet.host.isDown.Store(false)
	runPhase("after it", 5*time.Second)
	wg.Wait()
	time.AfterFunc(time.Second, func() { _ = fleet.server.Process.Kill() })
	runPhase("Redis killed", 5*time.Second)
	wg.Wait()
}

func measureCallCost(newTransport transportFactory) {
	fleet := newDeployment(newTransport, &host{hasNoLatency: true}, 1)
	defer fleet.stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	defer cancel()
	req := must(http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test/", nil))
	before := fleet.getRedisLoad()
	result := testing.Benchmark(func(b *testing.B) {
		for b.Loop() {
			_ = must(fleet.transports[0].RoundTrip(req)).Body.Close()
		}
	})
	fmt.Printf("  a healthy call: %d ns; %.0f Redis commands in %d calls\n", result.NsPerOp(), fleet.getRedisLoad().commands-before.commands-1, result.N) // less our own INFO
}

// generateArrivals yields at random times, rate times a second, for d.
func generateArrivals(d time.Duration) iter.Seq[time.Duration] {
	return func(yield func(time.Duration) bool) {
		for start, at := time.Now(), time.Duration(0); at < d; at += time.Duration(rand.ExpFloat64() / rate * float64(time.Second)) {
			time.Sleep(at - time.Since(start))
			if !yield(at) {
				return
			}
		}
	}
}

func sendGET(transport http.RoundTripper) bool {
	resp, err := (&http.Client{Transport: transport, Timeout: 5 * time.Second}).Get("https://api.test/")
	return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

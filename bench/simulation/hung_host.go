package simulation

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// MeasureThroughputWithHungHost runs workers with a Client.Timeout of 60 s that alternate
// between a healthy host and one that hangs permanently, to which they send method.
// It returns their calls to the healthy host from minute 10 to minute 30, when any circuit has long been
// open, as a fraction of what they would make with the other host gone. It belongs
// in a synctest bubble.
func MeasureThroughputWithHungHost(c library.Library, workers int, method string) float64 {
	const from, to = 10 * time.Minute, 30 * time.Minute
	start := time.Now()
	client := &http.Client{Timeout: time.Minute, Transport: c.Wrap(latencies{"healthy.test": successLatency + networkDelay/2, "hung.test": sim.Forever})}
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(to, cancel)
	var wg sync.WaitGroup
	var busy atomic.Int64
	for range workers {
		wg.Go(func() {
			for ctx.Err() == nil {
				callStart := time.Now()
				if sendRequest(ctx, client, http.MethodGet, "http://healthy.test") && callStart.Sub(start) >= from {
					busy.Add(int64(time.Since(callStart)))
				}
				sendRequest(ctx, client, method, "http://hung.test")
			}
		})
	}
	wg.Wait()
	return float64(busy.Load()) / float64(time.Duration(workers)*(to-from))
}

// latencies is a base on which each host responds after its latency.
type latencies map[string]time.Duration

func (l latencies) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := sim.Sleep(req.Context(), l[req.URL.Host]); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
}

func sendRequest(ctx context.Context, client *http.Client, method, url string) bool {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return false
	}
	resp, err := client.Do(req)
	return err == nil && resp.Body.Close() == nil
}

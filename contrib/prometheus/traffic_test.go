package fuseprom_test

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
	fuseprom "github.com/fusebox/fusebox/contrib/prometheus"
	"github.com/fusebox/fusebox/internal/testutil/cluster"
)

// faultyHosts answers as the URL's name says.
type faultyHosts struct{}

func (faultyHosts) RoundTrip(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: 200, Header: http.Header{}, Body: http.NoBody}
	switch url := req.URL.String(); {
	case strings.Contains(url, "down"):
		resp.StatusCode = 503
	case strings.Contains(url, "quota"):
		resp.StatusCode = 429
		resp.Header = http.Header{"X-Ratelimit-Limit-Requests": {"10"}, "X-Ratelimit-Remaining-Requests": {"0"}, "X-Ratelimit-Reset-Requests": {"200ms"}}
	case strings.Contains(url, "slow"):
		time.Sleep(20 * time.Millisecond)
	}
	return resp, nil
}

// socketOnlyKinds are the events that a mock cannot bring about.
var socketOnlyKinds = []fusebox.EventKind{fusebox.EventConnectionRetired, fusebox.EventAddressAvoided, fusebox.EventBodyBroken, fusebox.EventResume}

// serveMetricsOfEveryFault serves the metrics of a transport that meets one fault of each
// kind, over and over until the test ends.
func serveMetricsOfEveryFault(t *testing.T) http.Handler {
	fixedBreaker := &breaker.Config{FailureThreshold: 2, ResetTimeout: time.Hour}
	collector := fuseprom.New(fuseprom.Options{})
	transport := fusebox.MustNew(fusebox.Config{
		Base: faultyHosts{}, OnEvent: collector.OnEvent,
		Policy: fusebox.Policy{Backoff: backoff.Decay{}},
		Hosts: map[string]fusebox.Policy{
			"down.test":       {Breaker: fixedBreaker},
			"routes.test":     {Breaker: fixedBreaker, Routes: map[string]fusebox.Policy{"/down/": {}, "/quota/": {MaxAttempts: 1}, "/up/": {}}},
			"down.spent.test": {Breaker: &breaker.Config{FailureThreshold: 1e6, ResetTimeout: time.Hour}, Routes: map[string]fusebox.Policy{"/": {}}},
			"down.moved.test": {Breaker: fixedBreaker, Failover: []string{"up.test"}},
			"part.test":       {MaxAttempts: 1, Breaker: &breaker.Config{Grace: fusebox.Off}},
			"slow.test":       {Hedge: &fusebox.Hedge{After: time.Millisecond}},
			"full.test":       {Limit: &fusebox.Limit{Max: 5, PerSecond: 0.001}},
		},
		Fallback: func(*http.Request, error) (*http.Response, error) { return &http.Response{StatusCode: 200}, nil },
	})
	collector.Observe(transport)
	pods := cluster.Start(t, cluster.Options{Protocol: cluster.HTTP1, Pods: 2, Latency: 50 * time.Millisecond})
	balanced := fusebox.MustNew(fusebox.Config{})
	pods.Configure(balanced.Base().(*http.Transport))
	collector.Observe(balanced)
	client := &http.Client{Transport: transport, Timeout: time.Second}
	var traffic sync.WaitGroup
	t.Cleanup(traffic.Wait)
	repeatInBackground := func(work func()) {
		traffic.Go(func() {
			for ticks := time.Tick(20 * time.Millisecond); t.Context().Err() == nil; <-ticks {
				work()
			}
		})
	}
	for _, url := range []string{
		"down.test", "routes.test/down/", "routes.test/quota/", "routes.test/up/", "down.spent.test/", "down.moved.test",
		"part.test/up", "part.test/down", "slow.test", "full.test",
	} {
		repeatInBackground(func() {
			if resp, err := client.Get("https://" + url); err == nil {
				_ = resp.Body.Close()
			}
		})
	}
	for range 4 {
		repeatInBackground(func() {
			if resp, err := (&http.Client{Transport: balanced}).Get(pods.URL); err == nil {
				_ = resp.Body.Close()
			}
		})
	}
	repeatInBackground(func() {
		for _, kind := range socketOnlyKinds {
			collector.OnEvent(fusebox.Event{Kind: kind, Host: "pods.test:443", Reason: fusebox.ReasonFailed})
		}
	})
	return handler(collector)
}

//go:build unix

package fuseredis_test

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	fuseredis "github.com/fusebox/fusebox/contrib/redis"
)

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// joinOver adds a replica with the zero Config, and returns its client.
func (w *fixture) joinOver(base baseFunc) *http.Client {
	transport, client := fusebox.MustNew(fusebox.Config{Base: base}), w.client()
	w.Cleanup(func() { _ = client.Close() })
	_, err := fuseredis.Join(w.Context(), transport, client, fuseredis.Options{Name: "shop"})
	require.NoError(w, err)
	return &http.Client{Transport: transport}
}

func isSuccessful(ctx context.Context, client *http.Client, url string) bool {
	req, err := http.NewRequestWithContext(ctx, "GET", url, nil)
	if err != nil {
		return false
	}
	resp, err := client.Do(req)
	return err == nil && resp.Body.Close() == nil && resp.StatusCode == 200
}

func TestReplicasThatLoseTheirNetworkCostTheOthersNoSlowCall(t *testing.T) {
	// A call takes longer than others are held, so a wrong opening would lose some.
	const replicas, partitionedCount, latency, gap = 10, 2, 4 * time.Second, 100 * time.Millisecond
	w := newFixture(t)
	var cut atomic.Bool
	var clients []*http.Client
	for i := range replicas {
		clients = append(clients, w.joinOver(func(*http.Request) (*http.Response, error) {
			if i < partitionedCount && cut.Load() {
				return nil, errors.New("unreachable")
			}
			time.Sleep(latency)
			return &http.Response{StatusCode: 200, Body: http.NoBody}, nil
		}))
	}
	var lost atomic.Int32
	var calls sync.WaitGroup
	for round := range 2 * (latency + time.Second) / gap {
		cut.Store(round*gap > latency+time.Second)
		for i, client := range clients {
			if i < partitionedCount {
				go isSuccessful(w.Context(), client, api) // held until the test ends
				continue
			}
			calls.Go(func() {
				if !isSuccessful(w.Context(), client, api) {
					lost.Add(1)
				}
			})
		}
		time.Sleep(gap)
	}
	calls.Wait()
	assert.Zero(t, lost.Load())
}

func TestAFleetIsNotToldOfABrokenRoute(t *testing.T) {
	w := newFixture(t)
	var attempts atomic.Int32
	base := func(req *http.Request) (*http.Response, error) {
		if req.URL.Path == "/reports" {
			attempts.Add(1)
			return &http.Response{StatusCode: 500, Body: http.NoBody}, nil
		}
		return &http.Response{StatusCode: 200, Body: http.NoBody}, nil
	}
	const replicas, rounds = 3, 100
	var calls sync.WaitGroup
	for range replicas {
		client := w.joinOver(base)
		calls.Go(func() {
			for range rounds {
				assert.True(t, isSuccessful(w.Context(), client, api+"items"))
				if resp, err := client.Post(api+"reports", "text/plain", nil); err == nil {
					_ = resp.Body.Close()
				}
				assert.NotEqual(t, "down", w.record().State)
			}
		})
	}
	calls.Wait()
	assert.Less(t, int(attempts.Load()), replicas*rounds, "the route's circuit never opened")
}

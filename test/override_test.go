package test

import (
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

func partitionByPath(req *http.Request) string { return req.URL.Path }

func TestAForcedHostWithManyPartitionsCrowdsOutNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, status(503), fusebox.Config{
			Policy: fusebox.Policy{MaxAttempts: 1, Breaker: newFixedBreaker(3, time.Hour)}, Partition: partitionByPath, MaxHosts: 100,
		})
		require.NoError(t, r.ForceOpen("crowd.test", time.Hour))
		crowd := func(from int) {
			for i := range 120 {
				require.ErrorIs(t, r.get(fmt.Sprint("https://crowd.test/", from+i)).err, fusebox.ErrCircuitOpen)
			}
		}
		crowd(0)
		for range 3 {
			assert.Equal(t, 503, r.get(api).code)
		}
		crowd(1000)
		assert.ErrorIs(t, r.get(api).err, fusebox.ErrCircuitOpen, "the other host has kept a circuit")
	})
}

func TestNoCallIsSentAfterForceOpenHasReturned(t *testing.T) {
	r := newTestClient(t, status(200), fusebox.Config{})
	done := make(chan struct{})
	var updates sync.WaitGroup
	defer updates.Wait()
	defer close(done)
	for range 2 {
		updates.Go(func() {
			for i := 0; ; i++ {
				select {
				case <-done:
					return
				default:
					assert.NoError(t, r.Update(fusebox.Policy{MaxAttempts: 1 + i%3}, nil))
				}
			}
		})
	}
	for range 500 {
		require.NoError(t, r.ForceOpen("api.test", time.Hour))
		require.ErrorIs(t, r.get(api).err, fusebox.ErrCircuitOpen)
		require.NoError(t, r.Reset("api.test"))
		require.Equal(t, ok200, r.get(api))
	}
}

func TestResetsBehindALongForceAreNotKept(t *testing.T) {
	r := newTestClient(t, status(200), fusebox.Config{})
	require.NoError(t, r.ForceOpen("other.test", time.Hour))
	heap := func() int64 {
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	const resets = 2000
	before := heap()
	for i := range resets {
		require.NoError(t, r.Reset(fmt.Sprint(strings.Repeat("a", 60), ".", strings.Repeat("b", 60), ".", i, ".test")))
	}
	assert.Less(t, heap()-before, int64(resets*50), "each name alone has more bytes")
	assert.Equal(t, []string{"other.test"}, forcedHosts(r))
}

func TestAnUpdateThatChangesNothingKeepsTheOrderOfTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		order := make(chan string, 20)
		policy := fusebox.Policy{Limit: &fusebox.Limit{Max: 1}, MaxAttempts: 1, Breaker: newFixedBreaker(1, time.Hour)}
		r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/broken" {
				return status(500)(req)
			}
			order <- req.URL.RawQuery
			return status(200).after(time.Second)(req)
		}), fusebox.Config{Policy: policy, Partition: partitionByPath})
		r.get(api + "broken")
		time.AfterFunc(500*ms, func() { assert.NoError(t, r.Update(policy, nil)) })
		assert.Zero(t, runOpenLoop(20, ms, func(i int) result { return r.get(fmt.Sprint(api, "?", i)) }))
		for i := range 20 {
			require.Equal(t, strconv.Itoa(i), <-order)
		}
	})
}

func forcedHosts(r *testClient) (hosts []string) {
	for _, host := range r.Status() {
		if !host.ForcedUntil.IsZero() && host.State == breaker.Open {
			hosts = append(hosts, host.Host)
		}
	}
	return hosts
}

func TestStatusListsExactlyTheForcesThatStand(t *testing.T) {
	t.Run("a reset of one host leaves a wider force", func(t *testing.T) {
		r := newTestClient(t, status(200), fusebox.Config{})
		require.NoError(t, r.ForceOpen("*.cdn.test", time.Hour))
		r.get("https://a.cdn.test/")
		require.NoError(t, r.Reset("a.cdn.test"))
		assert.Equal(t, []string{"*.cdn.test"}, forcedHosts(r))
		assert.Equal(t, ok200, r.get("https://a.cdn.test/"))
		assert.ErrorIs(t, r.get("https://b.cdn.test/").err, fusebox.ErrCircuitOpen)
	})
	t.Run("a wider reset ends a force", func(t *testing.T) {
		r := newTestClient(t, status(200), fusebox.Config{})
		require.NoError(t, r.ForceOpen("a.example.test", time.Hour))
		require.NoError(t, r.Reset("*.example.test"))
		assert.Empty(t, forcedHosts(r))
		assert.Equal(t, ok200, r.get("https://a.example.test/"))
	})
}

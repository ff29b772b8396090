package test

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

func newLimitPolicy(limit fusebox.Limit) fusebox.Policy {
	return fusebox.Policy{Limit: &limit, Backoff: fastBackoff}
}

func TestCallsOverTheLimitWaitOldestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		order := make(chan string, 10)
		r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
			order <- req.URL.Path[1:]
			return status(200).after(time.Second)(req)
		}), fusebox.Config{
			Policy:    newLimitPolicy(fusebox.Limit{Max: 2}),
			Partition: func(req *http.Request) string { return req.URL.Path }, // they share the limit
		})
		assert.Zero(t, runOpenLoop(10, ms, func(i int) result { return r.get(api + strconv.Itoa(i)) }))
		for i := range 10 {
			assert.Equal(t, strconv.Itoa(i), <-order)
		}
		assert.Equal(t, 5001*ms, r.elapsed())
	})
}

func TestErrOverloadedSendsNothingAndCountsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, hang, newLimitPolicy(fusebox.Limit{Max: 1, Queue: 1}))
		go r.do(r.request("POST", api, nil))
		synctest.Wait()

		body := &closeCountingBody{Reader: strings.NewReader("x")}
		assert.ErrorIs(t, r.doWithTimeout(4*time.Second, r.request("POST", api, body)).err, fusebox.ErrOverloaded)
		assert.Equal(t, 3*time.Second, r.elapsed())
		assert.EqualValues(t, 1, body.closes.Load())
		assert.ErrorIs(t, r.doWithCancelAfter(time.Second, r.request("GET", api, nil)).err, context.Canceled)

		go r.get(api)
		synctest.Wait()
		assert.ErrorContains(t, r.get(api).err, "too many calls in flight for api.test:443")
		assert.Equal(t, 4*time.Second, r.elapsed(), "a full queue rejects at once")
		host := r.host()
		assert.Equal(t, [4]int{1, 1, 1, 0}, [4]int{host.InFlight, host.Queued, host.Limit, int(host.Failures)})
		assert.Len(t, r.sent(), 1)
	})
}

func TestASlotIsHeldUntilTheBodyEndsOnEveryPath(t *testing.T) {
	for name, end := range map[string]func(body io.ReadCloser, cancel func()){
		"read":     func(body io.ReadCloser, _ func()) { _, _ = io.ReadAll(body) },
		"closed":   func(body io.ReadCloser, _ func()) { _ = body.Close() },
		"canceled": func(_ io.ReadCloser, cancel func()) { cancel() },
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			panics := func(*http.Request) (*http.Response, error) { panic("base") }
			r := newClientWithPolicy(t, respondInSequence(panics, status(503), failure(errReset), status(200)), newLimitPolicy(fusebox.Limit{Max: 1}))
			assert.Panics(t, func() { r.get(api) })
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			resp, err := r.client.Do(r.request("GET", api, nil).WithContext(ctx))
			require.NoError(t, err)
			assert.Equal(t, 1, r.host().InFlight)
			end(resp.Body, cancel)
			synctest.Wait()
			assert.Zero(t, r.host().InFlight)
		})
	}
}

func TestQueuedCallsAreNotSentToAHostThatOpenedMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(500).after(time.Second), fusebox.Policy{Limit: &fusebox.Limit{Max: 1}, Breaker: newFixedBreaker(1, time.Hour)})
		runOpenLoop(20, 0, func(int) result { return r.get(api) })
		assert.Len(t, r.sent(), 1)
		assert.Zero(t, r.host().InFlight)
	})
}

func TestControlsApplyToQueuedCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(hang, status(200)), newLimitPolicy(fusebox.Limit{Max: 1}))
		go r.do(r.request("POST", api, nil))
		synctest.Wait()
		time.AfterFunc(time.Second, func() { assert.NoError(t, r.ForceOpen("api.test", time.Second)) })
		assert.ErrorIs(t, r.get(api).err, fusebox.ErrCircuitOpen)
		time.Sleep(time.Second)
		time.AfterFunc(time.Second, func() { assert.NoError(t, r.Update(fusebox.Policy{}, nil)) })
		assert.Equal(t, ok200, r.get(api))
		assert.Equal(t, 3*time.Second, r.elapsed())
	})
}

func TestEvictionDoesNotRemoveALimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, respondByHost(map[string]responder{"api.test": hang, "": status(200)}), fusebox.Config{
			MaxHosts: 2, Policy: newLimitPolicy(fusebox.Limit{Max: 1}), Partition: func(*http.Request) string { return "tenant" },
		})
		go r.get(api)
		synctest.Wait()
		for i := range 10 {
			r.get("https://host" + strconv.Itoa(i))
		}
		assert.ErrorIs(t, r.doWithTimeout(time.Second, r.request("GET", api, nil)).err, fusebox.ErrOverloaded)
	})
}

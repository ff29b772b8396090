package test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

// These are the waits and outcomes that a reader should be able to predict from docs/defaults.md.
func TestTheDocumentedWaits(t *testing.T) {
	const s = time.Second
	throttled := status(429, "Retry-After", "30")
	for name, c := range map[string]struct {
		host   responder
		length time.Duration // of the fault; zero is endless
		policy fusebox.Policy
		method string
		// load runs in the background, and the call starts delay into the fault.
		load            func(r *testClient)
		delay, deadline time.Duration

		minDuration, maxDuration time.Duration
		code                     int
		err                      error
	}{
		"a GET that gets 503":         {host: status(503), minDuration: 975 * ms, maxDuration: 1950 * ms, code: 503},
		"a POST that gets 503":        {host: status(503), method: "POST", code: 503},
		"a POST during a restart":     {host: closedPort, length: 8 * s, method: "POST", minDuration: 8 * s, maxDuration: 10 * s, code: 200},
		"a long Retry-After":          {host: throttled, length: 30 * s, code: 429},
		"the same with a deadline":    {host: throttled, length: 30 * s, deadline: 2 * time.Minute, minDuration: 30 * s, maxDuration: 31 * s, code: 200},
		"NoWait":                      {host: status(503), policy: fusebox.Policy{MaxWait: fusebox.NoWait}, code: 503},
		"a hang under AttemptTimeout": {host: hang, policy: fusebox.Policy{AttemptTimeout: s}, minDuration: 4975 * ms, maxDuration: 5950 * ms, err: context.DeadlineExceeded},
		"a fixed breaker":             {host: status(500), policy: fusebox.Policy{Breaker: newFixedBreaker(2, time.Minute)}, load: func(r *testClient) { r.get(api) }, delay: s, err: fusebox.ErrCircuitOpen},
		"a worker in an outage": {
			host: status(503), length: 5 * s, load: func(r *testClient) { runWorkers(8, 100, func() result { return r.get(api) }) },
			delay: 4 * s, minDuration: s, maxDuration: 11 * s, code: 200,
		},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			host := c.host
			if c.length > 0 {
				host = host.until(20*ms+c.length, healthy)
			}
			r := newClientWithPolicy(t, respondInSequence(healthy, host), c.policy)
			require.Equal(t, ok200, r.get(api))
			var load sync.WaitGroup
			defer load.Wait()
			if c.load != nil {
				load.Go(func() { c.load(r) })
			}
			time.Sleep(c.delay)
			got, duration := measureCall(func() result {
				req := r.request(c.method, api, nil)
				if c.deadline > 0 {
					return r.doWithTimeout(c.deadline, req)
				}
				return r.do(req)
			})
			assert.Equal(t, c.code, got.code)
			assert.ErrorIs(t, got.err, c.err)
			assert.GreaterOrEqual(t, duration, c.minDuration)
			assert.LessOrEqual(t, duration, c.maxDuration)
		})
	}
}

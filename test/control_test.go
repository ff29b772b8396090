package test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

func TestStatusDescribesACircuit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(200), status(500), failure(errReset)), fusebox.Policy{Backoff: second, Breaker: newFixedBreaker(2, time.Minute)})
		for range 3 {
			r.get(api)
		}
		got := r.host()
		assert.Equal(t, fusebox.HostStatus{
			Host: "api.test:443", State: breaker.Open, Since: time.Now(), NextProbe: time.Now().Add(time.Minute),
			Successes: 1, Failures: 2, Retries: 1, Rejections: 1, LastFailure: fusebox.ReasonNetwork, Budget: 29, Policy: got.Policy,
			LastError: "connection reset", LastSuccessAt: r.start, LastFailureAt: time.Now(), FailingSince: r.start,
		}, got)
	})
}

func TestForceOpenRejectsAtOnceUntilItEnds(t *testing.T) {
	for _, typed := range []string{"api.test", " API.test:443 ", "https://api.test/", "*.test"} {
		for _, seen := range []bool{false, true} {
			runWithFakeClock(t, typed, func(t *testing.T) {
				r := newTestClient(t, status(200), fusebox.Config{Partition: func(req *http.Request) string { return req.URL.Path }})
				if seen {
					r.get(api)
				}
				require.NoError(t, r.ForceOpen(typed, time.Minute))
				assert.Equal(t, breaker.Open, r.host().State)
				assert.Equal(t, r.start.Add(time.Minute), r.host().ForcedUntil)

				time.Sleep(time.Second)
				for _, url := range []string{api, api + "other"} {
					var open *fusebox.OpenError
					require.ErrorAs(t, r.get(url).err, &open)
					assert.Equal(t, r.start.Add(time.Minute), open.RetryAt)
					assert.ErrorContains(t, open, "by an operator's order")
				}
				assert.Equal(t, time.Second, r.elapsed(), "not held")
				assert.Equal(t, ok200, r.get("https://other.example"))

				time.Sleep(59 * time.Second)
				assert.Equal(t, breaker.Closed, r.host().State)
				assert.Equal(t, ok200, r.get(api))
				assert.Equal(t, ok200, r.get(api+"new"))
			})
		}
	}
}

func TestForceClosedAndReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(500), fusebox.Policy{MaxAttempts: 1, Breaker: newFixedBreaker(2, time.Hour)})
		passes := func() (n int) {
			for ; n < 50 && r.get(api).code == 500; n++ {
				time.Sleep(time.Second)
			}
			return n
		}
		assert.Equal(t, 2, passes())
		require.NoError(t, r.ForceClosed("api.test", 10*time.Second))
		assert.Equal(t, 12, passes())
		require.NoError(t, r.Reset("api.test"))
		r.get(api)
		require.NoError(t, r.Reset("api.test"))
		assert.Equal(t, 2, passes(), "Reset forgets the streak")
	})
}

func TestTheLatestOrderOnAHostHolds(t *testing.T) {
	r := newTestClient(t, status(200), fusebox.Config{})
	require.NoError(t, r.ForceOpen("*.test", time.Hour))
	require.NoError(t, r.Reset("api.test"))
	assert.Equal(t, ok200, r.get(api))
	assert.ErrorIs(t, r.get("https://b.test").err, fusebox.ErrCircuitOpen)
	require.NoError(t, r.Update(fusebox.Policy{MaxAttempts: 2}, nil))
	assert.ErrorIs(t, r.get("https://b.test").err, fusebox.ErrCircuitOpen)
	require.NoError(t, r.Reset("*.test"))
	assert.Equal(t, ok200, r.get("https://b.test"))
	assert.Equal(t, ok200, r.get("https://c.test"))
}

func TestWrongControlsChangeNothing(t *testing.T) {
	r := newTestClient(t, status(200), fusebox.Config{})
	r.get(api)
	assert.ErrorContains(t, r.ForceOpen("api.test/v1", time.Hour), "path")
	assert.ErrorContains(t, r.ForceOpen("api.test", 0), "duration is 0s")
	assert.ErrorContains(t, r.ForceClosed("api.test:x", time.Hour), "port")
	assert.ErrorContains(t, r.Reset(""), "not a valid name")
	assert.ErrorContains(t, r.Update(fusebox.Policy{MaxAttempts: 2}, map[string]fusebox.Policy{"b.test": {MaxAttempts: -2}}),
		`Hosts["b.test"].MaxAttempts is -2`)
	assert.Len(t, r.Status(), 1)
	assert.Equal(t, 4, r.host().Policy.MaxAttempts)
	assert.Empty(t, r.eventsOf(fusebox.EventTransition))
}

func TestUpdateKeepsEachCircuitsState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(500), fusebox.Policy{MaxAttempts: 1, Breaker: newFixedBreaker(5, time.Hour)})
		r.get(api)
		update := func(threshold int, reset time.Duration) {
			require.NoError(t, r.Update(fusebox.Policy{MaxAttempts: 1}, map[string]fusebox.Policy{"api.test": {Breaker: newFixedBreaker(threshold, reset)}}))
		}
		update(2, time.Hour)
		r.get(api)
		assert.Equal(t, breaker.Open, r.host().State, "the streak went on")
		update(2, time.Second)
		assert.ErrorIs(t, r.get(api).err, fusebox.ErrCircuitOpen)
		time.Sleep(time.Second)
		assert.Equal(t, 500, r.get(api).code, "the shorter wait applies")
	})
}

func TestShadowCircuitsMoveButNeverRejectHoldOrCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(500).until(time.Second, status(200).after(5*time.Second)), fusebox.Policy{Mode: fusebox.Shadow, MaxAttempts: 1})
		for range 20 {
			assert.Equal(t, 500, r.get(api).code)
		}
		assert.Zero(t, r.elapsed())
		assert.Equal(t, breaker.Open, r.host().State)
		assert.True(t, r.eventsOf(fusebox.EventRejection)[14].Shadow)
		time.Sleep(time.Second)
		assert.Equal(t, ok200, r.get(api))
		assert.Equal(t, breaker.Closed, r.host().State)

		require.NoError(t, r.ForceOpen("api.test", time.Hour))
		assert.Equal(t, ok200, r.get(api))
		require.NoError(t, r.Update(fusebox.Policy{}, nil))
		assert.ErrorIs(t, r.get(api).err, fusebox.ErrCircuitOpen)
	})
}

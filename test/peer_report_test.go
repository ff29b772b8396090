package test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

func down(age, quiet time.Duration) fusebox.PeerReport {
	return fusebox.PeerReport{Host: "api.test:443", Down: true, Age: age, ProbePause: quiet}
}

var back = fusebox.PeerReport{Host: "api.test:443"}

func TestAPeerReportOpensACircuitAndRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, status(200), fusebox.Config{})
		assert.Equal(t, breaker.Open, r.ApplyPeerReport(down(time.Minute, time.Second)).State)
		for range 100 {
			assert.ErrorIs(t, r.get(api).err, fusebox.ErrCircuitOpen)
		}
		assert.Zero(t, r.elapsed(), "an old outage has no grace")
		time.Sleep(time.Second)
		assert.Equal(t, ok200, r.get(api))
	})
}

func TestOwnKnowledgeOutweighsAPeerReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(200), status(500)), fusebox.Policy{MaxAttempts: 1})
		r.get(api)
		time.Sleep(100 * ms)
		assert.Equal(t, breaker.Closed, r.ApplyPeerReport(down(0, time.Hour)).State, "a fresh success")
		r.get(api)
		assert.Equal(t, breaker.Closed, r.ApplyPeerReport(down(time.Second, time.Hour)).State, "a success since the finding")
		assert.Equal(t, breaker.Open, r.ApplyPeerReport(down(0, time.Hour)).State, "neither, after a failure")
		assert.Equal(t, breaker.Closed, r.ApplyPeerReport(back).State)

		for range 5 {
			r.get(api)
		}
		assert.Equal(t, breaker.Open, r.ApplyPeerReport(back).State, "its own failures")
		assert.Equal(t, time.Now(), r.host().NextProbe)

		assert.NoError(t, r.ForceClosed("api.test", time.Hour))
		assert.Equal(t, breaker.Closed, r.ApplyPeerReport(down(0, time.Hour)).State, "a force")
	})
}

//go:build unix

package fuseredis_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

// store writes a record whose times are the given offsets from now.
func (w *fixture) store(field, state string, at, until, keep time.Duration) {
	in := func(d time.Duration) int64 { return time.Now().Add(d).UnixMilli() }
	value := fmt.Sprintf(`{"v":1,"state":%q,"at":%d,"until":%d,"keep":%d}`, state, in(at), in(until), in(keep))
	require.NoError(w, w.redis.HSet(w.Context(), records, field, value).Err())
}

func TestAReplicaWithFewCallsGetsToProbe(t *testing.T) {
	w := newFixture(t)
	all := w.join(3)
	w.down.Store(true)
	openCircuit(api, all[:2]...)
	w.waitForState(true, all...)
	w.down.Store(false)

	require.True(t, all[2].rejects(api))
	w.waitUntil("it holds the lease", func() bool { return w.record().Holder != "" })
	its := w.record().Holder
	all[0].isPartitioned.Store(true)
	keepCalling(all[0])
	w.waitUntil("another has had the lease since", func() bool { return w.record().Holder != its })
	<-time.After(300 * time.Millisecond) // for it to sync
	assert.NoError(t, all[2].get(api))
}

func TestReplicasThatMayNotProbeYetDoNotAccumulateProbes(t *testing.T) {
	const wait = 5 * time.Second
	w := newFixture(t)
	all := w.join(4)
	for _, r := range all {
		require.NoError(t, r.Update(fusebox.Policy{MaxAttempts: 1, Breaker: &breaker.Config{FailureThreshold: 3, ResetTimeout: wait}}, nil))
	}
	w.down.Store(true)
	openCircuit(api, all...)
	w.waitUntil("the fleet agrees", func() bool { return w.record().State == "down" })
	before := sent(all)
	for _, r := range all {
		r.hangs.Store(true) // so that the first to probe keeps the lease
	}
	keepCalling(all...)
	w.waitUntil("one probes", func() bool { return sent(all) > before })
	<-time.After(100 * time.Millisecond)
	assert.LessOrEqual(t, sent(all)-before, int32(2))
}

func TestAStraySuccessDoesNotEndTheSharing(t *testing.T) {
	w := newFixture(t)
	all := w.join(3)
	w.down.Store(true)
	openCircuit(api, all...)
	w.waitUntil("the fleet agrees", func() bool { return w.record().State == "down" })
	<-time.After(300 * time.Millisecond) // for all to sync
	w.store(circuit, "up", 0, 0, time.Minute)
	<-time.After(time.Second)
	keepCalling(all...)
	w.waitUntil("it agrees again", func() bool { return w.record().State == "down" })
}

func TestAClockThatIsSetBackLeavesNothingStuck(t *testing.T) {
	w := newFixture(t)
	w.store(circuit, "down", time.Hour, time.Hour, time.Hour+30*time.Second)
	r := w.join(1)[0]
	w.waitForState(true, r)
	keepCalling(r)
	w.waitForState(false, r)
}

func TestARestartedReplicaHasOneVote(t *testing.T) {
	w := newFixture(t)
	for set, lifetime := range map[string]time.Duration{members: 10 * time.Second, votes: 15 * time.Second} {
		ends := time.Now().Add(lifetime - 4*time.Second).UnixMilli()
		require.NoError(t, w.redis.ZAdd(t.Context(), set, redis.Z{Member: "its old name", Score: float64(ends)}).Err())
	}
	w.down.Store(true)
	openCircuit(api, w.join(1)...)
	w.waitUntil("it has voted", func() bool { return w.redis.ZCard(t.Context(), votes).Val() == 2 })
	assert.Empty(t, w.record().State)
}

func TestAFlushDoesNotShrinkTheQuorum(t *testing.T) {
	w := newFixture(t)
	for i := range 50 {
		require.NoError(t, w.redis.ZAdd(t.Context(), members, redis.Z{Member: i, Score: float64(time.Now().Add(time.Minute).UnixMilli())}).Err())
	}
	all := w.join(2)
	w.waitUntil("they have joined", func() bool { return w.redis.ZCard(t.Context(), members).Val() == 52 })
	require.NoError(t, w.redis.FlushAll(t.Context()).Err())
	w.down.Store(true)
	openCircuit(api, all...)
	w.waitUntil("they have voted", func() bool { return w.redis.ZCard(t.Context(), votes).Val() == 2 })
	assert.Empty(t, w.record().State)
}

// Or a replica that was cut off would bring the first one back.
func TestAnOverrideIsKeptAsLongAsTheOneThatItReplaces(t *testing.T) {
	w := newFixture(t)
	fleet := w.join(1)[0].fleet
	require.NoError(t, errors.Join(fleet.ForceOpen("api.test", time.Hour), fleet.Reset("api.test"), fleet.Reset("api.test")))
	var stored struct{ Keep int64 }
	require.NoError(t, json.Unmarshal([]byte(w.redis.HGet(t.Context(), records, "order api.test").Val()), &stored))
	assert.WithinDuration(t, time.Now().Add(time.Hour), time.UnixMilli(stored.Keep), time.Minute)
}

func TestMalformedRecordsAffectNoOverride(t *testing.T) {
	w := newFixture(t)
	w.store("order a%2Fb", "open", 0, time.Hour, time.Hour)
	w.store("order state.test", "melted", 0, time.Hour, time.Hour)
	require.NoError(t, w.redis.HSet(t.Context(), records,
		"order huge.test", `{"v":1,"state":"open","at":1e18,"until":1e300,"keep":4102444800000}`,
		"order case.test", `{"v":1,"state":"open","at":1,"until":4102444800000,"Keep":4102444800000}`,
		circuit, `{"v":1,"state":"down","at":1,"keep":4102444800000}`,
	).Err())
	all := w.join(2)
	r := all[0]
	w.waitUntil("it has synced", func() bool { return r.countLogged("skipped a record") == 5 })
	assert.Empty(t, r.Status())

	forceOpen := func(host string) {
		require.NoError(t, all[1].fleet.ForceOpen(host, time.Hour))
		w.waitUntil(host, func() bool { return r.rejects("https://" + host + "/") })
	}
	forceOpen("first.test")
	require.NoError(t, r.Reset("first.test"))
	forceOpen("second.test")
	assert.False(t, r.rejects("https://first.test/"), "an override is applied once")
}

//go:build unix

package fuseredis_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	fuseredis "github.com/fusebox/fusebox/contrib/redis"
	"github.com/fusebox/fusebox/contrib/redis/internal/server"
	"github.com/fusebox/fusebox/statuspage"
)

func (w *fixture) requireSharedOutage() {
	all := w.join(3)
	w.down.Store(true)
	openCircuit(api, all[:2]...)
	w.waitForState(true, all...)
	all = append(all, w.join(1)...)
	w.waitForState(true, all...)
	assert.Zero(w, sent(all[2:]))

	w.down.Store(false)
	keepCalling(all[:2]...)
	w.waitForState(false, all...)
	assert.Zero(w, sent(all[2:]))
}

func TestAnOutageReachesEveryReplicaAndSoDoesItsEnd(t *testing.T) {
	w := newFixture(t)
	w.requireSharedOutage()
	keys := w.redis.Keys(t.Context(), "*").Val()
	assert.Contains(t, keys, records)
	for _, key := range keys {
		assert.NotEqual(t, time.Duration(-1), w.redis.PTTL(t.Context(), key).Val(), "%s never expires", key)
	}
}

// addUser runs the ACL line of the manual.
func addUser(t *testing.T, admin *redis.Client) {
	manual, err := os.ReadFile("../../docs/fleet.md")
	require.NoError(t, err)
	var line []any
	for _, word := range strings.Fields(regexp.MustCompile(`(?m)^ACL SETUSER .*`).FindString(string(manual))) {
		line = append(line, word)
	}
	require.NoError(t, admin.Do(t.Context(), line...).Err())
}

// assertNothingDenied also sees what a replica gets by without, such as PUBLISH.
func assertNothingDenied(t *testing.T, admin *redis.Client) {
	denied, err := admin.ACLLog(t.Context(), 100).Result()
	require.NoError(t, err)
	for _, entry := range denied {
		// go-redis tells the server its own name and version, if it may.
		assert.True(t, strings.HasPrefix(entry.Object, "client|"), "%s was denied", entry.Object)
	}
}

func TestTheManualsACLIsEnough(t *testing.T) {
	w := newFixture(t)
	addUser(t, w.redis)
	w.client = func() redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: w.Addr, Username: "fusebox", Password: "PASSWORD", DB: 1})
	}
	w.requireSharedOutage()
	require.NoError(t, w.join(1)[0].fleet.ForceOpen("pay.test", time.Hour))
	assertNothingDenied(t, w.redis)

	allowed := w.redis.Do(t.Context(), "ACL", "LIST").String()
	script, err := os.ReadFile("sync.lua")
	require.NoError(t, err)
	for _, call := range regexp.MustCompile(`redis\.p?call\('(\w+)'`).FindAllSubmatch(script, -1) {
		assert.Regexp(t, `\+`+strings.ToLower(string(call[1]))+`\b`, allowed, "also on the paths that this test did not take")
	}
}

func TestOnACluster(t *testing.T) {
	t.Parallel()
	var addrs []string
	var nodes []*redis.Client
	var bus string
	for i := range 3 {
		port, err := server.FreePort()
		require.NoError(t, err)
		s := startServer(t, "--cluster-enabled", "yes", "--cluster-port", port)
		node := redis.NewClient(&redis.Options{Addr: s.Addr})
		t.Cleanup(func() { _ = node.Close() })
		addUser(t, node)
		require.NoError(t, node.ClusterAddSlotsRange(t.Context(), i*16384/3, (i+1)*16384/3-1).Err())
		if addrs, nodes = append(addrs, s.Addr), append(nodes, node); i == 0 {
			bus = port
		} else {
			require.NoError(t, node.Do(t.Context(), "CLUSTER", "MEET", "127.0.0.1", strings.Split(addrs[0], ":")[1], bus).Err())
		}
	}
	w := &fixture{T: t, client: func() redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs, Username: "fusebox", Password: "PASSWORD"})
	}}
	for _, node := range nodes {
		w.waitUntil("the cluster is up", func() bool { return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	}
	w.requireSharedOutage()
	for _, node := range nodes {
		assertNothingDenied(t, node)
	}
}

func TestOneBrokenReplicaOpensNothingForTheOthers(t *testing.T) {
	w := newFixture(t)
	all := w.join(3)
	all[0].isPartitioned.Store(true)
	keepCalling(all[0])
	w.waitUntil("it has probed for a while", func() bool { return all[0].sent.Load() > 12 })
	assert.EqualValues(t, 1, w.redis.ZCard(t.Context(), votes).Val())
	assert.Empty(t, all[1].Status())
}

func TestOwnSuccessesOutweighAQuorumWhichThenLosesItsVote(t *testing.T) {
	w := newFixture(t)
	all := w.join(4)
	broken, healthy, idle := all[:2], all[2], all[3]
	require.NoError(t, healthy.get(api))
	keepCalling(healthy)
	for _, r := range broken {
		r.isPartitioned.Store(true)
	}
	keepCalling(broken...)
	w.waitUntil("the outage record is cleared", func() bool { return w.record().State == "up" })
	before := sent(broken)
	w.waitUntil("they go on failing", func() bool { return sent(broken) > before+20 })
	assert.Zero(t, healthy.peerOpenCount.Load())
	assert.LessOrEqual(t, idle.peerOpenCount.Load(), int32(1))
	assert.NoError(t, idle.get(api))
}

func TestOneReplicaProbesAtATime(t *testing.T) {
	w := newFixture(t)
	all := w.join(12)
	w.down.Store(true)
	keepCalling(all...)
	w.waitForState(true, all...)
	w.waitUntil("the fleet agrees", func() bool { return w.record().State == "down" })
	<-time.After(500 * time.Millisecond)
	before, began := sent(all), time.Now()
	<-time.After(2 * time.Second)
	probes := float64(sent(all)-before) / time.Since(began).Seconds()
	assert.Positive(t, probes)
	assert.Less(t, probes, 20.0, "a second; alone, each of the 12 would send 2 or more")
}

func TestAnotherTakesOverFromAProberThatDiesOrHangs(t *testing.T) {
	w := newFixture(t)
	all := w.join(3)
	w.down.Store(true)
	for _, r := range all[:2] {
		r.timesOut.Store(true) // after quick failures, a silent probe would be a sign of health
	}
	openCircuit(api, all...)
	w.waitUntil("the fleet agrees", func() bool { return w.record().State == "down" })
	for _, r := range all[:2] {
		r.hangs.Store(true)
	}
	keepCalling(all[0])
	w.waitUntil("it holds the lease", func() bool { return w.record().Holder != "" })
	all[0].leave()
	w.down.Store(false)
	keepCalling(all[1:]...)
	w.waitForState(false, all[2])
}

func TestOverridesReachTheFleetAndOutliveAFlush(t *testing.T) {
	w := newFixture(t)
	all := w.join(2)
	rejects := func(r *replica, url string, expected bool) {
		t.Helper()
		w.waitUntil(url, func() bool { return r.rejects(url) == expected })
	}
	assert.ErrorContains(t, all[0].fleet.ForceOpen("api.test/v1", time.Hour), "path")
	assert.ErrorContains(t, all[0].fleet.ForceOpen("api.test", 1e4*time.Hour), "at most a year")
	assert.Zero(t, w.redis.Exists(t.Context(), records).Val())

	require.NoError(t, all[0].fleet.ForceOpen(" *.Test", time.Hour))
	rejects(all[1], api, true)
	require.NoError(t, all[1].fleet.Reset("api.test"))
	require.NoError(t, all[1].fleet.ForceClosed("pay.test", time.Hour))
	rejects(all[0], api, false)
	rejects(all[0], "https://pay.test/", false)

	require.NoError(t, w.redis.FlushAll(t.Context()).Err())
	w.waitUntil("the overrides are restored", func() bool { return w.redis.HLen(t.Context(), records).Val() == 3 })
	late := w.join(1)[0]
	rejects(late, "https://other.test/", true)
	rejects(late, api, false)
}

func TestReplicasCarryOnAloneAndCatchUp(t *testing.T) {
	for name, fault := range map[string][2]func(*fixture) error{
		"killed": {func(w *fixture) error { w.Kill(); return nil }, func(w *fixture) error { return w.Restart() }},
		"frozen": {
			func(w *fixture) error { return w.Process.Signal(syscall.SIGSTOP) },
			func(w *fixture) error { return w.Process.Signal(syscall.SIGCONT) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newFixture(t)
			all := w.join(3)
			w.down.Store(true)
			openCircuit(api, all[:2]...)
			w.waitForState(true, all...)

			require.NoError(t, fault[0](w))
			w.down.Store(false)
			for _, r := range all {
				w.waitUntil("it probes by itself", func() bool { return r.get(api) == nil })
				w.waitUntil("it logs the failure", func() bool { return r.countLogged("carries on alone") > 0 })
				for range 100 {
					require.NoError(t, r.get(api))
				}
			}
			assert.ErrorContains(t, all[0].fleet.ForceClosed("other.test", time.Minute), "may not have reached the others")

			require.NoError(t, fault[1](w))
			for _, r := range all {
				w.waitUntil("it is back", func() bool { return r.countLogged("Redis is back") == 1 })
				assert.Equal(t, 1, r.countLogged("carries on alone"))
			}
			w.down.Store(true)
			openCircuit("https://a.test/", all[:2]...)
			w.waitForState(true, all...)
		})
	}
}

func TestReportsArriveWithoutPubSub(t *testing.T) {
	newFixture(t, "--rename-command", "SUBSCRIBE", "", "--rename-command", "PUBLISH", "").requireSharedOutage()
}

func TestTheOutageOfARouteIsSharedAndIsNotTheHosts(t *testing.T) {
	w := newFixture(t)
	all := w.join(3)
	var watched atomic.Int32
	for _, r := range all {
		policy := fusebox.Policy{MaxAttempts: 1, Breaker: &breaker.Config{FailureThreshold: 3, Grace: fusebox.Off}, Routes: map[string]fusebox.Policy{"GET /{$}": {}}}
		require.NoError(t, r.Update(policy, nil))
		r.Watch(func(fusebox.Event) { watched.Add(1) })
	}
	open := func() (routes []string) {
		for _, s := range all[2].Status() {
			if s.State != breaker.Closed {
				routes = append(routes, s.Route)
			}
		}
		return routes
	}
	w.down.Store(true)
	openCircuit(api, all[:2]...)
	w.waitUntil("it opens", func() bool { return open() != nil })
	assert.Equal(t, []string{"GET /{$}"}, open())
	assert.Equal(t, []string{circuit + " GET+%2F%7B%24%7D"}, w.redis.HKeys(t.Context(), records).Val())

	w.down.Store(false)
	keepCalling(all[:2]...)
	w.waitUntil("it closes", func() bool { return open() == nil })
	assert.Zero(t, all[2].sent.Load())
	assert.Zero(t, watched.Load(), "the first release of this package knows no routes, and uses Watch")
}

func TestAnExpiredOverrideIsNotReportedAsARecovery(t *testing.T) {
	w := newFixture(t)
	all := w.join(3)
	w.down.Store(true)
	openCircuit(api, all[:2]...)
	w.waitForState(true, all...)
	require.NoError(t, all[2].ForceOpen("api.test", 50*time.Millisecond))
	w.waitUntil("the peer report reopens it", func() bool { return all[2].peerOpenCount.Load() == 2 })
	assert.Equal(t, "down", w.record().State)
}

func TestNamesStayData(t *testing.T) {
	w := newFixture(t)
	all := w.join(3)
	w.down.Store(true)
	openCircuit(api+"%7D%20%22%5D%0A%FF*", all[:2]...)
	w.waitForState(true, all[2])
	assert.Equal(t, "} \"]\n\xff*", all[2].Status()[0].Partition)
}

func TestFormat1IsReadAndWhatIsNotKnownIsSkipped(t *testing.T) {
	w := newFixture(t)
	sample, err := os.ReadFile("testdata/format1.json")
	require.NoError(t, err)
	var stored map[string]string
	require.NoError(t, json.Unmarshal(sample, &stored))
	const later = `{"v":2,"state":{"new":true},"keep":1}`
	stored["circuit later.test%3A443 "], stored["circuit junk.test%3A443 "], stored["junk"] = later, "{", "[1]"
	stored["order a%2Fb"] = stored["order pay.test%3A443"]
	require.NoError(t, w.redis.HSet(t.Context(), records, stored).Err())

	all := w.join(2)
	r := all[0]
	w.waitUntil("it has synced", func() bool { return r.countLogged("skipped a record") == 4 })
	states := map[string]breaker.State{}
	for _, s := range r.Status() {
		states[s.Host+s.Partition] = s.State
	}
	assert.Equal(t, breaker.Open, states["api.test:443"])
	assert.Equal(t, breaker.Open, states["shop.test:443eu {west}"])
	for url, open := range map[string]bool{
		"https://us.cdn.test/": true,
		"https://shop.test/":   false, "https://back.test/": false, "https://eu.cdn.test/": false, "https://later.test/": false,
	} {
		assert.Equal(t, open, r.rejects(url), url)
	}
	w.down.Store(true)
	openCircuit("https://pay.test/", r, r)
	assert.NotErrorIs(t, r.get("https://pay.test/"), fusebox.ErrCircuitOpen)

	openCircuit("https://later.test/", all...)
	openCircuit("https://junk.test/", all...)
	w.waitUntil("a malformed record is replaced", func() bool { return w.redis.HGet(t.Context(), records, "circuit junk.test%3A443 ").Val() != "{" })
	assert.Equal(t, later, w.redis.HGet(t.Context(), records, "circuit later.test%3A443 ").Val())
	assert.Equal(t, 4, r.countLogged("skipped a record"))
	assert.Equal(t, 1, r.countLogged("later format"))
}

func TestLeavingEndsTheSubscription(t *testing.T) {
	w := newFixture(t)
	const channel = "fusebox:{shop}:changes"
	r := w.join(1)[0]
	w.waitUntil("it listens", func() bool { return w.redis.PubSubNumSub(t.Context(), channel).Val()[channel] == 1 })
	r.leave()
	w.waitUntil("it has left", func() bool { return w.redis.PubSubNumSub(t.Context(), channel).Val()[channel] == 0 })
	assert.NoError(t, r.get(api))

	for expected, options := range map[string]fuseredis.Options{"Name is empty": {Name: " "}, "Quorum is -1": {Name: "x", Quorum: -1}} {
		_, err := fuseredis.Join(t.Context(), r.Transport, w.redis, options)
		assert.ErrorContains(t, err, expected)
	}
	ring := redis.NewRing(&redis.RingOptions{})
	t.Cleanup(func() { _ = ring.Close() })
	_, err := fuseredis.Join(t.Context(), r.Transport, ring, fuseredis.Options{Name: "x"})
	assert.ErrorContains(t, err, "Ring")
}

func TestThroughSentinelAndAFailover(t *testing.T) {
	w := newFixture(t, "--repl-diskless-sync-delay", "0")
	standby := startServer(t, append([]string{"--replicaof"}, strings.Split(w.Addr, ":")...)...)
	w.waitUntil("the standby has synced", func() bool { return strings.Contains(w.redis.Info(t.Context(), "replication").Val(), "state=online") })
	port, err := server.FreePort()
	require.NoError(t, err)
	config := filepath.Join(t.TempDir(), "sentinel.conf")
	text := fmt.Sprintf("bind 127.0.0.1\nport %s\nsentinel monitor shop %s 1\n", port, strings.Replace(w.Addr, ":", " ", 1))
	require.NoError(t, os.WriteFile(config, []byte(text), 0o600))
	sentinel := exec.CommandContext(t.Context(), server.Program(), config, "--sentinel")
	require.NoError(t, sentinel.Start())
	t.Cleanup(func() { _ = sentinel.Wait() })

	w.client = func() redis.UniversalClient {
		return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "shop", SentinelAddrs: []string{"127.0.0.1:" + port}, ContextTimeoutEnabled: true})
	}
	client := w.client()
	t.Cleanup(func() { _ = client.Close() })
	w.waitUntil("Sentinel is ready", func() bool { return client.Ping(t.Context()).Err() == nil })
	w.requireSharedOutage()

	all := w.join(2)
	admin := redis.NewSentinelClient(&redis.Options{Addr: "127.0.0.1:" + port})
	t.Cleanup(func() { _ = admin.Close() })
	w.waitUntil("the failover starts", func() bool { return admin.Failover(t.Context(), "shop").Err() == nil })
	w.waitUntil("the standby is promoted", func() bool {
		return strings.Join(admin.GetMasterAddrByName(t.Context(), "shop").Val(), ":") == standby.Addr
	})
	w.Kill()
	w.waitUntil("an override is stored", func() bool { return all[0].fleet.ForceOpen("api.test", time.Hour) == nil })
	w.waitUntil("it reaches the other replica", func() bool { return all[1].rejects(api) })
}

func TestTheStatusPagesControlsReachEveryReplica(t *testing.T) {
	w := newFixture(t)
	all := w.join(3)
	page := statuspage.New(all[0].Transport, statuspage.Options{Controls: true, Operator: all[0].fleet})
	for _, step := range []struct {
		form   string
		isOpen bool
	}{{"action=open&host=API.test&for=1+day", true}, {"action=reset&host=api.test", false}, {"action=open&host=*.test&for=10+min", true}, {"action=reset&host=*", false}} {
		req, response := httptest.NewRequest("POST", "/", strings.NewReader(step.form)), httptest.NewRecorder()
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		page.ServeHTTP(response, req)
		require.Equal(t, http.StatusSeeOther, response.Code, response.Body)
		for _, r := range all {
			w.waitUntil(step.form, func() bool { return r.rejects(api) == step.isOpen })
		}
	}
}

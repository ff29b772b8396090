package test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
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

type routes = map[string]fusebox.Policy

// underPrefix sends the paths that start with prefix to f, and the others to rest.
func (f responder) underPrefix(prefix string, rest responder) responder {
	return func(req *http.Request) (*http.Response, error) {
		if strings.HasPrefix(req.URL.Path, prefix) {
			return f(req)
		}
		return rest(req)
	}
}

// newSensitivePolicy opens at the first failure, and stays open.
func newSensitivePolicy(table routes) fusebox.Policy {
	return fusebox.Policy{MaxAttempts: 1, Breaker: newFixedBreaker(1, time.Hour), Routes: table}
}

// listCircuits lists the state of each, as "host|partition|route state".
func (r *testClient) listCircuits() (all []string) {
	for _, s := range r.Status() {
		all = append(all, fmt.Sprintf("%s|%s|%s %v", strings.TrimSuffix(s.Host, ".test:443"), s.Partition, s.Route, s.State))
	}
	return all
}

// countAttempts makes a call and counts its attempts.
func (r *testClient) countAttempts(method, url string) int {
	before := len(r.sent())
	r.do(r.request(method, url, nil))
	return len(r.sent()) - before
}

// getConcurrently makes the calls side by side, in their order, and wants each to succeed.
func (r *testClient) getConcurrently(urls ...string) {
	var group sync.WaitGroup
	for _, url := range urls {
		group.Go(func() { assert.Equal(r, ok200, r.get(url), url) })
		synctest.Wait()
	}
	group.Wait()
}

func TestOneHostHasAQuickSearchBesideALongPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(200).after(5*time.Minute), fusebox.Policy{MaxAttempts: 1, AttemptTimeout: 2 * time.Second, Routes: routes{
			"GET /v1/kv/": {AttemptTimeout: 6 * time.Minute},
		}})
		assert.Error(t, r.get(api+"search").err)
		assert.Equal(t, 2*time.Second, r.elapsed())
		assert.Equal(t, ok200, r.get(api+"v1/kv/leader?wait=5m"))
	})
}

func TestARouteHasItsOwnCircuitUnderItsPattern(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(func(_ int, w http.ResponseWriter, r *http.Request) {
			if r.Method == "GET" && strings.HasPrefix(r.URL.Path, "/reports/") {
				w.WriteHeader(500)
			}
		})
		r := newClientWithPolicy(t, s.base, newSensitivePolicy(routes{" get  /reports/{id}": {}}))
		assert.Equal(t, 500, r.get(s.URL+"/reports/1").code)

		var open *fusebox.OpenError
		require.ErrorAs(t, r.get(s.URL+"/reports/2").err, &open)
		assert.Equal(t, "GET /reports/{id}", open.Route)
		assert.ErrorContains(t, open, `(route "GET /reports/{id}")`)
		assert.Equal(t, open.Route, r.eventsOf(fusebox.EventTransition)[0].Route)
		assert.Equal(t, open.Route, r.Status()[1].Route)
		assert.Equal(t, 200, r.get(s.URL+"/other").code)
		assert.Equal(t, 200, r.do(r.request("DELETE", s.URL+"/reports/1", nil)).code)
	})
}

func TestARouteInheritsFromItsHostAndAHostInheritsRoutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, status(503), fusebox.Config{
			Policy: fusebox.Policy{MaxAttempts: 2, Breaker: newFixedBreaker(99, time.Hour), Routes: routes{"/once": {MaxAttempts: 1}, "/plain": {}}},
			Hosts: map[string]fusebox.Policy{
				"inherits.test": {MaxAttempts: 3},
				"*.own.test":    {MaxAttempts: 3, Routes: routes{"/often": {MaxAttempts: 5}}},
				"none.test":     {Routes: routes{}},
			},
		})
		for url, expected := range map[string]int{
			"api.test/once": 1, "api.test/plain": 2, "inherits.test/once": 1, "inherits.test/plain": 3,
			"a.own.test/often": 5, "a.own.test/once": 3, "none.test/once": 2,
		} {
			assert.Equal(t, expected, r.countAttempts("GET", "https://"+url), url)
		}
		for _, s := range r.Status() {
			if s.Host == "inherits.test:443" && s.Route == "/plain" {
				assert.Equal(t, 3, s.Policy.MaxAttempts)
				return
			}
		}
		t.Error("the route has no status")
	})
}

func TestWhatARouteMayResendStaysOnThatRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(503), fusebox.Policy{MaxAttempts: 2, Routes: routes{
			"POST /search": {Resend: &fusebox.Resend{Methods: []string{"post"}}},
		}})
		assert.Equal(t, 2, r.countAttempts("POST", api+"search"))
		assert.Equal(t, 1, r.countAttempts("POST", api+"search/saved"))
		assert.Equal(t, 1, r.countAttempts("POST", api+"orders"))
	})
}

func TestAWrongRouteIsAnErrorThatNamesItAndChangesNothing(t *testing.T) {
	itself := routes{}
	itself["/a"] = fusebox.Policy{Routes: itself}
	r := newClientWithPolicy(t, status(200), fusebox.Policy{Routes: routes{"/kept": {}}})
	for expected, table := range map[string]routes{
		`Routes: pattern "/{id": bad wildcard`:            {"/{id": {}},
		`Routes: patterns "/a/{x}" and "/{y}/b" conflict`: {"/a/{x}": {}, "/{y}/b": {}},
		`Routes["/a"].MaxAttempts is -1`:                  {"/a": {MaxAttempts: -1}},
		`Routes["/a"].Routes is not allowed`:              itself,
		`Routes["/a"].Failover is allowed only`:           {"/a": {Failover: []string{"eu.test"}}},
	} {
		_, err := fusebox.New(fusebox.Config{Policy: fusebox.Policy{Routes: table}})
		assert.ErrorContains(t, err, "fusebox: Policy."+expected)
		assert.ErrorContains(t, r.Update(fusebox.Policy{}, map[string]fusebox.Policy{"*.test": {Routes: table}}), `Hosts["*.test"].`+expected)
	}
	r.get(api + "kept")
	assert.Contains(t, r.listCircuits(), "api||/kept closed")
}

func TestRoutesAreCopiedOnTheWayInAndOut(t *testing.T) {
	limit := &fusebox.Limit{Max: 1}
	table := routes{"/a": {Limit: limit}}
	r := newClientWithPolicy(t, status(200), fusebox.Policy{Routes: table})
	limit.Max, table["/b"] = 2, fusebox.Policy{}
	r.get(api)
	r.host().Policy.Routes["/a"].Limit.Max = 3
	assert.Equal(t, routes{"/a": {Limit: &fusebox.Limit{Max: 1}}}, r.host().Policy.Routes)
}

func TestStatusCopiesTheRoutesOnceForAllTheirHosts(t *testing.T) {
	r := newClientWithPolicy(t, status(200), fusebox.Policy{Routes: routes{"/a": {Limit: &fusebox.Limit{Max: 1}}}})
	r.get("https://one.test")
	r.get("https://two.test")
	all := r.Status()
	assert.Same(t, all[0].Policy.Routes["/a"].Limit, all[1].Policy.Routes["/a"].Limit)
}

func TestUpdateAddsKeepsAndRemovesRoutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(200), status(500), status(200)), newSensitivePolicy(nil))
		r.get(api + "a")
		require.NoError(t, r.Update(newSensitivePolicy(routes{"GET /a": {}}), nil))
		r.get(api + "a")
		assert.Equal(t, []string{"api|| closed", "api||GET /a open"}, r.listCircuits())

		require.NoError(t, r.Update(newSensitivePolicy(routes{"/0": {}, "get /a": {MaxAttempts: 2}}), nil))
		assert.ErrorIs(t, r.get(api+"a").err, fusebox.ErrCircuitOpen)
		assert.Equal(t, 2, r.Status()[1].Policy.MaxAttempts)

		require.NoError(t, r.Update(newSensitivePolicy(nil), nil))
		assert.Equal(t, ok200, r.get(api+"a"))
		assert.Equal(t, []string{"api|| closed"}, r.listCircuits())
	})
}

func TestRoutesMayChangeUnderTraffic(t *testing.T) {
	r := newClientWithPolicy(t, status(200), fusebox.Policy{})
	var group sync.WaitGroup
	for worker := range 3 {
		group.Go(func() {
			for i := range 200 {
				assert.Equal(t, ok200, r.get(fmt.Sprint(api, (i+worker)%3)))
				r.Status()
			}
		})
	}
	for i := range 200 {
		table := routes{fmt.Sprint("/", i%3): {Limit: &fusebox.Limit{Max: 1}}, fmt.Sprint("/", (i+1)%3): {}}
		assert.NoError(t, r.Update(fusebox.Policy{Limit: &fusebox.Limit{Max: 1 + i%2}, Routes: table}, nil))
	}
	group.Wait()
	for _, s := range r.Status() {
		assert.Zero(t, s.InFlight+s.Queued)
	}
}

func TestEachPartitionHasItsOwnRoutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, respondInSequence(status(500), status(200)), fusebox.Config{
			Policy:    newSensitivePolicy(routes{"/a": {}}),
			Partition: func(req *http.Request) string { return req.URL.RawQuery },
		})
		for _, path := range []string{"a?one", "a?two", "b?one", "b?/a"} {
			r.get(api + path)
		}
		assert.Equal(t, []string{"api|/a| closed", "api|one| closed", "api|one|/a open", "api|two| closed", "api|two|/a closed"}, r.listCircuits())
	})
}

func TestTheControlsReachEveryRouteOfAHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(500), newSensitivePolicy(routes{"/old": {}, "/new": {}}))
		r.get(api + "old")
		require.NoError(t, r.Reset("api.test"))
		assert.Equal(t, 1, r.countAttempts("GET", api+"old"))

		require.NoError(t, r.ForceClosed("api.test", time.Minute))
		assert.Equal(t, 2, r.countAttempts("GET", api+"old")+r.countAttempts("GET", api+"old"))

		require.NoError(t, r.ForceOpen("api.test", time.Minute))
		assert.Zero(t, r.countAttempts("GET", api+"old")+r.countAttempts("GET", api+"new"))
		time.Sleep(time.Minute)
		assert.Equal(t, 2, r.countAttempts("GET", api+"old")+r.countAttempts("GET", api+"new"))
	})
}

func TestARouteCanBeInShadowModeOrOutOfIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := newSensitivePolicy(routes{"/enforced": {Mode: fusebox.Enforce}, "/inherits": {}})
		policy.Mode = fusebox.Shadow
		r := newClientWithPolicy(t, status(500), policy)
		for path, expected := range map[string]int{"enforced": 0, "inherits": 1} {
			r.get(api + path)
			assert.Equal(t, expected, r.countAttempts("GET", api+path), path)
		}
		for _, e := range r.eventsOf(fusebox.EventRejection) {
			assert.Equal(t, e.Route == "/inherits", e.Shadow)
		}
		assert.Len(t, r.eventsOf(fusebox.EventRejection), 2)
	})
}

func TestARouteFailsOverAsItsHostDoesUnlessItSaysOtherwise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, respondByHost(map[string]responder{"api.test": status(503), "eu.test": status(200), "us.test": status(201)}), fusebox.Config{
			Hosts: map[string]fusebox.Policy{
				"api.test": {Failover: []string{"eu.test"}, Routes: routes{
					"/inherits": {}, "/own": {Failover: []string{"us.test"}}, "/stays": {Failover: []string{}},
				}},
				"eu.test": {Routes: routes{"/{any}": {}}},
			},
		})
		for path, expected := range map[string]int{"inherits": 200, "own": 201, "stays": 503} {
			assert.Equal(t, expected, r.get(api+path).code, path)
		}
		assert.Contains(t, r.listCircuits(), "eu||/{any} closed")
	})
}

func TestRoutesShareTheRetryBudgetOfTheirHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(503), fusebox.Policy{MaxAttempts: 100, Backoff: fastBackoff, Breaker: newFixedBreaker(999, time.Hour), Routes: routes{"/a": {}, "/b": {}}})
		assert.Greater(t, r.countAttempts("GET", api+"a"), 20)
		assert.Equal(t, 1, r.countAttempts("GET", api+"b"))
	})
}

func TestARouteSharesItsHostsLimitUnlessItHasItsOwn(t *testing.T) {
	for name, partition := range map[string]func(*http.Request) string{"whole": nil, "partitioned": func(req *http.Request) string { return req.URL.Path }} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newTestClient(t, status(200).after(time.Second), fusebox.Config{Partition: partition, Policy: fusebox.Policy{
				Limit:  &fusebox.Limit{Max: 1},
				Routes: routes{"/shares": {}, "/own/": {Limit: &fusebox.Limit{Max: 1}}, "/exempt": {Limit: &fusebox.Limit{}}},
			}})
			r.getConcurrently(api, api+"shares", api+"own/1", api+"own/2", api+"exempt", api+"exempt")
			assert.Equal(t, []time.Duration{0, 0, 0, 0, time.Second, time.Second}, r.sent())
		})
	}
}

func TestALimitStaysSharedWhateverIsEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newTestClient(t, status(200).after(time.Second), fusebox.Config{MaxHosts: 8, Hosts: map[string]fusebox.Policy{
			"api.test": {Limit: &fusebox.Limit{Max: 1}, Routes: routes{"/a": {}, "/b": {}}},
		}})
		random := rand.New(rand.NewPCG(1, 2))
		for range 200 {
			for range random.IntN(8) {
				r.get(fmt.Sprintf("https://%d.test", random.IntN(12)))
			}
			start := time.Now()
			r.getConcurrently(api+"a", api+[]string{"", "b"}[random.IntN(2)])
			require.Equal(t, 2*time.Second, time.Since(start))
		}
	})
}

func TestGivingARouteItsOwnLimitKeepsTheRateOfItsHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := fusebox.Policy{Limit: &fusebox.Limit{PerSecond: 1}, Routes: routes{"/a": {}}}
		r := newClientWithPolicy(t, status(200), policy)
		r.get(api + "a")
		time.AfterFunc(ms, func() {
			policy.Routes["/a"] = fusebox.Policy{Limit: &fusebox.Limit{}}
			assert.NoError(t, r.Update(policy, nil))
		})
		r.getConcurrently(api, api, api)
		assert.GreaterOrEqual(t, r.elapsed(), 2900*ms)
	})
}

func TestAReportFromAFleetIsAboutOneRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := newSensitivePolicy(routes{"get /a": {}})
		first, other := newClientWithPolicy(t, status(500), policy), newClientWithPolicy(t, status(200), newSensitivePolicy(routes{"GET /a": {}}))
		defer first.WatchRoutes(func(e fusebox.Event) {
			other.ApplyPeerReport(fusebox.PeerReport{Host: e.Host, Route: e.Route, Down: true, Age: time.Minute, ProbePause: time.Hour})
		})()
		first.get(api + "a")
		assert.ErrorIs(t, other.get(api+"a").err, fusebox.ErrCircuitOpen)
		assert.Equal(t, ok200, other.get(api))

		other.ApplyPeerReport(fusebox.PeerReport{Host: "api.test:443", Route: "/unknown", Down: true, ProbePause: time.Hour})
		assert.Equal(t, ok200, other.get(api+"unknown"))
		assert.Equal(t, []string{"api|| closed", "api||GET /a open"}, other.listCircuits())
	})
}

func TestALongPoll(t *testing.T) {
	poll := routes{"/poll": {LongPoll: fusebox.On}}

	runWithFakeClock(t, "does not fail by timing out", func(t *testing.T) {
		r := newClientWithPolicy(t, hang, newSensitivePolicy(routes{"/poll": {LongPoll: fusebox.On, AttemptTimeout: time.Minute}, "/plain": {}}))
		assert.Error(t, r.get(api+"poll").err)
		r.doWithTimeout(time.Second, r.request("GET", api+"poll", nil))
		r.doWithTimeout(time.Second, r.request("GET", api+"plain", nil))
		assert.Equal(t, []string{"api|| closed", "api||/plain open", "api||/poll closed"}, r.listCircuits())
	})
	runWithFakeClock(t, "fails by an error", func(t *testing.T) {
		r := newClientWithPolicy(t, status(500), newSensitivePolicy(poll))
		r.get(api + "poll")
		assert.Contains(t, r.listCircuits(), "api||/poll open")
	})
	runWithFakeClock(t, "has no default timeout, and is no slow call", func(t *testing.T) {
		r := newClientWithPolicy(t, status(200).after(time.Hour), fusebox.Policy{Breaker: &breaker.Config{FailureThreshold: 1, SlowCall: time.Second}, Routes: poll})
		assert.Equal(t, ok200, r.get(api+"poll"))
		assert.Contains(t, r.listCircuits(), "api||/poll closed")
	})
	runWithFakeClock(t, "is not hedged", func(t *testing.T) {
		r := newClientWithPolicy(t, status(200).after(time.Minute), fusebox.Policy{Hedge: &fusebox.Hedge{After: ms}, Routes: poll})
		assert.Equal(t, 1, r.countAttempts("GET", api+"poll"))
		assert.Equal(t, 2, r.countAttempts("GET", api))
	})
	runWithFakeClock(t, "does not cut an adaptive limit", func(t *testing.T) {
		r := newClientWithPolicy(t, status(200).after(time.Minute).underPrefix("/poll", status(200).after(ms)), fusebox.Policy{Limit: &fusebox.Limit{Adaptive: true}, Routes: poll})
		for i := range 40 {
			r.get(api + []string{"", "poll"}[i/20])
		}
		assert.Zero(t, r.host().Limit)
	})
	for name, outage := range map[string]responder{"errors": status(503), "refusals": failure(errRefused)} {
		runWithFakeClock(t, "as a probe does not shut out the others after "+name, func(t *testing.T) {
			r := newClientWithPolicy(t, outage.until(30*time.Second, status(200).after(5*time.Minute)), fusebox.Policy{Routes: poll})
			for range 60 {
				go r.get(api + "poll")
				time.Sleep(time.Second)
			}
			assert.Zero(t, runOpenLoop(60, time.Second, func(int) result { return r.get(api + "poll") }))
		})
	}
}

func BenchmarkRoutes(b *testing.B) {
	many := routes{}
	for i := range 1000 {
		many[fmt.Sprintf("GET /v1/s%d/items/{id}", i)] = fusebox.Policy{}
	}
	for _, c := range []struct {
		name, path string
		table      routes
	}{{"none", "v1/s7/items/12345", nil}, {"hit among 1000", "v1/s7/items/12345", many}, {"miss among 1000", "v1/s7/other/12345", many}} {
		b.Run(c.name, func(b *testing.B) {
			resp := &http.Response{StatusCode: 200, Body: http.NoBody}
			transport := fusebox.MustNew(fusebox.Config{
				Base: responder(func(*http.Request) (*http.Response, error) { return resp, nil }), Policy: fusebox.Policy{AttemptTimeout: fusebox.Off, Routes: c.table},
			})
			req, err := http.NewRequest("GET", api+c.path, nil)
			require.NoError(b, err)
			b.ReportAllocs()
			for b.Loop() {
				_, _ = transport.RoundTrip(req)
			}
		})
	}
}

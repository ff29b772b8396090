package test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/testutil/cluster"
	"github.com/fusebox/fusebox/internal/testutil/memnet"
)

const (
	replicatedHost = "replicas.test"
	replicatedURL  = "http://" + replicatedHost + "/"
)

// replica takes 10 ms, and responds with its address.
type replica struct {
	address      string
	requestCount atomic.Int64
	latency      atomic.Int64
	statusCode   atomic.Int64
}

func (p *replica) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.requestCount.Add(1)
	select {
	case <-time.After(time.Duration(p.latency.Load())):
	case <-r.Context().Done():
	}
	w.WriteHeader(int(p.statusCode.Load()))
	_, _ = io.WriteString(w, p.address+" "+r.Host)
}

// replicaSet is listed in DNS in a fixed order.
type replicaSet struct {
	*testing.T
	memnet.Network
	replicas []*replica
	isHTTP2  bool
}

func runWithReplicas(t *testing.T, count int, test func(*testing.T, *replicaSet)) {
	for _, isHTTP2 := range []bool{false, true} {
		runWithFakeClock(t, fmt.Sprint("HTTP2=", isHTTP2), func(t *testing.T) {
			s := &replicaSet{T: t, isHTTP2: isHTTP2}
			var ips []netip.Addr
			for i := range count {
				ips = append(ips, netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}))
				p := &replica{address: ips[i].String() + ":80"}
				p.latency.Store(int64(10 * ms))
				p.statusCode.Store(200)
				server := s.Serve(p.address, &http.Server{Handler: p})
				t.Cleanup(func() { _ = server.Close() })
				s.replicas = append(s.replicas, p)
			}
			s.Handshake, s.Lookup = ms, func(string) ([]netip.Addr, error) { return ips, nil }
			test(t, s)
			time.Sleep(time.Minute) // for dials and lookups in the background
		})
	}
}

func (s *replicaSet) newClient(config fusebox.Config) *testClient {
	r := newTestClient(s.T, nil, config)
	s.Configure(r.Base().(*http.Transport), s.isHTTP2)
	return r
}

func listEndpoints(replicas ...*replica) map[string]fusebox.Policy {
	var addresses []string
	for _, p := range replicas {
		addresses = append(addresses, p.address)
	}
	return map[string]fusebox.Policy{replicatedHost: {Endpoints: addresses}}
}

func (s *replicaSet) findBusiest() *replica {
	return slices.MaxFunc(s.replicas, func(a, b *replica) int { return int(a.requestCount.Load() - b.requestCount.Load()) })
}

// callReplicas returns the number of calls without a 200.
func callReplicas(r *testClient, method string, workerCount, callsPerWorker int) int {
	var lostCount atomic.Int32
	runOpenLoop(workerCount, 0, func(int) result {
		for range callsPerWorker {
			if r.do(r.request(method, replicatedURL, nil)).code != 200 {
				lostCount.Add(1)
			}
		}
		return ok200
	})
	return int(lostCount.Load())
}

type resolverFunc func(ctx context.Context, hostKey string) ([]string, error)

func (f resolverFunc) ResolveHost(ctx context.Context, hostKey string) ([]string, error) {
	return f(ctx, hostKey)
}

func TestWorkersUseEveryRecordOfAName(t *testing.T) {
	runWithReplicas(t, 2, func(t *testing.T, s *replicaSet) {
		require.Zero(t, callReplicas(s.newClient(fusebox.Config{}), "GET", 16, 20))
		assert.InDelta(t, 160, s.replicas[1].requestCount.Load(), 50)
	})
}

func TestASequentialCallerKeepsItsConnection(t *testing.T) {
	runWithReplicas(t, 4, func(t *testing.T, s *replicaSet) {
		r := s.newClient(fusebox.Config{})
		require.Zero(t, callReplicas(r, "GET", 8, 5))
		first := r.get(replicatedURL)
		for range 100 {
			require.Equal(t, first, r.get(replicatedURL))
		}
	})
}

func TestASlowReplicaIsAvoidedUntilItRecovers(t *testing.T) {
	runWithReplicas(t, 3, func(t *testing.T, s *replicaSet) {
		r := s.newClient(fusebox.Config{Hosts: listEndpoints(s.replicas...)})
		callReplicas(r, "GET", 8, 20)
		slow := s.findBusiest()
		slow.latency.Store(int64(150 * ms))
		slow.requestCount.Store(0)
		require.Zero(t, callReplicas(r, "GET", 8, 120))
		assert.Less(t, slow.requestCount.Load(), int64(20), "of 960")

		event := r.eventsOf(fusebox.EventAddressAvoided)[0]
		assert.Equal(t, slow.address, event.Address)
		assert.Equal(t, fusebox.ReasonSlow, event.Reason)
		assert.Greater(t, event.Duration, 3*event.Baseline)
		assert.InDelta(t, 10*ms, event.Baseline, float64(3*ms))
		endpoint := r.host().Endpoints[0]
		assert.Equal(t, slow.address, endpoint.Address)
		assert.True(t, endpoint.Avoided)
		assert.Greater(t, endpoint.Latency, 50*ms)

		slow.latency.Store(int64(10 * ms))
		runOpenLoop(600, 50*ms, func(int) result { return r.get(replicatedURL) })
		slow.requestCount.Store(0)
		callReplicas(r, "GET", 9, 30)
		assert.Greater(t, slow.requestCount.Load(), int64(45), "of 270")
	})
}

func TestAReplicaThatRejectsQuicklyAttractsNoTraffic(t *testing.T) {
	runWithReplicas(t, 3, func(t *testing.T, s *replicaSet) {
		r := s.newClient(fusebox.Config{})
		callReplicas(r, "POST", 6, 10)
		s.replicas[0].latency.Store(int64(ms / 10))
		s.replicas[0].statusCode.Store(400)
		assert.Less(t, callReplicas(r, "POST", 6, 100), 60)
	})
}

func TestAHedgeGoesToAnotherEndpoint(t *testing.T) {
	runWithReplicas(t, 2, func(t *testing.T, s *replicaSet) {
		r := s.newClient(fusebox.Config{Policy: fusebox.Policy{Hedge: &fusebox.Hedge{After: 50 * ms}}, Hosts: listEndpoints(s.replicas...)})
		require.Equal(t, 200, r.get(replicatedURL).code)
		slow := s.findBusiest()
		slow.latency.Store(int64(time.Minute))
		start := time.Now()
		assert.NotContains(t, r.get(replicatedURL).body, slow.address)
		assert.Less(t, time.Since(start), 100*ms)
	})
}

func TestTheCircuitOpensWhenAllEndpointsFail(t *testing.T) {
	runWithReplicas(t, 5, func(t *testing.T, s *replicaSet) {
		r := s.newClient(fusebox.Config{Policy: fusebox.Policy{MaxWait: fusebox.NoWait}, Hosts: listEndpoints(s.replicas...)})
		callReplicas(r, "GET", 5, 10)
		for _, p := range s.replicas {
			p.statusCode.Store(503)
		}
		runOpenLoop(100, 20*ms, func(int) result { return r.get(replicatedURL) })
		assert.NotEqual(t, breaker.Closed, r.host().State)
	})
}

func TestAnUpdateOfEndpointsDropsNoCall(t *testing.T) {
	runWithReplicas(t, 4, func(t *testing.T, s *replicaSet) {
		r := s.newClient(fusebox.Config{Hosts: listEndpoints(s.replicas[2:]...)})
		assert.Regexp(t, `^10\.0\.0\.[23]:80 `+replicatedHost+`$`, r.get(replicatedURL).body)
		time.AfterFunc(105*ms, func() { assert.NoError(t, r.Update(fusebox.Policy{}, listEndpoints(s.replicas[1]))) })
		assert.Zero(t, callReplicas(r, "POST", 8, 20))
		assert.Zero(t, s.replicas[0].requestCount.Load())
		assert.InDelta(t, 80, s.replicas[1].requestCount.Load(), 16)
		synctest.Wait()
		assert.Equal(t, []string{s.replicas[1].address}, r.host().Policy.Endpoints)
		assert.Len(t, r.host().Endpoints, 1, "the others' connections are closed")

		require.NoError(t, r.Update(fusebox.Policy{}, nil))
		assert.Contains(t, r.get(replicatedURL).body, s.replicas[0].address, "by DNS")
	})
}

func TestAThousandEndpointsNeedFewConnections(t *testing.T) {
	runWithReplicas(t, 1000, func(t *testing.T, s *replicaSet) {
		r := s.newClient(fusebox.Config{Hosts: listEndpoints(s.replicas...)})
		require.Zero(t, callReplicas(r, "GET", 8, 100))
		assert.Less(t, s.DialCount.Load(), int64(100))
		assert.LessOrEqual(t, len(r.host().Endpoints), 64)
	})
}

func TestAResolverThatFailsForAMomentBreaksNothing(t *testing.T) {
	for name, fail := range map[string]resolverFunc{
		"error":     func(context.Context, string) ([]string, error) { return nil, errors.New("the registry is down") },
		"empty":     func(context.Context, string) ([]string, error) { return []string{}, nil },
		"malformed": func(context.Context, string) ([]string, error) { return []string{"10.0.0.1"}, nil },
		"hang":      func(context.Context, string) ([]string, error) { time.Sleep(40 * time.Second); return nil, nil },
	} {
		t.Run(name, func(t *testing.T) {
			runWithReplicas(t, 2, func(t *testing.T, s *replicaSet) {
				var isFailing atomic.Bool
				r := s.newClient(fusebox.Config{Policy: fusebox.Policy{MaxAttempts: 1}, Resolver: resolverFunc(func(ctx context.Context, hostKey string) ([]string, error) {
					if assert.Equal(t, replicatedHost+":80", hostKey); isFailing.Load() {
						return fail(ctx, hostKey)
					}
					return []string{s.replicas[1].address}, nil
				})})
				for i := range 240 {
					start := time.Now()
					require.Contains(t, r.get(replicatedURL).body, s.replicas[1].address)
					require.Less(t, time.Since(start), 20*ms)
					isFailing.Store(i > 0)
					time.Sleep(time.Second)
				}
				time.Sleep(2 * time.Minute)
				assert.ErrorContains(t, r.get(replicatedURL).err, "Config.Resolver", "the list is too old")
				isFailing.Store(false)
				time.Sleep(time.Minute)
				assert.Equal(t, 200, r.get(replicatedURL).code)
			})
		})
	}
}

func TestAResolverMayDeclineAHostOrEndIt(t *testing.T) {
	runWithReplicas(t, 2, func(t *testing.T, s *replicaSet) {
		var isGone atomic.Bool
		r := s.newClient(fusebox.Config{Policy: fusebox.Policy{MaxAttempts: 1}, Resolver: resolverFunc(func(_ context.Context, hostKey string) ([]string, error) {
			switch {
			case hostKey != replicatedHost+":80":
				return nil, nil
			case isGone.Load():
				return nil, &net.DNSError{Err: "no such service", IsNotFound: true}
			}
			return []string{s.replicas[1].address}, nil
		})})
		assert.Contains(t, r.get("http://other.test/").body, s.replicas[0].address)
		assert.Contains(t, r.get(replicatedURL).body, s.replicas[1].address)
		isGone.Store(true)
		time.Sleep(10 * time.Second)
		r.get(replicatedURL) // starts the lookup
		assert.ErrorContains(t, r.get(replicatedURL).err, "no such service")
	})
}

func TestNTLMRequestsKeepTheirConnection(t *testing.T) {
	runWithReplicas(t, 3, func(t *testing.T, s *replicaSet) {
		r := s.newClient(fusebox.Config{Policy: fusebox.Policy{MaxAttempts: 1}})
		callReplicas(r, "GET", 6, 5)
		send := func() string { return r.do(r.request("GET", replicatedURL, nil, "Authorization", "NTLM abc")).body }
		first := send()
		for _, p := range s.replicas {
			if strings.HasPrefix(first, p.address) {
				p.latency.Store(int64(time.Second))
			}
		}
		for range 5 {
			assert.Equal(t, first, send())
		}
	})
}

func TestAnUpgradeGoesToAnEndpoint(t *testing.T) {
	runWithReplicas(t, 0, func(t *testing.T, s *replicaSet) {
		server := s.Serve(memoryAddress, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.Copy(conn, conn)
		})})
		defer server.Close()
		r := s.newClient(fusebox.Config{Hosts: listEndpoints(&replica{address: memoryAddress})})
		resp, err := r.client.Do(r.request("GET", replicatedURL, nil, "Connection", "Upgrade", "Upgrade", "echo"))
		require.NoError(t, err)
		defer resp.Body.Close()
		time.Sleep(time.Hour)
		r.CloseIdleConnections()
		_, err = io.WriteString(resp.Body.(io.Writer), "hello")
		require.NoError(t, err)
		echoed, err := io.ReadAll(io.LimitReader(resp.Body, 5))
		require.NoError(t, err)
		assert.Equal(t, "hello", string(echoed))
	})
}

func TestAnAddressThatStallsItsTLSHandshakeFailsNoCall(t *testing.T) {
	c := cluster.Start(t, cluster.Options{Protocol: cluster.HTTP2, Pods: 2})
	c.Pods()[0].Set(cluster.Frozen)
	r := newClusterClient(t, c, fusebox.Policy{MaxAttempts: 1})
	assert.Equal(t, ok200, r.doWithTimeout(5*time.Second, r.request("POST", c.URL, nil)))
}

func TestAnAddressWithABadCertificateFailsNoCall(t *testing.T) {
	good, bad := cluster.Start(t, cluster.Options{Protocol: cluster.HTTP2, Pods: 1}), cluster.Start(t, cluster.Options{Protocol: cluster.HTTP2, Pods: 1})
	var endpoints []string
	for _, c := range []*cluster.Cluster{good, bad} {
		endpoints = append(endpoints, strings.Replace(c.URL, "https://"+cluster.Name, c.Pods()[0].IP.String(), 1))
	}
	for range 8 {
		r := newTestClient(t, nil, fusebox.Config{Hosts: map[string]fusebox.Policy{cluster.Name: {Endpoints: endpoints, MaxAttempts: 1}}})
		good.Configure(r.Base().(*http.Transport))
		require.Equal(t, ok200, r.do(r.request("POST", "https://"+cluster.Name, nil)))
	}
}

func TestAConnectionThatFailedAndClosedCostsItsReplacementNothing(t *testing.T) {
	runWithReplicas(t, 0, func(t *testing.T, s *replicaSet) {
		var once sync.Once
		server := s.Serve(memoryAddress, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			once.Do(func() {
				w.Header().Set("Connection", "close")
				w.WriteHeader(503)
			})
		})})
		defer server.Close()
		r := s.newClient(fusebox.Config{})
		for range 10 {
			require.Equal(t, 200, r.get(memoryURL).code)
		}
		assert.EqualValues(t, 2, s.DialCount.Load())
	})
}

func TestEndpointsThatWouldBeIgnoredAreAnError(t *testing.T) {
	endpoints := []string{"10.0.0.1:80"}
	forHost := func(p fusebox.Policy) map[string]fusebox.Policy { return map[string]fusebox.Policy{"a.test": p} }
	for expected, config := range map[string]fusebox.Config{
		`Hosts["a.test"].Endpoints[1]: address "10.0.0.2" must be "host:port"`: {Hosts: forHost(fusebox.Policy{Endpoints: []string{"10.0.0.1:80", "10.0.0.2"}})},
		`"10.0.0.1:99999"`:                           {Hosts: forHost(fusebox.Policy{Endpoints: []string{"10.0.0.1:99999"}})},
		"Policy.Endpoints is allowed only":           {Policy: fusebox.Policy{Endpoints: endpoints}},
		`Hosts["*.test"].Endpoints is allowed only`:  {Hosts: map[string]fusebox.Policy{"*.test": {Endpoints: endpoints}}},
		"Endpoints cannot be used with Steering off": {Policy: fusebox.Policy{Steering: fusebox.Off}, Hosts: forHost(fusebox.Policy{Endpoints: endpoints})},
		"Endpoints is not allowed within a route":    {Hosts: forHost(fusebox.Policy{Routes: map[string]fusebox.Policy{"/a": {Endpoints: endpoints}}})},
		"Endpoints cannot be used with Config.Base":  {Base: new(http.Transport), Hosts: forHost(fusebox.Policy{Endpoints: endpoints})},
		"Resolver cannot be used with Config.Base":   {Base: new(http.Transport), Resolver: resolverFunc(nil)},
	} {
		_, err := fusebox.New(config)
		assert.ErrorContains(t, err, expected)
	}
	withBase := fusebox.MustNew(fusebox.Config{Base: new(http.Transport)})
	require.ErrorContains(t, withBase.Update(fusebox.Policy{}, forHost(fusebox.Policy{Endpoints: endpoints})), "Config.Base")

	r := newTestClient(t, nil, fusebox.Config{Hosts: forHost(fusebox.Policy{Endpoints: endpoints})})
	r.Base().(*http.Transport).DialTLSContext = func(context.Context, string, string) (net.Conn, error) { return nil, errRefused }
	require.ErrorContains(t, r.get("https://a.test/").err, "Policy.Endpoints and Config.Resolver cannot be used with Transport.Dial")

	mock := httpmock.NewMockTransport()
	mock.RegisterNoResponder(httpmock.NewStringResponder(200, "OK"))
	assert.Equal(t, ok200, newTestClient(t, nil, fusebox.Config{Base: mock, Hosts: forHost(fusebox.Policy{Endpoints: endpoints})}).get("https://a.test/"))
}

func TestEndpointsAreReadFromAFileAsPeopleTypeThem(t *testing.T) {
	runWithReplicas(t, 2, func(t *testing.T, s *replicaSet) {
		var hosts fusebox.Policies
		require.NoError(t, json.Unmarshal([]byte(`{"Replicas.test": {"endpoints": [" HTTP://10.0.0.1/ ", "10.0.0.1:80"]}}`), &hosts))
		assert.Contains(t, s.newClient(fusebox.Config{Hosts: hosts}).get(replicatedURL).body, s.replicas[1].address)
	})
}

func TestThePoolNeitherHangsNorLeaksUnderRandomEvents(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			runWithReplicas(t, 4, func(t *testing.T, s *replicaSet) {
				rng := rand.New(rand.NewPCG(seed, 0))
				policy := fusebox.Policy{Breaker: newFixedBreaker(1<<30, time.Second), Limit: new(fusebox.Limit), Hedge: &fusebox.Hedge{After: 20 * ms}}
				r := s.newClient(fusebox.Config{Policy: policy})
				base := r.Base().(*http.Transport)
				base.MaxConnsPerHost, base.MaxIdleConnsPerHost = pick(rng, 0, 1, 3), pick(rng, 1, 100)
				s.Handshake = pick(rng, 0, ms, 400*ms)
				var calls sync.WaitGroup
				for range 300 {
					switch p := s.replicas[rng.IntN(len(s.replicas))]; rng.IntN(25) {
					case 0:
						p.statusCode.Store(int64(pick(rng, 200, 200, 503)))
					case 1:
						p.latency.Store(int64(pick(rng, 0, 10*ms, 300*ms)))
					case 2:
						require.NoError(t, r.Update(policy, listEndpoints(s.replicas[:rng.IntN(5)]...)))
					case 3:
						r.CloseIdleConnections()
					}
					req, timeout := r.request(pick(rng, "GET", "POST"), replicatedURL, nil), pick(rng, 0, ms, 10*ms, time.Hour, time.Hour)
					req.Close = rng.IntN(10) == 0
					calls.Go(func() {
						if err := r.doWithTimeout(timeout, req).err; timeout == time.Hour {
							assert.NoError(t, err)
						}
					})
					time.Sleep(pick(rng, 0, 0, ms, 10*ms, time.Second))
				}
				calls.Wait()
				time.Sleep(3 * time.Minute)
				assert.Zero(t, s.OpenCount.Load())
				for _, endpoint := range r.host().Endpoints {
					assert.Zero(t, endpoint.InFlight+endpoint.Connections)
				}
			})
		})
	}
}

func TestWithNoWaitARetryStillGoesToAnotherEndpoint(t *testing.T) {
	runWithReplicas(t, 2, func(t *testing.T, s *replicaSet) {
		r := s.newClient(fusebox.Config{Policy: fusebox.Policy{MaxWait: fusebox.NoWait}, Hosts: listEndpoints(s.replicas...)})
		require.Equal(t, 200, r.get(replicatedURL).code)
		s.findBusiest().statusCode.Store(503)
		assert.Equal(t, 200, r.get(replicatedURL).code)
	})
}

func TestANameIsLookedUpAgainWhenAllItsAddressesFail(t *testing.T) {
	runWithReplicas(t, 3, func(t *testing.T, s *replicaSet) {
		ips, _ := s.Lookup("")
		var hasMoved atomic.Bool
		s.Lookup = func(string) ([]netip.Addr, error) {
			return map[bool][]netip.Addr{false: ips[:2], true: ips[2:]}[hasMoved.Load()], nil
		}
		r := s.newClient(fusebox.Config{})
		require.Zero(t, callReplicas(r, "GET", 4, 10))
		hasMoved.Store(true)
		s.replicas[0].statusCode.Store(503)
		s.replicas[1].statusCode.Store(503)
		assert.Contains(t, r.get(replicatedURL).body, s.replicas[2].address)
	})
}

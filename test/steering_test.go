package test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/testutil/cluster"
)

var podProtocols = []cluster.Protocol{cluster.HTTP1, cluster.HTTPS1, cluster.HTTP2, cluster.H2C}

// wrapWithClone is a wrapper such as otelhttp's, beneath which no change to a request is seen.
func wrapWithClone(base http.RoundTripper) http.RoundTripper {
	return responder(func(req *http.Request) (*http.Response, error) { return base.RoundTrip(req.Clone(req.Context())) })
}

// podClient makes a client for a cluster, on one kind of base.
type podClient func(*testing.T, *cluster.Cluster, fusebox.Policy) *testClient

func newClusterClient(t *testing.T, c *cluster.Cluster, policy fusebox.Policy) *testClient {
	r := newClientWithPolicy(t, nil, policy)
	c.Configure(r.Base().(*http.Transport))
	return r
}

var podClients = map[string]podClient{
	"default base": newClusterClient,
	"wrapped default base": func(t *testing.T, c *cluster.Cluster, policy fusebox.Policy) *testClient {
		r := newTestClient(t, nil, fusebox.Config{Policy: policy, Wrap: wrapWithClone})
		c.Configure(r.Base().(*http.Transport))
		return r
	},
	"own base": func(t *testing.T, c *cluster.Cluster, policy fusebox.Policy) *testClient {
		return newTestClient(t, nil, fusebox.Config{Policy: policy, Base: c.Configure(new(http.Transport))})
	},
	"opaque base": func(t *testing.T, c *cluster.Cluster, policy fusebox.Policy) *testClient {
		base := c.Configure(new(http.Transport))
		t.Cleanup(base.CloseIdleConnections)
		return newClientWithPolicy(t, wrapWithClone(base), policy)
	},
}

func runOverEachProtocol(t *testing.T, test func(t *testing.T, protocol cluster.Protocol)) {
	for _, protocol := range podProtocols {
		t.Run(string(protocol), func(t *testing.T) { t.Parallel(); test(t, protocol) })
	}
}

func runOnEachBase(t *testing.T, test func(t *testing.T, protocol cluster.Protocol, client podClient)) {
	for name, client := range podClients {
		t.Run(name, func(t *testing.T) {
			runOverEachProtocol(t, func(t *testing.T, protocol cluster.Protocol) { test(t, protocol, client) })
		})
	}
}

// injectFault warms a client up, and gives the pod that it has settled on a fault.
func injectFault(r *testClient, c *cluster.Cluster, fault cluster.Fault) *cluster.Pod {
	require.Equal(r, ok200, r.get(c.URL))
	bad := c.Busiest()
	bad.Requests.Store(0)
	bad.Set(fault)
	return bad
}

func TestOneBadPodCostsNoReadsAndOpensNoCircuit(t *testing.T) {
	for _, fault := range []cluster.Fault{cluster.Unavailable, cluster.Misdirected, cluster.Resets} {
		t.Run(string(fault), func(t *testing.T) {
			runOnEachBase(t, func(t *testing.T, protocol cluster.Protocol, client podClient) {
				c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 4, Virtual: true})
				r := client(t, c, fusebox.Policy{Backoff: fastBackoff})
				bad := injectFault(r, c, fault)
				for range 20 {
					require.Equal(t, ok200, r.get(c.URL))
				}
				assert.LessOrEqual(t, bad.Requests.Load(), int64(2))
				assert.Empty(t, r.eventsOf(fusebox.EventTransition))
			})
		})
	}
}

func TestARetryAvoidsTheAddressThatFailed(t *testing.T) {
	for _, fault := range []cluster.Fault{cluster.Unavailable, cluster.Hangs, cluster.Frozen} {
		t.Run(string(fault), func(t *testing.T) {
			t.Parallel()
			runOverEachProtocol(t, func(t *testing.T, protocol cluster.Protocol) {
				var hosts sync.Map
				c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 4, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					hosts.Store(r.Host, true)
					_, _ = io.WriteString(w, "OK")
				})})
				r := podClients["wrapped default base"](t, c, fusebox.Policy{Backoff: fastBackoff, AttemptTimeout: 500 * ms})
				bad := injectFault(r, c, fault)
				require.Equal(t, ok200, r.get(c.URL))

				assert.LessOrEqual(t, bad.Requests.Load(), int64(1))
				assert.Contains(t, r.host().AvoidedAddresses, bad.IP.String())
				assert.Equal(t, bad.IP.String(), r.eventsOf(fusebox.EventAddressAvoided)[0].Address)
				for host := range hosts.Range {
					assert.True(t, strings.HasSuffix(c.URL, "//"+host.(string)), "Host is %v", host)
				}
			})
		})
	}
}

func TestAnAddressThatIsFrozenFromTheStartIsAvoided(t *testing.T) {
	runOverEachProtocol(t, func(t *testing.T, protocol cluster.Protocol) {
		c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 2})
		c.Pods()[0].Set(cluster.Frozen)
		r := newClusterClient(t, c, fusebox.Policy{Backoff: fastBackoff, AttemptTimeout: 500 * ms})
		assert.Equal(t, ok200, r.get(c.URL))
	})
}

func TestABadPodInOneAddressFamilyIsLeftForTheOther(t *testing.T) {
	c := cluster.Start(t, cluster.Options{Protocol: cluster.HTTP2, Pods: 1})
	c.AddAt(netip.IPv6Loopback())
	r := newClusterClient(t, c, fusebox.Policy{Backoff: fastBackoff})
	for range 2 { // there and back
		bad := injectFault(r, c, cluster.Unavailable)
		require.Equal(t, ok200, r.get(c.URL))
		assert.EqualValues(t, 1, bad.Requests.Load())
		bad.Set(cluster.None)
	}
}

func TestAfterAFailedWriteTheNextTakesAnotherConnectionAndArrivesOnce(t *testing.T) {
	for name, size := range map[string]int{"empty": 0, "small": 10, "large": 1 << 20} {
		for _, base := range []string{"default base", "wrapped default base", "own base"} {
			t.Run(name+"/"+base, func(t *testing.T) {
				runOverEachProtocol(t, func(t *testing.T, protocol cluster.Protocol) {
					if base == "own base" && (protocol == cluster.HTTP2 || protocol == cluster.H2C) {
						t.Skip("net/http retires an HTTP/2 connection only with one more request")
					}
					c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 4, Virtual: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						n, _ := io.Copy(io.Discard, r.Body)
						_, _ = fmt.Fprint(w, n)
					})})
					r := podClients[base](t, c, fusebox.Policy{MaxAttempts: 1})
					post := func(size int) result { return r.do(r.request("POST", c.URL, bytes.NewReader(make([]byte, size)))) }
					require.Equal(t, 200, post(0).code)
					c.Busiest().Set(cluster.Unavailable)
					require.Equal(t, 503, post(0).code)
					assert.Equal(t, result{code: 200, body: fmt.Sprint(size)}, post(size))

					var arrived int64
					for _, pod := range c.Pods() {
						arrived += pod.Requests.Load()
					}
					assert.EqualValues(t, 3, arrived)
					assert.Equal(t, []fusebox.Reason{fusebox.ReasonFailed}, r.reasons(fusebox.EventConnectionRetired))
					assert.EqualValues(t, 1, r.host().RetiredConnections)
				})
			})
		}
	}
}

func TestASilentHTTP2PodIsLeftBeforeAnyCallTimesOut(t *testing.T) {
	for i := range 4 {
		fault, isVirtual := []cluster.Fault{cluster.Hangs, cluster.Frozen}[i%2], i >= 2
		c := cluster.Start(t, cluster.Options{Protocol: cluster.HTTP2, Pods: 4, Virtual: isVirtual})
		r := newClusterClient(t, c, fusebox.Policy{})
		injectFault(r, c, fault)
		ctx, cancel := context.WithCancel(t.Context())
		var calls sync.WaitGroup
		var served atomic.Bool
		require.Eventually(t, func() bool {
			calls.Go(func() {
				if r.do(r.request("GET", c.URL, nil).WithContext(ctx)) == ok200 {
					served.Store(true)
				}
			})
			return served.Load()
		}, 10*time.Second, 100*ms)
		cancel()
		calls.Wait()
		kind := map[bool]fusebox.EventKind{false: fusebox.EventAddressAvoided, true: fusebox.EventConnectionRetired}[isVirtual]
		assert.Contains(t, r.reasons(kind), fusebox.ReasonSlow, "%s, virtual: %v", fault, isVirtual)
	}
}

func TestAHedgeLeavesASlowPod(t *testing.T) {
	runOverEachProtocol(t, func(t *testing.T, protocol cluster.Protocol) {
		c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 4, Latency: 100 * ms})
		r := newClusterClient(t, c, fusebox.Policy{})
		slow := injectFault(r, c, cluster.Slow)
		require.NoError(t, r.Update(fusebox.Policy{Hedge: &fusebox.Hedge{After: 300 * ms}}, nil))
		require.Equal(t, ok200, r.get(c.URL))
		assert.EqualValues(t, 1, slow.Requests.Load())
		assert.EqualValues(t, 1, c.Busiest().Requests.Load())
		assert.Len(t, r.eventsOf(fusebox.EventHedge), 1)
	})
}

func TestAProbeReachesTheAddressThatANameHasMovedTo(t *testing.T) {
	for name, client := range podClients {
		for _, protocol := range []cluster.Protocol{cluster.HTTP1, cluster.HTTP2} {
			t.Run(name+"/"+string(protocol), func(t *testing.T) {
				t.Parallel()
				c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 1, Latency: 20 * ms})
				r := client(t, c, fusebox.Policy{MaxAttempts: 1, Breaker: newFixedBreaker(10, 50*ms)})
				require.Zero(t, runOpenLoop(30, 0, func(int) result { return r.get(c.URL) }))
				old := injectFault(r, c, cluster.Unavailable)
				waitUntil(t, "the circuit opens", func() bool { r.get(c.URL); return r.host().State == breaker.Open })
				c.Add()
				c.Unlist(old)
				waitUntil(t, "a probe gets through", func() bool { return r.get(c.URL) == ok200 })
			})
		}
	}
}

func TestRetiringAConnectionCutsNoStream(t *testing.T) {
	runOnEachBase(t, func(t *testing.T, protocol cluster.Protocol, client podClient) {
		end := make(chan struct{})
		c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 1, Virtual: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/stream" {
				w.WriteHeader(500)
				return
			}
			flush(w)
			<-end
			_, _ = io.WriteString(w, "OK")
		})})
		r := client(t, c, fusebox.Policy{Backoff: fastBackoff})
		long, err := r.client.Get(c.URL + "/stream")
		require.NoError(t, err)
		assert.Equal(t, 500, r.get(c.URL).code)
		assert.Positive(t, r.host().RetiredConnections)
		close(end)
		assert.Equal(t, ok200, readResult(long, nil))
	})
}

func TestRetiringAConnectionCutsNoUpgrade(t *testing.T) {
	c := cluster.Start(t, cluster.Options{Protocol: cluster.HTTP1, Pods: 1, Virtual: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Connection") != "Upgrade" {
			w.WriteHeader(500)
			return
		}
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = io.Copy(conn, conn)
	})})
	r := newClusterClient(t, c, fusebox.Policy{MaxAttempts: 2, Backoff: fastBackoff})
	r.get(c.URL) // so that the upgrade gets a connection that has failed
	resp, err := r.client.Do(r.request("GET", c.URL, nil, "Connection", "Upgrade", "Upgrade", "echo"))
	require.NoError(t, err)
	defer resp.Body.Close()
	r.get(c.URL)
	require.Positive(t, r.host().RetiredConnections)

	_, err = io.WriteString(resp.Body.(io.Writer), "hello")
	require.NoError(t, err)
	echoed, err := io.ReadAll(io.LimitReader(resp.Body, 5))
	require.NoError(t, err)
	assert.Equal(t, "hello", string(echoed))
}

// Each round has a transport of its own, and so a full budget.
func TestWritesBesideABrokenRouteAllArriveOnce(t *testing.T) {
	runOnEachBase(t, func(t *testing.T, protocol cluster.Protocol, client podClient) {
		var arrived, sent atomic.Int64
		c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 4, Virtual: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == "GET" {
				w.WriteHeader(500)
				return
			}
			arrived.Add(1)
			echo(w, r)
		})})
		const workers, callsPerWorker, burstSize, refillInterval = 8, 20, 6, 2 * time.Second
		for range 2 {
			r := client(t, c, fusebox.Policy{MaxAttempts: 1, Breaker: newFixedBreaker(1000, time.Hour)})
			runOpenLoop(workers, 0, func(worker int) result {
				for i := range callsPerWorker {
					if (worker+i)%4 == 0 {
						r.get(c.URL + "/broken")
						continue
					}
					bodies := []io.Reader{strings.NewReader("order"), io.MultiReader(strings.NewReader("order")), nil}
					expected := []string{"order", "order", ""}[i%3]
					sent.Add(1)
					assert.Equal(t, result{code: 200, body: expected}, r.do(r.request("POST", c.URL, bodies[i%3])))
				}
				return ok200
			})

			assert.LessOrEqual(t, r.host().RetiredConnections, int64(burstSize+workers+r.elapsed()/refillInterval))
		}
		assert.Equal(t, sent.Load(), arrived.Load())
	})
}

func TestARetryTakesANewConnectionWhenAllHaveDiedTogether(t *testing.T) {
	const pooled = 20
	var barrier sync.WaitGroup
	barrier.Add(pooled)
	s := server(t, false)(func(hit int, w http.ResponseWriter, _ *http.Request) {
		if hit <= pooled {
			barrier.Done()
			barrier.Wait()
		}
		_, _ = io.WriteString(w, "OK")
	})
	relay := newRelay(t, s.Listener.Addr().String())
	r := newClientWithPolicy(t, nil, fusebox.Policy{})
	require.Zero(t, runOpenLoop(pooled, 0, func(int) result { return r.get("http://" + relay.addr) }))
	defer relay.freeze()()
	require.NoError(t, r.Update(fusebox.Policy{MaxAttempts: 2, Backoff: fastBackoff, AttemptTimeout: time.Second}, nil))
	assert.Equal(t, ok200, r.get("http://"+relay.addr))
}

func TestARollingDeployLosesNoRead(t *testing.T) {
	runOverEachProtocol(t, func(t *testing.T, protocol cluster.Protocol) {
		c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 3, Shuffled: true, Latency: ms})
		r := newClusterClient(t, c, fusebox.Policy{})
		var isDone atomic.Bool
		var served atomic.Int64
		var workers sync.WaitGroup
		for range 4 {
			workers.Go(func() {
				for !isDone.Load() && assert.Equal(t, ok200, r.get(c.URL)) {
					served.Add(1)
				}
			})
		}
		defer workers.Wait()
		defer isDone.Store(true)
		for _, old := range c.Pods() {
			c.Add()
			old.Set(cluster.Unavailable) // it is shutting down, and DNS is slow to say so
			goal := served.Load() + 40
			waitUntil(t, "calls go on", func() bool { return served.Load() >= goal })
			workers.Go(old.Stop)
		}
	})
}

func TestNewPodsGetTheirShareWithinAConnectionsLife(t *testing.T) {
	const clients, life = 12, 5*time.Minute + 30*time.Second
	for name, protocols := range map[string]*http.Protocols{"HTTP1": nil, "h2c": newH2CProtocols()} {
		runWithFakeClock(t, name, func(t *testing.T) {
			var pods [4]pipeListener
			for i := range pods {
				pods[i] = make(pipeListener)
				s := &http.Server{Protocols: protocols, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, i) })}
				go func() { _ = s.Serve(pods[i]) }()
				t.Cleanup(func() { _ = s.Close() })
			}
			var dialCount atomic.Int32
			var mu sync.Mutex // guards share
			share, scaledUp := map[string]int{}, time.Now().Add(time.Second)
			runOpenLoop(clients, 0, func(int) (last result) {
				r := newClientWithPolicy(t, nil, fusebox.Policy{MaxAttempts: 1})
				base := r.Base().(*http.Transport)
				base.Protocols, base.Proxy = protocols, nil
				base.IdleConnTimeout = 0
				base.DialContext = func(context.Context, string, string) (net.Conn, error) {
					client, server := net.Pipe()
					if time.Now().Before(scaledUp) {
						pods[0] <- server
					} else {
						pods[int(dialCount.Add(1))%len(pods)] <- server
					}
					return client, nil
				}
				for ; r.elapsed() <= life; time.Sleep(10 * time.Second) {
					last = r.do(r.request("POST", "http://api.test/", strings.NewReader("order")))
					assert.Equal(t, 200, last.code)
				}
				assert.Equal(t, []fusebox.Reason{fusebox.ReasonAge}, r.reasons(fusebox.EventConnectionRetired))
				mu.Lock()
				defer mu.Unlock()
				share[last.body]++
				return last
			})

			assert.Equal(t, map[string]int{"0": 3, "1": 3, "2": 3, "3": 3}, share)
		})
	}
}

func TestAConnectionIsReplacedEvenWhileDNSIsDown(t *testing.T) {
	runOverEachProtocol(t, func(t *testing.T, protocol cluster.Protocol) {
		c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 4, Virtual: true})
		r := newClusterClient(t, c, fusebox.Policy{MaxAttempts: 2, Backoff: fastBackoff})
		injectFault(r, c, cluster.Unavailable)
		c.DNSDown.Store(true)
		assert.Equal(t, ok200, r.get(c.URL))
	})
}

func TestBehindAProxyTunnelsAreReplacedAndTheNameIsNotResolved(t *testing.T) {
	for _, protocol := range []cluster.Protocol{cluster.HTTPS1, cluster.HTTP2} {
		c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 4, Virtual: true})
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, c.URL, "https://"+r.Host)
			pod, err := (&net.Dialer{Resolver: c.Resolver()}).Dial("tcp", r.Host)
			if !assert.NoError(t, err) {
				return
			}
			defer pod.Close()
			client, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
			go func() { _, _ = io.Copy(client, pod); _ = client.Close() }()
			_, _ = io.Copy(pod, client)
		}))
		t.Cleanup(proxy.Close)
		r := newClusterClient(t, c, fusebox.Policy{MaxAttempts: 3, Backoff: fastBackoff})
		base := r.Base().(*http.Transport)
		base.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: proxy.Listener.Addr().String()})
		base.DialContext = (&net.Dialer{Resolver: &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
			t.Error("a name was resolved")
			return nil, net.ErrClosed
		}}}).DialContext
		injectFault(r, c, cluster.Unavailable)
		assert.Equal(t, ok200, r.get(c.URL))
		assert.Empty(t, r.host().AvoidedAddresses)
	}
}

func TestADialerThatTakesOnlyNamesStillConnects(t *testing.T) {
	c := cluster.Start(t, cluster.Options{Protocol: cluster.HTTP1, Pods: 2})
	r := newClusterClient(t, c, fusebox.Policy{MaxAttempts: 1})
	base := r.Base().(*http.Transport)
	dial := base.DialContext
	base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if !strings.HasPrefix(addr, cluster.Name) {
			return nil, fmt.Errorf("%s is not on the list", addr)
		}
		return dial(ctx, network, addr)
	}
	bad := injectFault(r, c, cluster.Unavailable)
	require.Equal(t, 503, r.get(c.URL).code)
	bad.Set(cluster.None)
	assert.Equal(t, ok200, r.get(c.URL))
	assert.EqualValues(t, 2, c.Conns.Load())
}

func TestWithSteeringOffConnectionsAreLeftAlone(t *testing.T) {
	runOverEachProtocol(t, func(t *testing.T, protocol cluster.Protocol) {
		c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 4})
		r := newClusterClient(t, c, fusebox.Policy{Backoff: fastBackoff, Steering: fusebox.Off})
		injectFault(r, c, cluster.Unavailable)
		assert.Equal(t, 503, r.get(c.URL).code)
		assert.Zero(t, r.host().RetiredConnections)
	})
}

func TestAWrapperSeesOnlyAttemptsAndMayRedirectThem(t *testing.T) {
	c := cluster.Start(t, cluster.Options{Protocol: cluster.HTTP2, Pods: 4})
	target, _ := url.Parse(c.URL)
	var seen atomic.Int32
	r := newTestClient(t, nil, fusebox.Config{Policy: fusebox.Policy{Backoff: fastBackoff}, Wrap: func(base http.RoundTripper) http.RoundTripper {
		return responder(func(req *http.Request) (*http.Response, error) {
			seen.Add(1)
			req = req.Clone(req.Context())
			req.URL = target
			return base.RoundTrip(req)
		})
	}})
	c.Configure(r.Base().(*http.Transport))
	require.Equal(t, ok200, r.get(api))
	c.Busiest().Set(cluster.Unavailable)
	require.Equal(t, ok200, r.get(api))
	assert.EqualValues(t, 3, seen.Load())
	waitUntil(t, "idle connections are closed beneath the wrapper", func() bool {
		r.client.CloseIdleConnections()
		return c.Open.Load() == 0
	})
}

// HTTP/2 reserves a stream before GotConn, and finds out later that the connection has been retired.
func TestAStreamedWriteSurvivesTheRetirementOfTheConnectionThatItWasGiven(t *testing.T) {
	for _, protocol := range []cluster.Protocol{cluster.HTTP2, cluster.H2C} {
		for _, replaced := range []bool{false, true} {
			c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 1, Virtual: true, Handler: http.HandlerFunc(echo)})
			r := newClusterClient(t, c, fusebox.Policy{MaxAttempts: 1})
			require.Equal(t, 200, r.get(c.URL).code)
			retire := sync.OnceFunc(func() {
				last := r.request("GET", c.URL, nil)
				last.Close = true
				if readResult(r.Base().RoundTrip(last)); replaced {
					r.get(c.URL)
				}
			})
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { retire() }})
			body := &closeCountingBody{Reader: strings.NewReader("order")}
			assert.Equal(t, result{code: 200, body: "order"}, r.do(r.request("POST", c.URL, body).WithContext(ctx)))
			body.requireClosedOnce(t)
		}
	}
}

func TestAWrapThatReturnsNothingIsAnError(t *testing.T) {
	_, err := fusebox.New(fusebox.Config{Wrap: func(http.RoundTripper) http.RoundTripper { return nil }})
	assert.ErrorContains(t, err, "Wrap")
}

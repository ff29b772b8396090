package clients

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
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

const haproxyConfig = `
global
	maxconn 256
listen pods
	mode %s
	bind %s %s
	balance %s
	timeout connect 1m
	timeout client 1m
	timeout server 1m
`

// haproxyMode says how HAProxy balances. It makes no health checks in either mode.
type haproxyMode struct{ mode, algorithm, protocolOption string }

var (
	tcpRoundRobin   = haproxyMode{"tcp", "roundrobin", ""}
	h2cLeastRequest = haproxyMode{"http", "leastconn", "proto h2"}
)

// startHAProxy returns the address of an HAProxy in front of podAddresses.
func startHAProxy(t *testing.T, m haproxyMode, podAddresses []string) (addr string) {
	binary, addr := findProgram(t, "haproxy"), freeAddr(t)
	config := fmt.Appendf(nil, haproxyConfig, m.mode, addr, m.protocolOption, m.algorithm)
	for i, podAddress := range podAddresses {
		config = fmt.Appendf(config, "\tserver pod%d %s %s\n", i, podAddress, m.protocolOption)
	}
	path := filepath.Join(t.TempDir(), "haproxy.cfg")
	require.NoError(t, os.WriteFile(path, config, 0o600))
	haproxy := exec.CommandContext(t.Context(), binary, "-db", "-f", path)
	haproxy.Stderr = t.Output()
	require.NoError(t, haproxy.Start())
	t.Cleanup(func() { _ = haproxy.Wait() })
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	}, testTimeout, pollInterval)
	return addr
}

func TestOneBadPodBehindHAProxyCostsNoRead(t *testing.T) {
	t.Parallel()
	const workerCount, callsPerWorker = 4, 50
	for name, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) {
			var last, bad atomic.Pointer[httptest.Server]
			var failureCount atomic.Int32
			pods := make([]*httptest.Server, 4)
			var podAddresses []string
			for i := range pods {
				echo := serveEcho(t, &effectCounter{})
				pods[i] = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					last.Store(pods[i])
					if pods[i] == bad.Load() {
						failureCount.Add(1)
						unavailable(w, r, echo)
						return
					}
					echo.ServeHTTP(w, r)
				}))
				pods[i].Config.ErrorLog = log.New(io.Discard, "", 0) // for the check that HAProxy is up
				pods[i].EnableHTTP2 = http2
				pods[i].StartTLS()
				t.Cleanup(pods[i].Close)
				podAddresses = append(podAddresses, pods[i].Listener.Addr().String())
			}
			proxyURL := "https://" + startHAProxy(t, tcpRoundRobin, podAddresses)
			transport := fusebox.MustNew(fusebox.Config{})
			trust(transport, rootsOf(pods[0]))
			client, ctx := &http.Client{Transport: transport}, testContext(t)
			read := func() {
				echoed, err := send(ctx, client, http.MethodGet, proxyURL, "hello")
				assert.NoError(t, err)
				assert.Equal(t, "hello", echoed)
			}
			read()
			bad.Store(last.Load())
			read()
			var running sync.WaitGroup
			for range workerCount {
				running.Go(func() {
					for range callsPerWorker {
						read()
					}
				})
			}
			running.Wait()

			assert.Positive(t, failureCount.Load())
			assert.Less(t, failureCount.Load(), int32(workerCount*callsPerWorker/10))
			assert.Positive(t, transport.Status()[0].RetiredConnections)
			assert.Equal(t, breaker.Closed, transport.Status()[0].State)
		})
	}
}

// countSlowCalls slows the busiest of three h2c replicas from 10 ms to 150 ms, and returns
// how many of the next 960 calls reach it. connect returns the transport and the URL to call.
func countSlowCalls(t *testing.T, connect func(*cluster.Cluster) (http.RoundTripper, string)) int64 {
	const workerCount, warmupCallsPerWorker, callsPerWorker = 16, 20, 60
	c := cluster.Start(t, cluster.Options{Protocol: cluster.H2C, Pods: 3, Latency: 10 * time.Millisecond, SlowLatency: 150 * time.Millisecond})
	transport, target := connect(c)
	client, ctx := &http.Client{Transport: transport}, testContext(t)
	defer client.CloseIdleConnections()
	runWorkers := func(callCount int) {
		var workers sync.WaitGroup
		for range workerCount {
			workers.Go(func() {
				for range callCount {
					_, err := send(ctx, client, http.MethodGet, target, "")
					assert.NoError(t, err)
				}
			})
		}
		workers.Wait()
	}
	runWorkers(warmupCallsPerWorker)
	slow := c.Busiest()
	slow.Set(cluster.Slow)
	slow.Requests.Store(0)
	runWorkers(callsPerWorker)
	return slow.Requests.Load()
}

func TestASlowReplicaGetsFewerCallsThanBehindHAProxy(t *testing.T) {
	haproxyCount := countSlowCalls(t, func(c *cluster.Cluster) (http.RoundTripper, string) {
		serviceURL, err := url.Parse(c.URL)
		require.NoError(t, err)
		var podAddresses []string
		for _, pod := range c.Pods() {
			podAddresses = append(podAddresses, net.JoinHostPort(pod.IP.String(), serviceURL.Port()))
		}
		return c.Configure(new(http.Transport)), "http://" + startHAProxy(t, h2cLeastRequest, podAddresses)
	})
	fuseboxCount := countSlowCalls(t, func(c *cluster.Cluster) (http.RoundTripper, string) {
		transport := fusebox.MustNew(fusebox.Config{})
		c.Configure(transport.Base().(*http.Transport))
		return transport, c.URL
	})
	t.Logf("slow calls of 960: HAProxy leastconn %d, fusebox %d", haproxyCount, fuseboxCount)
	assert.Less(t, fuseboxCount, haproxyCount)
}

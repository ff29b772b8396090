package clients

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
)

// Every path is within the prefix, since only root may write to the built-in ones.
const nginxConfig = `
daemon off;
pid nginx.pid;
error_log stderr;
events {}
http {
	access_log off;
	client_body_temp_path temp;
	proxy_temp_path temp;
	fastcgi_temp_path temp;
	scgi_temp_path temp;
	uwsgi_temp_path temp;
	server {
		listen %s;
		location = /generation { return 200 "%d"; }
		location /files/ { root .; }
		location / { proxy_pass %s; }
	}
}
`

type nginx struct {
	t                              *testing.T
	binary, prefix, addr, upstream string
	generation                     int
	master                         *exec.Cmd
}

func findProgram(t *testing.T, program string) string {
	for _, name := range []string{program, "/usr/sbin/" + program} {
		if binary, err := exec.LookPath(name); err == nil {
			return binary
		}
	}
	require.Empty(t, os.Getenv("CI"), "CI must have %s installed", program)
	t.Skip(program, "is not installed")
	return ""
}

// apply writes the next generation of the config, has load put it to use, and
// waits until nginx serves it.
func (n *nginx) apply(load func() error) {
	n.generation++
	config := fmt.Appendf(nil, nginxConfig, n.addr, n.generation, n.upstream)
	require.NoError(n.t, os.WriteFile(filepath.Join(n.prefix, "nginx.conf"), config, 0o600))
	require.NoError(n.t, load())

	bare := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	require.Eventually(n.t, func() bool {
		got, _ := send(n.t.Context(), bare, http.MethodGet, "http://"+n.addr, "generation")
		return got == strconv.Itoa(n.generation)
	}, testTimeout, pollInterval)
}

func (n *nginx) start() {
	n.master = exec.Command(n.binary, "-p", n.prefix, "-c", "nginx.conf", "-e", "stderr")
	n.master.Stderr = n.t.Output()
	n.apply(n.master.Start)
}

func (n *nginx) reload() {
	n.apply(func() error { return n.master.Process.Signal(syscall.SIGHUP) })
}

// stop is nginx's fast shutdown, which drops the requests in flight.
func (n *nginx) stop() {
	if n.master == nil || n.master.Process == nil {
		return
	}
	assert.NoError(n.t, n.master.Process.Signal(syscall.SIGTERM))
	assert.NoError(n.t, n.master.Wait())
	n.master = nil
}

// It is not parallel, so that its load does not starve the other tests.
func TestNginxReloadsAndRestartsUnderLoad(t *testing.T) {
	const writers, disruptions = 4, 4
	done := &effectCounter{}
	upstream := httptest.NewServer(serveEcho(t, done))
	t.Cleanup(upstream.Close)
	server := &nginx{t: t, binary: findProgram(t, "nginx"), prefix: t.TempDir(), addr: freeAddr(t), upstream: upstream.URL}
	t.Cleanup(server.stop)
	server.start()

	// The allowances are wide because a busy machine restarts nginx slowly.
	transport := fusebox.MustNew(fusebox.Config{Policy: fusebox.Policy{
		MaxAttempts: 100,
		Backoff:     backoff.Decay{Base: 5 * time.Millisecond, Max: 100 * time.Millisecond},
		RetryBudget: fusebox.Off,
		Breaker:     &breaker.Config{Grace: testTimeout},
	}})
	client := &http.Client{Transport: transport}

	var (
		ctx                = testContext(t)
		workers            sync.WaitGroup
		finished           atomic.Bool
		calls, served      atomic.Int64
		lostWrites, writes = make([]int, writers), make([][]string, writers)
	)
	finish := func() { finished.Store(true); workers.Wait() }
	defer finish()
	work := func(method string, report func(message string, err error)) {
		workers.Go(func() {
			for !finished.Load() && ctx.Err() == nil {
				message := fmt.Sprint(method, calls.Add(1))
				got, err := send(ctx, client, method, "http://"+server.addr, message)
				if err == nil {
					assert.Equal(t, message, got)
					served.Add(1)
				}
				report(message, err)
			}
		})
	}
	for i := range writers {
		work(http.MethodGet, func(_ string, err error) { assert.NoError(t, err, "no read may fail") })
		work(http.MethodPost, func(message string, err error) {
			writes[i] = append(writes[i], message)
			if err != nil {
				assert.NotErrorIs(t, err, fusebox.ErrCircuitOpen)
				lostWrites[i]++
			}
		})
	}
	flow := func() {
		goal := served.Load() + 200
		require.Eventually(t, func() bool { return served.Load() >= goal }, testTimeout, pollInterval)
	}

	for range disruptions / 2 {
		flow()
		server.reload()
		flow()
		server.stop()
		// Stay down until the callers have felt it. The circuit need not open
		// for that, since their retries do not count towards opening it.
		goal := transport.Status()[0].Failures + 4*writers
		require.Eventually(t, func() bool {
			status := transport.Status()[0]
			return status.Held > 0 || status.Failures >= goal
		}, testTimeout, pollInterval)
		server.start()
	}
	flow()
	finish()

	for _, message := range slices.Concat(writes...) {
		require.LessOrEqual(t, done.count(message), 1, message)
	}
	// A write on a connection that nginx closes has to fail. Each disruption
	// closes every connection once, and there are about as many as workers.
	for _, lost := range lostWrites {
		assert.LessOrEqual(t, lost, disruptions*2*writers)
	}
	assert.Equal(t, breaker.Closed, transport.Status()[0].State)
}

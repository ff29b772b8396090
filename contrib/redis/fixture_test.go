//go:build unix

package fuseredis_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	fuseredis "github.com/fusebox/fusebox/contrib/redis"
	"github.com/fusebox/fusebox/contrib/redis/internal/server"
)

const (
	api     = "https://api.test/"
	records = "fusebox:{shop}:records"
	members = "fusebox:{shop}:replicas"
	circuit = "circuit api.test%3A443 "
	votes   = "fusebox:{shop}:votes:" + circuit
)

func init() { logging.Disable() }

// fixture is a real Redis, and a host that every replica shares.
type fixture struct {
	*testing.T
	*server.Server
	redis  *redis.Client
	client func() redis.UniversalClient
	down   atomic.Bool
}

func startServer(t *testing.T, args ...string) *server.Server {
	t.Helper()
	if _, err := exec.LookPath(server.Program()); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	s, err := server.Start(t.TempDir(), args...)
	require.NoError(t, err)
	t.Cleanup(s.Kill)
	return s
}

func newFixture(t *testing.T, args ...string) *fixture {
	t.Parallel()
	w := &fixture{T: t, Server: startServer(t, args...)}
	w.client = func() redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: w.Addr, ContextTimeoutEnabled: true})
	}
	w.redis = w.client().(*redis.Client)
	t.Cleanup(func() { _ = w.redis.Close() })
	return w
}

type replica struct {
	*fusebox.Transport
	*fixture
	fleet         *fuseredis.Fleet
	leave         func()
	isPartitioned atomic.Bool
	hangs         atomic.Bool
	timesOut      atomic.Bool
	sent          atomic.Int32
	peerOpenCount atomic.Int32 // times that it was opened by the fleet

	mu  sync.Mutex // guards log
	log strings.Builder
}

func (r *replica) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *replica) countLogged(text string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Count(r.log.String(), text)
}

type base struct{ *replica }

func (b base) RoundTrip(req *http.Request) (*http.Response, error) {
	if b.sent.Add(1); b.hangs.Load() {
		<-req.Context().Done()
	}
	if b.timesOut.Load() {
		return nil, context.DeadlineExceeded
	}
	if b.down.Load() || b.isPartitioned.Load() {
		return nil, errors.New("unreachable")
	}
	return &http.Response{StatusCode: 200, Body: http.NoBody}, nil
}

func (w *fixture) join(n int) (all []*replica) {
	for range n {
		r := &replica{fixture: w}
		r.Transport = fusebox.MustNew(fusebox.Config{
			Base:      base{r},
			Policy:    fusebox.Policy{MaxAttempts: 1, Breaker: &breaker.Config{FailureThreshold: 3, Grace: fusebox.Off}},
			Partition: func(req *http.Request) string { return req.URL.Path[1:] },
			OnEvent: func(e fusebox.Event) {
				if e.Cause == breaker.CausePeerReport && e.To == breaker.Open {
					r.peerOpenCount.Add(1)
				}
			},
		})
		ctx, leave := context.WithCancel(w.Context())
		client := w.client()
		w.Cleanup(func() { _ = client.Close() })
		var err error
		r.fleet, err = fuseredis.Join(ctx, r.Transport, client, fuseredis.Options{Name: " Shop", Logger: slog.New(slog.NewTextHandler(r, nil))})
		require.NoError(w, err)
		r.leave, all = leave, append(all, r)
	}
	return all
}

func (r *replica) get(url string) error {
	resp, err := (&http.Client{Transport: r.Transport}).Get(url)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func (r *replica) rejects(url string) bool { return errors.Is(r.get(url), fusebox.ErrCircuitOpen) }

// keepCalling keeps a replica calling until the test ends.
func keepCalling(all ...*replica) {
	for _, r := range all {
		go func() {
			for ticks := time.Tick(10 * time.Millisecond); r.Context().Err() == nil; <-ticks {
				_ = r.get(api)
			}
		}()
	}
}

func openCircuit(url string, all ...*replica) {
	for _, r := range all {
		for range 3 {
			_ = r.get(url)
		}
	}
}

func (w *fixture) waitUntil(what string, condition func() bool) {
	w.Helper()
	require.Eventually(w, condition, 15*time.Second, 5*time.Millisecond, what)
}

func (w *fixture) waitForState(open bool, all ...*replica) {
	w.Helper()
	for i, r := range all {
		w.waitUntil(fmt.Sprintf("replica %d is open: %v", i, open), func() bool {
			status := r.Status()
			return len(status) > 0 && (status[0].State != breaker.Closed) == open
		})
	}
}

func (w *fixture) record() (r struct{ State, Holder string }) {
	_ = json.Unmarshal([]byte(w.redis.HGet(w.Context(), records, circuit).Val()), &r)
	return r
}

func sent(all []*replica) (n int32) {
	for _, r := range all {
		n += r.sent.Load()
	}
	return n
}

package test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/memnet"
)

func TestAServiceKeepsItsP99WhenAnOptionalDependencyFails(t *testing.T) {
	for name, dependency := range map[string]responder{"refuses": failure(errRefused), "503": status(503).after(5 * ms), "hangs": hang} {
		runWithFakeClock(t, name, func(t *testing.T) {
			config := fusebox.Config{Hosts: map[string]fusebox.Policy{
				"recommendations.internal": {MaxWait: fusebox.NoWait, AttemptTimeout: 100 * time.Millisecond},
			}}
			healthy := status(200).after(20 * ms)
			r := newTestClient(t, respondByHost(map[string]responder{"": healthy, "recommendations.internal": healthy.until(5*time.Second, dependency)}), config)

			var mu sync.Mutex // guards latencies
			var latencies []time.Duration
			lostCount := runOpenLoop(3000, 10*ms, func(int) (required result) {
				start := time.Now()
				var calls sync.WaitGroup
				calls.Go(func() { r.doWithTimeout(time.Second, r.request("GET", "http://recommendations.internal/", nil)) })
				required = r.doWithTimeout(time.Second, r.request("GET", "http://catalog.internal/", nil))
				calls.Wait()
				mu.Lock()
				defer mu.Unlock()
				latencies = append(latencies, time.Since(start))
				return required
			})
			slices.Sort(latencies)
			assert.Zero(t, lostCount)
			assert.LessOrEqual(t, latencies[len(latencies)-1], 100*ms)
			assert.LessOrEqual(t, latencies[len(latencies)*95/100], 20*ms, "only probes wait for the timeout")
		})
	}
}

func TestOneRequestCanOptOutOfWaiting(t *testing.T) {
	runWithFakeClock(t, "NoWait", func(t *testing.T) {
		r, ctx := newClientWithPolicy(t, status(503), fusebox.Policy{}), t.Context()
		var explanation []string
		ctx = fusebox.WithRequestOptions(ctx, fusebox.RequestOptions{
			MaxWait:  fusebox.NoWait,
			Priority: fusebox.PriorityLow,
			OnEvent:  func(e fusebox.Event) { explanation = append(explanation, e.Kind.String()+" "+string(e.Reason)) },
		})
		assert.Equal(t, 503, r.do(r.request("GET", api, nil).WithContext(ctx)).code)
		assert.Zero(t, r.elapsed())
		assert.Equal(t, []string{"attempt status", "retry_withheld max_wait", "call_end status"}, explanation)
	})
}

func TestAChainOfServicesOverConnections(t *testing.T) {
	runWithFakeClock(t, "three tiers", func(t *testing.T) {
		network := &memnet.Network{Lookup: func(name string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("10.0.0." + name[len("tier"):])}, nil
		}}
		newClient := func() *http.Client {
			r := newClientWithPolicy(t, nil, fusebox.Policy{})
			network.Configure(r.Base().(*http.Transport), false)
			return r.client
		}
		for tier := 1; tier <= 2; tier++ {
			client, mux := newClient(), http.NewServeMux()
			mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
				req, _ := http.NewRequestWithContext(r.Context(), "GET", "http://tier"+strconv.Itoa(tier+1), nil)
				if readResult(client.Do(req)).code != 200 {
					w.WriteHeader(http.StatusBadGateway)
				}
			})
			server := &http.Server{Handler: fusebox.WrapHandler(mux)}
			defer network.Serve("10.0.0."+strconv.Itoa(tier)+":80", server).Close()
		}
		var requestCount atomic.Int32
		defer network.Serve("10.0.0.3:80", &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requestCount.Add(1)
			w.WriteHeader(500)
		})}).Close()

		start := time.Now()
		assert.Equal(t, http.StatusBadGateway, readResult(newClient().Get("http://tier1")).code)
		assert.EqualValues(t, 4, requestCount.Load())
		assert.Less(t, time.Since(start), 4*time.Second)
	})
}

type signingTransport struct{ base http.RoundTripper }

func (t signingTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Signature", computeSignature(req, time.Now()))
	return t.base.RoundTrip(req)
}

// computeSignature is valid for one second.
func computeSignature(req *http.Request, now time.Time) string {
	mac := hmac.New(sha256.New, []byte("key"))
	_, _ = io.WriteString(mac, req.Method+req.URL.Path+strconv.FormatInt(now.Unix(), 10))
	return hex.EncodeToString(mac.Sum(nil))
}

func TestEachAttemptIsSignedAnew(t *testing.T) {
	runWithFakeClock(t, "after a wait", func(t *testing.T) {
		config := fusebox.Config{Wrap: func(base http.RoundTripper) http.RoundTripper { return signingTransport{base} }}
		host := respondInSequence(status(503, "Retry-After", "5"), status(200))
		r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
			if req.Header.Get("Signature") != computeSignature(req, time.Now()) {
				return status(401)(req)
			}
			return host(req)
		}), config)
		require.Equal(t, ok200, r.get(api))
		assert.GreaterOrEqual(t, r.elapsed(), 5*time.Second)
	})
}

package cost

import (
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/bench/library"
)

var socketLibraries = []library.Library{
	newFusebox(fusebox.Policy{}), library.Retryable(), library.Gobreaker(time.Second, 0),
	library.Failsafe(time.Second, library.Extras{}), library.Bare(),
}

func finish(b *testing.B, resp *http.Response, err error) int64 {
	if err != nil {
		b.Error(err)
		return 0
	}
	defer resp.Body.Close()
	n, err := io.Copy(io.Discard, resp.Body)
	if err != nil || resp.StatusCode != 200 {
		b.Errorf("status %d: %v", resp.StatusCode, err)
	}
	return n
}

// BenchmarkSockets sends waves of calls over loopback, each on its default base.
func BenchmarkSockets(b *testing.B) {
	for _, tt := range []struct {
		name, method, body string
		wave               int
	}{{"waves", "GET", "", 50}, {"GET", "GET", "", 1}, {"POST", "POST", `{"name":"x"}`, 1}} {
		for _, c := range socketLibraries {
			b.Run(tt.name+"/by="+strings.Fields(c.Name)[0], func(b *testing.B) {
				server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "OK") }))
				defer server.Close()
				client, ctx := &http.Client{Transport: c.Wrap(nil)}, withDeadline(b)
				for b.Loop() {
					var wg sync.WaitGroup
					for range tt.wave {
						wg.Go(func() {
							var body io.Reader
							if tt.body != "" {
								body = strings.NewReader(tt.body)
							}
							req, _ := http.NewRequestWithContext(ctx, tt.method, server.URL, body)
							resp, err := client.Do(req)
							finish(b, resp, err)
						})
					}
					wg.Wait()
				}
				b.ReportMetric(float64(b.N*tt.wave)/b.Elapsed().Seconds(), "calls/s")
			})
		}
	}
}

// BenchmarkOverBare alternates between fusebox and its bare base, so that noise affects both
// alike. It reports the median ratio of their times.
func BenchmarkOverBare(b *testing.B) {
	const batchSize = 50
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "OK") }))
	defer server.Close()
	newBase := func() http.RoundTripper { return fusebox.MustNew(fusebox.Config{}).Base() }
	for _, base := range []string{"default", "own"} {
		for _, method := range []string{"GET", "POST"} {
			for _, caller := range []string{"same", "new"} {
				b.Run("base="+base+"/"+method+"/goroutine="+caller, func(b *testing.B) {
					var config fusebox.Config
					if base == "own" {
						config.Base = newBase()
					}
					fuseboxClient, bare, ctx := &http.Client{Transport: fusebox.MustNew(config)}, &http.Client{Transport: newBase()}, withDeadline(b)
					timeBatch := func(client *http.Client) float64 {
						makeCall := func() {
							var body io.Reader
							if method == "POST" {
								body = strings.NewReader(`{"name":"x"}`)
							}
							req, _ := http.NewRequestWithContext(ctx, method, server.URL, body)
							resp, err := client.Do(req)
							finish(b, resp, err)
						}
						start := time.Now()
						for range batchSize {
							if caller == "same" {
								makeCall()
								continue
							}
							var wg sync.WaitGroup
							wg.Go(makeCall)
							wg.Wait()
						}
						return time.Since(start).Seconds()
					}
					var ratios []float64
					for b.Loop() {
						ratios = append(ratios, timeBatch(fuseboxClient)/timeBatch(bare))
					}
					slices.Sort(ratios)
					b.ReportMetric(ratios[len(ratios)/2], "x-bare")
				})
			}
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

// BenchmarkGiB reports all that is allocated while 1 GiB goes by, the server's share included.
func BenchmarkGiB(b *testing.B) {
	const gib = 1 << 30
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == "GET" {
			w.Header().Set("Content-Length", "1073741824")
			_, _ = io.CopyN(w, endless{}, gib)
		} else if n, _ := io.Copy(io.Discard, r.Body); n != gib {
			w.WriteHeader(400)
		}
	}))
	defer server.Close()
	for _, method := range []string{"PUT", "GET"} {
		for _, c := range []library.Library{newFusebox(fusebox.Policy{AttemptTimeout: time.Minute}), library.Bare()} {
			b.Run(method+"/by="+c.Name, func(b *testing.B) {
				client := &http.Client{Transport: c.Wrap(nil)}
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				b.SetBytes(gib)
				for b.Loop() {
					req, _ := http.NewRequest(method, server.URL, nil)
					if method == "PUT" {
						req.Body, req.ContentLength = io.NopCloser(io.LimitReader(endless{}, gib)), gib
					}
					resp, err := client.Do(req)
					if n := finish(b, resp, err); method == "GET" && n != gib {
						b.Fatalf("%d bytes", n)
					}
				}
				runtime.ReadMemStats(&after)
				b.ReportMetric(float64(after.TotalAlloc-before.TotalAlloc)/float64(b.N)/1024, "KiB/op")
			})
		}
	}
}

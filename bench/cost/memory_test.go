package cost

import (
	"fmt"
	"net/http"
	"net/url"
	"runtime"
	"strconv"
	"testing"

	"github.com/fusebox/fusebox"
)

func getHeapBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkNewHosts calls each of many hosts once, and reports the retained memory.
func BenchmarkNewHosts(b *testing.B) {
	for name, base := range map[string]http.RoundTripper{"healthy": healthy, "failing": broken} {
		for _, hosts := range []int{10_000, 100_000, 1_000_000} {
			b.Run(fmt.Sprintf("%s/hosts=%d", name, hosts), func(b *testing.B) {
				req := newRequests(withDeadline(b), b, 1)[0]
				before := getHeapBytes()
				var transport *fusebox.Transport
				for b.Loop() {
					transport = fusebox.MustNew(fusebox.Config{Base: base, Policy: fusebox.Policy{MaxAttempts: 1}})
					for i := range hosts {
						req.URL = &url.URL{Scheme: "https", Host: "www" + strconv.Itoa(i) + ".example.com"}
						sendRequest(transport, req)
					}
				}
				retainedBytes := getHeapBytes() - before
				b.ReportMetric(retainedBytes/(1<<20), "MiB")
				b.ReportMetric(retainedBytes/float64(len(transport.Status())), "B/circuit")
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*hosts), "ns/call")
			})
		}
	}
}

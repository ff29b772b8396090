package cost

import (
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

// BenchmarkDistinctRequests sends one failing host distinct paths or
// credentials, and reports the retained memory.
func BenchmarkDistinctRequests(b *testing.B) {
	for feature, setID := range map[string]func(req *http.Request, id string){
		"paths":       func(req *http.Request, id string) { req.URL.Path = "/" + id + "/items" },
		"credentials": func(req *http.Request, id string) { req.Header.Set("Authorization", id) },
	} {
		// Each path or credential gets these responses, with a success for another after each if mixed.
		for _, tt := range []struct {
			name            string
			status, repeats int
			mixed           bool
		}{{"dead", 500, 1, false}, {"broken", 500, 8, true}, {"throttled", 429, 1, true}} {
			for _, distinct := range []int{10_000, 1_000_000} {
				b.Run(fmt.Sprintf("%s/%s=%d", tt.name, feature, distinct), func(b *testing.B) {
					reqs := [2]*http.Request{newRequests(withDeadline(b), b, 1)[0], newRequests(withDeadline(b), b, 1)[0]}
					good, bad := reqs[0], reqs[1]
					base := newMockBase(func(req *http.Request) int {
						if req.URL == good.URL {
							return 200
						}
						return tt.status
					})
					before := getHeapBytes()
					var transport *fusebox.Transport
					for b.Loop() {
						transport = fusebox.MustNew(fusebox.Config{Base: base, Policy: fusebox.Policy{MaxAttempts: 1, Breaker: &breaker.Config{Grace: fusebox.Off}}})
						for i := range distinct * tt.repeats {
							setID(bad, strconv.Itoa(i/tt.repeats))
							if sendRequest(transport, bad); tt.mixed {
								sendRequest(transport, good)
							}
						}
					}
					b.ReportMetric((getHeapBytes()-before)/1024, "KiB")
					b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*distinct*tt.repeats), "ns/round")
					runtime.KeepAlive(transport)
				})
			}
		}
	}
}

package test

import (
	"fmt"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox"
)

// These tests bound the waits of callers that expect a prompt result.

// shortWait covers a call's own retries, or the hold after a circuit opens.
const shortWait = 4 * time.Second

func measureCall(call func() result) (result, time.Duration) {
	start := time.Now()
	return call(), time.Since(start)
}

func TestOneUserOfAGatewayDoesNotDelayTheOthers(t *testing.T) {
	for name, failed := range map[string]responder{
		"500": status(500).after(5 * ms), "hang": hang, "reset": failure(errReset).after(5 * ms),
		"429": status(429, "Retry-After", "5").after(5 * ms),
	} {
		for _, header := range []string{"Authorization", "Cookie", "X-Forwarded-For"} {
			runWithFakeClock(t, name+" by "+header, func(t *testing.T) {
				r := newTestClient(t, responder(func(req *http.Request) (*http.Response, error) {
					if req.Header.Get(header) == "noisy" {
						return failed(req)
					}
					return healthy(req)
				}), fusebox.Config{})
				call := func(user string) result {
					return r.doWithTimeout(2*time.Second, r.request("GET", api+"feed", nil, header, user))
				}
				var noisy sync.WaitGroup
				defer noisy.Wait()
				noisy.Go(func() { runOpenLoop(500, 20*ms, func(int) result { return call("noisy") }) })
				runOpenLoop(40, 250*ms, func(i int) result {
					got, latency := measureCall(func() result { return call(fmt.Sprint("user", i)) })
					assert.Equal(t, ok200, got)
					assert.Less(t, latency, 100*ms)
					return got
				})

			})
		}
	}
}

func TestAHealthCheckerDetectsAnOutageAndItsEnd(t *testing.T) {
	const interval, outage = 10 * time.Second, 5 * time.Minute
	for name, dead := range map[string]responder{"refused": closedPort, "503": status(503), "hang": hang} {
		for _, timeout := range []time.Duration{time.Second, 5 * time.Second} {
			runWithFakeClock(t, fmt.Sprint(name, " within ", timeout), func(t *testing.T) {
				r := newTestClient(t, healthy.until(time.Minute, dead.until(time.Minute+outage, healthy)), fusebox.Config{})
				var slow int
				for at := interval / 2; at < outage+2*time.Minute; at += interval {
					time.Sleep(at - r.elapsed())
					got, latency := measureCall(func() result { return r.doWithTimeout(timeout, r.request("GET", api+"healthz", nil)) })
					if at < time.Minute || at > time.Minute+outage+interval {
						assert.Equal(t, ok200, got, "at %v", at)
					} else if at < time.Minute+outage {
						assert.NotEqual(t, 200, got.code, "at %v", at)
					}
					if latency > 2*time.Second {
						slow++
					}
				}
				if name != "hang" {
					assert.LessOrEqual(t, slow, 5, "checks that were kept waiting, of 30 in the outage")
				}
			})
		}
	}
}

func TestACrawlerDoesNotWaitForHostsThatNeverResponded(t *testing.T) {
	for name, dead := range map[string]responder{
		"refused": closedPort, "500": status(500), "503": status(503), "reset": failure(errReset),
		"no such host": failure(&net.DNSError{Err: "no such host", IsNotFound: true}),
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			const sites, pages = 5, 30
			r := newTestClient(t, respondByHost(map[string]responder{"healthy.test": healthy, "": dead.after(5 * ms)}), fusebox.Config{})
			for site := range sites {
				for page := range pages {
					_, latency := measureCall(func() result { return r.get(fmt.Sprintf("https://site%d.test/pages/%d", site, page)) })
					assert.Less(t, latency, shortWait, "page %d", page)
				}
				got, latency := measureCall(func() result { return r.get("https://healthy.test/") })
				assert.Equal(t, ok200, got)
				assert.Equal(t, 20*ms, latency)
			}
			assert.Less(t, r.elapsed()/sites, 15*time.Second, "for each site")
		})
	}
}

func TestAUnitTestWithHttpmockIsNotKeptWaiting(t *testing.T) {
	for name, responder := range map[string]httpmock.Responder{
		"500": httpmock.NewStringResponder(500, ""), "429": httpmock.NewStringResponder(429, ""),
		"refused": httpmock.NewErrorResponder(errRefused), "no responder": httpmock.ConnectionFailure,
	} {
		for _, method := range []string{"GET", "POST"} {
			runWithFakeClock(t, name+" to "+method, func(t *testing.T) {
				mock := httpmock.NewMockTransport()
				mock.RegisterResponder("GET", api+"good", httpmock.NewStringResponder(200, "OK"))
				mock.RegisterResponder(method, api+"bad", responder)
				r := newTestClient(t, nil, fusebox.Config{Base: mock})
				assert.Equal(t, ok200, r.get(api+"good"))
				for i := range 10 {
					_, latency := measureCall(func() result { return r.do(r.request(method, api+"bad", nil)) })
					assert.Less(t, latency, shortWait, "call %d", i)
				}
				got, latency := measureCall(func() result { return r.get(api + "good") })
				if name != "refused" { // which is about the whole host
					assert.Equal(t, ok200, got)
				}
				assert.Less(t, latency, shortWait)
				assert.Less(t, r.elapsed(), 20*time.Second, "ten calls, with their own retries")
			})
		}
	}
}

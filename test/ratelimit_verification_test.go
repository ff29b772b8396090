package test

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// enforceQuotaByKey gives each key of a request its own copy of quota.
func enforceQuotaByKey(quota sim.Quota, getKey func(*http.Request) string) responder {
	var responders sync.Map
	return func(req *http.Request) (*http.Response, error) {
		found, _ := responders.LoadOrStore(getKey(req), enforceQuota(new(quota)))
		return found.(responder)(req)
	}
}

func getPath(req *http.Request) string { return req.URL.Path }

// callInSequence returns the number of calls that failed.
func (r *testClient) callInSequence(count int, method, url string) (lostCount int) {
	for range count {
		if r.do(r.request(method, url, nil)).code != http.StatusOK {
			lostCount++
		}
	}
	return lostCount
}

func TestRetryAfterAsAUnixTimeHasNoLastingEffect(t *testing.T) {
	for name, format := range map[string]func(time.Time) int64{"seconds": time.Time.Unix, "milliseconds": time.Time.UnixMilli} {
		runWithFakeClock(t, name, func(t *testing.T) {
			rejection := status(429, "Retry-After", strconv.FormatInt(format(time.Now().Add(5*time.Second)), 10))
			r := newClientWithPolicy(t, respondInSequence(rejection, status(200)), fusebox.Policy{})
			assert.Equal(t, ok200, r.get(api))
			assert.Equal(t, []time.Duration{0, 5 * time.Second}, r.sent())
			assert.Zero(t, r.measureCall(r.request("POST", api, nil)))
		})
	}
}

func TestASuccessEndsAnAbsurdPause(t *testing.T) {
	for name, rejection := range map[string]responder{
		"Retry-After": status(429, "Retry-After", "31000000"),
		"a reset":     status(429, "RateLimit", `"default";r=0;t=31000000`),
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			quota := &sim.Quota{Style: sim.IETF, Refill: sim.FixedWindow, Limit: 5, Period: 5 * time.Second}
			r := newClientWithPolicy(t, respondInSequence(rejection, enforceQuota(quota)), fusebox.Policy{})
			r.get(api)
			assert.Zero(t, r.callInSequence(20, "POST", api), "pacing still works")
			assert.InDelta(t, 15, r.elapsed().Seconds(), 1.5)
		})
	}
}

func TestACounterThatIsAlwaysZeroIsIgnored(t *testing.T) {
	for _, tt := range []struct {
		method, limit string
		expected      time.Duration
	}{{"GET", "", 0}, {"GET", "100", 100 * ms}, {"POST", "", 10 * time.Second}, {"POST", "100", 10 * time.Second}} {
		runWithFakeClock(t, tt.method+tt.limit, func(t *testing.T) {
			r := newClientWithPolicy(t, status(200, "X-RateLimit-Limit", tt.limit, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "10"), fusebox.Policy{})
			r.callInSequence(100, tt.method, api)
			assert.Equal(t, tt.expected, r.elapsed())
		})
	}
}

func TestALimitOfOneIsNotTakenForACounterThatIsAlwaysZero(t *testing.T) {
	for style, expectedLostCount := range map[sim.Style]int{sim.RateLimit: 0, sim.IETF: 1} {
		runWithFakeClock(t, string(style), func(t *testing.T) {
			r := newClientWithPolicy(t, enforceQuota(&sim.Quota{Style: style, Refill: sim.AnchoredWindow, Limit: 1, Period: 3 * time.Second}), fusebox.Policy{})
			assert.Equal(t, expectedLostCount, r.callInSequence(20, "POST", api), "only RateLimit-* has the size of the limit")
		})
	}
}

func TestALimitIsIgnoredUntilItIsEnforced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		enforced := enforceQuota(&sim.Quota{Style: sim.Reddit, Refill: sim.FixedWindow, Limit: 50, Period: 10 * time.Second})
		notEnforced := responder(func(req *http.Request) (*http.Response, error) {
			resp, err := enforced(req)
			resp.StatusCode = http.StatusOK
			return resp, err
		})
		r := newClientWithPolicy(t, notEnforced.until(10*time.Second, enforced), fusebox.Policy{})
		r.callInSequence(300, "GET", api)
		assert.InDelta(t, 3.2, r.elapsed().Seconds(), 0.1, "300 responses of 10 ms, and a token's time")

		time.Sleep(10 * time.Second)
		assert.Equal(t, 1, r.callInSequence(150, "POST", api))
	})
}

func TestABucketUnderAWindowsHeaderNames(t *testing.T) {
	newBucket := func(style sim.Style) *sim.Quota {
		return &sim.Quota{Style: style, Refill: sim.TokenBucket, Limit: 60, Period: time.Minute}
	}
	for _, style := range []sim.Style{sim.RateLimit, sim.GitHub, sim.IETF} {
		for _, method := range []string{"GET", "POST"} {
			runWithFakeClock(t, fmt.Sprint(style, " ", method), func(t *testing.T) {
				r := newClientWithPolicy(t, enforceQuota(newBucket(style)), fusebox.Policy{})
				r.client.Timeout = 2 * time.Minute
				assert.Zero(t, r.callInSequence(60, method, api))
				time.Sleep(10 * time.Second)
				assert.Equal(t, 10*ms, r.measureCall(r.request(method, api, nil)))
			})
		}
	}
	runWithFakeClock(t, "that is empty from the first call", func(t *testing.T) {
		bucket := newBucket(sim.RateLimit)
		for range 59 {
			bucket.Admit(time.Now(), http.Header{})
		}
		r := newClientWithPolicy(t, enforceQuota(bucket), fusebox.Policy{})
		r.client.Timeout = 2 * time.Minute
		assert.Zero(t, r.callInSequence(21, "GET", api))
		assert.InDelta(t, 20, r.elapsed().Seconds(), 2)
	})
}

func TestAnExhaustedWindowIsTestedOnceAndNeverWithAWrite(t *testing.T) {
	for method, expected := range map[string]uint64{"GET": 1, "POST": 0} {
		runWithFakeClock(t, method, func(t *testing.T) {
			r := newClientWithPolicy(t, enforceQuota(&sim.Quota{Style: sim.RateLimit, Refill: sim.FixedWindow, Limit: 10, Period: 5 * time.Second}), fusebox.Policy{})
			assert.Zero(t, r.callInSequence(50, method, api))
			assert.Equal(t, expected, r.host().Throttled)
		})
	}
}

func TestCountersOfOneNameAreKeptApartByPath(t *testing.T) {
	const channelCount, limit = 10, 5
	for name, run := range map[string]func(post func(channel int) result){
		"channel by channel": func(post func(int) result) {
			for i := range channelCount * limit {
				post(i / limit)
			}
		},
		"in turn": func(post func(int) result) {
			for i := range channelCount * limit {
				post(i % channelCount)
			}
		},
		"all at once": func(post func(int) result) {
			runOpenLoop(channelCount*limit, 0, func(i int) result { return post(i % channelCount) })
		},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			quota := sim.Quota{Style: sim.Discord, Refill: sim.AnchoredWindow, Limit: limit, Period: 5 * time.Second}
			r := newClientWithPolicy(t, enforceQuotaByKey(quota, getPath), fusebox.Policy{})
			post := func(channel int) result {
				return r.do(r.request("POST", fmt.Sprint(api, "channels/", channel, "/messages"), nil))
			}
			for range 3 {
				start := time.Now()
				run(post)
				assert.LessOrEqual(t, time.Since(start), channelCount*limit*10*ms)
				time.Sleep(6 * time.Second)
			}
			for range limit + 1 {
				post(3)
			}
			assert.Zero(t, r.host().Throttled, "the last call has waited")
		})
	}
}

func TestPathsThatShareACounterShareAScope(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, enforceQuota(&sim.Quota{Style: sim.RateLimit, Refill: sim.FixedWindow, Limit: 30, Period: 5 * time.Second}), fusebox.Policy{})
		paths := []string{"a", "b", "c"}
		for _, path := range paths { // each sees a full counter, so they seem to be separate
			r.callInSequence(1, "POST", api+path)
			time.Sleep(10 * time.Second)
		}
		var workers sync.WaitGroup
		for worker := range 9 {
			workers.Go(func() { r.callInSequence(30, "POST", api+paths[worker%len(paths)]) })
		}
		time.Sleep(time.Second)
		firstWindowCount := r.host().Throttled
		workers.Wait()
		assert.Equal(t, firstWindowCount, r.host().Throttled)
	})
}

func TestAGlobalLimitDelaysEveryRoute(t *testing.T) {
	for name, rejection := range map[string]responder{
		"Discord": status(429, "X-RateLimit-Global", "true", "Retry-After", "5"),
		"GitHub":  status(403, "X-GitHub-Request-Id", "1", "Retry-After", "5", "X-RateLimit-Remaining", "9", "X-RateLimit-Reset", "60"),
	} {
		for _, path := range []string{"known", "unknown/1"} {
			runWithFakeClock(t, name+" "+path, func(t *testing.T) {
				r := newClientWithPolicy(t, respondInSequence(status(200, "RateLimit", `"a";r=9;t=60`), rejection, status(200)), fusebox.Policy{})
				r.get(api + "known")
				r.do(r.request("POST", api+"other", nil))
				assert.Equal(t, 5*time.Second, r.measureCall(r.request("GET", api+path, nil)))
			})
		}
	}
}

func TestAnExhaustedLimitDoesNotDelayOneOfAnotherName(t *testing.T) {
	for name, headers := range map[string][2][]string{
		"an IETF policy":   {{"RateLimit", `"items";r=9;t=8`}, {"RateLimit", `"search";r=0;t=8`}},
		"X-RateLimit-Name": {{"X-RateLimit-Name", "items", "X-RateLimit-Remaining", "9"}, {"X-RateLimit-Name", "search", "X-RateLimit-Remaining", "0"}},
		"a limit with its policy": {
			{"X-RateLimit-Limit", "100, 100;w=60", "X-RateLimit-Remaining", "9"}, {"X-RateLimit-Limit", "10, 10;w=60", "X-RateLimit-Remaining", "0"},
		},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			items, search := status(200, append(headers[0], "X-RateLimit-Reset", "8")...), status(200, append(headers[1], "X-RateLimit-Reset", "8")...)
			r := newClientWithPolicy(t, respondInSequence(items, search, items), fusebox.Policy{})
			r.callInSequence(1, "POST", api+"items")
			r.callInSequence(1, "POST", api+"search")
			assert.Zero(t, r.measureCall(r.request("POST", api+"items", nil)))
			assert.Equal(t, 8*time.Second, r.measureCall(r.request("POST", api+"search", nil)))
		})
	}
}

func TestTheTightestOfAListOfLimitsIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		perSecond := enforceQuota(&sim.Quota{Style: sim.Bare, Refill: sim.AnchoredWindow, Limit: 1, Period: time.Second})
		r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
			resp, err := perSecond(req)
			resp.Header = http.Header{"X-Ratelimit-Limit": {"1, 15000"}, "X-Ratelimit-Remaining": {"0, 2000"}, "X-Ratelimit-Reset": {"1, 2000"}}
			return resp, err
		}), fusebox.Policy{})
		assert.Zero(t, r.callInSequence(20, "GET", api))
		assert.InDelta(t, 20, r.elapsed().Seconds(), 1)
		assert.EqualValues(t, 1, r.host().Throttled)
	})
}

func TestOneTenantsRetryAfterDoesNotDelayAnother(t *testing.T) {
	for name, newRequest := range map[string]func(r *testClient, tenant string) *http.Request{
		"a form body": func(r *testClient, tenant string) *http.Request {
			return r.request("POST", api, strings.NewReader("token="+tenant))
		},
		"a vendor's header": func(r *testClient, tenant string) *http.Request { return r.request("POST", api, nil, "X-Shop", tenant) },
		"a query parameter": func(r *testClient, tenant string) *http.Request { return r.request("POST", api+"?key="+tenant, nil) },
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			rejection := status(429, "Retry-After", "8")
			r := newClientWithPolicy(t, respondInSequence(rejection, status(200), status(200), rejection, status(200)), fusebox.Policy{})
			for _, tenant := range []string{"a", "b", "b", "a", "b", "b"} {
				assert.Zero(t, r.measureCall(newRequest(r, tenant)))
			}
		})
	}
}

func TestCountersRevealAHiddenTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quota := sim.Quota{Style: sim.RateLimit, Refill: sim.FixedWindow, Limit: 20, Period: 8 * time.Second}
		r := newClientWithPolicy(t, enforceQuotaByKey(quota, func(req *http.Request) string { return req.Header.Get("X-Shop") }), fusebox.Policy{})
		r.client.Timeout = time.Minute
		var workers sync.WaitGroup
		for range 4 {
			workers.Go(func() {
				for range 25 {
					assert.Equal(t, ok200, r.do(r.request("GET", api, nil, "X-Shop", "a")))
				}
			})
		}
		for range 8 {
			time.Sleep(3 * time.Second)
			assert.Equal(t, 10*ms, r.measureCall(r.request("GET", api, nil, "X-Shop", "b")))
		}
		workers.Wait()
	})
}

func TestEachFormOfRetryAfterIsObeyed(t *testing.T) {
	for name, tt := range map[string]struct {
		rejection responder
		expected  []time.Duration
	}{
		"Azure":                    {status(429, "x-ms-retry-after-ms", "3000"), []time.Duration{0, 3 * time.Second}},
		"AWS":                      {status(503, "x-amz-retry-after", "3000"), []time.Duration{0, 3 * time.Second}},
		"gRPC":                     {status(200, "Grpc-Status", "14", "grpc-retry-pushback-ms", "3000"), []time.Duration{0, 3 * time.Second}},
		"gRPC, negative":           {status(200, "Grpc-Status", "14", "grpc-retry-pushback-ms", "-1"), []time.Duration{0}},
		"a reset of tokens":        {status(429, "x-rate-limit-reset-tokens", "55"), []time.Duration{0, 55 * time.Second}},
		"GitHub's secondary limit": {status(429, "X-GitHub-Request-Id", "1", "X-RateLimit-Remaining", "9", "X-RateLimit-Reset", "900"), []time.Duration{0, time.Minute}},
		"Atlassian's 403":          {status(403, "Retry-After", "0", "X-RateLimit-Remaining", "9"), []time.Duration{0}},
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newClientWithPolicy(t, respondInSequence(tt.rejection, status(200)), fusebox.Policy{})
			r.doWithTimeout(5*time.Minute, r.request("GET", api, nil))
			assert.Equal(t, tt.expected, r.sent())
		})
	}
}

func TestEnvoysRateLimitDoesNotOpenTheCircuit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, status(200, "Grpc-Status", "14", "x-envoy-ratelimited", "true"), fusebox.Policy{})
		assert.Zero(t, r.callInSequence(50, "POST", api))
		assert.Zero(t, r.host().Failures)
		assert.EqualValues(t, 50, r.host().Throttled)
	})
}

func TestClassifyDeclaresWhatOnlyABodyShows(t *testing.T) {
	config := fusebox.Config{Classify: func(_ *http.Request, resp *http.Response, _ error, verdict fusebox.Verdict) fusebox.Verdict {
		if body, _ := io.ReadAll(resp.Body); string(body) == "slow down" {
			verdict.Throttled, verdict.RetryAfter = true, 4*time.Second
		}
		return verdict
	}}
	rejection := responder(func(req *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 200, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("slow down")), Request: req}, nil
	})
	for method, expected := range map[string][]time.Duration{"GET": {0, 4 * time.Second}, "POST": {0}} {
		runWithFakeClock(t, method, func(t *testing.T) {
			r := newTestClient(t, respondInSequence(rejection, status(200)), config)
			r.do(r.request(method, api, nil))
			assert.Equal(t, expected, r.sent())
			assert.EqualValues(t, 1, r.host().Throttled)
		})
	}
}

package ratelimit

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// defect is the way in which a host's headers differ from its behavior.
type defect string

const (
	noDefect          defect = "honest headers"
	noCounter         defect = "only 429s"
	swappedRefill     defect = "a bucket under a window's header names, or the reverse"
	notEnforced       defect = "a limit that is not enforced"
	alwaysExhausted   defect = "a counter that is always zero"
	staleCounter      defect = "a counter that lags by some requests"
	noisyCounter      defect = "a counter with random errors"
	overstatedCounter defect = "a counter that announces twice the limit"
	hiddenTenant      defect = "a counter for each of two indistinguishable tenants"
	hiddenNoCounter   defect = "only 429s, and two indistinguishable tenants"
)

// partitioning is what tells the batch's limit from that of the other calls.
type partitioning string

const (
	byNothing       partitioning = "nothing"
	byPath          partitioning = "path"
	byAuthorization partitioning = "Authorization"
	byQuery         partitioning = "a query parameter"
	byHostHeader    partitioning = "Host"
	byHiddenTenant  partitioning = "a hidden tenant"
)

// generatedHost has a batch that exceeds its limit. Unless the limit is partitioned by nothing,
// an open-loop caller also uses a tenth of another limit of the same size.
type generatedHost struct {
	seed         uint64
	defect       defect
	quota        sim.Quota
	partitioning partitioning

	workerCount, jobCount int
	latency               time.Duration
	method                string
	hasIDs                bool // each call has its own path
}

func generateHost(d defect, seed uint64) generatedHost {
	random := rand.New(rand.NewPCG(seed, 1))
	kind := drawOne(random, allKinds[:7]...)
	h := generatedHost{
		seed: seed, defect: d, partitioning: drawOne(random, byNothing, byPath, byAuthorization, byQuery, byHostHeader),
		method: drawOne(random, http.MethodGet, http.MethodGet, http.MethodPost), hasIDs: random.IntN(3) > 0,
	}
	switch d {
	case noCounter, hiddenNoCounter:
		kind = drawOne(random, allKinds[7:]...)
	case swappedRefill:
		kind.refill = map[bool]sim.Refill{true: sim.FixedWindow, false: sim.TokenBucket}[kind.refill == sim.TokenBucket]
	case notEnforced:
		h.method = http.MethodGet // only a request that is safe to repeat can show it
	}
	if d == hiddenTenant || d == hiddenNoCounter {
		h.partitioning = byHiddenTenant
	}
	period := drawOne[time.Duration](random, 1, 2, 5, 10, 30) * time.Second
	h.quota = *kind.newQuota(drawLogUniform(random, 10, 200)/period.Seconds(), period)
	h.workerCount, h.jobCount = int(drawLogUniform(random, 1, min(40, float64(h.quota.Limit)))), max(8*h.quota.Limit, 400)
	h.latency = min(toDuration(float64(h.workerCount)/h.quota.PerSecond()/drawLogUniform(random, 1.5, 30)), period/5)
	return h
}

func (h generatedHost) String() string {
	return fmt.Sprintf("seed %d: %v, %v of %d in %v by %s; %d workers, %d jobs, %s, latency %v, IDs %v", h.seed, h.quota.Style, h.quota.Refill,
		h.quota.Limit, h.quota.Period, h.partitioning, h.workerCount, h.jobCount, h.method, h.latency.Round(time.Millisecond), h.hasIDs)
}

// computeMinTime returns a lower bound on the time for successCount jobs.
func (h generatedHost) computeMinTime(successCount int) time.Duration {
	unlimited := h.latency * time.Duration(successCount) / time.Duration(h.workerCount)
	if h.defect == notEnforced || h.defect == alwaysExhausted {
		return unlimited
	}
	periodCount := float64(successCount)/float64(h.quota.Limit) - 1
	if h.quota.Refill != sim.TokenBucket {
		periodCount = math.Ceil(periodCount)
	}
	return max(unlimited, toDuration(periodCount*h.quota.Period.Seconds())+h.latency)
}

// hostRun is the state of one run. It is the base transport.
type hostRun struct {
	generatedHost

	mu           sync.Mutex // guards the rest
	random       *rand.Rand
	quotas       [2]sim.Quota // the batch's, and the other calls'
	counterLog   [2][]int
	batch, other sim.Calls
	start        time.Time
}

type callKey struct{}

const otherTenant = "other"

func (r *hostRun) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, latency := r.respond(req.Context().Value(callKey{}).(*sim.Call))
	if err := sim.Sleep(req.Context(), latency); err != nil {
		return nil, err
	}
	resp.Request = req
	return resp, nil
}

func (r *hostRun) respond(call *sim.Call) (*http.Response, time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	call.Attempts = append(call.Attempts, time.Since(r.start))
	index := 0
	if call.Tenant == otherTenant {
		index = 1
	}
	quota, resp := &r.quotas[index], &http.Response{Header: http.Header{}, Body: http.NoBody}
	quota.Misreport = func(remaining int) int { return r.misreport(index, remaining) }
	resp.StatusCode = quota.Admit(time.Now(), resp.Header)
	if resp.StatusCode == http.StatusForbidden && resp.Header.Get("X-RateLimit-Remaining") != "0" {
		resp.StatusCode = http.StatusTooManyRequests // that 403 would mean a lack of permission
	}
	if r.defect == notEnforced || r.defect == alwaysExhausted {
		resp.StatusCode = http.StatusOK
		resp.Header.Del("Retry-After")
		resp.Header.Del("Retry-After-Ms")
	}
	latency := toDuration(r.latency.Seconds() * (0.5 + r.random.Float64()))
	if resp.StatusCode != http.StatusOK {
		latency /= 4
	}
	return resp, latency
}

func (r *hostRun) misreport(index, remaining int) int {
	switch r.defect {
	case alwaysExhausted:
		return 0
	case staleCounter:
		r.counterLog[index] = append(r.counterLog[index], remaining)
		return r.counterLog[index][max(len(r.counterLog[index])-4, 0)]
	case noisyCounter:
		return min(max(remaining+r.random.IntN(5)-2, 0), r.quota.Limit)
	case overstatedCounter:
		return remaining + r.quota.Limit
	}
	return remaining
}

// run returns the calls of the batch, and the other calls.
func (h generatedHost) run(t *testing.T, wrap func(http.RoundTripper) http.RoundTripper) (batch, other sim.Calls) {
	r := &hostRun{generatedHost: h, random: rand.New(rand.NewPCG(h.seed, 2)), quotas: [2]sim.Quota{h.quota, h.quota}}
	synctest.Test(t, func(t *testing.T) {
		r.start = time.Now()
		client := &http.Client{Transport: wrap(r)}
		var nextID atomic.Int64
		var workers, others sync.WaitGroup
		for range h.workerCount {
			workers.Go(func() {
				for id := int(nextID.Add(1)); id <= h.jobCount; id = int(nextID.Add(1)) {
					r.makeCall(client, &sim.Call{ID: id, Tenant: "batch"}, &r.batch)
				}
			})
		}
		ctx, cancel := context.WithCancel(t.Context())
		others.Go(func() {
			random := rand.New(rand.NewPCG(h.seed, 3))
			interval := 10 / h.quota.PerSecond()
			for id := h.jobCount + 1; h.partitioning != byNothing && sim.Sleep(ctx, toDuration(interval*(0.5+random.Float64()))) == nil; id++ {
				others.Go(func() { r.makeCall(client, &sim.Call{ID: id, Tenant: otherTenant}, &r.other) })
			}
		})
		workers.Wait()
		cancel()
		others.Wait()
	})
	return r.batch, r.other
}

func (r *hostRun) makeCall(client *http.Client, call *sim.Call, calls *sim.Calls) {
	ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), callKey{}, call), 5*time.Minute)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, r.method, sim.URL+"/v1/items", nil)
	switch r.partitioning {
	case byPath:
		req.URL.Path = strings.Replace(req.URL.Path, "items", call.Tenant, 1)
	case byAuthorization:
		req.Header.Set("Authorization", call.Tenant)
	case byQuery:
		req.URL.RawQuery = "key=" + call.Tenant
	case byHostHeader:
		req.Host = call.Tenant + ".test"
	}
	if r.hasIDs {
		req.URL.Path += fmt.Sprint("/", call.ID)
	}
	call.Start = time.Since(r.start)
	if resp, err := client.Do(req); err == nil {
		resp.Body.Close()
		call.Status = resp.StatusCode
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	call.End, *calls = time.Since(r.start), append(*calls, call)
}

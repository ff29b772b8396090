package balancing

import (
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

const (
	// listRefreshInterval is Envoy's default for DNS, and fusebox's for a Resolver.
	listRefreshInterval = 5 * time.Second
	// ewmaDecayTime is the default of Finagle and Linkerd.
	ewmaDecayTime = 10 * time.Second
)

// twoChoiceBalancer sends each request to the cheaper of two random addresses, with a pool for each.
// It makes no retries, which neither Envoy nor Linkerd does by default.
type twoChoiceBalancer struct {
	service   *service
	base      http.RoundTripper
	usesEWMA  bool // peak EWMA; otherwise least request
	mu        sync.Mutex
	listed    []*backend
	listedAt  time.Time
	byBackend map[*backend]*load
}

type load struct {
	inFlightCount int
	latency       float64 // in nanoseconds, as of updatedAt
	updatedAt     time.Time
}

// observe rises at once and falls slowly. Reading a cost observes zero, so that an unused backend is tried again.
func (l *load) observe(latency float64) {
	weight := math.Exp(-float64(time.Since(l.updatedAt)) / float64(ewmaDecayTime))
	l.latency, l.updatedAt = max(latency, weight*l.latency+(1-weight)*latency), time.Now()
}

func (b *twoChoiceBalancer) computeCost(candidate *backend) float64 {
	l := b.byBackend[candidate]
	if l == nil {
		l = new(load)
		b.byBackend[candidate] = l
	}
	if !b.usesEWMA {
		return float64(l.inFlightCount)
	}
	if l.observe(0); l.latency == 0 && l.inFlightCount > 0 {
		return math.MaxFloat32 // it waits for its first response
	}
	return l.latency * float64(l.inFlightCount+1)
}

func (b *twoChoiceBalancer) RoundTrip(req *http.Request) (*http.Response, error) {
	b.mu.Lock()
	if time.Since(b.listedAt) >= listRefreshInterval {
		b.listed, b.listedAt = b.service.listBackends(), time.Now()
	}
	i := rand.IntN(len(b.listed))
	chosen, other := b.listed[i], b.listed[(i+1+rand.IntN(len(b.listed)-1))%len(b.listed)]
	if b.computeCost(other) < b.computeCost(chosen) {
		chosen = other
	}
	l, start := b.byBackend[chosen], time.Now()
	l.inFlightCount++
	b.mu.Unlock()

	req = req.Clone(req.Context())
	req.URL.Host = chosen.address()
	resp, err := b.base.RoundTrip(req)

	b.mu.Lock()
	defer b.mu.Unlock()
	l.inFlightCount--
	l.observe(float64(time.Since(start)))
	return resp, err
}

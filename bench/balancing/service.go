package balancing

import (
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/testutil/memnet"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

const serviceURL = "http://service.test"

var virtualIP = netip.MustParseAddr("10.0.0.1")

type service struct {
	*scenario
	network      memnet.Network
	requestCount atomic.Int64

	mu     sync.Mutex // guards the rest
	rng    *rand.Rand
	all    []*backend
	listed []*backend
}

type backend struct {
	service      *service
	ip           netip.Addr
	server       *http.Server
	workers      chan struct{}
	requestCount atomic.Int64
	isFaulty     atomic.Bool
}

func (b *backend) address() string { return netip.AddrPortFrom(b.ip, 80).String() }

func startService(sc *scenario) *service {
	s := &service{scenario: sc, rng: rand.New(rand.NewPCG(sc.seed, 1))}
	s.network.Handshake = sc.handshake
	s.network.Lookup = func(string) (ips []netip.Addr, _ error) {
		if sc.discovery == byVirtualIP {
			return []netip.Addr{virtualIP}, nil
		}
		for _, b := range s.listBackends() {
			ips = append(ips, b.ip)
		}
		return ips, nil
	}
	if sc.discovery == byVirtualIP {
		s.network.Forward = func(string) string { return s.listBackends()[0].address() }
	}
	for range sc.backendCount {
		s.addBackend()
	}
	return s
}

// listBackends shuffles them, as CoreDNS and kube-proxy do.
func (s *service) listBackends() []*backend {
	s.mu.Lock()
	defer s.mu.Unlock()
	listed := slices.Clone(s.listed)
	s.rng.Shuffle(len(listed), func(i, j int) { listed[i], listed[j] = listed[j], listed[i] })
	return listed
}

// ResolveHost implements fusebox.Resolver.
func (s *service) ResolveHost(context.Context, string) (addresses []string, _ error) {
	for _, b := range s.listBackends() {
		addresses = append(addresses, b.address())
	}
	return addresses, nil
}

func (s *service) addBackend() {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := &backend{service: s, ip: netip.AddrFrom4([4]byte{10, 1, 0, byte(len(s.all) + 1)})}
	if s.workerCount > 0 {
		b.workers = make(chan struct{}, s.workerCount)
	}
	b.server = s.network.Serve(b.address(), &http.Server{Handler: b})
	s.all, s.listed = append(s.all, b), append(s.listed, b)
}

// runFault returns when the scenario's fault is in effect, or for a rolling swap, when that has ended.
func (s *service) runFault() {
	time.Sleep(s.faultStart)
	backends := s.listBackends()
	if s.fault != rollingSwap {
		slices.MaxFunc(backends, func(a, b *backend) int { return int(a.requestCount.Load() - b.requestCount.Load()) }).isFaulty.Store(true)
		return
	}
	// As in a Kubernetes rollout: a new pod is listed, and an old one is unlisted and shut down gracefully.
	backends = backends[:min(len(backends), 8)]
	interval := (s.duration - s.faultStart) / time.Duration(len(backends))
	for _, old := range backends {
		s.addBackend()
		s.mu.Lock()
		s.listed = slices.DeleteFunc(s.listed, func(b *backend) bool { return b == old })
		s.mu.Unlock()
		time.Sleep(interval / 2)
		go func() { _ = old.server.Shutdown(context.Background()) }()
		time.Sleep(interval / 2)
	}
}

func (s *service) close() {
	for _, b := range s.all {
		_ = b.server.Close()
	}
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s := b.service
	s.requestCount.Add(1)
	b.requestCount.Add(1)
	_, _ = io.Copy(io.Discard, r.Body)
	s.mu.Lock()
	latency, draw := float64(s.latency)*math.Exp(s.latencySigma*(s.rng.NormFloat64()-s.latencySigma/2)), s.rng.Float64()
	s.mu.Unlock()
	switch {
	case !b.isFaulty.Load():
	case s.fault == slowBackend:
		latency *= s.slowFactor
	case s.fault == hungBackend:
		latency = float64(time.Hour)
	case s.fault == partialError && draw < s.errorShare, s.fault == brokenRoute && strings.HasPrefix(r.URL.Path, "/a/"):
		time.Sleep(time.Millisecond)
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	if b.workers != nil {
		select {
		case b.workers <- struct{}{}:
			defer func() { <-b.workers }()
		case <-r.Context().Done():
			return
		}
	}
	_ = sim.Sleep(r.Context(), time.Duration(latency))
}

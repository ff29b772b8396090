package balancing

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

type faultKind string

const (
	noFault      faultKind = "none"
	slowBackend  faultKind = "slow"
	hungBackend  faultKind = "hang"
	partialError faultKind = "errors"
	brokenRoute  faultKind = "route"
	fewWorkers   faultKind = "capacity"
	rollingSwap  faultKind = "churn"
)

var faultKinds = []faultKind{slowBackend, hungBackend, partialError, brokenRoute, fewWorkers, rollingSwap}

// discovery is how a client finds the backends.
type discovery string

const (
	byDNS       discovery = "DNS"
	byResolver  discovery = "Resolver"
	byVirtualIP discovery = "virtual IP"
)

const routeCount = 4

// scenario is a service and its open-loop callers. A fault of one backend strikes the busiest.
type scenario struct {
	seed                      uint64
	backendCount, clientCount int
	isHTTP2                   bool
	discovery                 discovery

	callsPerSecond, postShare    float64
	latency, handshake, deadline time.Duration
	latencySigma                 float64 // of the log-normal distribution

	fault                  faultKind
	faultStart, duration   time.Duration
	slowFactor, errorShare float64
	workerCount            int // of each backend; zero is any number
}

func (s *scenario) String() string {
	return fmt.Sprintf("seed %d: %s, %d backends by %s, %d clients, HTTP/2 %v, %.0f/s, %.0f%% POST, latency %v, handshake %v, deadline %v, slow %.0fx, errors %.0f%%, %d workers",
		s.seed, s.fault, s.backendCount, s.discovery, s.clientCount, s.isHTTP2, s.callsPerSecond, 100*s.postShare,
		s.latency.Round(time.Millisecond), s.handshake.Round(100*time.Microsecond), s.deadline.Round(time.Millisecond), s.slowFactor, 100*s.errorShare, s.workerCount)
}

func drawLogUniform(rng *rand.Rand, low, high float64) float64 {
	return low * math.Pow(high/low, rng.Float64())
}

// generateScenario takes the fault and the protocol from the seed in turn, so that a small sample has each.
func generateScenario(seed uint64, isVirtual bool) scenario {
	rng := rand.New(rand.NewPCG(seed, 0))
	s := scenario{
		seed: seed, fault: faultKinds[seed%uint64(len(faultKinds))], isHTTP2: seed/uint64(len(faultKinds))%2 == 0,
		backendCount: int(drawLogUniform(rng, 2, 31)), clientCount: int(drawLogUniform(rng, 1, 11)),
		discovery:      []discovery{byDNS, byResolver}[rng.IntN(2)],
		callsPerSecond: drawLogUniform(rng, 40, 250), postShare: []float64{0, 0.1, 0.3}[rng.IntN(3)],
		latency:   time.Duration(drawLogUniform(rng, 5e6, 100e6)),
		handshake: time.Duration(drawLogUniform(rng, 0.5e6, 20e6)), latencySigma: 0.1 + 0.3*rng.Float64(),
		faultStart: 10 * time.Second, duration: 50 * time.Second,
		slowFactor: drawLogUniform(rng, 3, 30), errorShare: 0.2 + 0.8*rng.Float64(),
	}
	s.deadline = max(time.Duration(drawLogUniform(rng, 10, 40)*float64(s.latency)), 500*time.Millisecond)
	if isVirtual {
		s.discovery = byVirtualIP
	}
	if s.fault == fewWorkers {
		const utilization = 0.7
		s.workerCount = 1 + rng.IntN(4)
		s.latency = time.Duration(utilization * float64(s.backendCount*s.workerCount) / s.callsPerSecond * float64(time.Second))
		s.deadline = 20 * s.latency
	}
	return s
}

// linkerdScenario is from "Beyond Round Robin: Load Balancing for Latency" (Linkerd, 2016), at a fifth of its rate.
func linkerdScenario() scenario {
	const latency = 168 * time.Millisecond
	return scenario{
		backendCount: 11, clientCount: 1, discovery: byResolver, callsPerSecond: 200, latency: latency, latencySigma: 0.03, handshake: time.Millisecond,
		deadline: time.Second, fault: slowBackend, slowFactor: float64(2*time.Second) / float64(latency), faultStart: 30 * time.Second, duration: time.Minute,
	}
}

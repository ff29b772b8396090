package sim

import (
	"math"
	"math/rand/v2"
	"net/http"
	"time"
)

// A generated scenario has enough calls for meaningful fractions, and few
// enough to run quickly.
const (
	minCalls = 200
	maxJobs  = 4000
)

// Suite says which kinds of scenario are drawn.
type Suite int

// Each suite adds to the one before.
const (
	// Basic scenarios have one fault, which begins once the host has answered some calls.
	Basic Suite = iota
	// Compound ones may have two, mixed latencies, no deadlines, or a host that is new.
	Compound
	// Extreme ones have further faults, and callers such as gateways and RPC clients.
	Extreme
)

// Generate draws a scenario from a seed.
func Generate(seed uint64, suite Suite) Scenario {
	g := generator{Scenario: Scenario{Seed: seed}, suite: suite}
	g.Rand = g.newRand(-1, forArrivals)
	g.drawHost()
	g.drawCallers()
	g.drawFaults()
	return g.Scenario
}

type generator struct {
	Scenario
	*rand.Rand
	suite Suite

	slowest  time.Duration // the latency of the slowest route
	calls    int           // about how many are made
	duration time.Duration // about how long they take, if all goes well
}

func (g *generator) drawUniform(low, high float64) float64 { return low + (high-low)*g.Float64() }

func (g *generator) drawLogUniform(low, high float64) float64 {
	return math.Exp(g.drawUniform(math.Log(low), math.Log(high)))
}

// drawIfCompound is true for that fraction of the scenarios in Compound and Extreme.
func (g *generator) drawIfCompound(fraction float64) bool {
	return g.suite >= Compound && g.Float64() < fraction
}

// drawIfExtreme is true for that fraction of the scenarios in Extreme.
func (g *generator) drawIfExtreme(fraction float64) bool {
	return g.suite >= Extreme && g.Float64() < fraction
}

func drawOne[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func seconds(s float64) time.Duration { return scale(time.Second, s) }

func (g *generator) drawHost() {
	g.Latency, g.ErrorLatency = seconds(g.drawLogUniform(0.01, 20)), seconds(g.drawUniform(0.002, 0.01))
	g.Routes, g.Tenants = 1+g.IntN(3), 1+g.IntN(4)
	if g.drawIfCompound(0.3) {
		g.IDs = InQuery
	}
	if g.drawIfExtreme(0.25) { // as in RPC and GraphQL
		g.IDs = Nowhere
	}
	if g.drawIfExtreme(0.25) { // a gateway's users, or signed requests
		g.Tenants = drawOne(g, 30, 1_000_000)
	}
	if g.drawIfExtreme(0.25) {
		g.Routes = 20
	}
	if g.drawIfExtreme(0.25) { // a distant host, or one that fails after some work
		g.ErrorLatency = scale(g.Latency, g.drawUniform(0.3, 1))
	}
	g.slowest = g.Latency
	if g.Latency < 2*time.Second && g.drawIfCompound(0.4) {
		factor := g.drawLogUniform(5, 30)
		g.Faults, g.slowest = append(g.Faults, SlowRoute(g.drawUniform(0.05, 0.5), factor)), scale(g.Latency, factor)
	}
}

func (g *generator) drawCallers() {
	g.Writes = drawOne(g, 0, g.drawUniform(0.1, 0.5), 1)
	if !g.drawIfCompound(0.25) {
		g.Deadline = scale(g.slowest, g.drawUniform(4, 8)) + seconds(g.drawUniform(5, 30))
	}
	if g.drawIfExtreme(0.2) {
		g.Deadline = scale(g.slowest, g.drawUniform(2, 4)) + seconds(g.drawUniform(0.1, 2))
	}
	g.duration = 40*time.Second + 8*g.Latency
	if g.IntN(2) == 0 {
		g.Rate = g.drawLogUniform(2, 40)
		if g.drawIfExtreme(0.25) {
			g.Rate = drawOne(g, g.drawLogUniform(0.1, 2), g.drawLogUniform(40, 150))
		}
		g.duration = max(g.duration, seconds(minCalls/g.Rate))
		g.Duration, g.calls = g.duration, int(g.Rate*g.duration.Seconds())
		return
	}
	g.Workers = int(g.drawLogUniform(1, 41))
	if g.drawIfExtreme(0.4) {
		g.Pause = seconds(g.drawLogUniform(0.001, 5))
	}
	job := g.Latency + g.Pause
	g.Jobs = min(max(g.Workers*int(g.duration/job), minCalls), maxJobs)
	g.duration, g.calls = job*time.Duration(g.Jobs)/time.Duration(g.Workers), g.Jobs
}

func (g *generator) drawFaults() {
	progress := g.drawUniform(0.15, 0.4)
	if g.drawIfCompound(0.15) { // the client has never seen the host healthy
		progress = 0
	}
	kinds := []func(progress float64) Fault{g.restart, g.outage, g.flaky, g.route, g.tenant, g.items, g.longPolls}
	if g.drawIfExtreme(0.7) {
		kinds = []func(progress float64) Fault{
			g.flapping, g.longOutage, g.blackHole, g.veryFlaky, g.overload, g.slowdown, g.scatteredItems, g.healingRoute, g.flakyRoute, g.manyTenants,
		}
	}
	count := 1
	if g.drawIfCompound(0.35) {
		count = 2
	}
	for _, kind := range g.Perm(len(kinds))[:count] {
		g.Faults = append(g.Faults, kinds[kind](progress))
	}
}

func (g *generator) restart(progress float64) Fault {
	return g.down("restart", progress, g.drawUniform(0.2, 2.5))
}

func (g *generator) outage(progress float64) Fault {
	return g.down("outage", progress, g.drawUniform(4, 12))
}

func (g *generator) down(kind string, progress, length float64) Fault {
	build := Down
	if g.drawIfCompound(0.5) {
		build = Crash
	}
	f := build(scale(g.duration, progress), seconds(length), drawOne(g, Refuse, http.StatusServiceUnavailable))
	f.Kind = kind
	return f
}

func (g *generator) flaky(progress float64) Fault {
	return Flaky(scale(g.duration, progress), g.drawUniform(0.02, 0.4), http.StatusServiceUnavailable)
}

func (g *generator) route(progress float64) Fault {
	return BrokenRoutes(scale(g.duration, progress), g.drawUniform(0.1, 0.9), g.drawPartialFailure(), "reports")
}

func (g *generator) tenant(progress float64) Fault {
	return BrokenTenant(scale(g.duration, progress), g.drawUniform(0.1, 0.9), g.drawPartialFailure())
}

func (g *generator) items(progress float64) Fault {
	return BrokenItems(int(progress*float64(g.calls)), 10+g.IntN(51), g.drawPartialFailure())
}

func (g *generator) longPolls(progress float64) Fault {
	return LongPolls(scale(g.duration, progress), 12, min(scale(g.duration, g.drawUniform(0.03, 0.2)), time.Minute))
}

func (g *generator) drawPartialFailure() Failure {
	if g.suite == Basic {
		return http.StatusInternalServerError
	}
	return drawOne(g, http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, Hang)
}

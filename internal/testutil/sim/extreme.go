package sim

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
)

// These are the faults that only [Extreme] scenarios have. Each begins when the work
// has made that progress.

func (g *generator) drawHostFailure() Failure {
	return drawOne(g, Refuse, Reset, http.StatusBadGateway, http.StatusServiceUnavailable)
}

// flapping is a crash loop, or a rolling restart.
func (g *generator) flapping(progress float64) Fault {
	from, length, failure := scale(g.duration, progress), seconds(g.drawUniform(0.2, 2)), g.drawHostFailure()
	period := scale(length, g.drawUniform(2, 10))
	return Fault{
		Kind: "flapping", Description: fmt.Sprintf("down (%v) for %v in every %v from %v", failure, roundDuration(length), roundDuration(period), roundDuration(from)),
		OnAttempt: func(a *Attempt) {
			if a.At >= from && (a.At-from)%period < length {
				a.Fail(failure)
			}
		},
	}
}

func (g *generator) longOutage(progress float64) Fault {
	f := Crash(scale(g.duration, progress), seconds(g.drawUniform(15, 25)), g.drawHostFailure())
	f.Kind = "long outage"
	return f
}

func (g *generator) blackHole(progress float64) Fault {
	f := Down(scale(g.duration, progress), seconds(g.drawUniform(1, 20)), Hang)
	f.Kind = "black hole"
	return f
}

func (g *generator) veryFlaky(progress float64) Fault {
	f := Flaky(scale(g.duration, progress), g.drawUniform(0.4, 0.8), g.drawHostFailure())
	f.Kind = "very flaky"
	return f
}

func (g *generator) overload(progress float64) Fault {
	return LoadShedding(scale(g.duration, progress), g.duration/2, g.drawUniform(0.3, 0.9)*float64(g.calls)/g.duration.Seconds())
}

func (g *generator) slowdown(progress float64) Fault {
	from, length, factor := scale(g.duration, progress), g.duration/3, g.drawLogUniform(3, 50)
	return Fault{
		Kind: "slowdown", Description: fmt.Sprintf("%.0fx as slow at %v for %v", factor, roundDuration(from), roundDuration(length)),
		OnAttempt: func(a *Attempt) {
			if a.isWithin(from, length) && a.Status == http.StatusOK {
				a.Latency = scale(a.Latency, factor)
			}
		},
	}
}

// scatteredItems are bad inputs, which differ from good ones only in their ID.
func (g *generator) scatteredItems(float64) Fault {
	fraction, salt := g.drawUniform(0.05, 0.6), g.Uint64()
	return newPartialFailure("scattered items", fmt.Sprintf("%.0f%% of the items", 100*fraction), 0, g.drawPartialFailure(),
		func(c *Call) bool { return rand.New(rand.NewPCG(salt, uint64(c.ID))).Float64() < fraction }, nil)
}

// healingRoute is broken only for a time, so its calls count.
func (g *generator) healingRoute(progress float64) Fault {
	return g.onRoute("healing route", Down(scale(g.duration, progress), scale(g.duration, g.drawUniform(0.05, 0.3)), g.drawPartialFailure()))
}

func (g *generator) flakyRoute(progress float64) Fault {
	return g.onRoute("flaky route", Flaky(scale(g.duration, progress), g.drawUniform(0.3, 0.8), g.drawPartialFailure()))
}

// onRoute confines f to a further route.
func (g *generator) onRoute(kind string, f Fault) Fault {
	fraction, route := g.drawUniform(0.1, 0.9), strings.ReplaceAll(kind, " ", "-")
	return Fault{
		Kind: kind, Description: fmt.Sprintf("%.0f%% to a route with: %s", 100*fraction, f.Description), OnCall: assignRoutes(fraction, route),
		OnAttempt: func(a *Attempt) {
			if a.Call.Route == route {
				f.OnAttempt(a)
			}
		},
	}
}

// manyTenants are those of one shard.
func (g *generator) manyTenants(progress float64) Fault {
	const shard = "sharded"
	fraction, tenants := g.drawUniform(0.1, 0.7), int(g.drawLogUniform(3, 300))
	return newPartialFailure("many tenants", fmt.Sprintf("%.0f%% by %d tenants", 100*fraction, tenants), scale(g.duration, progress), g.drawPartialFailure(),
		func(c *Call) bool { return strings.HasPrefix(c.Tenant, shard) },
		func(c *Call, random *rand.Rand) {
			if random.Float64() < fraction {
				c.Tenant = fmt.Sprint(shard, random.IntN(tenants))
			}
		})
}

package overload

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"time"
)

// generator draws the parameters of a scenario.
type generator struct {
	*Scenario
	*rand.Rand
}

func (g generator) drawUniform(low, high float64) float64 { return low + (high-low)*g.Float64() }

func (g generator) drawLogUniform(low, high float64) float64 {
	return math.Exp(g.drawUniform(math.Log(low), math.Log(high)))
}

func (g generator) describe(format string, args ...any) {
	g.Description += fmt.Sprintf(format, args...)
}

// newStep returns a function that is during from Start to End, and normal otherwise.
func (g generator) newStep(normal, during float64) func(time.Duration) float64 {
	return func(at time.Duration) float64 {
		if at >= g.Start && at < g.End {
			return during
		}
		return normal
	}
}

func newGenerator(seed uint64) generator {
	g := generator{&Scenario{Seed: seed}, rand.New(rand.NewPCG(seed, 0))}
	g.Start = scale(time.Second, g.drawUniform(10, 15))
	g.End = g.Start + scale(time.Second, g.drawUniform(40, 60))
	g.timeout = scale(time.Second, g.drawUniform(1, 5)).Round(100 * time.Millisecond)
	g.clientCount = []int{1, 1, 2, 4, 8}[g.IntN(5)]
	g.writeFraction = []float64{0, 0.3, 1}[g.IntN(3)]
	g.hardware = &hardware{
		serviceTime: scale(time.Second, g.drawLogUniform(0.01, g.timeout.Seconds()/15)), sigma: g.drawUniform(0.1, 0.6), getSpeed: g.newStep(1, 1),
	}
	return g
}

func (g generator) finish() *Scenario {
	g.Description = fmt.Sprintf("%s: %s; service time %v (sigma %.1f), %d clients, %.0f%% POST, timeout %v",
		g.Kind, g.Description, g.hardware.serviceTime.Round(time.Millisecond), g.hardware.sigma, g.clientCount, 100*g.writeFraction, g.timeout)
	return g.Scenario
}

// drawServer picks the model by the seed, so that any four consecutive seeds cover all models.
func (g generator) drawServer() (capacity float64) {
	h := g.hardware
	switch g.Seed % 4 {
	case 0:
		g.Kind, g.newServer = "FIFO queue", func(h *hardware) server { return newFIFOServer(h, shedding{}) }
	case 1:
		g.Kind, g.newServer = "time-shared", newTimeSharedServer
	case 2:
		g.Kind, g.newServer = "contended", newContendedServer
		h.serviceTime, h.sigma = scale(g.timeout, g.drawLogUniform(0.02, 1.0/3)), h.sigma/3
	default:
		statuses := []int{http.StatusServiceUnavailable, http.StatusServiceUnavailable, http.StatusInternalServerError, http.StatusTooManyRequests}
		shed := shedding{status: statuses[g.IntN(len(statuses))], cost: g.drawUniform(0.05, 0.3), maxQueueTime: scale(h.serviceTime, g.drawUniform(0.3, 3))}
		g.Kind, g.newServer = fmt.Sprint("sheds with ", shed.status), func(h *hardware) server { return newFIFOServer(h, shed) }
		g.describe("rejections cost %.2f, queue of %v, ", shed.cost, shed.maxQueueTime.Round(time.Millisecond))
	}
	h.workerCount = int(math.Ceil(g.drawLogUniform(40, 160) * h.serviceTime.Seconds()))
	g.describe("capacity %.0f/s, ", h.capacityAt(0))
	return h.capacityAt(0)
}

// GenerateOverload draws a scenario in which the demand exceeds the capacity from Start to End.
func GenerateOverload(seed uint64) *Scenario {
	g := newGenerator(seed)
	capacity := g.drawServer()
	normal, factor := g.drawUniform(0.4, 0.75)*capacity, g.drawUniform(1.2, 3)
	g.getRate = g.newStep(normal, factor*capacity)
	switch g.IntN(4) {
	case 0:
		g.describe("a spike to %.1fx", factor)
	case 1:
		g.describe("a ramp to %.1fx", factor)
		step := g.getRate
		g.getRate = func(at time.Duration) float64 {
			return normal + (step(at)-normal)*min(2*float64(at-g.Start)/float64(g.End-g.Start), 1)
		}
	case 2:
		speed := normal / capacity / factor
		g.describe("after a drop to %.0f%%, for %.1fx", 100*speed, factor)
		g.getRate, g.hardware.getSpeed = g.newStep(factor*capacity, factor*capacity), g.newStep(1/speed, 1)
	default:
		g.describe("%.1fx from the first call", factor)
		g.Start, g.End = 0, g.End-g.Start
	}
	return g.finish()
}

// GeneratePriorities draws a spike to twice the capacity, in which the calls of high priority fit.
func GeneratePriorities(seed uint64) *Scenario {
	g := newGenerator(seed)
	capacity := g.drawServer()
	g.getRate, g.highPriorityFraction = g.newStep(capacity/2, 2*capacity), g.drawUniform(0.1, 0.35)
	g.describe("%.0f%% high priority", 100*g.highPriorityFraction)
	return g.finish()
}

// GenerateLookalike draws a scenario that has symptoms of overload, and in which a limit cannot help.
func GenerateLookalike(seed uint64) *Scenario {
	g := newGenerator(seed)
	h, rate := g.hardware, g.drawLogUniform(15, 100)
	g.getRate, g.newServer = g.newStep(rate, rate), func(h *hardware) server { return newUnlimitedServer(h, 0, 0) }
	switch seed % 8 {
	case 0:
		g.Kind = "30x slower"
		h.serviceTime, h.getSpeed = scale(g.timeout, g.drawUniform(0.1, 0.5)/30), g.newStep(1, 1.0/30)
	case 1:
		const z80 = 0.84 // the standard normal's 80th percentile
		factor := g.drawLogUniform(3, 30)
		g.Kind = "slower, a fifth time out"
		h.serviceTime, h.getSpeed = scale(g.timeout, math.Exp(h.sigma*h.sigma/2-z80*h.sigma)/factor), g.newStep(1, 1/factor)
	case 2:
		g.Kind = "heavy tail"
		h.serviceTime, h.sigma = scale(g.timeout, g.drawUniform(0.1, 0.5)), g.drawUniform(1, 2)
	case 3:
		g.Kind = "100x the rate"
		h.serviceTime, g.getRate = scale(g.timeout, g.drawLogUniform(0.02, 0.4)), g.newStep(rate/50, 2*rate)
	case 4:
		errorRate := g.drawUniform(0.05, 0.5)
		g.Kind, g.newServer = "random 503s", func(h *hardware) server { return newUnlimitedServer(h, errorRate, g.Start) }
		g.describe("%.0f%%, ", 100*errorRate)
	case 5:
		g.Kind, g.longCallFraction = "streams and uploads", g.drawUniform(0.05, 0.7)
	case 6:
		g.Seed = seed / 8
		capacity := g.drawServer()
		rate = g.drawUniform(1.2, 2) * capacity
		g.Kind, g.Description, g.Seed = "a small client among many", g.Kind+", "+g.Description, seed
		g.getRate, g.foreignFraction, g.clientCount = g.newStep(capacity/2, rate), g.drawUniform(0.85, 0.97), 1
	default:
		capacity := math.Ceil(rate*h.serviceTime.Seconds()) / h.serviceTime.Seconds()
		g.Kind, g.newServer = "workers that fill a queue", func(h *hardware) server { return newFIFOServer(h, shedding{}) }
		h.workerCount, g.workerCount = int(math.Round(capacity*h.serviceTime.Seconds())), int(g.drawUniform(0.2, 0.85)*capacity*g.timeout.Seconds())
		g.describe("%d workers, ", g.workerCount)
	}
	g.describe("%.0f/s", rate)
	return g.finish()
}

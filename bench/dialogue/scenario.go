package dialogue

import (
	"net/http"
	"time"

	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// scenario has evenly spaced calls without a deadline, each from a random client.
type scenario struct {
	name             string
	rate             float64
	duration, cutoff time.Duration
	backends         []behavior
	clientCount      int      // zero is 10
	method           string   // empty is POST
	routes           []string // nil is one
	// At reloadAt, if set, the last backend joins and all clients are rebuilt.
	reloadAt time.Duration

	published result
}

// result has the fraction of calls that failed or were unanswered at the cutoff, and the mean
// latency in seconds of those that were answered.
type result struct{ lost, meanLatency float64 }

func listScenarios() []scenario {
	const ms, s, never = time.Millisecond, time.Second, sim.Forever
	quick, medium, slow := respondAfter(60*ms).withCapacity(60), respondAfter(120*ms), respondAfter(600*ms)
	broken := slow.withStatus(http.StatusInternalServerError)
	limited := func(latency time.Duration) behavior {
		return respondAfter(latency).withCapacity(30).withMaxInFlight(40, http.StatusInternalServerError).always()
	}
	flaky, throttling := respondAfter(time.Microsecond).failAtRandom(0.01), respondAfter(150*ms).withMaxInFlight(100, http.StatusTooManyRequests).always()
	return []scenario{
		{
			name: "three speeds", rate: 11, duration: 1200 * s, cutoff: 3600 * s, published: result{0, 0.786},
			backends: []behavior{slow.always(), respondAfter(800 * ms).always(), respondAfter(s).always()},
		},
		{
			name: "error thresholds", rate: 500, duration: 20 * s, cutoff: 600 * s, method: http.MethodGet, published: result{0, 178.7},
			backends: []behavior{limited(600 * ms), limited(800 * ms), limited(s)},
		},
		{
			name: "slow 503s", rate: 200, duration: 15 * s, cutoff: 600 * s, published: result{0, 0.089},
			backends: []behavior{quick.always(), quick.except(3*s, 10*s, "", respondAfter(s).withCapacity(60).withStatus(http.StatusServiceUnavailable))},
		},
		{
			name: "fast 503s", rate: 500, duration: 90 * s, cutoff: 600 * s, published: result{0, 0.120},
			backends: []behavior{medium.always(), medium.except(3*s, 60*s, "", response{status: http.StatusServiceUnavailable})},
		},
		{
			name: "fast 400s", rate: 100, duration: 60 * s, cutoff: 600 * s, published: result{0.064, 0.114},
			backends: []behavior{medium.always(), medium.except(3*s, 30*s, "", respondAfter(20*ms).withStatus(http.StatusBadRequest))},
		},
		{
			name: "short outage", rate: 20, duration: 80 * s, cutoff: 180 * s, clientCount: 1, published: result{0.006, 4.35},
			backends: []behavior{respondAfter(2 * s).always(), respondAfter(2*s).except(30*s, 50*s, "", response{status: http.StatusInternalServerError})},
		},
		{
			name: "drastic slowdown", rate: 200, duration: 20 * s, cutoff: 600 * s, published: result{0, 0.252},
			backends: []behavior{quick.always(), quick.except(3*s, 10*s, "", respondAfter(10*s).withCapacity(60))},
		},
		{
			name: "all 500", rate: 100, duration: 20 * s, cutoff: 600 * s, published: result{0.259, 3.35},
			backends: []behavior{slow.except(0, 10*s, "", broken), slow.except(0, 10*s, "", broken)},
		},
		{
			name: "black hole", rate: 200, duration: 10 * s, cutoff: 30 * s, published: result{0.085, 0.600},
			backends: []behavior{slow.always(), slow.except(3*s, never, "", respondAfter(time.Hour))},
		},
		{
			name: "one route dies on each", rate: 250, duration: 10 * s, cutoff: 60 * s, routes: []string{"/a", "/b"}, published: result{0.338, 2.03},
			backends: []behavior{slow.except(3*s, never, "/a", broken), slow.except(3*s, never, "/b", broken)},
		},
		{
			name: "live reloading", rate: 250, duration: 10 * s, cutoff: 600 * s, reloadAt: 5 * s, published: result{0.071, 5.35},
			backends: []behavior{slow.withCapacity(60).always(), broken.withCapacity(60).always(), slow.withCapacity(60).always()},
		},
		{name: "uncommon flakes", rate: 1000, duration: 10 * s, cutoff: 10 * s, published: result{0.010, 0}, backends: []behavior{flaky, flaky}},
		{
			name: "one big spike", rate: 30_000, duration: s / 30, cutoff: 10 * s, clientCount: 1, published: result{0, 1.58},
			backends: []behavior{throttling, throttling},
		},
	}
}

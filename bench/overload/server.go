package overload

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// server serves one attempt. It returns the status, or the error of ctx.
type server func(ctx context.Context) (status int, err error)

// hardware is what the models of a server have in common.
type hardware struct {
	workerCount int
	// serviceTime is the mean work of a request, and sigma the standard deviation of its logarithm.
	serviceTime time.Duration
	sigma       float64
	// getSpeed returns the workers' speed at a time since the start. It is normally 1.
	getSpeed func(at time.Duration) float64

	start  time.Time
	mu     sync.Mutex // guards random, and the state of the model
	random *rand.Rand
}

func (h *hardware) capacityAt(at time.Duration) float64 {
	return float64(h.workerCount) / h.serviceTime.Seconds() * h.getSpeed(at)
}

// drawWork returns the time that a request takes on a worker of its own. The caller must hold h.mu.
func (h *hardware) drawWork(at time.Duration) time.Duration {
	return scale(h.serviceTime, math.Exp(h.sigma*h.random.NormFloat64()-h.sigma*h.sigma/2)/h.getSpeed(at))
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }

// shedding describes how a server rejects requests. The zero value rejects none.
type shedding struct {
	status int
	// cost is the work of a rejection, as a fraction of that of a request.
	cost float64
	// maxQueueTime is the expected wait for a worker beyond which a request is rejected.
	maxQueueTime time.Duration
}

const rejectionLatency = 2 * time.Millisecond

// newFIFOServer has one queue, and also works on abandoned requests.
func newFIFOServer(h *hardware, shed shedding) server {
	freeAt := make([]time.Duration, h.workerCount)
	return func(ctx context.Context) (int, error) {
		h.mu.Lock()
		now := time.Since(h.start)
		worker := slices.Index(freeAt, slices.Min(freeAt))
		start := max(freeAt[worker], now)
		work := h.drawWork(start)
		status, latency := http.StatusOK, start+work-now
		if shed.status != 0 && start-now > shed.maxQueueTime {
			status, latency, work = shed.status, rejectionLatency, scale(work, shed.cost)
			if start-now > shed.maxQueueTime+h.serviceTime { // rejections alone build no backlog
				work = 0
			}
		}
		freeAt[worker] = start + work
		h.mu.Unlock()
		return status, sim.Sleep(ctx, latency)
	}
}

// newTimeSharedServer shares its workers equally among all requests (processor sharing), and
// stops working on a request that is canceled.
func newTimeSharedServer(h *hardware) server {
	type job struct {
		doneAt time.Duration // in progress
		done   chan struct{}
	}
	var (
		jobs      []*job        // sorted by doneAt
		progress  time.Duration // the work that a request present since the start would have received
		updatedAt time.Time
		timer     *time.Timer
	)
	update := func(change func()) {
		h.mu.Lock()
		defer h.mu.Unlock()
		getShare := func() float64 { return min(1, float64(h.workerCount)/float64(len(jobs))) }
		if len(jobs) > 0 {
			progress += scale(time.Since(updatedAt), getShare())
		}
		updatedAt = time.Now()
		change()
		for ; len(jobs) > 0 && jobs[0].doneAt <= progress; jobs = jobs[1:] {
			close(jobs[0].done)
		}
		if len(jobs) > 0 {
			timer.Reset(scale(jobs[0].doneAt-progress, 1/getShare()) + time.Microsecond)
		}
	}
	timer = time.AfterFunc(sim.Forever, func() { update(func() {}) })
	return func(ctx context.Context) (int, error) {
		j := &job{done: make(chan struct{})}
		update(func() {
			j.doneAt = progress + h.drawWork(time.Since(h.start))
			index, _ := slices.BinarySearchFunc(jobs, j, func(a, b *job) int { return int(a.doneAt - b.doneAt) })
			jobs = slices.Insert(jobs, index, j)
		})
		select {
		case <-j.done:
		case <-ctx.Done():
			update(func() { jobs = slices.DeleteFunc(jobs, func(other *job) bool { return other == j }) })
		}
		return http.StatusOK, context.Cause(ctx)
	}
}

// newContendedServer fixes a request's latency on arrival, in proportion to the requests in
// flight beyond workerCount.
func newContendedServer(h *hardware) server {
	var inFlightCount int
	return func(ctx context.Context) (int, error) {
		h.mu.Lock()
		inFlightCount++
		latency := scale(h.drawWork(time.Since(h.start)), max(1, float64(inFlightCount)/float64(h.workerCount)))
		h.mu.Unlock()
		err := sim.Sleep(ctx, latency)
		h.mu.Lock()
		defer h.mu.Unlock()
		inFlightCount--
		return http.StatusOK, err
	}
}

// newUnlimitedServer has no queue. From failFrom on it fails errorRate of all requests at random.
func newUnlimitedServer(h *hardware, errorRate float64, failFrom time.Duration) server {
	return func(ctx context.Context) (int, error) {
		h.mu.Lock()
		now := time.Since(h.start)
		status, latency := http.StatusOK, h.drawWork(now)
		if now >= failFrom && h.random.Float64() < errorRate {
			status, latency = http.StatusServiceUnavailable, rejectionLatency
		}
		h.mu.Unlock()
		return status, sim.Sleep(ctx, latency)
	}
}

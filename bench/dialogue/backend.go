package dialogue

import (
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/testutil/sim"
)

// response is how a backend treats a request.
type response struct {
	status  int
	latency time.Duration
	// If capacity is set, latency grows linearly with the requests in flight on arrival, to twice
	// its value at capacity, and is five times its value beyond.
	capacity int64
	// If more than maxInFlight requests are in flight on completion, the status is overloadStatus.
	maxInFlight    int64
	overloadStatus int
}

// behavior returns the response to a request for route, at a time since the start.
type behavior func(at time.Duration, route string) response

func respondAfter(latency time.Duration) response {
	return response{status: http.StatusOK, latency: latency}
}

func (r response) withStatus(status int) response {
	r.status = status
	return r
}

func (r response) withCapacity(capacity int64) response {
	r.capacity = capacity
	return r
}

func (r response) withMaxInFlight(count int64, status int) response {
	r.maxInFlight, r.overloadStatus = count, status
	return r
}

func (r response) always() behavior { return func(time.Duration, string) response { return r } }

// except uses other from one time to another, and only for route unless that is empty.
func (r response) except(from, to time.Duration, route string, other response) behavior {
	return func(at time.Duration, requested string) response {
		if at >= from && at < to && (route == "" || route == requested) {
			return other
		}
		return r
	}
}

func (r response) failAtRandom(rate float64) behavior {
	return func(time.Duration, string) response {
		if rand.Float64() < rate {
			return r.withStatus(http.StatusInternalServerError)
		}
		return r
	}
}

func newHandler(b behavior, start time.Time) http.Handler {
	var inFlightCount atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r, count := b(time.Since(start), req.URL.Path), inFlightCount.Add(1)
		defer inFlightCount.Add(-1)
		switch {
		case r.capacity == 0:
		case count > r.capacity:
			r.latency *= 5
		default:
			r.latency += r.latency * time.Duration(count) / time.Duration(r.capacity)
		}
		if sim.Sleep(req.Context(), r.latency) != nil {
			return
		}
		if r.maxInFlight > 0 && inFlightCount.Load() > r.maxInFlight {
			r.status = r.overloadStatus
		}
		w.WriteHeader(r.status)
	})
}

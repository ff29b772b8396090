package sim

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// Fault is one failure mode or unusual property of a scenario.
type Fault struct {
	// Kind groups faults in a report, and Description describes this one.
	Kind, Description string
	// OnCall, if not nil, changes a call before it is made.
	OnCall func(*Call, *rand.Rand)
	// OnAttempt, if not nil, changes the result of an attempt. It is never called concurrently.
	OnAttempt func(*Attempt)

	runBackground func(h *Host, client *http.Client, url string, done <-chan struct{})
}

// Failure is a status code, or one of the constants.
type Failure int

// The failures other than an immediate status.
const (
	Refuse Failure = -1 - iota // the connection, so that nothing is sent
	Reset                      // the connection, after the request was sent
	Hang                       // until a gateway times out, after hangDuration
)

const hangDuration = 10 * time.Minute

// Forever is the length of a fault that never ends.
const Forever = time.Duration(math.MaxInt64)

func (f Failure) String() string {
	if f < 0 {
		return [...]string{"refusal", "reset", "hang"}[Refuse-f]
	}
	return strconv.Itoa(int(f))
}

// Fail makes the attempt end in failure.
func (a *Attempt) Fail(failure Failure) {
	a.Status, a.Err, a.Latency = 0, nil, a.errorLatency
	switch failure {
	case Refuse:
		a.Err = errRefused
	case Reset:
		a.Err = errReset
	case Hang:
		a.Status, a.Latency = http.StatusGatewayTimeout, hangDuration
	default:
		a.Status = int(failure)
	}
}

func (a *Attempt) isRefused() bool { return errors.Is(a.Err, errRefused) }

func (a *Attempt) isWithin(from, length time.Duration) bool {
	return a.At >= from && a.At-from < length
}

// Down fails every attempt for a time.
func Down(from, length time.Duration, failure Failure) Fault {
	return Fault{
		Kind: "down", Description: fmt.Sprintf("down (%v) at %v for %v", failure, roundDuration(from), roundDuration(length)),
		OnAttempt: func(a *Attempt) {
			if a.isWithin(from, length) {
				a.Fail(failure)
			}
		},
	}
}

// Crash is [Down], and also resets the attempts that are in flight when it begins.
func Crash(from, length time.Duration, failure Failure) Fault {
	down := Down(from, length, failure)
	return Fault{Kind: down.Kind, Description: down.Description + ", killing those in flight", OnAttempt: func(a *Attempt) {
		down.OnAttempt(a)
		if a.At < from && a.At+a.Latency > from {
			a.Fail(Reset)
			a.Latency = from - a.At
		}
	}}
}

// Flaky fails a fraction of the attempts at random.
func Flaky(from time.Duration, fraction float64, failure Failure) Fault {
	return Fault{
		Kind: "flaky", Description: fmt.Sprintf("%.0f%% random %v from %v", 100*fraction, failure, roundDuration(from)),
		OnAttempt: func(a *Attempt) {
			if a.Rand.Float64() < fraction && a.At >= from {
				a.Fail(failure)
			}
		},
	}
}

// BrokenRoutes sends a fraction of the calls to further routes, which fail permanently.
func BrokenRoutes(from time.Duration, fraction float64, failure Failure, routes ...string) Fault {
	return newPartialFailure("route", fmt.Sprintf("%.0f%% to %v", 100*fraction, routes), from, failure,
		func(c *Call) bool { return slices.Contains(routes, c.Route) }, assignRoutes(fraction, routes...))
}

// assignRoutes moves a fraction of the calls to the routes.
func assignRoutes(fraction float64, routes ...string) func(*Call, *rand.Rand) {
	return func(c *Call, random *rand.Rand) {
		if random.Float64() < fraction {
			c.Route = routes[random.IntN(len(routes))]
		}
	}
}

// BrokenTenant gives a fraction of the calls to a further tenant, which fails permanently.
func BrokenTenant(from time.Duration, fraction float64, failure Failure) Fault {
	const tenant = "broken"
	return newPartialFailure("tenant", fmt.Sprintf("%.0f%% by one tenant", 100*fraction), from, failure,
		func(c *Call) bool { return c.Tenant == tenant },
		func(c *Call, random *rand.Rand) {
			if random.Float64() < fraction {
				c.Tenant = tenant
			}
		})
}

// BrokenWrites fails every write permanently.
func BrokenWrites(from time.Duration, failure Failure) Fault {
	return newPartialFailure("writes", "all writes", from, failure, func(c *Call) bool { return c.Write }, nil)
}

// BrokenItems always fails a range of consecutive IDs.
func BrokenItems(first, count int, failure Failure) Fault {
	return newPartialFailure("items", fmt.Sprintf("%d items from number %d", count, first), 0, failure,
		func(c *Call) bool { return c.ID >= first && c.ID < first+count }, nil)
}

// newPartialFailure fails the subset of calls for which in is true. assign, if not nil, moves calls into it.
func newPartialFailure(kind, part string, from time.Duration, failure Failure, in func(*Call) bool, assign func(*Call, *rand.Rand)) Fault {
	return Fault{
		Kind: kind, Description: fmt.Sprintf("%s: %v from %v", part, failure, roundDuration(from)),
		OnCall: func(c *Call, random *rand.Rand) {
			if assign != nil {
				assign(c, random)
			}
			c.AlwaysFails = c.AlwaysFails || in(c)
		},
		OnAttempt: func(a *Attempt) {
			if a.At >= from && in(a.Call) {
				a.Fail(failure)
			}
		},
	}
}

// SlowRoute sends a fraction of the calls to a healthy route that takes longer by a factor.
func SlowRoute(fraction, factor float64) Fault {
	const route = "exports"
	return Fault{
		Description: fmt.Sprintf("%.0f%% to a route %.0fx as slow", 100*fraction, factor),
		OnCall:      assignRoutes(fraction, route),
		OnAttempt: func(a *Attempt) {
			if a.Call.Route == route && a.Status == http.StatusOK {
				a.Latency = scale(a.Latency, factor)
			}
		},
	}
}

// LoadShedding limits the host to perSecond calls for a time. It rejects the
// rest with 503, at a fifth of the cost of a call.
func LoadShedding(from, length time.Duration, perSecond float64) Fault {
	const (
		shedCost  = 0.2
		burstTime = 0.1 // the seconds of its capacity that the token bucket holds, or can be overdrawn by
	)
	var credit float64
	var credited time.Duration
	burst := max(perSecond*burstTime, 2)
	return Fault{Kind: "load shedding", Description: fmt.Sprintf("capacity of %.3g/s from %v", perSecond, roundDuration(from)), OnAttempt: func(a *Attempt) {
		if !a.isWithin(from, length) {
			return
		}
		credit, credited = min(credit+perSecond*(a.At-credited).Seconds(), burst), a.At
		if credit < 1 {
			credit = max(credit-shedCost, -burst)
			a.Fail(http.StatusServiceUnavailable)
		} else {
			credit--
		}
	}}
}

// LongPolls adds background callers whose calls get no response, and end at
// their deadline. Each starts one call per deadline, until the other callers finish.
func LongPolls(from time.Duration, callers int, deadline time.Duration) Fault {
	const (
		route    = "watch"
		maxPolls = 200 // per caller
	)
	return Fault{
		Kind: "long polls", Description: fmt.Sprintf("%d long polls of %v from %v", callers, roundDuration(deadline), roundDuration(from)),
		OnAttempt: func(a *Attempt) {
			if a.Call.Route == route && a.Status == http.StatusOK {
				a.Fail(Hang)
			}
		},
		runBackground: func(h *Host, client *http.Client, url string, done <-chan struct{}) {
			runConcurrently(callers, func(caller int) {
				for poll := 0; poll < maxPolls && h.sleepUntil(from+time.Duration(poll)*deadline, done); poll++ {
					h.runCall(client, url, &Call{ID: -1 - caller, Route: route, Tenant: "tenant0", Deadline: deadline, AlwaysFails: true})
				}
			})
		},
	}
}

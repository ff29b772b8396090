package upstream

import (
	"cmp"
	"net/url"
	"time"

	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/match"
	"github.com/fusebox/fusebox/internal/route"
)

// NoWait is the value of Policy.MaxWait that allows no wait at all.
const NoWait time.Duration = -2

// Policy is the public Policy after validation, with all that it inherits. It never changes.
type Policy struct {
	MaxAttempts    int
	AttemptTimeout time.Duration
	StallTimeout   time.Duration
	Backoff        backoff.Strategy
	MaxWait        time.Duration
	MaxRetryAfter  time.Duration
	WaitOut        time.Duration
	RetryBudget    float64
	Resend         *classify.Resend
	// HasDefaultAttempts is set if MaxAttempts was zero. Only then are connect failures during a
	// restart left uncounted. HasDefaultRetryAfter is the same for MaxRetryAfter.
	HasDefaultAttempts, HasDefaultRetryAfter bool

	Breaker  *circuit.Config
	Shadow   bool
	LongPoll bool

	Blame, Pacing, Steering, Resuming bool

	Hedge       *Hedge
	Limit       Limit
	HasOwnLimit bool // it is a route's, and does not share its host's Limit
	Failover    []*url.URL
	Endpoints   []string

	Routes  *route.Table // nil without any
	ByRoute map[string]*Policy
}

func (p *Policy) isPaced() bool { return p.Pacing && !p.Shadow }

// hasAdaptiveLimit is false for long polls, whose latency shows no load.
func (p *Policy) hasAdaptiveLimit() bool { return p.Limit.Adaptive && !p.LongPoll }

// Hedge has the fields of the public type.
type Hedge struct {
	After    time.Duration
	Quantile float64
}

// Limit has the fields of the public type.
type Limit struct {
	Max       int
	Adaptive  bool
	Queue     int
	PerSecond float64
}

func (l *Limit) isFixed() bool { return l.Max > 0 || l.PerSecond > 0 }

func (l *Limit) queueSize() int {
	const defaultQueueSize = 10_000
	return cmp.Or(l.Queue, defaultQueueSize)
}

// Policies has the policy of every host.
type Policies struct {
	General *Policy
	Hosts   match.Hosts[*Policy]
}

// Lookup returns the policy of a route, or that of the host if it has no such route.
func (all *Policies) Lookup(hostKey, route string) *Policy {
	policy, ok := all.Hosts.Find(hostKey)
	if !ok {
		policy = all.General
	}
	return cmp.Or(policy.ByRoute[route], policy)
}

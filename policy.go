package fusebox

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/check"
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/match"
	"github.com/fusebox/fusebox/internal/route"
	"github.com/fusebox/fusebox/internal/upstream"
)

func defaultPolicy() Policy {
	return Policy{
		MaxAttempts:   4,
		Backoff:       config.DefaultBackoff,
		MaxRetryAfter: 10 * time.Second,
		RetryBudget:   0.56,
		Breaker:       new(breaker.Config),
		Mode:          Enforce,
		Limit:         &Limit{Adaptive: true},
	}
}

// policies is the policy of every host, checked and with all that it inherits.
type policies struct {
	compiled upstream.Policies
	// sources has what each was compiled from, without the defaults.
	sources map[*upstream.Policy]Policy
}

func newPolicies(general Policy, hosts map[string]Policy) (*policies, error) {
	all := &policies{compiled: upstream.Policies{Hosts: match.Hosts[*upstream.Policy]{}}, sources: map[*upstream.Policy]Policy{}}
	var err error
	if all.compiled.General, err = all.addHost(general, Policy{}, match.Everywhere); err != nil {
		return nil, fmt.Errorf("fusebox: Policy.%w", err)
	}
	general = all.sources[all.compiled.General]
	keyByPattern := make(map[match.Pattern]string, len(hosts))
	for _, key := range slices.Sorted(maps.Keys(hosts)) { // so that the error is the same each time
		p, err := match.Parse(key)
		if err != nil {
			return nil, fmt.Errorf("fusebox: Hosts: %w", err)
		}
		if other, ok := keyByPattern[p]; ok {
			return nil, fmt.Errorf("fusebox: Hosts: keys %q and %q mean the same", other, key)
		}
		keyByPattern[p] = key
		if all.compiled.Hosts[p], err = all.addHost(hosts[key], general, p); err != nil {
			return nil, fmt.Errorf("fusebox: Hosts[%q].%w", key, err)
		}
	}
	return all, nil
}

// addHost is add, and also adds the routes.
func (all *policies) addHost(own, parent Policy, hosts match.Pattern) (*upstream.Policy, error) {
	compiled, err := all.add(own, parent, hosts)
	if err != nil || len(all.sources[compiled].Routes) == 0 {
		return compiled, err
	}
	parent = all.sources[compiled]
	routes, patterns := parent.Routes, slices.Sorted(maps.Keys(parent.Routes))
	if own.Routes == nil {
		compiled.Routes = all.compiled.General.Routes
	} else if compiled.Routes, err = route.New(patterns); err != nil {
		return nil, fmt.Errorf("Routes: %w", err)
	}
	parent.Routes, compiled.ByRoute = nil, make(map[string]*upstream.Policy, len(routes))
	for i, pattern := range patterns {
		policy, err := all.add(routes[pattern], parent, hosts)
		if err == nil && len(routes[pattern].Routes) > 0 {
			err = errors.New("Routes is not allowed within a route")
		} else if err == nil && routes[pattern].Endpoints != nil {
			err = errors.New("Endpoints is not allowed within a route, since a host's routes share its connections")
		}
		if err != nil {
			return nil, fmt.Errorf("Routes[%q].%w", pattern, err)
		}
		policy.HasOwnLimit = routes[pattern].Limit != nil
		compiled.ByRoute[compiled.Routes.Name(i)] = policy
	}
	return compiled, nil
}

// add checks and compiles one policy. Its errors start with the name of the field.
func (all *policies) add(own, parent Policy, hosts match.Pattern) (*upstream.Policy, error) {
	if err := own.validate(); err != nil {
		return nil, err
	}
	source := own.clone().inherit(parent) // which is a copy already
	compiled := source.compile()
	var err error
	if compiled.Failover, err = match.ParseOrigins(source.Failover, hosts); err != nil {
		return nil, err
	}
	if compiled.Endpoints, err = match.ParseEndpoints(source.Endpoints, hosts); err != nil {
		return nil, err
	}
	if compiled.Endpoints != nil && !compiled.Steering {
		return nil, errors.New("Endpoints cannot be used with Steering off")
	}
	all.sources[compiled] = source
	return compiled, nil
}

// newLookup returns a function that gives a copy of a circuit's policy. It copies each
// policy once, since thousands of hosts may share one with thousands of routes.
func (all *policies) newLookup() func(hostKey, route string) Policy {
	copies := map[*upstream.Policy]Policy{}
	return func(hostKey, route string) Policy {
		compiled := all.compiled.Lookup(hostKey, route)
		if _, ok := copies[compiled]; !ok {
			copies[compiled] = all.sources[compiled].inherit(defaultPolicy()).clone()
		}
		return copies[compiled]
	}
}

func (p Policy) compile() *upstream.Policy {
	own := p
	p = p.inherit(defaultPolicy())
	if p.LongPoll == On || p.Hedge != nil && p.Hedge.After == Off { // a long poll is slow on purpose
		p.Hedge = nil
	}
	circuitConfig := (*circuit.Config)(p.Breaker)
	return &upstream.Policy{
		MaxAttempts: p.MaxAttempts, HasDefaultAttempts: own.MaxAttempts == 0,
		MaxRetryAfter: p.MaxRetryAfter, HasDefaultRetryAfter: own.MaxRetryAfter == 0,
		AttemptTimeout: p.AttemptTimeout, StallTimeout: p.StallTimeout, WaitOut: p.WaitOut, MaxWait: p.MaxWait,
		Backoff: p.Backoff, RetryBudget: p.RetryBudget, Resend: (*classify.Resend)(p.Resend),
		Breaker: circuitConfig, Shadow: p.Mode == Shadow, LongPoll: p.LongPoll == On,
		Blame: p.Blame != Off && !circuitConfig.IsFixed(), Pacing: p.Pacing != Off, Steering: p.Steering != Off, Resuming: p.Resuming != Off,
		Hedge: (*upstream.Hedge)(p.Hedge), Limit: upstream.Limit(*p.Limit),
	}
}

func (p Policy) inherit(parent Policy) Policy {
	p.MaxAttempts = cmp.Or(p.MaxAttempts, parent.MaxAttempts)
	p.AttemptTimeout = cmp.Or(p.AttemptTimeout, parent.AttemptTimeout)
	p.StallTimeout = cmp.Or(p.StallTimeout, parent.StallTimeout)
	p.MaxWait = cmp.Or(p.MaxWait, parent.MaxWait)
	p.MaxRetryAfter = cmp.Or(p.MaxRetryAfter, parent.MaxRetryAfter)
	p.WaitOut = cmp.Or(p.WaitOut, parent.WaitOut)
	p.RetryBudget = cmp.Or(p.RetryBudget, parent.RetryBudget)
	p.Resend = cmp.Or(p.Resend, parent.Resend)
	p.Breaker = cmp.Or(p.Breaker, parent.Breaker)
	p.Mode = cmp.Or(p.Mode, parent.Mode)
	p.LongPoll = cmp.Or(p.LongPoll, parent.LongPoll)
	p.Blame = cmp.Or(p.Blame, parent.Blame)
	p.Pacing = cmp.Or(p.Pacing, parent.Pacing)
	p.Steering = cmp.Or(p.Steering, parent.Steering)
	p.Resuming = cmp.Or(p.Resuming, parent.Resuming)
	p.Hedge = cmp.Or(p.Hedge, parent.Hedge)
	p.Limit = cmp.Or(p.Limit, parent.Limit)
	if p.Backoff == nil {
		p.Backoff = parent.Backoff
	}
	if p.Failover == nil {
		p.Failover = parent.Failover
	}
	if p.Endpoints == nil {
		p.Endpoints = parent.Endpoints
	}
	if p.Routes == nil {
		p.Routes = parent.Routes
	}
	return p
}

// clone returns a Policy that shares nothing changeable with p, but for a
// Backoff of the user's own making.
func (p Policy) clone() Policy {
	p.Breaker, p.Hedge, p.Limit = cloneOf(p.Breaker), cloneOf(p.Hedge), cloneOf(p.Limit)
	p.Resend = (*Resend)((*classify.Resend)(p.Resend).Clone())
	p.Failover, p.Endpoints = slices.Clone(p.Failover), slices.Clone(p.Endpoints)
	if decay, ok := p.Backoff.(*backoff.Decay); ok && decay != nil {
		p.Backoff = *decay
	}
	p.Routes = maps.Clone(p.Routes)
	for pattern, policy := range p.Routes {
		policy.Routes = maps.Clone(policy.Routes)
		if len(policy.Routes) == 0 { // others are refused, and may even hold themselves
			p.Routes[pattern] = policy.clone()
		}
	}
	return p
}

func cloneOf[T breaker.Config | Hedge | Limit](part *T) *T {
	if part == nil {
		return nil
	}
	clone := *part
	return &clone
}

// validate's errors start with the name of the field.
func (p Policy) validate() error {
	hedge, limit := cmp.Or(p.Hedge, new(Hedge)), cmp.Or(p.Limit, new(Limit))
	if err := cmp.Or(p.Breaker, new(breaker.Config)).Validate(); err != nil {
		return fmt.Errorf("Breaker.%w", err)
	}
	if err := (*classify.Resend)(p.Resend).Validate(); err != nil {
		return fmt.Errorf("Resend.%w", err)
	}
	return cmp.Or(
		validateCallLimits(p.MaxAttempts, p.AttemptTimeout, p.MaxWait),
		check.OffOrNotNegative("StallTimeout", p.StallTimeout),
		backoff.Validate(p.Backoff),
		check.OffOrNotNegative("MaxRetryAfter", p.MaxRetryAfter),
		check.OffOrNotNegative("WaitOut", p.WaitOut),
		check.OffOrNotNegative("RetryBudget", p.RetryBudget),
		check.That(p.Mode >= 0 && p.Mode <= Shadow, "Mode", int(p.Mode), "must be Enforce or Shadow"),
		p.LongPoll.validate("LongPoll"),
		p.Blame.validate("Blame"),
		p.Pacing.validate("Pacing"),
		p.Steering.validate("Steering"),
		p.Resuming.validate("Resuming"),
		check.OffOrNotNegative("Hedge.After", hedge.After),
		check.That(hedge.After != Off || hedge.Quantile == 0, "Hedge.Quantile", hedge.Quantile, "has no effect while After is Off, which disables hedging"),
		check.Share("Hedge.Quantile", hedge.Quantile),
		check.NotNegative("Limit.Max", limit.Max),
		check.NotNegative("Limit.Queue", limit.Queue),
		check.NotNegative("Limit.PerSecond", limit.PerSecond),
	)
}

// validateCallLimits checks the fields that RequestOptions has too.
func validateCallLimits(maxAttempts int, attemptTimeout, maxWait time.Duration) error {
	return cmp.Or(
		check.That(maxAttempts >= 0, "MaxAttempts", maxAttempts, "must not be negative; 1 means no retries"),
		check.OffOrNotNegative("AttemptTimeout", attemptTimeout),
		check.That(maxWait != Off, "MaxWait", maxWait, "Off is ambiguous; use NoWait to never wait, or a long duration for no bound"),
		check.That(maxWait >= 0 || maxWait == NoWait, "MaxWait", maxWait, "must be NoWait or not negative"),
	)
}

func (s Switch) validate(field string) error {
	return check.That(s >= Off && s <= On, field, int(s), "must be On or Off")
}

package fusebox

import (
	"cmp"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/check"
	"github.com/fusebox/fusebox/internal/retry"
	"github.com/fusebox/fusebox/internal/upstream"
)

const defaultMaxHosts = 10_000

// Transport is an [http.RoundTripper] with retries and a circuit breaker per
// host. Make one with [New]. It is safe for concurrent use.
type Transport struct {
	base     base
	hosts    *upstream.Registry
	calls    retry.Client
	policies atomic.Pointer[policies] // those that hosts follows
}

// New returns a Transport, or an error that names the setting that is wrong.
// It copies what it keeps, so config may be changed afterwards.
func New(config Config) (*Transport, error) {
	if err := check.NotNegative("MaxHosts", config.MaxHosts); err != nil {
		return nil, fmt.Errorf("fusebox: %w", err)
	}
	policies, err := newPolicies(config.Policy, config.Hosts)
	if err != nil {
		return nil, err
	}
	base, err := newBase(&config)
	if err == nil {
		err = base.checkEndpoints(policies)
	}
	if err != nil {
		return nil, err
	}
	t := &Transport{
		base:  base,
		hosts: upstream.NewRegistry(policies.compiled, cmp.Or(config.MaxHosts, defaultMaxHosts), config.Partition != nil),
	}
	t.setPolicies(policies)
	t.calls = retry.Client{
		Hosts: t.hosts, Base: base.outer, NewRejectionError: newRejectionError,
		Partition: config.Partition, Classify: adaptClassify(config.Classify), Fallback: config.Fallback,
	}
	if listener := Combine(config.OnEvent, logTo(config.Logger)); listener != nil {
		t.Subscribe(listener)
	}
	return t, nil
}

func (t *Transport) setPolicies(all *policies) {
	t.policies.Store(all)
	t.base.setEndpoints(all)
}

// MustNew is [New] for settings that are written in the source. It panics
// where New returns an error.
func MustNew(config Config) *Transport {
	t, err := New(config)
	if err != nil {
		panic(err)
	}
	return t
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if base, ok := t.base.inner.(*http.Transport); ok && req.URL == nil {
		return base.RoundTrip(req) // it has an error for that, where another base might panic
	}
	if req.URL != nil && req.URL.Host == "" {
		return t.base.outer.RoundTrip(req) // there is no host to protect, but the base may know the scheme
	}
	return t.calls.Do(req)
}

package fusebox

import (
	"context"
	"errors"
	"net/http"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/connpool"
)

// Resolver finds the addresses of hosts, for example in a service registry.
type Resolver interface {
	// ResolveHost returns the "host:port" addresses of a [HostKey], or nil and no error for a
	// host that is to be dialed by name. It is called in the background, about every 5 s while
	// the host has traffic, and may be called concurrently for different hosts. After an error or
	// an empty list, the last list stays in use for up to 5 minutes; a [*net.DNSError] with
	// IsNotFound set ends it at once.
	ResolveHost(ctx context.Context, hostKey string) ([]string, error)
}

// base sends the attempts of a Transport.
type base struct {
	inner http.RoundTripper // Config.Base, or the pool's http.Transport
	outer http.RoundTripper // what attempts are given to
	pool  *connpool.Pool    // nil with a Config.Base
}

func newBase(config *Config) (base, error) {
	b := base{inner: config.Base, outer: config.Base}
	switch inner := config.Base.(type) {
	case nil:
		var resolve connpool.ResolveFunc
		if config.Resolver != nil {
			resolve = config.Resolver.ResolveHost
		}
		pool := connpool.New(resolve)
		b = base{pool.Transport, pool, pool}
	case *http.Transport:
		b.outer = connpool.TransportBase{Transport: inner}
	}
	if config.Resolver != nil {
		if err := b.checkCanDial("Resolver"); err != nil {
			return b, err
		}
	}
	if config.Wrap != nil {
		if b.outer = config.Wrap(b.outer); b.outer == nil {
			return b, errors.New("fusebox: Wrap returned nil")
		}
	}
	return b, nil
}

// checkCanDial returns an error if a setting that chooses addresses would have no effect.
func (b *base) checkCanDial(setting string) error {
	if b.pool != nil || attempt.Mocked(b.inner) {
		return nil
	}
	return errors.New("fusebox: " + setting + " cannot be used with Config.Base, which makes its own connections; " +
		"leave Base nil, and use Config.Wrap or change the fields of Transport.Base()")
}

func (b *base) checkEndpoints(all *policies) error {
	for _, policy := range all.compiled.Hosts {
		if policy.Endpoints != nil {
			return b.checkCanDial("Policy.Endpoints")
		}
	}
	return nil
}

func (b *base) setEndpoints(all *policies) {
	if b.pool != nil {
		b.pool.SetEndpoints(func(hostKey string) []string { return all.compiled.Lookup(hostKey, "").Endpoints })
	}
}

// Base returns the RoundTripper beneath [Config.Wrap]. If [Config.Base] was nil it is an
// [*http.Transport], whose fields may be changed before the first request. Its settings apply to
// the connections of fusebox's pool, but its methods do not reach them.
func (t *Transport) Base() http.RoundTripper { return t.base.inner }

// CloseIdleConnections closes those of the default base, or of a [Config.Base] that has this method.
func (t *Transport) CloseIdleConnections() {
	if t.base.pool != nil {
		t.base.pool.CloseIdleConnections()
	} else if base, ok := t.base.inner.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

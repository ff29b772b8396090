// Package fuseredis lets the replicas of a program share their circuits through
// Redis or Valkey. Once enough of them have found a host dead it is open on all,
// one at a time probes it, and an operator's override reaches every one.
//
// Redis is never on the path of a request. While it is slow or down, each replica
// continues alone.
package fuseredis

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fusebox/fusebox"
)

// Options configures a replica's part in a fleet.
type Options struct {
	// Name is the fleet's, in any letter case. It is required.
	Name string
	// Quorum is how many replicas must find a host dead before it opens on all.
	// Zero means a tenth of the replicas, and at least 2.
	Quorum int
	// Logger is told once when Redis is lost, once when it is back, and once of
	// each record that is skipped. Nil means slog.Default().
	Logger *slog.Logger
}

// Fleet is one replica's link to the others. Its controls are those of
// [fusebox.Transport], for every replica, those that join later included.
//
// A control acts on this replica first. If Redis then fails, the error says so
// and the others may not have been told.
type Fleet struct {
	transport *fusebox.Transport
	store     *store
	ctx       context.Context
}

// Join links transport to a fleet until ctx ends. It returns at once, whether
// Redis answers or not, and fails only if an argument is wrong. The client stays
// the caller's to close.
func Join(ctx context.Context, transport *fusebox.Transport, client redis.UniversalClient, options Options) (*Fleet, error) {
	name := strings.ToLower(strings.TrimSpace(options.Name))
	_, ring := client.(*redis.Ring)
	switch {
	case ring: // it moves keys between shards, and panics on a subscription when all are down
		return nil, errors.New("fuseredis: a redis.Ring is not supported; pass a client for one of its shards")
	case transport == nil || client == nil:
		return nil, errors.New("fuseredis: the transport and the client must not be nil")
	case name == "":
		return nil, errors.New("fuseredis: Options.Name is empty")
	case options.Quorum < 0:
		return nil, fmt.Errorf("fuseredis: Options.Quorum is %d: must not be negative", options.Quorum)
	}
	f := &Fleet{transport: transport, store: newStore(client, name, rand.Text(), options.Quorum), ctx: ctx}
	r := newReplica(transport, f.store, cmp.Or(options.Logger, slog.Default()).With("fleet", name))
	context.AfterFunc(ctx, transport.Watch(r.reportQueue.add))
	context.AfterFunc(ctx, transport.WatchRoutes(r.reportQueue.add))
	go f.store.listen(ctx, r.reportQueue.signal)
	go r.run(ctx)
	return f, nil
}

// ForceOpen is [fusebox.Transport.ForceOpen] on every replica.
func (f *Fleet) ForceOpen(host string, d time.Duration) error {
	return f.applyOverride(host, forceOpen, d)
}

// ForceClosed is [fusebox.Transport.ForceClosed] on every replica.
func (f *Fleet) ForceClosed(host string, d time.Duration) error {
	return f.applyOverride(host, forceClosed, d)
}

// Reset is [fusebox.Transport.Reset] on every replica.
func (f *Fleet) Reset(host string) error { return f.applyOverride(host, reset, 0) }

// maxOverrideDuration keeps a forgotten override from lasting indefinitely.
const maxOverrideDuration = 365 * 24 * time.Hour

func (f *Fleet) applyOverride(host string, state state, d time.Duration) error {
	if d > maxOverrideDuration {
		return fmt.Errorf("fuseredis: duration is %v: must be at most a year", d)
	}
	if err := applyOverride(f.transport, host, state, d); err != nil {
		return err
	}
	_, err := f.store.sync(f.ctx, []op{{Do: "order", Field: overrideField(host), State: state, For: d.Milliseconds()}}, 0)
	if err != nil {
		return fmt.Errorf("fuseredis: the override holds on this replica, but may not have reached the others: %w", err)
	}
	return nil
}

func applyOverride(transport *fusebox.Transport, host string, state state, d time.Duration) error {
	switch state {
	case forceOpen:
		return transport.ForceOpen(host, d)
	case forceClosed:
		return transport.ForceClosed(host, d)
	}
	return transport.Reset(host)
}

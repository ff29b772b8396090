package fuseredis

import (
	"context"
	"log/slog"
	"time"

	"github.com/fusebox/fusebox"
)

const (
	idleSyncInterval   = 2 * time.Second        // between syncs
	outageSyncInterval = 250 * time.Millisecond // while a host is down
	fleetSizeRetention = 5 * time.Second        // in which all replicas find a Redis that was flushed
)

// replica keeps one transport in step with the fleet, on one goroutine.
type replica struct {
	store       *store
	logger      *slog.Logger
	reportQueue reportQueue

	outages        outages
	overrides      overrides
	size           int // the most replicas seen recently
	sizedAt        time.Time
	isDisconnected bool             // Redis has failed, and that has been logged
	skipped        map[string]error // and so have these
}

func newReplica(transport *fusebox.Transport, store *store, logger *slog.Logger) *replica {
	return &replica{
		store: store, logger: logger,
		reportQueue: reportQueue{wake: make(chan struct{}, 1), reports: map[circuit]report{}},
		outages:     outages{transport: transport, replicaID: store.replica, known: map[circuit]*outage{}},
		overrides:   overrides{transport: transport, known: map[string]override{}},
	}
}

func (r *replica) run(ctx context.Context) {
	for ctx.Err() == nil {
		minInterval := r.sync(ctx).minInterval()
		synced := time.Now()
		r.waitUntil(ctx, synced.Add(minInterval), nil)
		r.waitUntil(ctx, synced.Add(r.outages.syncInterval()), r.reportQueue.wake)
	}
}

// waitUntil waits until the time or a wake, and meanwhile applies recoveries.
func (r *replica) waitUntil(ctx context.Context, until time.Time, wake <-chan struct{}) {
	for time.Now().Before(until) {
		select {
		case <-time.After(min(time.Until(until), r.outages.applyDueRecoveries())):
		case <-wake:
			return
		case <-ctx.Done():
			return
		}
	}
}

// sync drops the reports if Redis fails. What still holds is found again by the
// next probe.
func (r *replica) sync(ctx context.Context) view {
	v, err := r.store.sync(ctx, append(r.outages.listOps(r.reportQueue.take()), r.overrides.listOps()...), r.size)
	switch {
	case ctx.Err() != nil:
		return v
	case err != nil && !r.isDisconnected:
		r.logger.WarnContext(ctx, "fusebox: Redis failed; this replica carries on alone", "error", err)
	case err == nil && r.isDisconnected:
		r.logger.InfoContext(ctx, "fusebox: Redis is back")
	}
	if r.isDisconnected = err != nil; r.isDisconnected {
		r.sizedAt = time.Now()
		return v
	}
	if v.replicas >= r.size || time.Since(r.sizedAt) > fleetSizeRetention {
		r.size, r.sizedAt = v.replicas, time.Now()
	}
	r.overrides.applyView(v)
	r.outages.applyView(v)
	for field, err := range v.skipped {
		if r.skipped[field] == nil {
			r.logger.WarnContext(ctx, "fusebox: skipped a record in Redis", "field", field, "error", err)
		}
	}
	r.skipped = v.skipped
	return v
}

func fromMilliseconds(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

package fuseredis

import (
	"math/rand/v2"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

const (
	probePausePerSync    = time.Second            // that each sync grants; without the next, the circuit probes by itself
	leaseIdleTimeout     = time.Second            // a lease that has been free for so long is ignored
	leaseRequestPeriod   = time.Second            // a replica asks for the lease for so long after a rejection
	leaseRenewalPeriod   = 2 * time.Second        // and renews it for so long while its probe is out
	recoveryJitter       = 100 * time.Millisecond // over which the replicas return
	minVoteSuspension    = 5 * time.Second
	maxVoteSuspension    = 10 * time.Minute
	suspensionMultiplier = 4 // by which a suspension grows; it is remembered for as many times its length
)

// outages applies the fleet's circuit records, and lists the ops that this replica has to send.
type outages struct {
	transport *fusebox.Transport
	replicaID string
	known     map[circuit]*outage
}

type outage struct {
	down              bool
	probeStartedAt    time.Time // when the probe that is out began, or zero
	needsLease        bool      // calls are being rejected here
	holdsLease        bool      // it held the lease at the last sync
	leaseGrantedAt    time.Time // when it got the lease, if no call has come since
	hasSucceededSince bool      // calls have succeeded here since the outage was recorded
	// recoverAt is when this replica applies the recovery, or zero.
	recoverAt time.Time
	// A replica that keeps failing after that may have a problem of its own, so it
	// has no vote for a time that grows whenever it happens, or until it succeeds.
	voteSuspension time.Duration
	suspendedUntil time.Time
}

// syncInterval returns the time until the next sync is due.
func (all *outages) syncInterval() time.Duration {
	interval := idleSyncInterval
	for _, o := range all.known {
		if o.down {
			interval = outageSyncInterval
		}
	}
	return interval - rand.N(interval/4) // so that the lease rotates
}

func (all *outages) listOps(reports map[circuit]report) (ops []op) {
	add := func(do string, c circuit) { ops = append(ops, op{Do: do, Field: c.field()}) }
	for c, report := range reports {
		o := all.known[c]
		if o == nil {
			o = new(outage)
		}
		o.probeStartedAt, o.leaseGrantedAt = time.Time{}, time.Time{}
		switch report.state {
		case breaker.HalfOpen:
			o.probeStartedAt = report.at
		case breaker.Closed:
			o.voteSuspension, o.suspendedUntil = 0, time.Time{}
			add("passed", c)
		case breaker.Open:
			if o.down || time.Now().After(o.suspendedUntil) {
				add("failed", c)
			}
		}
	}
	for c, o := range all.known {
		switch {
		case !o.down:
		case o.hasSucceededSince:
			add("passed", c)
		case time.Since(o.probeStartedAt) < leaseRenewalPeriod:
			add("renew", c)
		case o.needsLease:
			add("want", c)
		}
	}
	return ops
}

func (all *outages) applyView(v view) {
	listed := map[circuit]bool{}
	for _, r := range v.records {
		o := all.known[r.circuit]
		switch {
		case r.State == down:
			if o == nil {
				o = new(outage)
				all.known[r.circuit] = o
			}
			all.applyDownRecord(o, r, v)
		case r.State == up && o != nil && o.down:
			o.recoverAt = time.Now().Add(rand.N(recoveryJitter))
		}
		listed[r.circuit] = listed[r.circuit] || r.State == down
	}
	for c, o := range all.known {
		if o.down = listed[c]; !o.down && o.recoverAt.IsZero() && time.Since(o.suspendedUntil) > suspensionMultiplier*o.voteSuspension {
			delete(all.known, c)
		}
	}
}

func (all *outages) applyDownRecord(o *outage, r record, v view) {
	report := fusebox.PeerReport{Host: r.host, Partition: r.partition, Route: r.route, Down: true, Age: fromMilliseconds(v.now - r.At), ProbePause: probePausePerSync + v.minInterval()}
	remaining := fromMilliseconds(r.Until - v.now)
	holdsLease := r.Holder == all.replicaID && remaining > 0
	if holdsLease || o.down && !o.leaseGrantedAt.IsZero() || remaining < -leaseIdleTimeout {
		report.ProbePause = 0
	}
	o.recoverAt = time.Time{}
	found := time.Now().Add(-report.Age)
	s := all.transport.ApplyPeerReport(report)
	// The right to one probe outlasts the lease, or a replica with few calls would never get to probe.
	if holdsLease && !o.holdsLease {
		o.leaseGrantedAt = time.Now()
	} else if !o.down || s.LastRejection.After(o.leaseGrantedAt) {
		o.leaseGrantedAt = time.Time{}
	}
	o.holdsLease = holdsLease
	o.needsLease = !holdsLease && o.leaseGrantedAt.IsZero() && s.ForcedUntil.IsZero() && (s.Held > 0 || time.Since(s.LastRejection) < leaseRequestPeriod)
	o.hasSucceededSince = s.State == breaker.Closed && s.LastSuccess.After(found)
}

// applyDueRecoveries passes on the recoveries that are due, and returns the time until the next.
func (all *outages) applyDueRecoveries() time.Duration {
	next := idleSyncInterval
	for c, o := range all.known {
		switch remaining := time.Until(o.recoverAt); {
		case o.recoverAt.IsZero():
		case remaining > 0:
			next = min(next, remaining)
		default:
			o.recoverAt = time.Time{}
			if all.transport.ApplyPeerReport(fusebox.PeerReport{Host: c.host, Partition: c.partition, Route: c.route}).State != breaker.Closed {
				o.voteSuspension = min(max(suspensionMultiplier*o.voteSuspension, minVoteSuspension), maxVoteSuspension)
				o.suspendedUntil = time.Now().Add(o.voteSuspension)
			}
		}
	}
	return next
}

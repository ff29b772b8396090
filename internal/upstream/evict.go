package upstream

import (
	"time"

	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/table"
)

// The values of Circuit.usage, the reference bit of the table's CLOCK algorithm.
const (
	unused = iota
	used
	evicted
)

// rejectionPinTime is how long after a rejection an open circuit cannot be evicted.
const rejectionPinTime = time.Minute

// EvictionRank implements table.Entry, and clears the reference bit. While a host has more
// than its share of the table, its circuits are evicted first.
func (c *Circuit) EvictionRank() table.Rank {
	rank, hosts := c.ownEvictionRank(), &c.registry.sharedHosts
	switch {
	case hosts.oversizedCount.Load() == 0:
		return rank
	case c.host.circuitCount.Load() > hosts.fairShare:
		return min(rank, table.Used)
	}
	return max(rank, table.Stateful)
}

func (c *Circuit) ownEvictionRank() table.Rank {
	wasUsed := c.usage.CompareAndSwap(used, unused)
	if c.host.circuitCount.Load() <= 1 && c.hasLimitInUse() {
		return table.Pinned // a second limiter would double the limit
	}
	s := c.Breaker.Snapshot()
	isForced := !s.ForcedUntil.IsZero()
	switch {
	case s.Held > 0:
		return table.Pinned // the controls reach its calls only through the table
	case isForced && c.registry.overrideFor(c.Host).Hosts.Wildcard():
		return table.Idle // such hosts are unbounded, and the override applies again to a new circuit
	case isForced, time.Since(s.LastRejection) < rejectionPinTime:
		return table.Pinned
	case s.State != circuit.Closed || c.isolation().HasParts() || c.rateLimiter.IsThrottled():
		return table.Stateful
	case wasUsed:
		return table.Used
	}
	return table.Idle
}

func (c *Circuit) hasLimitInUse() bool {
	l := c.limits.Load()
	if l == nil {
		return false
	}
	rate := l.rate.Load()
	return l.concurrency.InFlightCount() > 0 || l.adaptive.IsActive() && l.adaptive.Status().InFlightCount > 0 || rate != nil && rate.Scope().Len() > 0
}

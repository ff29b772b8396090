package match

import (
	"slices"
	"time"
)

// Override is an operator's setting for some hosts. It replaces any earlier one for
// them, also once it has expired. A reset is an override that expires at once.
type Override struct {
	Hosts        Pattern
	Open         bool
	Since, Until time.Time
	serial       uint64
}

// Overrides has those that still have an effect. The zero value has none. It is not safe for concurrent use.
type Overrides struct {
	byPattern map[Pattern]Override
	serial    uint64
	pruneAt   int // the size at which to prune next, so that Add takes amortized constant time
}

// Add records o as the latest override.
func (all *Overrides) Add(o Override) {
	if all.byPattern == nil || o.Hosts == Everywhere {
		all.byPattern = map[Pattern]Override{}
	}
	all.serial++
	o.serial = all.serial
	all.byPattern[o.Hosts] = o
	if len(all.byPattern) >= all.pruneAt {
		all.prune(o.Since)
		all.pruneAt = 2 * len(all.byPattern)
	}
}

// isSuperseded reports whether a later override covers all the hosts of o.
func (all *Overrides) isSuperseded(o Override) bool {
	return all.For(o.Hosts.Sample()).serial > o.serial
}

// prune drops the overrides that are superseded or have expired, unless they mask an older one.
// It builds a new map, since iterating over one costs as much as when it was largest.
func (all *Overrides) prune(now time.Time) {
	active := all.Active(now)
	wildcards := slices.DeleteFunc(slices.Clone(active), func(o Override) bool { return !o.Hosts.wildcard })
	hasEffect := func(o Override) bool {
		switch {
		case all.isSuperseded(o):
			return false
		case o.Until.After(now):
			return true
		case o.Hosts.wildcard:
			return o.masks(active...)
		}
		anyPort := all.byPattern[Pattern{name: o.Hosts.name}]
		return o.masks(wildcards...) || anyPort.Until.After(now) && o.masks(anyPort)
	}
	kept := make(map[Pattern]Override, len(active))
	for hosts, o := range all.byPattern {
		if hasEffect(o) {
			kept[hosts] = o
		}
	}
	all.byPattern = kept
}

// masks reports whether o replaces one of others for some host.
func (o Override) masks(others ...Override) bool {
	for _, other := range others {
		if other.serial < o.serial && other.Hosts.overlaps(o.Hosts) {
			return true
		}
	}
	return false
}

// For returns the latest override for a host, or the zero Override.
func (all *Overrides) For(hostKey string) (latest Override) {
	if len(all.byPattern) > 0 {
		for p := range patternsOf(hostKey) {
			if o := all.byPattern[p]; o.serial > latest.serial {
				latest = o
			}
		}
	}
	return latest
}

// Active returns the overrides that have an effect now, in no particular order.
func (all *Overrides) Active(now time.Time) (active []Override) {
	for _, o := range all.byPattern {
		if o.Until.After(now) && !all.isSuperseded(o) {
			active = append(active, o)
		}
	}
	return active
}

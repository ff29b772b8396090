// Package upstream keeps the state of each host, and connects it to the admission queue.
//
// [Registry.Resolve] returns the [Circuit] for a request. The circuit lists its limiters
// (limiters.go), and an attempt that they admit gets a [Permit] (admit.go).
// [Permit.RecordResult] is the one place where an attempt's result is distributed (result.go).
package upstream

import (
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/match"
	"github.com/fusebox/fusebox/internal/table"
)

// Registry has the circuits of one transport.
type Registry struct {
	// Listeners receive every event, and Watchers only transitions.
	Listeners, Watchers event.Listeners

	isPartitioned bool
	circuits      *table.Table[*Circuit]
	lastUsed      atomic.Pointer[cacheEntry]
	sharedHosts   sharedHosts
	controls
}

// NewRegistry returns one for at most size circuits.
func NewRegistry(policies Policies, size int, isPartitioned bool) *Registry {
	r := &Registry{isPartitioned: isPartitioned, circuits: table.New[*Circuit](size)}
	r.sharedHosts.fairShare, r.sharedHosts.byName = int32(max(min(size, 1<<30)/fairShareDivisor, 1)), map[string]*host{}
	r.policies.Store(&policies)
	r.version.Store(1)
	return r
}

// cacheEntry is a recently used circuit, under the spelling of its URL. Most clients call one
// host, and this spares them the key and the table.
type cacheEntry struct {
	scheme, host string
	circuit      *Circuit
}

// One miss in cacheUpdateOdds replaces the entry, since every core reads it.
const cacheUpdateOdds = 1024

// Resolve returns the circuit for sending req to origin. It takes no lock, unless
// the circuit is new.
func (r *Registry) Resolve(req *http.Request, origin *url.URL, partition string) *Circuit {
	c := r.findCached(origin, partition)
	if routes := c.Policy().Routes; routes != nil {
		if i, ok := routes.Match(req, origin); ok {
			return r.Find(origin, partition, routes.Name(i))
		}
	}
	return c
}

func (r *Registry) findCached(u *url.URL, partition string) *Circuit {
	e := r.lastUsed.Load()
	if e != nil && e.host == u.Host && e.scheme == u.Scheme && e.circuit.Partition == partition && e.circuit.usage.Load() == used {
		return e.circuit.refresh()
	}
	c := r.Find(u, partition, "")
	if e == nil || rand.Uint32()%cacheUpdateOdds == 0 {
		r.lastUsed.Store(&cacheEntry{strings.Clone(u.Scheme), strings.Clone(u.Host), c})
	}
	return c
}

// Find returns a circuit by its name, and creates it if necessary.
func (r *Registry) Find(u *url.URL, partition, route string) *Circuit {
	const stackKeySize = 96
	key := match.AppendKey(make([]byte, 0, stackKeySize), u)
	hostEnd := len(key)
	if partition != "" || route != "" {
		key = append(append(append(append(key, 0), route...), 0), partition...)
	}
	c, ok := r.circuits.Get(key)
	if !ok {
		text := string(key)
		c = r.addCircuit(text, Name{Host: text[:hostEnd], Partition: text[len(text)-len(partition):], Route: route})
	} else if c.usage.Load() == unused {
		c.usage.CompareAndSwap(unused, used)
	}
	return c.refresh()
}

func (r *Registry) addCircuit(key string, name Name) *Circuit {
	created := &Circuit{Name: name, registry: r, host: r.attachHost(name)}
	policies := r.policies.Load()
	policy := policies.Lookup(name.Host, name.Route)
	created.policy.Store(policy)
	created.Breaker = circuit.New(policy.Breaker, created.observeTransition)

	c, dropped := r.circuits.Add(key, created)
	if dropped != created {
		r.indexCircuit(created)
	}
	if dropped != nil {
		dropped.usage.Store(evicted)
		r.detachHost(dropped.Name)
		if dropped != created {
			r.indexCircuit(dropped)
			dropped.Emit(&event.Event{Kind: event.Eviction})
		}
	}
	return c
}

package metrics

import (
	"cmp"
	"slices"
	"sync"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

const (
	defaultMaxHosts = 100
	// maxEndpoints bounds those of one host that have series. The avoided ones come first.
	maxEndpoints = 16
)

// Hosts names the first hosts to be seen, and reads their status.
type Hosts struct {
	// Max is how many are named. Zero means 100.
	Max int

	names names

	mu         sync.Mutex // guards transports
	transports []*fusebox.Transport
}

func (h *Hosts) limit() int { return cmp.Or(h.Max, defaultMaxHosts) }

// Label returns the host as valid text, or [Other].
func (h *Hosts) Label(host string) string { return h.names.label(host, h.limit()) }

// Observe adds a transport to those that sums reads.
func (h *Hosts) Observe(transport *fusebox.Transport) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.Contains(h.transports, transport) {
		h.transports = append(h.transports, transport)
	}
}

// byState counts circuits.
type byState = [breaker.HalfOpen + 1]int

// Sum is the status of all the circuits that share a host label.
type Sum struct {
	routes                          map[string]byState
	parts, avoided, held, paced     int
	budget, limit, inFlight, queued int
	pace, overloadRate              float64
	endpoints                       []fusebox.EndpointStatus
}

// sums returns the present status, by host label.
func (h *Hosts) sums(labels func(*fusebox.HostStatus) (host, route string)) map[string]*Sum {
	h.mu.Lock()
	transports := h.transports
	h.mu.Unlock()
	sums := map[string]*Sum{}
	for _, transport := range transports {
		previous := ""
		for _, s := range transport.Status() {
			host, route := labels(&s)
			sum := sums[host]
			if sum == nil {
				sum = &Sum{budget: s.Budget, routes: map[string]byState{}}
				sums[host] = sum
			}
			sum.add(&s, route)
			if s.Host != previous { // its partitions and routes share these
				sum.limit, sum.inFlight, sum.queued = sum.limit+s.Limit, sum.inFlight+s.InFlight, sum.queued+s.Queued
				sum.overloadRate += s.Overload.PerSecond
				sum.avoided += len(s.AvoidedAddresses)
				if host != Other && len(s.Endpoints) > 1 {
					sum.endpoints = s.Endpoints[:min(len(s.Endpoints), maxEndpoints)]
				}
			}
			previous = s.Host
		}
	}
	return sums
}

func (sum *Sum) add(s *fusebox.HostStatus, route string) {
	states := sum.routes[route]
	states[s.State]++
	sum.routes[route] = states
	sum.paced, sum.pace = sum.paced+s.Throttle.Waiting, sum.pace+s.Throttle.PerSecond
	sum.parts += len(s.Parts)
	sum.held, sum.budget = sum.held+s.Held, min(sum.budget, s.Budget)
}

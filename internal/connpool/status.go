package connpool

import (
	"cmp"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/balancer"
)

// maxStatusEndpoints bounds those that a status lists.
const maxStatusEndpoints = 64

// EndpointStatus has the fields of the public type, which documents them.
type EndpointStatus struct {
	Address               string
	Connections, InFlight int
	Latency               time.Duration
	FailureRate           float64
	Avoided               bool
}

// Status describes the connections of a host.
type Status struct {
	RetiredCount     int64
	Endpoints        []EndpointStatus
	AvoidedAddresses []string
}

// Status lists the addresses that have been used, or the HTTP/2 connections to a single address.
func (h *Host) Status() Status {
	status, pooled := Status{RetiredCount: h.retiredCount.Load()}, h.pooled.Load()
	if pooled == nil {
		return status
	}
	pooled.mu.Lock()
	defer pooled.unlock()
	q := balancer.Query{Host: &pooled.health, Now: time.Now()}
	add := func(a *address, health *balancer.Endpoint, connCount int, hasAlternative bool) {
		estimate := q.Estimate(health)
		// An estimate decays so that the address is tried again. Until then, its last result stands.
		isAvoided := hasAlternative && (q.IsOutlier(estimate) || a.isAvoided && q.Now.Sub(a.lastCheckAt) < maxConnAge)
		if isAvoided || connCount > 0 {
			status.Endpoints = append(status.Endpoints, EndpointStatus{a.label, connCount, health.InFlight(), estimate.Latency, estimate.FailureRate, isAvoided})
		}
	}
	for _, a := range pooled.addresses {
		if len(pooled.addresses) > 1 || !pooled.usesHTTP2 {
			add(a, &a.health, a.connCount, len(pooled.addresses) > 1)
			continue
		}
		for _, c := range a.conns {
			add(a, &c.health, 1, len(a.conns) > 1)
		}
	}
	rank := func(e EndpointStatus) int { return map[bool]int{false: 1}[e.Avoided] }
	slices.SortStableFunc(status.Endpoints, func(a, b EndpointStatus) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Address, b.Address)) })
	status.Endpoints = status.Endpoints[:min(len(status.Endpoints), maxStatusEndpoints)]
	for _, e := range status.Endpoints {
		if e.Avoided && len(pooled.addresses) > 1 {
			status.AvoidedAddresses = append(status.AvoidedAddresses, e.Address)
		}
	}
	return status
}

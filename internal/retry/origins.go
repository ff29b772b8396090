package retry

import (
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/upstream"
)

// origin is a host to which a call's attempts can go.
type origin struct {
	circuit      *upstream.Circuit
	url          *url.URL // nil for the requested host
	attemptCount int
	terms        *retryTerms // nil unless its last result is worth a retry
}

// origins lists those of a call: the requested host at index 0, and then its Failover.
type origins struct {
	primary      origin
	standbys     *standbys // nil without a Failover
	currentIndex int
	isPinned     bool // the next attempt must go to the current origin
}

type standbys struct {
	origins []origin
	hosts   *upstream.Registry
	req     *http.Request
	// primaryOutcome is the requested host's last response, while the call is at a standby.
	primaryOutcome outcome
}

func (all *origins) addStandbys(hosts *upstream.Registry, req *http.Request, failover []*url.URL) {
	all.standbys = &standbys{origins: make([]origin, 0, len(failover)), hosts: hosts, req: req}
	for _, u := range failover {
		if u.Scheme == "" {
			u = &url.URL{Scheme: req.URL.Scheme, Host: u.Host}
		}
		if req.URL.Scheme == "http" || u.Scheme == "https" {
			all.standbys.origins = append(all.standbys.origins, origin{url: u})
		}
	}
}

func (all *origins) current() *origin { return all.get(all.currentIndex) }

// get resolves a standby's circuit on first use.
func (all *origins) get(index int) *origin {
	if index == 0 {
		return &all.primary
	}
	o := &all.standbys.origins[index-1]
	if o.circuit == nil {
		o.circuit = all.standbys.hosts.Resolve(all.standbys.req, o.url, all.primary.circuit.Partition)
	}
	return o
}

// replaceOutcome clears the last outcome for the next attempt. If that goes to a standby,
// the requested host's response is kept.
func (all *origins) replaceOutcome(last *outcome) {
	if all.currentIndex == 0 {
		all.discardPrimaryResponse()
	} else if last.resp != nil && last.permit.Circuit() == all.primary.circuit {
		all.discardPrimaryResponse()
		all.standbys.primaryOutcome, *last = *last, outcome{}
	}
	last.discard()
	*last = outcome{}
}

// preferPrimaryResponse swaps a standby's error for the requested host's response, if there is one.
func (all *origins) preferPrimaryResponse(last *outcome) {
	if s := all.standbys; s != nil && s.primaryOutcome.resp != nil {
		*last, s.primaryOutcome = s.primaryOutcome, *last
	}
}

func (all *origins) discardPrimaryResponse() {
	if all.standbys != nil {
		all.standbys.primaryOutcome.discard()
	}
}

// filter lists the origins within scope that match, in order of preference.
func (all *origins) filter(scope classify.Scope, matches func(origin) bool) (indexes []int) {
	first, last := all.currentIndex, all.currentIndex
	if all.standbys != nil && scope == classify.Anywhere {
		first, last = 0, len(all.standbys.origins)
	}
	for i := first; i <= last; i++ {
		if matches(*all.get(i)) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (all *origins) listUntried(scope classify.Scope) []int {
	return all.filter(scope, func(o origin) bool { return o.attemptCount == 0 })
}

// listRetriable sorts by when the retry is due. So origins take turns, and a dead one does not
// get every retry.
func (all *origins) listRetriable(scope classify.Scope) []int {
	indexes := all.filter(scope, func(o origin) bool { return o.terms != nil })
	slices.SortStableFunc(indexes, func(a, b int) int { return all.get(a).terms.notBefore.Compare(all.get(b).terms.notBefore) })
	return indexes
}

// listAlternatives lists the origins that could take the call now instead of the one at index.
func (all *origins) listAlternatives(scope classify.Scope, index int) []int {
	if all.standbys == nil || all.isPinned {
		return nil
	}
	excluded := all.get(index).circuit
	return all.filter(scope, func(o origin) bool {
		isDue := o.terms != nil && (o.terms.retryAfter == 0 || time.Until(o.terms.notBefore) <= 0)
		return o.circuit != excluded && (o.attemptCount == 0 || isDue)
	})
}

// findClosedAlternative returns the first alternative whose circuit is closed, or nil.
func (all *origins) findClosedAlternative(scope classify.Scope, index int) *upstream.Circuit {
	for _, i := range all.listAlternatives(scope, index) {
		if c := all.get(i).circuit; c.Breaker.IsClosed() {
			return c
		}
	}
	return nil
}

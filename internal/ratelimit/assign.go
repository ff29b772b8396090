package ratelimit

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// hiddenTenantTTL is how long conflicting counters are taken as evidence of several tenants.
const hiddenTenantTTL = time.Minute

var seed = maphash.MakeSeed()

// limitName tells the limits of a credential apart. The zero name is that of a limit known only
// from rejections.
type limitName struct {
	kind     classify.CounterKind
	resource uint64
	limit    float64
	isGlobal bool // the host has said that it applies to all routes
	isExempt bool // it stands for requests that no limit applies to
}

func newLimitName(report classify.RateLimit) limitName {
	if report.Kind == 0 {
		return limitName{isGlobal: report.IsGlobal}
	}
	return limitName{kind: report.Kind, resource: maphash.String(seed, report.Name), limit: report.Limit}
}

// isCompatible reports whether two names can be those of one limit. A rejection may lack the
// counter, and the size of a limit may change.
func (n limitName) isCompatible(other limitName) bool {
	return n.isGlobal == other.isGlobal && n.isExempt == other.isExempt &&
		(n.kind == 0 || other.kind == 0 || n.kind == other.kind && n.resource == other.resource)
}

// assignScope returns the scope that a response describes. A scope begins with one request's
// fingerprint. It widens to a request whose response continues its counter, or is a rejection like
// its own. A request whose response conflicts with its scope gets a more specific one.
func (t *table) assignScope(name limitName, attempt *lease, report classify.RateLimit, now time.Time) *scope {
	current := t.findScope(&attempt.request, now)
	if current != nil && current.name.isCompatible(name) {
		if name.kind == 0 {
			return current
		}
		current.name = name
		return t.reassignScope(current, attempt, report, now)
	}
	if current != nil && current.name.isExempt {
		t.removeScope(current)
		return t.assignScope(name, attempt, report, now)
	}
	minSpecificity := 0
	if current != nil && !current.name.isGlobal && !name.isGlobal {
		minSpecificity = current.matcher.Specificity() + 1 // or current would still get the request
	}
	if s := t.widenNearest(&attempt.request, minSpecificity, func(s *scope) bool {
		return s.name == name && !s.hasExpired(now) && (name.kind == 0 || s.lastReading.isContinuedBy(report, now))
	}); s != nil {
		return s
	}
	return t.addScope(name, fingerprint.NewMatcher(&attempt.request), attempt.request.Credential(), now)
}

// reassignScope checks a counter against the scope that its request matches.
func (t *table) reassignScope(current *scope, attempt *lease, report classify.RateLimit, now time.Time) *scope {
	isRepeated := current.peak.remaining > 0 && current.peak.isRepeatedBy(report, now)
	isContradicted := attempt.scope == current && attempt.baseline.isContradictedBy(report, now)
	if current.enforcement == refuted || !isRepeated && !isContradicted {
		return t.mergeScope(current, attempt, report, now)
	}
	// Two conflicting requests show which features set their counter apart, if any does.
	exact := fingerprint.NewMatcher(&attempt.request)
	pair := exact
	if current.lastOutlier != nil {
		pair.Generalize(current.lastOutlier)
	}
	current.lastOutlier, current.needsRecheck = new(attempt.request), true
	for _, matcher := range []fingerprint.Matcher{pair, exact} {
		if matcher.Specificity() > current.matcher.Specificity() {
			return t.addScope(current.name, matcher, current.credential, now)
		}
		current.hasTenantsUntil = now.Add(hiddenTenantTTL)
	}
	return current
}

// mergeScope replaces current by another scope if the counter has fallen further than current's own
// attempts explain, to just below that scope's.
func (t *table) mergeScope(current *scope, attempt *lease, report classify.RateLimit, now time.Time) *scope {
	ownCount := float64(current.adaptive.sentCount) - attempt.baseline.countedCount
	if attempt.scope != current || attempt.baseline.countedCount == 0 || attempt.baseline.remaining-report.Remaining <= ownCount {
		return current
	}
	merged := t.widenNearest(&attempt.request, 0, func(s *scope) bool {
		return s != current && s.name == current.name && s.lastReading.isContinuedBy(report, now) &&
			s.lastReading.remaining-report.Remaining <= ownCount+s.inFlightCount
	})
	if merged == nil {
		return current
	}
	t.removeScope(current)
	return merged
}

// widenNearest widens the candidate that stays most specific when it matches request, and returns it or nil.
func (t *table) widenNearest(request *fingerprint.Fingerprint, minSpecificity int, isCandidate func(*scope) bool) (nearest *scope) {
	var nearestMatcher fingerprint.Matcher
	for _, s := range slices.Backward(t.scopes[request.Credential()]) {
		if !isCandidate(s) {
			continue
		}
		widened := s.matcher
		widened.Generalize(request)
		if specificity := widened.Specificity(); specificity >= minSpecificity {
			nearest, nearestMatcher, minSpecificity = s, widened, specificity+1
		}
	}
	if nearest != nil {
		nearest.matcher = nearestMatcher
	}
	return nearest
}

package ratelimit

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

const (
	maxCredentialCount = 4096
	maxScopeCount      = 32 // of each credential
	// scopeTTL is how long a scope is kept after the host last mentioned it or it last delayed a call.
	scopeTTL = 5 * time.Minute
	// When the table is full, the least recently used of evictionSampleSize credentials is evicted.
	evictionSampleSize = 8
)

// table has the scopes of one circuit. Evicting one costs little: its calls are not paced until
// the host mentions the limit again.
type table struct {
	hasScopes          atomic.Bool
	hasUnreportedStart atomic.Bool

	mu            sync.Mutex          // guards the rest, and the scopes
	scopes        map[uint32][]*scope // by credential, oldest first
	lastExpiryRun time.Time

	rejectionCount                 uint64
	throttledSince, throttledUntil time.Time
}

// findScope returns the most specific scope that matches, and of those the newest, or nil.
func (t *table) findScope(request *fingerprint.Fingerprint, now time.Time) (found *scope) {
	for _, s := range t.scopes[request.Credential()] {
		if s.matcher.Matches(request) && !s.hasExpired(now) && (found == nil || s.matcher.Specificity() >= found.matcher.Specificity()) {
			found = s
		}
	}
	return found
}

func (t *table) addScope(name limitName, matcher fingerprint.Matcher, credential uint32, now time.Time) *scope {
	if t.scopes == nil {
		t.scopes = make(map[uint32][]*scope)
		t.hasScopes.Store(true)
	}
	if all := t.scopes[credential]; len(all) >= maxScopeCount {
		t.removeScope(slices.MinFunc(all, compareLastUse(now)))
	} else if all == nil && len(t.scopes) >= maxCredentialCount {
		t.evictCredential(now)
	}
	s := &scope{name: name, matcher: matcher, credential: credential, createdAt: now, lastReportAt: now}
	t.scopes[credential] = append(t.scopes[credential], s)
	return s
}

func (t *table) removeScope(s *scope) {
	s.needsRecheck = true
	t.scopes[s.credential] = slices.DeleteFunc(t.scopes[s.credential], func(other *scope) bool { return other == s })
	if len(t.scopes[s.credential]) == 0 {
		delete(t.scopes, s.credential)
	}
}

func compareLastUse(now time.Time) func(a, b *scope) int {
	return func(a, b *scope) int { return a.lastUsedAt(now).Compare(b.lastUsedAt(now)) }
}

func (t *table) evictCredential(now time.Time) {
	sample := make([]*scope, 0, evictionSampleSize)
	for _, all := range t.scopes {
		sample = append(sample, slices.MaxFunc(all, compareLastUse(now)))
		if len(sample) == evictionSampleSize {
			break
		}
	}
	delete(t.scopes, slices.MinFunc(sample, compareLastUse(now)).credential)
}

// removeExpired frees the scopes that have expired, at most once a minute.
func (t *table) removeExpired(now time.Time) {
	if now.Sub(t.lastExpiryRun) < time.Minute {
		return
	}
	t.lastExpiryRun = now
	for _, all := range t.scopes {
		for _, s := range slices.Backward(all) {
			if s.hasExpired(now) {
				t.removeScope(s)
			}
		}
	}
	if len(t.scopes) == 0 {
		t.scopes = nil
		t.hasScopes.Store(false)
	}
}

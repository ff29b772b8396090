package isolation

import (
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

const (
	// A suspect is dropped after maxSuccessCount consecutive successes.
	maxSuccessCount = 200
	// After probesPerRound failed probes, the suspect narrows to what has failed during them,
	// since a host may have recovered with one part still broken.
	probesPerRound = 4
)

// suspect describes the requests that have failed since a matching one last succeeded.
type suspect struct {
	matcher fingerprint.Matcher
	// These describe the last failure. isCallerDeadline ignores probes that were cut short.
	lastMayBeBadItem, isCallerDeadline bool
	successCount                       int // since the last failure

	// These count from when the matcher last widened, since earlier successes may match it now.
	failureCount int
	distinction  fingerprint.Kinds // in which the successes differed; zero without a success

	roundMatcher    fingerprint.Matcher // of the failures in this round of probes
	roundProbeCount int
}

func (s *suspect) recordFailure(f Failure) {
	s.successCount, s.lastMayBeBadItem = 0, f.MayBeBadItem
	if isCutShort := f.IsProbe && f.Outcome == circuit.Timeout && !f.IsCallerDeadline; !isCutShort {
		s.isCallerDeadline = f.IsCallerDeadline
	}
	if f.IsProbe {
		s.roundProbeCount++
	}
	if s.roundProbeCount > probesPerRound {
		s.matcher, s.roundMatcher, s.roundProbeCount = s.roundMatcher, fingerprint.Matcher{}, 1
	}
	if f.Request == nil || !s.matcher.Matches(f.Request) {
		s.failureCount, s.distinction = 0, 0
	}
	for _, matcher := range []*fingerprint.Matcher{&s.matcher, &s.roundMatcher} {
		if f.Request == nil {
			matcher.AddWildcards(fingerprint.AllKinds)
		} else {
			matcher.Add(f.Request)
		}
	}
	if !f.IsRetry {
		s.failureCount++
	}
}

// recordSuccess reports whether the suspect should be dropped.
func (s *suspect) recordSuccess(request *fingerprint.Fingerprint) bool {
	kinds := s.matcher.Mismatches(request)
	if s.distinction&kinds != 0 {
		s.distinction &= kinds
	} else {
		s.distinction |= kinds
	}
	s.successCount++
	return kinds == 0 || s.successCount >= maxSuccessCount
}

// mayBeBadItems requires ids in the URLs of the failures.
func (s *suspect) mayBeBadItems() bool {
	return s.lastMayBeBadItem && s.matcher.Wildcards()&fingerprint.Route != 0
}

package isolation_test

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/admission"
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/isolation"
)

const threshold = 5

// testTracker takes requests as "METHOD /path credential", where each # is a new id.
type testTracker struct {
	isolation.Tracker
	ids int
}

func (l *testTracker) newFingerprint(request string) *fingerprint.Fingerprint {
	l.ids++
	words := strings.Fields(strings.ReplaceAll(request, "#", fmt.Sprint(l.ids)) + " anybody")
	req := httptest.NewRequest(words[0], words[1], nil)
	req.Header.Set("Authorization", words[2])
	features := fingerprint.FromRequest(req)
	return &features
}

// recordFailures fails each of the requests in turn, n times, and returns the last part that opened.
func (l *testTracker) recordFailures(n int, f isolation.Failure, requests ...string) (part *isolation.Part) {
	for range n {
		for _, request := range requests {
			f.Request = l.newFingerprint(request)
			if opened, _ := l.RecordFailure(f, threshold, new(circuit.Config)); opened != nil {
				part = opened
			}
		}
	}
	return part
}

var failure = isolation.Failure{Outcome: circuit.Failure}

// failBesideSuccesses fails one request and lets another succeed, in turn, until a part opens.
func (l *testTracker) failBesideSuccesses(f isolation.Failure, broken, healthy string) *isolation.Part {
	for range 100 {
		if part := l.recordFailures(1, f, broken); part != nil {
			return part
		}
		l.RecordSuccess(l.newFingerprint(healthy))
	}
	return nil
}

func (l *testTracker) matchText(request string) isolation.Match {
	return l.MatchRequest(l.newFingerprint(request))
}

func TestIdsDropOutOfTheSuspectAndAFewRoutesDoNot(t *testing.T) {
	var l testTracker
	assert.Nil(t, l.recordFailures(5, failure, "GET /a/#", "GET /b/#"), "nothing has succeeded")
	assert.False(t, l.matchText("GET /b/#").IsUnlikeFailures)
	for _, other := range []string{"GET /c/#", "POST /a/#", "GET /a/# tenant", "GET /a/#/more"} {
		assert.True(t, l.matchText(other).IsUnlikeFailures, other)
	}
	l.recordFailures(1, failure, "GET /c/#", "GET /d/#")
	assert.False(t, l.matchText("GET /e/#").IsUnlikeFailures, "a dead host is soon closed to all")
}

func TestAConnectFailureIsLikeEveryRequestUntilProbesShowOtherwise(t *testing.T) {
	var l testTracker
	l.RecordFailure(failure, threshold, new(circuit.Config))
	assert.False(t, l.matchText("GET /b").IsUnlikeFailures)
	l.recordFailures(9, isolation.Failure{Outcome: circuit.Failure, IsProbe: true}, "GET /a")
	assert.True(t, l.matchText("GET /b").IsUnlikeFailures)
}

func TestWhatFailsBesideSuccessesBecomesAPartOfItsKind(t *testing.T) {
	for kind, tt := range map[isolation.Kind][2]string{
		isolation.Route:      {"GET /a/#", "GET /b/#"},
		isolation.Credential: {"GET /a/# unlucky", "GET /a/# lucky"},
		isolation.Writes:     {"POST /a/#", "GET /a/#"},
		isolation.Reads:      {"GET /a/#", "POST /a/#"},
	} {
		var l testTracker
		part := l.failBesideSuccesses(failure, tt[0], tt[1])
		require.NotNil(t, part, kind)
		assert.Equal(t, kind, part.Kind)
		assert.Same(t, part, l.matchText(tt[0]).Part)
		assert.Equal(t, isolation.Match{}, l.matchText(tt[1]))
		_, explained := l.RecordFailure(isolation.Failure{Request: l.newFingerprint(tt[0])}, threshold, new(circuit.Config))
		assert.True(t, explained)
	}
}

func TestNoPartComesOfChanceOrOfRetries(t *testing.T) {
	var l testTracker
	assert.Nil(t, l.failBesideSuccesses(failure, "GET /a/#", "GET /a/#"))
	assert.Nil(t, l.failBesideSuccesses(isolation.Failure{Outcome: circuit.Failure, IsRetry: true}, "GET /x", "GET /y"))
	for range 200 {
		l.RecordSuccess(l.newFingerprint("GET /y"))
	}
	assert.False(t, l.HasSuspect())
}

func TestOnly500sOfManyURLsMayBeBadItems(t *testing.T) {
	badItem := isolation.Failure{Outcome: circuit.Failure, MayBeBadItem: true}
	for _, tt := range []struct {
		failure  isolation.Failure
		request  string
		expected bool
	}{{badItem, "GET /a/#", true}, {badItem, "GET /a?id=#", true}, {badItem, "GET /a #", false}, {failure, "GET /a/#", false}} {
		var l testTracker
		l.recordFailures(5, tt.failure, tt.request)
		assert.Equal(t, tt.expected, l.matchText(tt.request).MayBeBadItem, tt)
	}
}

func TestPartsAreBoundedAndEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l testTracker
		for i := range 100 {
			l.failBesideSuccesses(failure, fmt.Sprint("GET /broken", i), "POST /healthy")
		}
		parts := l.OpenParts()
		require.Len(t, parts, 16)
		parts[0].Breaker.Reset()
		assert.Equal(t, parts[:1], l.RemoveEndedParts(), "it works again")
		time.Sleep(time.Minute)
		l.KeepAlive(parts[1], time.Now())
		time.Sleep(time.Second)
		assert.Equal(t, parts[2:], l.RemoveEndedParts(), "nobody asks for them")
		l.ResetFailures()
		assert.Equal(t, parts[1:2], l.RemoveEndedParts())
		assert.False(t, l.HasParts() || l.HasSuspect())
	})
}

func TestAPartThatOnlyOutlastsDeadlinesLetsLongPollsThrough(t *testing.T) {
	var l testTracker
	call := circuit.Call{Request: new(admission.Request), Context: t.Context(), CannotProbe: true}
	isAdmitted := func(part *isolation.Part) bool {
		return part.CheckAdmission(call, time.Now()).Action == admission.Admit
	}
	assert.False(t, isAdmitted(l.failBesideSuccesses(failure, "GET /broken", "GET /healthy")))
	part := l.failBesideSuccesses(isolation.Failure{Outcome: circuit.Timeout, IsCallerDeadline: true}, "GET /watch", "GET /healthy")
	var lease *isolation.Lease
	for range 50 {
		require.True(t, isAdmitted(part))
		lease = part.Acquire(call, time.Now(), false)
	}
	assert.False(t, isAdmitted(part))
	lease.Release()
	assert.True(t, isAdmitted(part))
}

func TestAPartIsNamedByWhatAllSuccessesDifferIn(t *testing.T) {
	var l testTracker
	l.recordFailures(1, failure, "GET /reports alice")
	l.RecordSuccess(l.newFingerprint("GET /items bob"))
	assert.Equal(t, isolation.Route, l.failBesideSuccesses(failure, "GET /reports alice", "GET /items alice").Kind)
}

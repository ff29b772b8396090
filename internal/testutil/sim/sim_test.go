package sim

import (
	"net/http"
	"net/http/httptrace"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func bare(base http.RoundTripper) http.RoundTripper { return base }

func sendTwice(base http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		resp, err := base.RoundTrip(req)
		_, _ = base.RoundTrip(req)
		return resp, err
	})
}

func newOpenLoop(faults ...Fault) Scenario {
	return Scenario{Seed: 7, Latency: time.Second, ErrorLatency: time.Millisecond, Rate: 100, Duration: 20 * time.Second, Faults: faults}
}

func listIDs(calls Calls) (all []int) {
	for _, c := range calls {
		all = append(all, c.ID)
	}
	return all
}

func TestBareClientLosesTheExpectedFraction(t *testing.T) {
	for expected, fault := range map[float64]Fault{
		0.10: Down(5*time.Second, 2*time.Second, Refuse),
		0.15: Crash(5*time.Second, 2*time.Second, Refuse), // and a second's calls in flight
		0.30: Flaky(0, 0.3, http.StatusServiceUnavailable),
		0:    BrokenRoutes(0, 0.5, http.StatusInternalServerError, "reports"),
	} {
		assert.InDelta(t, expected, Run(t, newOpenLoop(fault), bare).Healthy().Fraction((*Call).Failed), 0.025, fault.Description)
	}
}

func TestOutcomeOfAnAttemptIsIndependentOfOtherAttempts(t *testing.T) {
	s := Scenario{Seed: 3, Latency: time.Second, Workers: 5, Jobs: 300, Faults: []Fault{Flaky(0, 0.3, Reset)}}
	lost := listIDs(Run(t, s, bare).Lost())
	assert.NotEmpty(t, lost)
	assert.ElementsMatch(t, lost, listIDs(Run(t, s, sendTwice).Lost()))
}

func TestOnlyWritesThatArriveAgainAreDuplicates(t *testing.T) {
	for failure, expected := range map[Failure]float64{Refuse: 0, Reset: 0.5, http.StatusServiceUnavailable: 0.5} {
		s := newOpenLoop(Down(0, Forever, failure))
		s.Writes = 0.5
		calls := Run(t, s, sendTwice)
		assert.InDelta(t, expected, calls.Fraction((*Call).Duplicated), expected/10, failure)
		assert.InDelta(t, 2, calls.AttemptsPerCall(), 0, failure)
	}
}

func TestARefusedAttemptGetsNoConnection(t *testing.T) {
	for failure, expected := range map[Failure][]string{Refuse: {"get"}, Reset: {"get", "got", "wrote"}} {
		var hooks []string
		trace := &httptrace.ClientTrace{
			GetConn:      func(string) { hooks = append(hooks, "get") },
			GotConn:      func(httptrace.GotConnInfo) { hooks = append(hooks, "got") },
			WroteHeaders: func() { hooks = append(hooks, "wrote") },
		}
		Run(t, Scenario{Workers: 1, Jobs: 1, Faults: []Fault{Down(0, Forever, failure)}}, func(base http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) {
				return base.RoundTrip(req.WithContext(httptrace.WithClientTrace(req.Context(), trace)))
			})
		})
		assert.Equal(t, expected, hooks)
	}
}

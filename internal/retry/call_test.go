package retry

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/internal/circuit"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/upstream"
)

const ms = time.Millisecond

// reply is what the base does with an attempt: after a while, a status or else an error.
type reply struct {
	after      time.Duration
	status     int
	retryAfter string
	bodySize   int
}

var (
	success     = reply{status: 200}
	unavailable = reply{status: 503}
	refused     = reply{}
	hung        = reply{after: 1000 * time.Hour}
)

// script is a client in virtual time. Each host gives its replies in turn, and the last from then on.
type script struct {
	*testing.T
	Client

	mu      sync.Mutex // guards the rest
	replies map[string][]reply
	sent    []string // the host of each attempt
}

type replies = map[string][]reply

// newPolicy retries twice, a second apart, and its circuit stays closed.
func newPolicy(failover ...string) upstream.Policy {
	policy := upstream.Policy{
		MaxAttempts: 3, MaxRetryAfter: time.Hour, RetryBudget: -1, Backoff: backoff.Decay{Base: time.Second, Rate: 1},
		Breaker: &circuit.Config{FailureThreshold: 9999, ResetTimeout: time.Hour},
	}
	for _, origin := range failover {
		u, _ := url.Parse(origin)
		policy.Failover = append(policy.Failover, u)
	}
	return policy
}

func runScript(t *testing.T, policy upstream.Policy, replies replies, test func(*script)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := &script{T: t, replies: replies}
		s.Client = Client{
			Hosts: upstream.NewRegistry(upstream.Policies{General: &policy}, 100, false), Base: s,
			NewRejectionError: func(r Rejection) error { return errors.New(string(r.Reason)) },
		}
		test(s)
	})
}

func (s *script) RoundTrip(req *http.Request) (*http.Response, error) {
	s.mu.Lock()
	name := req.URL.Host
	r := s.replies[name][0]
	if s.sent = append(s.sent, name); len(s.replies[name]) > 1 {
		s.replies[name] = s.replies[name][1:]
	}
	s.mu.Unlock()
	if r.after > 0 {
		select {
		case <-time.After(r.after):
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
	if r.status == 0 {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	header := http.Header{}
	if r.retryAfter != "" {
		header.Set("Retry-After", r.retryAfter)
	}
	return &http.Response{StatusCode: r.status, Header: header, Body: io.NopCloser(strings.NewReader(strings.Repeat("x", r.bodySize)))}, nil
}

// callResult is how a call went. Its status is zero after an error.
type callResult struct {
	status   int
	sent     string
	duration time.Duration
}

func (s *script) attempts() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.sent)
}

// do calls https://primary.
func (s *script) do(ctx context.Context, method string, header ...string) (e callResult) {
	req, err := http.NewRequestWithContext(ctx, method, "https://primary", nil)
	require.NoError(s, err)
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	began, before := time.Now(), len(s.attempts())
	if resp, err := s.Do(req); err == nil {
		e.status = resp.StatusCode
		require.NoError(s, resp.Body.Close())
	}
	e.sent, e.duration = strings.Join(s.attempts()[before:], " "), time.Since(began)
	return e
}

func (s *script) get() callResult { return s.do(s.Context(), "GET") }

func (s *script) getWithin(d time.Duration) callResult {
	ctx, cancel := context.WithTimeout(s.Context(), d)
	defer cancel()
	return s.do(ctx, "GET")
}

func (s *script) primaryBreaker() *circuit.Breaker {
	return s.Hosts.Find(&url.URL{Host: "primary:443"}, "", "").Breaker
}

func TestARequestGoesAgainOnlyWhereThatIsSafe(t *testing.T) {
	runScript(t, newPolicy("https://standby"), replies{"primary": {unavailable}, "standby": {unavailable}}, func(s *script) {
		assert.Equal(s, "primary standby primary", s.get().sent)
		assert.Equal(s, "primary primary primary", s.do(s.Context(), "POST", "Idempotency-Key", "1").sent)
		assert.Equal(s, "primary", s.do(s.Context(), "POST").sent)
	})
}

func TestAnHTTPSCallSkipsAPlainStandby(t *testing.T) {
	runScript(t, newPolicy("http://plain", "//same"), replies{"primary": {unavailable}, "plain": {success}, "same": {success}}, func(s *script) {
		assert.Equal(s, callResult{200, "primary same", 0}, s.get())
	})
}

func TestNoWaitIsBegunThatIsKnownToBeUseless(t *testing.T) {
	policy := newPolicy()
	runScript(t, policy, replies{"primary": {unavailable}}, func(s *script) {
		assert.Equal(s, callResult{503, "primary primary", time.Second}, s.getWithin(1500*ms), "past the deadline")
	})
	policy.Breaker.FailureThreshold = 1
	runScript(t, policy, replies{"primary": {unavailable}}, func(s *script) {
		assert.Equal(s, callResult{503, "primary", 0}, s.get(), "for a circuit that stays open")
	})
}

func TestAStandbyThatCannotBeReachedLeavesTheAttemptsToTheHost(t *testing.T) {
	policy := newPolicy("https://standby")
	policy.HasDefaultAttempts = true
	runScript(t, policy, replies{"primary": {unavailable, unavailable, success}, "standby": {refused}}, func(s *script) {
		assert.Equal(s, 200, s.get().status)
	})
}

func TestAnOriginThatAskedForTimeIsNoWayAroundAnOpenCircuit(t *testing.T) {
	runScript(t, newPolicy("https://standby"), replies{"primary": {unavailable}, "standby": {{status: 503, retryAfter: "60"}}}, func(s *script) {
		time.AfterFunc(500*ms, func() { s.primaryBreaker().Force(circuit.Open, time.Now().Add(time.Hour)) })
		assert.Equal(s, "primary standby", s.getWithin(30*time.Second).sent)
	})
}

func TestACallReleasesItsSlotWhileItBacksOff(t *testing.T) {
	policy := newPolicy()
	policy.Limit.Max = 1
	runScript(t, policy, replies{"primary": {{status: 503, bodySize: 4 << 20}, success}}, func(s *script) { // too long to be read ahead
		var first sync.WaitGroup
		first.Go(func() { s.get() })
		time.Sleep(ms)
		assert.Equal(s, callResult{200, "primary", 0}, s.get())
		first.Wait()
	})
}

func TestACallThatWaitsOutAnOutage(t *testing.T) {
	policy := newPolicy()
	policy.WaitOut, policy.Backoff = time.Minute, backoff.Decay{Base: ms, Rate: 1}
	runScript(t, policy, replies{"primary": {unavailable}}, func(s *script) {
		assert.GreaterOrEqual(s, s.get().duration, time.Minute)
		assert.Less(s, len(s.attempts()), 100, "slows down, whatever its Backoff")
	})

	policy.Breaker = new(circuit.Config)
	runScript(t, policy, replies{"primary": {unavailable}}, func(s *script) {
		s.get()
		assert.False(s, s.primaryBreaker().IsClosed(), "opens the circuit, even alone")
	})

	policy.Shadow = true
	runScript(t, policy, replies{"primary": {unavailable}}, func(s *script) {
		assert.Equal(s, "primary primary primary", s.get().sent, "does not in Shadow mode")
	})
}

func TestAHedge(t *testing.T) {
	policy, slow := newPolicy(), reply{after: time.Second, status: 200}
	policy.Hedge = &upstream.Hedge{After: 10 * ms}
	runScript(t, policy, replies{"primary": {hung, success, slow}}, func(s *script) {
		assert.Equal(s, callResult{200, "primary primary", 10 * ms}, s.get(), "wins")
		assert.Equal(s, "primary", s.do(s.Context(), "GET", "Upgrade", "websocket").sent, "is no second upgrade")
		assert.Equal(s, "primary", s.do(classify.WithNoRetry(s.Context()), "GET").sent, "counts as an attempt")
		before := len(s.attempts())
		for range 100 {
			s.get()
		}
		assert.Less(s, len(s.attempts())-before, 135, "is paid for")
	})

	policy.MaxAttempts = 2
	runScript(t, policy, replies{"primary": {{after: time.Second}, unavailable}}, func(s *script) {
		assert.Equal(s, 503, s.get().status, "keeps its response over the first attempt's error")
	})
}

func TestAFallbackAnswersAnErrorButNotACancellation(t *testing.T) {
	runScript(t, newPolicy(), replies{"primary": {hung}}, func(s *script) {
		s.Fallback = func(*http.Request, error) (*http.Response, error) { return &http.Response{StatusCode: 203}, nil }
		assert.Equal(s, 203, s.getWithin(time.Second).status)
		ctx, cancel := context.WithCancel(s.Context())
		time.AfterFunc(time.Second, cancel)
		assert.Zero(s, s.do(ctx, "GET").status)
	})
}

func TestAfterHangsOnlyAPlainReadIsCutShortAsAProbe(t *testing.T) {
	for _, c := range []struct {
		method   string
		longPoll bool
		expected int
	}{{"GET", false, 0}, {"POST", false, 200}, {"GET", true, 200}} {
		policy := newPolicy()
		policy.MaxAttempts, policy.Breaker, policy.LongPoll = 1, new(circuit.Config), c.longPoll
		runScript(t, policy, replies{"primary": {{after: 10 * time.Minute, status: 200}}}, func(s *script) {
			s.primaryBreaker().ReportDown(0, 0)
			time.Sleep(time.Minute)
			got := s.do(s.Context(), c.method)
			assert.Equal(s, "primary", got.sent)
			assert.Equal(s, c.expected, got.status, "%+v", c)
		})
	}
}

func TestAProbeLeavesAHealthyStandbyTheTimeToAnswer(t *testing.T) {
	policy := newPolicy("https://standby")
	policy.Breaker.FailureThreshold = 1
	runScript(t, policy, replies{"primary": {unavailable, {after: 3500 * ms, status: 201}}, "standby": {success}}, func(s *script) {
		s.get()
		time.Sleep(time.Hour)
		ctx, cancel := context.WithTimeout(classify.WithIdempotent(s.Context()), 4*time.Second)
		defer cancel()
		assert.Equal(s, callResult{201, "primary", 3500 * ms}, s.do(ctx, "POST"), "but a write is not cut short")
	})
	runScript(t, policy, replies{"primary": {unavailable, hung}, "standby": {success}}, func(s *script) {
		s.get()
		time.Sleep(time.Hour)
		assert.Equal(s, callResult{200, "primary standby", 3 * time.Second}, s.getWithin(4*time.Second))
	})
}

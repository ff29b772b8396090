package statuspage_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/testutil/cluster"
	"github.com/fusebox/fusebox/internal/testutil/memnet"
	"github.com/fusebox/fusebox/statuspage"
)

type base func(*http.Request) (*http.Response, error)

func (f base) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// fixture is a transport with its page. Its hosts answer with the status in the header Status.
type fixture struct {
	*testing.T
	*fusebox.Transport
	page http.Handler
}

func runWithPage(t *testing.T, policy fusebox.Policy, test func(fixture)) {
	synctest.Test(t, func(t *testing.T) {
		policy.MaxAttempts = 1
		transport := fusebox.MustNew(fusebox.Config{Policy: policy, Base: base(func(req *http.Request) (*http.Response, error) {
			resp := &http.Response{Header: http.Header{}}
			if req.Header.Get("Status") == "hang" {
				<-req.Context().Done()
			}
			if json.Unmarshal([]byte(req.Header.Get("Status")), &resp.StatusCode) != nil {
				return nil, &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}
			}
			return resp, nil
		})})
		test(fixture{t, transport, statuspage.New(transport, statuspage.Options{})})
	})
}

// call makes n rounds of calls, a second apart, each given as a URL and a status.
func (s fixture) call(n int, calls ...[2]string) {
	for range n {
		for _, call := range calls {
			req, err := http.NewRequest("GET", "https://"+call[0], nil)
			require.NoError(s, err)
			req.Header = http.Header{"Status": {call[1]}, "Authorization": {"secret"}}
			if resp, err := (&http.Client{Transport: s.Transport, Timeout: time.Second}).Do(req); err == nil {
				_ = resp.Body.Close()
			}
		}
		time.Sleep(time.Second)
	}
}

type problem struct {
	Condition, What, Detail string
	Since                   time.Time
}

type row struct {
	Host, Route, Condition string
	Problems               []problem
	Policy                 fusebox.Policy
	Successes, Throttled   int
	Endpoints              []struct{ Address string }
}

// rows also checks that the page says what the JSON does, and that neither has a secret.
func (s fixture) rows() []row {
	html, text := sendRequest(s.page, "GET", "/", "").Body.String(), sendRequest(s.page, "GET", "/?format=json", "").Body.String()
	assert.NotContains(s, html+text, "secret")
	var view struct{ Circuits []row }
	require.NoError(s, json.Unmarshal([]byte(text), &view))
	for _, r := range view.Circuits {
		assert.Contains(s, html, r.Route)
		for _, p := range r.Problems {
			assert.Contains(s, html, p.What)
		}
	}
	return view.Circuits
}

func (s fixture) summary() (lines []string) {
	for _, r := range s.rows() {
		line := r.Host + r.Route + " " + r.Condition
		for _, p := range r.Problems {
			line += ": " + p.What
		}
		lines = append(lines, line)
	}
	return lines
}

func TestThePageSaysWhatIsWrongWorstFirst(t *testing.T) {
	runWithPage(t, fusebox.Policy{Routes: map[string]fusebox.Policy{"/reports/{id}": {}}}, func(s fixture) {
		s.call(20,
			[2]string{"a.test", "200"}, [2]string{"a.test/reports/secret", "500"},
			[2]string{"b.test", "429"},
			[2]string{"c.test/", "200"}, [2]string{"c.test/", "200"}, [2]string{"c.test/", "502"},
			[2]string{"d.test/fine", "200"}, [2]string{"d.test/secret?secret", "500"},
			[2]string{"e.test", "503"}, [2]string{"f.test", "none"}, [2]string{"g.test", "421"})
		s.ApplyPeerReport(fusebox.PeerReport{Host: "h.test:443", Down: true})
		require.NoError(s, s.ForceOpen("*.i.test", time.Hour))
		require.NoError(s, s.ForceClosed("j.test", time.Hour))
		assert.Equal(s, []string{
			"*.i.test open: Forced open by an operator",
			"a.test:443/reports/{id} open: HTTP 500",
			"e.test:443 open: HTTP 503",
			"f.test:443 open: no such host",
			"h.test:443 open: Other replicas found it down",
			"d.test:443 partly open: HTTP 500 on one route",
			"c.test:443 failing: HTTP 502",
			"b.test:443 throttled: Over its quota",
			"j.test forced closed: Forced closed by an operator",
			"a.test:443 closed",
			"g.test:443 closed",
		}, s.summary())
	})
}

func TestAProblemIsDatedFromItsStartAndEndsWithIt(t *testing.T) {
	for _, statuses := range [][]string{{"429"}, {"200", "503"}} {
		runWithPage(t, fusebox.Policy{Pacing: fusebox.Off}, func(s fixture) {
			s.call(100, [2]string{"a.test", "200"})
			start := time.Now()
			for i := range 200 {
				s.call(1, [2]string{"a.test", statuses[(i+1)%len(statuses)]})
			}
			assert.WithinDuration(s, start, s.rows()[0].Problems[0].Since, 0, statuses)
			s.call(61, [2]string{"a.test", "200"})
			assert.Equal(s, []string{"a.test:443 closed"}, s.summary(), statuses)
		})
	}
}

func TestAHostThatIsBackIsClosedAtOnce(t *testing.T) {
	runWithPage(t, fusebox.Policy{}, func(s fixture) {
		s.call(20, [2]string{"a.test", "503"})
		s.call(5, [2]string{"a.test", "200"})
		assert.Equal(s, []string{"a.test:443 closed"}, s.summary())
	})
}

func TestRefusalsAtALimitShow(t *testing.T) {
	runWithPage(t, fusebox.Policy{Limit: &fusebox.Limit{PerSecond: 0.01}}, func(s fixture) {
		s.call(5, [2]string{"a.test", "200"})
		assert.Equal(s, []string{"a.test:443 overloaded: At its limit"}, s.summary())
	})
}

func TestThePolicyInForceIsShownInItsFileForm(t *testing.T) {
	runWithPage(t, fusebox.Policy{}, func(s fixture) {
		require.NoError(s, s.Update(fusebox.Policy{}, map[string]fusebox.Policy{"a.test": {Breaker: &breaker.Config{ResetTimeout: 90 * time.Second}}}))
		s.call(1, [2]string{"a.test", "200"}, [2]string{"b.test", "200"}, [2]string{"c.test", "200"})
		assert.Equal(s, 90*time.Second, s.rows()[0].Policy.Breaker.ResetTimeout)
		html := sendRequest(s.page, "GET", "/", "").Body.String()
		assert.Contains(s, html, "1m30s")
		assert.Regexp(s, `b.test:443 <small>and 1 more`, html)
	})
}

func TestABadAddressIsNamed(t *testing.T) {
	pods := cluster.Start(t, cluster.Options{Protocol: cluster.HTTP1, Pods: 3})
	transport := fusebox.MustNew(fusebox.Config{})
	pods.Configure(transport.Base().(*http.Transport))
	defer transport.CloseIdleConnections()
	s, bad := fixture{t, transport, statuspage.New(transport, statuspage.Options{})}, pods.Pods()[0]
	bad.Set(cluster.Unavailable)
	for range 20 {
		resp, err := (&http.Client{Transport: transport}).Get(pods.URL)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
	}
	problems := s.rows()[0].Problems
	require.NotEmpty(t, problems)
	last := problems[len(problems)-1]
	assert.Equal(t, [2]string{"bad address", "Avoiding " + bad.IP.String()}, [2]string{last.Condition, last.What})
	assert.WithinDuration(t, time.Now(), last.Since, time.Minute)
	assert.Equal(t, bad.IP.String(), s.rows()[0].Endpoints[0].Address)
	assert.Contains(t, sendRequest(s.page, "GET", "/", "").Body.String(), "avoided</b> · 1 connection · 0 in flight")
}

func TestABadBackendIsNamedForAsLongAsItIsBad(t *testing.T) {
	for expected, addresses := range map[string][]string{"bad address": {"10.0.0.1:80", "10.0.0.2:80"}, "failing backend": {"10.0.0.9:80"}} {
		synctest.Test(t, func(t *testing.T) {
			var dialCount atomic.Int32
			var isBad atomic.Bool
			network := &memnet.Network{Forward: func(address string) string {
				return strings.Replace(address, "9", fmt.Sprint(2-dialCount.Add(1)%2), 1)
			}}
			for _, address := range []string{"10.0.0.1:80", "10.0.0.2:80"} {
				server := network.Serve(address, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					time.Sleep(300 * time.Millisecond)
					if isBad.Load() && address == "10.0.0.1:80" {
						w.WriteHeader(503)
					}
				})})
				t.Cleanup(func() { _ = server.Close() })
			}
			transport := fusebox.MustNew(fusebox.Config{Hosts: map[string]fusebox.Policy{"a.test": {Endpoints: addresses}}})
			network.Configure(transport.Base().(*http.Transport), true)
			s := fixture{t, transport, statuspage.New(transport, statuspage.Options{})}
			var calls sync.WaitGroup
			runFor := func(duration time.Duration) {
				for range duration / (100 * time.Millisecond) {
					calls.Go(func() {
						if resp, err := (&http.Client{Transport: transport}).Get("http://a.test"); assert.NoError(t, err) {
							_ = resp.Body.Close()
						}
					})
					time.Sleep(100 * time.Millisecond)
				}
			}
			runFor(20 * time.Second)
			isBad.Store(true)
			for range map[string]int{"bad address": 12, "failing backend": 5}[expected] {
				runFor(10 * time.Second)
				assert.Equal(t, expected, s.rows()[0].Condition)
			}
			isBad.Store(false)
			runFor(2 * time.Minute)
			assert.Equal(t, "closed", s.rows()[0].Condition)
			calls.Wait()
		})
	}
}

func TestADeadHostThatIsRarelyCalledStaysFailingSinceItsFirstFailure(t *testing.T) {
	runWithPage(t, fusebox.Policy{}, func(s fixture) {
		start := time.Now()
		for range 7 {
			s.call(1, [2]string{"a.test", "503"})
			time.Sleep(74 * time.Second)
			require.Len(s, s.rows()[0].Problems, 1)
			assert.WithinDuration(s, start, s.rows()[0].Problems[0].Since, 0)
		}
		assert.Equal(s, "open", s.rows()[0].Condition)
	})
}

func TestAPartShowsItsOwnErrorAndNextProbe(t *testing.T) {
	runWithPage(t, fusebox.Policy{}, func(s fixture) {
		s.call(20, [2]string{"a.test/items", "200"}, [2]string{"a.test/reports", "500"})
		s.call(1, [2]string{"a.test/items", "502"})
		assert.Equal(s, []string{"a.test:443 partly open: HTTP 500 on one route"}, s.summary())
		assert.Contains(s, s.rows()[0].Problems[0].Detail, "probe")
	})
}

func TestAHungHostShowsItsCallsInFlight(t *testing.T) {
	runWithPage(t, fusebox.Policy{}, func(s fixture) {
		start := time.Now()
		for range 30 {
			req, _ := http.NewRequestWithContext(s.Context(), "GET", "https://a.test", nil)
			req.Header.Set("Status", "hang")
			go func() { _, _ = s.RoundTrip(req) }() //nolint:bodyclose // it gets no response
			time.Sleep(time.Second)
		}
		assert.Equal(s, []problem{{"not responding", "No response", "30 calls in flight", start.UTC()}}, s.rows()[0].Problems)
	})
}

func TestAnOpenStreamIsNoHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := fusebox.MustNew(fusebox.Config{Base: base(func(*http.Request) (*http.Response, error) {
			stream, _ := io.Pipe()
			return &http.Response{StatusCode: 200, Body: stream}, nil
		})})
		s := fixture{t, transport, statuspage.New(transport, statuspage.Options{})}
		resp, err := (&http.Client{Transport: transport}).Get("https://a.test")
		require.NoError(t, err)
		defer resp.Body.Close()
		time.Sleep(time.Hour)
		assert.Equal(t, []string{"a.test:443 closed"}, s.summary())
	})
}

func TestEveryFailingHostIsCounted(t *testing.T) {
	runWithPage(t, fusebox.Policy{}, func(s fixture) {
		var calls [][2]string
		for i := range 2000 {
			calls = append(calls, [2]string{fmt.Sprint("host", i, ".test"), []string{"200", "503"}[min(i%4, 1)]})
		}
		s.call(1, calls...)
		assert.Contains(s, sendRequest(s.page, "GET", "/", "").Body.String(), ">1500 failing<")
	})
}

func TestAForceIsDatedAndSaysIfCallsStillPass(t *testing.T) {
	runWithPage(t, fusebox.Policy{Mode: fusebox.Shadow}, func(s fixture) {
		s.call(20, [2]string{"a.test", "503"})
		response := sendRequest(statuspage.New(s.Transport, statuspage.Options{Controls: true}), "POST", "/", "action=open&host=a.test&for=1d")
		assert.Contains(s, response.Body.String(), "calls still pass")
		assert.Equal(s, []problem{{"open", "Forced open by an operator", "1d left · calls still pass, in shadow mode", time.Now().UTC()}}, s.rows()[0].Problems)
	})
}

func TestAFilterSelectsTheRowsThatItNames(t *testing.T) {
	runWithPage(t, fusebox.Policy{Pacing: fusebox.Off}, func(s fixture) {
		s.call(20, [2]string{"api.openai.test", "200"}, [2]string{"b.test", "429"}, [2]string{"c.test", "503"})
		require.NoError(s, s.ForceClosed("d.test", time.Hour))
		for query, expected := range map[string]string{"closed": "api.openai.test:443", "Open": "c.test:443", "429": "b.test:443", "throttl": "b.test:443", "openai": "api.openai.test:443"} {
			var view struct{ Circuits []row }
			require.NoError(s, json.Unmarshal(sendRequest(s.page, "GET", "/?format=json&q="+query, "").Body.Bytes(), &view))
			require.Len(s, view.Circuits, 1, query)
			assert.Equal(s, expected, view.Circuits[0].Host)
			if query == "429" {
				assert.Equal(s, [2]int{0, 20}, [2]int{view.Circuits[0].Successes, view.Circuits[0].Throttled})
			}
		}
	})
}

func TestAnInferredLimitShowsItsEvidence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		workers := make(chan struct{}, 4)
		transport := fusebox.MustNew(fusebox.Config{Base: base(func(*http.Request) (*http.Response, error) {
			workers <- struct{}{}
			time.Sleep(40 * time.Millisecond)
			<-workers
			return &http.Response{StatusCode: 200}, nil
		})})
		s := fixture{t, transport, statuspage.New(transport, statuspage.Options{})}
		var calls sync.WaitGroup
		defer calls.Wait()
		for i := range 5000 {
			calls.Go(func() {
				if resp, err := (&http.Client{Transport: transport, Timeout: 2 * time.Second}).Get("https://a.test"); err == nil {
					_ = resp.Body.Close()
				}
			})
			time.Sleep([]time.Duration{20, 6}[min(i/500, 1)] * time.Millisecond)
		}
		require.Equal(t, "overloaded", s.rows()[0].Condition)
		assert.Regexp(t, `Limited to \d+ in flight: latency had grown to \d`, s.rows()[0].Problems[0].What+": "+s.rows()[0].Problems[0].Detail)
	})
}

func TestAQuotaShowsWithItsPauseEvenIfNothingIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport := fusebox.MustNew(fusebox.Config{Base: base(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: 200, Header: http.Header{"Ratelimit": {`"default";r=0;t=8`}}}, nil
		})})
		s := fixture{t, transport, statuspage.New(transport, statuspage.Options{})}
		var waiting sync.WaitGroup
		defer waiting.Wait()
		post := func() {
			if resp, err := (&http.Client{Transport: transport}).Do(&http.Request{Method: "POST", URL: &url.URL{Scheme: "https", Host: "a.test"}, Header: http.Header{"Authorization": {"secret"}}}); err == nil {
				_ = resp.Body.Close()
			}
		}
		post()
		waiting.Go(post)
		time.Sleep(time.Second)
		assert.Equal(t, []string{"a.test:443 throttled: At its quota"}, s.summary())
		assert.Regexp(t, `^paused for another \ds · 1 waiting$`, s.rows()[0].Problems[0].Detail)
	})
}

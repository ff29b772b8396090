package test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/testutil/filehost"
)

const fileURL = "http://files.test/file"

var (
	fileContent  = filehost.RandomBytes(1, 100_000)
	taggedFile   = filehost.ServeFile(fileContent, `"v1"`)
	untaggedFile = filehost.ServeDatedFile(fileContent, "", time.Time{})
	changedFile  = filehost.ServeFile(filehost.RandomBytes(2, 100_000), `"v2"`)
	silentFile   = filehost.PauseAfter(100, filehost.Forever, taggedFile)
)

// fileHost returns a base whose host uses each handler once, and the last from then on.
type fileHost func(handlers ...http.HandlerFunc) responder

// runOverPipes runs a test in virtual time, over HTTP/1.1 and HTTP/2.
func runOverPipes(t *testing.T, name string, test func(*testing.T, fileHost)) {
	t.Helper()
	for protocol, http2 := range map[string]bool{"http1": false, "http2": true} {
		runWithFakeClock(t, name+"/"+protocol, func(t *testing.T) {
			test(t, func(handlers ...http.HandlerFunc) responder {
				return filehost.ServeOnPipes(t, http2, filehost.ServeInSequence(handlers...)).RoundTrip
			})
		})
	}
}

func (r *testClient) requireFile(url string) {
	r.Helper()
	got := r.get(url)
	require.NoError(r, got.err)
	require.True(r, got.body == string(fileContent), "got %d bytes that are not the file", len(got.body))
}

// requireBreak requires a download to break off after 100 bytes, with the error of the cut.
func (r *testClient) requireBreak(req *http.Request) {
	r.Helper()
	got := r.do(req)
	require.Error(r, got.err)
	assert.Regexp(r, "unexpected EOF|INTERNAL_ERROR", got.err.Error())
	assert.Equal(r, string(fileContent[:100]), got.body)
}

func TestADownloadThatKeepsBreakingFinishes(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(func(_ int, w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/file" {
				http.Redirect(w, r, "/file", http.StatusFound)
				return
			}
			filehost.CutAfter(1000, taggedFile)(w, r)
		})
		r := newClientWithPolicy(t, s.base, fusebox.Policy{Breaker: newFixedBreaker(2, time.Hour), Limit: &fusebox.Limit{Max: 1}})
		r.requireFile(s.URL + "/latest")

		assert.EqualValues(t, 1+200, s.requestCount.Load(), "the redirect is followed once, and each resume repeats 500 bytes")
		assert.Len(t, r.eventsOf(fusebox.EventResume), 199)
		assert.EqualValues(t, 199, r.host().Resumes)
		assert.Zero(t, r.host().Failures)
	})
}

func TestAResume(t *testing.T) {
	broken := filehost.CutAfter(100, taggedFile)
	// restarting is a base that refuses connections for d after its first request.
	restarting := func(d time.Duration, host fileHost) responder {
		return respondInSequence(host(broken), failure(errRefused).until(d, host(taggedFile)))
	}
	runOverPipes(t, "waits out a restart", func(t *testing.T, host fileHost) {
		newClientWithPolicy(t, restarting(2*time.Second, host), fusebox.Policy{}).requireFile(fileURL)
	})
	runOverPipes(t, "waits out an outage with WaitOut", func(t *testing.T, host fileHost) {
		newClientWithPolicy(t, restarting(5*time.Minute, host), fusebox.Policy{WaitOut: time.Hour}).requireFile(fileURL)
	})
	runOverPipes(t, "is retried after an error page", func(t *testing.T, host fileHost) {
		newClientWithPolicy(t, host(broken, filehost.ServeErrorPage(503), taggedFile), fusebox.Policy{}).requireFile(fileURL)
	})
	runOverPipes(t, "is retried if it is never answered", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(broken, filehost.DelayResponse(filehost.Forever, taggedFile), taggedFile), fusebox.Policy{})
		r.requireFile(fileURL)
		assert.Less(t, r.elapsed(), time.Minute)
	})
	runOverPipes(t, "has MaxAttempts for each gap", func(t *testing.T, host fileHost) {
		nothing := filehost.CutAfter(0, taggedFile)
		r := newClientWithPolicy(t, host(broken, nothing, filehost.ServeErrorPage(503), broken, nothing, filehost.ServeErrorPage(503), nothing, taggedFile),
			fusebox.Policy{MaxAttempts: 3, Backoff: second, Breaker: newFixedBreaker(100, time.Hour)})
		require.Error(t, r.get(fileURL).err)
		assert.Equal(t, []time.Duration{0, 0, time.Second, 2 * time.Second, 2 * time.Second, 3 * time.Second, 4 * time.Second}, r.sent())
	})
	runOverPipes(t, "needs no second attempt while bytes arrive", func(t *testing.T, host fileHost) {
		newClientWithPolicy(t, host(broken, broken, taggedFile), fusebox.Policy{MaxAttempts: 1}).requireFile(fileURL)
	})
	runOverPipes(t, "is off with Resuming", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(broken, taggedFile), fusebox.Policy{Resuming: fusebox.Off})
		r.requireBreak(r.request("GET", fileURL, nil))
	})
	runOverPipes(t, "is off with NoRetry", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(broken, taggedFile), fusebox.Policy{})
		r.requireBreak(r.request("GET", fileURL, nil).WithContext(fusebox.NoRetry(t.Context())))
	})
	runOverPipes(t, "obeys an open circuit, and takes no fallback", func(t *testing.T, host fileHost) {
		r := newTestClient(t, host(broken, taggedFile), fusebox.Config{Fallback: func(*http.Request, error) (*http.Response, error) {
			t.Error("the fallback was asked")
			return nil, errors.New("no fallback")
		}})
		resp, err := r.client.Get(fileURL)
		require.NoError(t, err)
		require.NoError(t, r.ForceOpen("files.test", time.Hour))
		err = readResult(resp, nil).err
		require.Error(t, err)
		require.NotErrorIs(t, err, fusebox.ErrCircuitOpen, "that would say that nothing was sent")
		assert.Len(t, r.sent(), 1)
	})
	runOverPipes(t, "goes to the standby that began the body", func(t *testing.T, host fileHost) {
		primary := host(filehost.ServeErrorPage(503), filehost.ServeFile(filehost.RandomBytes(2, len(fileContent)), `"v1"`))
		newClientWithStandby(t, respondByHost(map[string]responder{"": primary, "standby.test": host(broken, filehost.ServeErrorPage(503), taggedFile)})).requireFile(fileURL)
	})
	runOverPipes(t, "never leaves the primary that began the body", func(t *testing.T, host fileHost) {
		standby := host(filehost.ServeFile(filehost.RandomBytes(2, len(fileContent)), `"v1"`))
		newClientWithStandby(t, respondByHost(map[string]responder{"": host(broken, filehost.ServeErrorPage(503), taggedFile), "standby.test": standby})).requireFile(fileURL)
	})
	runOverPipes(t, "keeps what Classify has read", func(t *testing.T, host fileHost) {
		newTestClient(t, host(filehost.CutAfter(30_000, taggedFile)), fusebox.Config{
			Classify: func(_ *http.Request, resp *http.Response, _ error, v fusebox.Verdict) fusebox.Verdict {
				_, _ = io.Copy(io.Discard, resp.Body)
				return v
			},
		}).requireFile(fileURL)
	})
	runOverPipes(t, "may be hedged", func(t *testing.T, host fileHost) {
		newClientWithPolicy(t, host(broken, filehost.DelayResponse(time.Second, taggedFile), taggedFile), fusebox.Policy{Hedge: &fusebox.Hedge{After: ms}}).requireFile(fileURL)
	})
	runOverPipes(t, "ends with Close while it waits, and leaves nothing in flight", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, restarting(time.Hour, host), fusebox.Policy{Limit: &fusebox.Limit{Max: 1}})
		resp, err := r.client.Get(fileURL)
		require.NoError(t, err)
		time.AfterFunc(100*ms, func() { _ = resp.Body.Close() })
		require.ErrorIs(t, readResult(resp, nil).err, http.ErrBodyReadAfterClose)
		assert.Equal(t, 100*ms, r.elapsed())
		assert.Zero(t, r.host().InFlight)
		assert.Zero(t, r.host().Held)
	})
	runOverPipes(t, "ends with Client.Timeout", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(broken, filehost.DelayResponse(filehost.Forever, taggedFile)), fusebox.Policy{})
		r.client.Timeout = 5 * time.Second
		assert.True(t, os.IsTimeout(r.get(fileURL).err))
		assert.Equal(t, 5*time.Second, r.elapsed())
	})
}

func newClientWithStandby(t *testing.T, base responder) *testClient {
	return newTestClient(t, base, fusebox.Config{Hosts: map[string]fusebox.Policy{"files.test": {Failover: []string{"http://standby.test"}}}})
}

func TestASilentDownload(t *testing.T) {
	one := fusebox.Policy{Limit: &fusebox.Limit{Max: 1}}
	runOverPipes(t, "is resumed, even at the Limit, and counts against the host", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(silentFile, taggedFile), one)
		r.requireFile(fileURL)
		synctest.Wait()
		assert.Equal(t, 30*time.Second, r.elapsed())
		assert.Equal(t, []fusebox.Reason{fusebox.ReasonTimeout}, r.reasons(fusebox.EventResume))
		assert.EqualValues(t, 1, r.host().Failures)
		assert.Zero(t, r.host().InFlight)
	})
	runOverPipes(t, "goes on, within the Limit, if the file has changed", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(filehost.PauseAfter(100, time.Hour, taggedFile), changedFile), one)
		time.AfterFunc(time.Minute, func() { assert.Equal(t, 1, r.host().InFlight) })
		r.requireFile(fileURL)
		assert.Zero(t, r.host().Failures)
		assert.Zero(t, r.host().InFlight)
	})
	runOverPipes(t, "is resumed under a deadline, without stopping a fake clock", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(silentFile, taggedFile), fusebox.Policy{})
		r.client.Timeout = time.Hour
		r.requireFile(fileURL)
	})
	runOverPipes(t, "goes on if the base panics beside it", func(t *testing.T, host fileHost) {
		panics := func(*http.Request) (*http.Response, error) { panic("in the base") }
		newClientWithPolicy(t, respondInSequence(host(filehost.PauseAfter(100, time.Hour, taggedFile)), panics), one).requireFile(fileURL)
	})
	runOverPipes(t, "is left alone if it cannot be resumed", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(filehost.PauseAfter(100, 100*time.Hour, untaggedFile)), fusebox.Policy{AttemptTimeout: time.Second})
		r.requireFile(fileURL)
		assert.Len(t, r.sent(), 1)
	})
	runOverPipes(t, "ends with StallTimeout, which opens the circuit", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(filehost.PauseAfter(100, filehost.Forever, untaggedFile)), fusebox.Policy{StallTimeout: time.Second, Breaker: newFixedBreaker(2, time.Hour)})
		for _, method := range []string{"GET", "POST"} {
			err := r.do(r.request(method, fileURL, nil)).err
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorContains(t, err, "Policy.StallTimeout")
		}
		assert.Equal(t, 2*time.Second, r.elapsed())
		require.ErrorIs(t, r.get(fileURL).err, fusebox.ErrCircuitOpen)
	})
	runOverPipes(t, "is resumed after StallTimeout", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(silentFile, taggedFile), fusebox.Policy{StallTimeout: time.Second, Limit: one.Limit})
		r.requireFile(fileURL)
		assert.Equal(t, time.Second, r.elapsed())
		assert.EqualValues(t, 1, r.host().Failures)
	})
	runOverPipes(t, "counts once if it is not resumed after StallTimeout", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(silentFile, changedFile), fusebox.Policy{StallTimeout: time.Second})
		require.ErrorContains(t, r.get(fileURL).err, "Policy.StallTimeout")
		assert.EqualValues(t, 1, r.host().Failures)
	})
}

// mutedConn drops all that arrives once it is muted, as a lost NAT entry does.
type mutedConn struct {
	net.Conn
	muted atomic.Bool
}

func (c *mutedConn) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || !c.muted.Load() {
			return n, err
		}
	}
}

func TestADownloadLeavesAConnectionThatDiedInSilence(t *testing.T) {
	for protocol, http2 := range map[string]bool{"http1": false, "http2": true} {
		for _, stall := range []time.Duration{0, time.Second} {
			runWithFakeClock(t, fmt.Sprint(protocol, "/", stall), func(t *testing.T) {
				base := filehost.ServeOnPipes(t, http2, filehost.ServeInSequence(filehost.PauseAfter(100, 100*ms, taggedFile), taggedFile))
				dial, dials := base.DialContext, new(atomic.Int32)
				base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
					conn, err := dial(ctx, network, addr)
					if dials.Add(1) > 1 || err != nil {
						return conn, err
					}
					first := &mutedConn{Conn: conn}
					time.AfterFunc(50*ms, func() { first.muted.Store(true) })
					return first, nil
				}
				r := newClientWithPolicy(t, nil, fusebox.Policy{StallTimeout: stall})
				own := r.Base().(*http.Transport)
				own.DialContext, own.Protocols, own.Proxy = base.DialContext, base.Protocols, nil
				r.requireFile(fileURL)
				assert.Less(t, r.elapsed(), 3*cmp.Or(stall, 30*time.Second))
			})
		}
	}
}

func TestProgressIsNoFailure(t *testing.T) {
	runOverPipes(t, "for a caller that resumes by itself", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(filehost.CutAfter(1000, untaggedFile)), fusebox.Policy{})
		var got bytes.Buffer
		for got.Len() < len(fileContent) {
			part := r.do(r.request("GET", fileURL, nil, "Range", fmt.Sprintf("bytes=%d-", got.Len())))
			require.NotEmpty(t, part.body, part.err)
			got.WriteString(part.body)
		}
		assert.Equal(t, fileContent, got.Bytes())
		assert.Zero(t, r.host().Failures)
	})
	runOverPipes(t, "for many downloads at once", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(filehost.CutAfter(10_000, taggedFile)), fusebox.Policy{Limit: &fusebox.Limit{Max: 3}})
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() { assert.NoError(t, r.get(fileURL).err) })
		}
		wg.Wait()
		assert.Empty(t, r.eventsOf(fusebox.EventTransition))
	})
	runOverPipes(t, "unless it leads nowhere", func(t *testing.T, host fileHost) {
		r := newClientWithPolicy(t, host(filehost.CutAfter(100, func(w http.ResponseWriter, r *http.Request) {
			filehost.ServeFile(fileContent, fmt.Sprintf("%q", r.Header.Get("Range")+"v"))(w, r)
		})), fusebox.Policy{Breaker: newFixedBreaker(3, time.Hour)})
		for range 3 {
			r.requireBreak(r.request("GET", fileURL, nil))
		}
		assert.Equal(t, breaker.Open, r.host().State)
	})
}

func TestTrailersArriveUnderStallTimeout(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(func(_ int, w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("ETag", `"v1"`)
			_, _ = w.Write(fileContent)
			w.Header().Set(http.TrailerPrefix+"Length", strconv.Itoa(len(fileContent)))
		})
		resp, err := newClientWithPolicy(t, s.base, fusebox.Policy{StallTimeout: time.Hour}).client.Get(s.URL)
		require.NoError(t, readResult(resp, err).err)
		assert.Equal(t, "100000", resp.Trailer.Get("Length"))
	})
}

func TestAnUpgradeIsNotWatchedForStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := filehost.ServeOnPipes(t, false, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			c, _, _ := http.NewResponseController(w).Hijack()
			defer c.Close()
			_, _ = io.WriteString(c, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: chat\r\n\r\n")
			time.Sleep(time.Hour)
			_, _ = io.WriteString(c, "hello")
		}))
		r := newClientWithPolicy(t, base, fusebox.Policy{StallTimeout: time.Second})
		resp, err := r.client.Do(r.request("GET", fileURL, nil, "Connection", "Upgrade", "Upgrade", "chat"))
		require.NoError(t, err)
		assert.Implements(t, (*io.Writer)(nil), resp.Body)
		assert.Equal(t, result{code: 101, body: "hello"}, readResult(resp, nil))
	})
}

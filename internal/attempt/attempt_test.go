package attempt

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// scriptedBase is an opaque base that calls the httptrace hooks that a test chooses.
type scriptedBase func(c *scriptedClient) (*http.Response, error)

func (s scriptedBase) RoundTrip(req *http.Request) (*http.Response, error) {
	return s(&scriptedClient{ClientTrace: httptrace.ContextClientTrace(req.Context()), req: req})
}

type scriptedClient struct {
	*httptrace.ClientTrace
	req *http.Request
}

type fakeConn struct {
	net.Conn
	closed bool
}

func (c *fakeConn) Close() error      { c.closed = true; return nil }
func (*fakeConn) LocalAddr() net.Addr { return new(net.TCPAddr) }

// send makes one send as HTTP/2 does, and reports whether its headers were written.
func (c *scriptedClient) send(conn *fakeConn) bool {
	c.GetConn("api.test:80")
	c.GotConn(httptrace.GotConnInfo{Conn: conn, Reused: true})
	if c.req.Context().Err() != nil {
		return false
	}
	c.WroteHeaders()
	return true
}

func respondOK() (*http.Response, error) { return &http.Response{StatusCode: 200}, nil }

func newMemory(capabilities capability) *Memory {
	memory := new(Memory)
	memory.add(capabilities)
	return memory
}

func newTestAttempt(t *testing.T, base http.RoundTripper, options Options) *Attempt {
	req, err := http.NewRequestWithContext(t.Context(), "POST", "https://api.test/", nil)
	require.NoError(t, err)
	options.Number, options.Memory = max(options.Number, 1), cmp.Or(options.Memory, new(Memory))
	a := New(base, req, nil, options)
	t.Cleanup(a.Release)
	return a
}

func TestUnsentNeedsEvidenceBeyondAMissingGotConn(t *testing.T) {
	errDial := &net.OpError{Op: "dial", Err: io.EOF}
	askForConn := func(c *scriptedClient) { c.GetConn("api.test:443") }
	unsent := Facts{Asked: true, Unsent: true}
	for name, tt := range map[string]struct {
		callHooks func(*scriptedClient)
		err       error
		expected  Facts
	}{
		"no hook":       {func(*scriptedClient) {}, errDial, Facts{}},
		"dial error":    {askForConn, errDial, unsent},
		"DNS error":     {askForConn, new(net.DNSError), unsent},
		"another error": {askForConn, io.EOF, Facts{Asked: true}},
		"TLS handshake error": {func(c *scriptedClient) {
			askForConn(c)
			c.TLSHandshakeDone(tls.ConnectionState{}, io.EOF)
		}, io.EOF, unsent},
		"GotConn without WroteHeaders": {func(c *scriptedClient) { c.GotConn(httptrace.GotConnInfo{}) }, io.EOF, Facts{Asked: true, Connected: true}},
		"dial error after a send": {func(c *scriptedClient) {
			c.send(new(fakeConn))
			c.GetConn("api.test:80")
		}, errDial, Facts{Asked: true, Connected: true, Wrote: true}},
	} {
		base := scriptedBase(func(c *scriptedClient) (*http.Response, error) { tt.callHooks(c); return nil, tt.err })
		a := newTestAttempt(t, base, Options{Once: true})
		_, err := a.Send()
		assert.Equal(t, tt.err, err, name)
		assert.Equal(t, tt.expected, a.Facts(), name)
	}
	assert.Zero(t, (*Attempt)(nil).Facts())
}

func TestATimeoutWithoutGotConnIsProofOnlyIfTheClientCallsThatHook(t *testing.T) {
	for capabilities, expected := range map[capability]bool{0: false, tracesConns: true, tracesConns | omitsGotConn: false} {
		synctest.Test(t, func(t *testing.T) {
			a := newTestAttempt(t, scriptedBase(func(c *scriptedClient) (*http.Response, error) {
				c.GetConn("api.test:443")
				<-c.req.Context().Done()
				return nil, context.Canceled
			}), Options{Once: true, Memory: newMemory(capabilities), Timeout: Timeout{After: time.Second}})
			_, _ = a.Send()
			assert.Equal(t, expected, a.Facts().Unsent, "capabilities %b", capabilities)
		})
	}
}

func TestReplaysOfAnOpaqueBaseAreBounded(t *testing.T) {
	const unbounded = 50
	for name, tt := range map[string]struct {
		options           Options
		capabilities      capability
		conn              *fakeConn // nil for a new one each time
		expectedSendCount int
	}{
		"write, unknown client":       {Options{Once: true}, 0, nil, 1},
		"write, two clients":          {Options{Once: true}, usesCompliantClient | usesUnknownClient, nil, 1},
		"write, compliant client":     {Options{Once: true}, usesCompliantClient, nil, 5},
		"write, refused stream":       {Options{Once: true}, 0, new(fakeConn), 5},
		"write, stale HTTP/1":         {Options{Once: true}, usesHTTP1, nil, unbounded},
		"read, unknown client":        {Options{}, 0, nil, 2},
		"retry, unknown client":       {Options{Number: 2}, 0, nil, 1},
		"retry, compliant client":     {Options{Number: 2}, usesCompliantClient, nil, 2},
		"retry of read, stale HTTP/1": {Options{Number: 2}, usesHTTP1, nil, unbounded},
	} {
		synctest.Test(t, func(t *testing.T) {
			var sendCount int
			tt.options.Memory = newMemory(tt.capabilities)
			_, err := newTestAttempt(t, scriptedBase(func(c *scriptedClient) (*http.Response, error) {
				for ; sendCount < unbounded; sendCount++ {
					if !c.send(cmp.Or(tt.conn, new(fakeConn))) {
						return nil, context.Canceled
					}
				}
				return respondOK()
			}), tt.options).Send()
			assert.Equal(t, tt.expectedSendCount, sendCount, name)
			assert.Equal(t, sendCount < unbounded, errors.Is(err, errPossiblyProcessed), name)
		})
	}
}

func TestAStoppedReplayLosesItsConnectionOnlyIfTheClientIgnoresTheContext(t *testing.T) {
	for _, ignoresContext := range []bool{false, true} {
		next := new(fakeConn)
		_, err := newTestAttempt(t, scriptedBase(func(c *scriptedClient) (*http.Response, error) {
			c.send(new(fakeConn))
			c.send(next)
			if ignoresContext { // as HTTP/1 does, which has not flushed yet
				c.WroteHeaders()
			}
			return nil, io.EOF
		}), Options{Once: true}).Send()
		assert.ErrorIs(t, err, errPossiblyProcessed)
		assert.Equal(t, ignoresContext, next.closed)
	}
}

func TestAnUnreadBodyThatHTTP2ClosesCanBeReadOnTheNextConnection(t *testing.T) {
	req, err := http.NewRequestWithContext(t.Context(), "POST", "https://api.test/", io.MultiReader(strings.NewReader("order")))
	require.NoError(t, err)
	a := New(scriptedBase(func(c *scriptedClient) (*http.Response, error) {
		c.GotConn(httptrace.GotConnInfo{Conn: new(fakeConn)})
		require.NoError(t, c.req.Body.Close())
		c.send(new(fakeConn))
		body, err := io.ReadAll(c.req.Body)
		assert.Equal(t, "order", string(body))
		return &http.Response{StatusCode: 200}, err
	}), req, NewBody(req), Options{Number: 1, Once: true, Memory: new(Memory)})
	defer a.Release()
	_, err = a.Send()
	require.NoError(t, err)
	assert.False(t, a.Facts().Replayed)
}

func TestTextThatAPeerControlsIsNoRefusal(t *testing.T) {
	const refusal = "stream error: stream ID 3; REFUSED_STREAM; received from peer"
	assert.True(t, isRefusal(fmt.Errorf("wrapper: %w", errors.New(refusal))))
	assert.False(t, isRefusal(fmt.Errorf("http2: server sent GOAWAY and closed the connection; LastStreamID=3, debug=%q", refusal)))
	assert.False(t, isRefusal(fmt.Errorf("malformed HTTP response %q", refusal)))
}

func TestTimeBehindTheBasesLimitIsNotTheHosts(t *testing.T) {
	for name, tt := range map[string]struct {
		queued, after time.Duration
		expected      bool
	}{
		"it never left":           {queued: time.Second, expected: true},
		"it left too late":        {queued: 900 * time.Millisecond, after: 100 * time.Millisecond, expected: true},
		"the host had most of it": {queued: 100 * time.Millisecond, after: 900 * time.Millisecond},
		"the dial hung":           {after: time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			a := newTestAttempt(t, scriptedBase(func(c *scriptedClient) (*http.Response, error) {
				c.GetConn("")
				time.Sleep(tt.queued)
				if tt.after > 0 {
					c.ConnectStart("tcp", "")
				}
				time.Sleep(tt.after)
				return nil, context.DeadlineExceeded
			}), Options{Memory: newMemory(tracesDials)})
			_, _ = a.Send()
			assert.Equal(t, tt.expected, a.Facts().Queued, name)
			if tt.queued > 0 && tt.after > 0 {
				assert.Equal(t, tt.after, time.Since(a.Facts().HostSince), name)
			}
		})
	}
}

func TestADialerThatCallsNoHookIsNotTakenForAQueue(t *testing.T) {
	a := newTestAttempt(t, scriptedBase(func(c *scriptedClient) (*http.Response, error) { c.GetConn(""); return nil, context.DeadlineExceeded }), Options{})
	_, _ = a.Send()
	assert.False(t, a.Facts().Queued)
}

func TestABaseIsUntracedUntilItCallsAHook(t *testing.T) {
	memory := new(Memory)
	send := func(base scriptedBase) bool {
		_, _ = newTestAttempt(t, base, Options{Memory: memory}).Send()
		return memory.Untraced()
	}
	assert.False(t, send(func(*scriptedClient) (*http.Response, error) { return nil, io.EOF }), "an error shows nothing")
	assert.True(t, send(func(*scriptedClient) (*http.Response, error) { return respondOK() }))
	assert.False(t, send(func(c *scriptedClient) (*http.Response, error) { c.GetConn(""); return respondOK() }))
	assert.False(t, send(func(*scriptedClient) (*http.Response, error) { return respondOK() }), "as from a cache")
}

func TestTheDefaultTimeoutIsForRequestsWithNeitherBodyNorDeadline(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	bare := new(http.Request)
	assert.Equal(t, defaultReadTimeout, TimeoutFor(bare, 0, true).After)
	assert.True(t, TimeoutFor(bare, 0, true).Final)
	assert.Equal(t, time.Second, TimeoutFor(bare, time.Second, true).After)
	assert.Zero(t, TimeoutFor(bare, 0, false).After)
	assert.Zero(t, TimeoutFor(bare.WithContext(ctx), 0, true).After)
	assert.Zero(t, TimeoutFor(&http.Request{Body: io.NopCloser(nil)}, 0, true).After)
}

package test

import (
	"context"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

// closableConn takes no byte once dead is set, as when the host has reset it and
// net/http has yet to notice.
type closableConn struct {
	net.Conn
	dead *atomic.Bool
}

func (c closableConn) Write(p []byte) (int, error) {
	if c.dead.Load() {
		return 0, &net.OpError{Op: "write", Net: "tcp", Err: syscall.EPIPE}
	}
	return c.Conn.Write(p)
}

func TestAPostThatMeetsADeadConnectionAndThenAClosedPortIsRetried(t *testing.T) {
	for _, body := range []string{"order", ""} {
		s := server(t, false)(func(_ int, w http.ResponseWriter, r *http.Request) { echo(w, r) })
		var dead atomic.Bool
		var dials atomic.Int32
		s.base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			dial := dials.Add(1)
			if dial == 2 {
				return nil, errRefused
			}
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if dial == 1 && err == nil {
				conn = closableConn{conn, &dead}
			}
			return conn, err
		}
		r := newTestClient(t, nil, fusebox.Config{Base: s.base, Policy: fusebox.Policy{Backoff: fastBackoff}})
		require.NoError(t, r.get(s.URL).err)

		dead.Store(true)
		require.Equal(t, result{code: 200, body: body}, r.do(r.request("POST", s.URL, strings.NewReader(body))))
		require.EqualValues(t, 2, s.requestCount.Load())
	}
}

func TestAWriteIsNotRetriedBecauseItsMirrorCouldNotConnect(t *testing.T) {
	arrived, mirrored := make(chan struct{}), make(chan struct{})
	s := server(t, false)(func(hit int, _ http.ResponseWriter, _ *http.Request) {
		if hit == 1 {
			close(arrived)
		}
		<-mirrored
		panic(http.ErrAbortHandler)
	})
	dialling := make(chan struct{})
	s.base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != "mirror.test:80" {
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		close(dialling)
		<-arrived
		return nil, errRefused
	}
	r := newTestClient(t, nil, fusebox.Config{Base: s.base, Wrap: func(base http.RoundTripper) http.RoundTripper {
		return responder(func(req *http.Request) (*http.Response, error) {
			if fusebox.AttemptNumber(req.Context()) == 1 {
				describeRequest := req.Clone(req.Context())
				describeRequest.URL.Host = "mirror.test"
				go func() {
					defer close(mirrored)
					readResult(base.RoundTrip(describeRequest))
				}()
				<-dialling
			}
			return base.RoundTrip(req)
		})
	}})
	require.Error(t, r.do(r.request("POST", s.URL, nil)).err)
	require.EqualValues(t, 1, s.requestCount.Load())
}

func TestALoneCallerWaitsForARestartAndNoLonger(t *testing.T) {
	const restart, longestBackoff = 15 * time.Second, 2 * time.Second
	runWithFakeClock(t, "the host stays away", func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(200), failure(errRefused)), fusebox.Policy{})
		require.Equal(t, ok200, r.get(api))
		require.ErrorIs(t, r.get(api).err, syscall.ECONNREFUSED)
		require.GreaterOrEqual(t, r.elapsed(), restart)
		require.LessOrEqual(t, r.elapsed(), restart+longestBackoff)
	})
	runWithFakeClock(t, "it comes back, and is not ready at once", func(t *testing.T) {
		back := respondInSequence(status(503), status(503), status(503), status(200))
		r := newClientWithPolicy(t, respondInSequence(status(200), failure(errRefused).until(14*time.Second, back)), fusebox.Policy{})
		require.Equal(t, ok200, r.get(api))
		require.Equal(t, ok200, r.get(api))
	})
}

package test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/cluster"
)

// These tests are about the user's code beneath fusebox: wrappers, dialers and proxy functions.

// failFirstRequest answers its first request with 503, and echoes the others.
func failFirstRequest(hit int, w http.ResponseWriter, r *http.Request) {
	if hit == 1 {
		w.WriteHeader(503)
		return
	}
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
}

func TestRetiringAConnectionCostsAWriteNoAttempt(t *testing.T) {
	streaming := func(base http.RoundTripper) http.RoundTripper { // as one that compresses does
		return responder(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.GetBody = nil
			return base.RoundTrip(req)
		})
	}
	for name, config := range map[string]func() fusebox.Config{
		"default":          func() fusebox.Config { return fusebox.Config{} },
		"wrapWithClone":    func() fusebox.Config { return fusebox.Config{Wrap: wrapWithClone} },
		"streaming":        func() fusebox.Config { return fusebox.Config{Wrap: streaming} },
		"opaque":           func() fusebox.Config { return fusebox.Config{Base: wrapWithClone(new(http.Transport))} },
		"opaque streaming": func() fusebox.Config { return fusebox.Config{Base: streaming(new(http.Transport))} },
	} {
		t.Run(name, func(t *testing.T) {
			for _, size := range []int{10, 8 << 10, 20 << 10} {
				for range 100 { // one way to fail is a race inside net/http
					s, config := server(t, false)(failFirstRequest), config()
					config.Policy.MaxAttempts = 1
					r := newTestClient(t, nil, config)
					require.Equal(t, 503, r.get(s.URL).code)
					got := r.do(r.request("POST", s.URL, bytes.NewReader(make([]byte, size))))
					require.NoError(t, got.err, "%d bytes", size)
					assert.Len(t, got.body, size)
					assert.EqualValues(t, 2, s.requestCount.Load())
				}
			}
		})
	}
}

// As with DNS over HTTPS, or a tunnel that is opened by a request.
func TestADialerMayMakeRequestsOfItsOwn(t *testing.T) {
	for _, own := range []bool{false, true} {
		for _, body := range []io.Reader{nil, strings.NewReader("order"), iotest.OneByteReader(strings.NewReader("order"))} {
			resolver := server(t, true)(func(int, http.ResponseWriter, *http.Request) {})
			s := server(t, true)(func(_ int, w http.ResponseWriter, r *http.Request) { echo(w, r) })
			r := newDefaultBaseClient(t, s, fusebox.Policy{})
			if own {
				r = newTestClient(t, nil, fusebox.Config{Base: s.base})
			}
			r.Base().(*http.Transport).DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
				lookup, _ := http.NewRequestWithContext(ctx, "GET", resolver.URL, nil)
				if err := readResult(resolver.base.RoundTrip(lookup)).err; err != nil {
					return nil, err
				}
				return new(net.Dialer).DialContext(ctx, network, addr)
			}
			expected := result{code: 200}
			if body != nil {
				expected.body = "order"
			}
			assert.Equal(t, expected, r.do(r.request("POST", s.URL, body)), "own base: %v", own)
			assert.EqualValues(t, 1, s.requestCount.Load())
		}
	}
}

func TestAFailedConnectionIsKeptIfItsReplacementCannotBeDialed(t *testing.T) {
	s := server(t, false)(failFirstRequest)
	r := newClientWithPolicy(t, nil, fusebox.Policy{MaxAttempts: 1})
	var dials atomic.Int32
	r.Base().(*http.Transport).DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if dials.Add(1) > 1 {
			return nil, errRefused
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
	require.Equal(t, 503, r.get(s.URL).code)
	require.Equal(t, 200, r.get(s.URL).code)
	assert.EqualValues(t, 2, dials.Load())
}

// A proxy or a socket may be chosen by a value in the context, and a connection made without it would serve later calls.
func TestNoConnectionIsMadeWithoutTheCallersContext(t *testing.T) {
	type routeKey struct{}
	for _, protocol := range []cluster.Protocol{cluster.HTTP2, cluster.H2C} {
		c := cluster.Start(t, cluster.Options{Protocol: protocol, Pods: 2, Virtual: true})
		base := c.Configure(new(http.Transport))
		dial := base.DialContext
		base.Proxy = func(req *http.Request) (*url.URL, error) {
			assert.NotNil(t, req.Context().Value(routeKey{}), "Proxy, %s", protocol)
			if protocol == cluster.HTTP2 {
				assert.Equal(t, "GET", req.Method)
			}
			return nil, nil
		}
		base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
			assert.NotNil(t, ctx.Value(routeKey{}), "DialContext, %s", protocol)
			return dial(ctx, network, addr)
		}
		r := newTestClient(t, nil, fusebox.Config{Base: base, Policy: fusebox.Policy{MaxAttempts: 1}})
		get := func() result {
			return r.do(r.request("GET", c.URL, nil).WithContext(context.WithValue(t.Context(), routeKey{}, true)))
		}
		require.Equal(t, ok200, get())
		bad := c.Busiest()
		bad.Set(cluster.Unavailable)
		require.Equal(t, 503, get().code)
		bad.Set(cluster.None)
		waitUntil(t, "the connection to be retired is gone", func() bool { base.CloseIdleConnections(); return c.Open.Load() == 0 })
		assert.Equal(t, ok200, get())
	}
}

func TestAStreamOnARetiredConnectionDoesNotUseUpMaxConnsPerHost(t *testing.T) {
	s := server(t, true)(func(hit int, w http.ResponseWriter, r *http.Request) {
		switch hit {
		case 1:
			flush(w)
			<-r.Context().Done()
		case 2:
			w.WriteHeader(503)
		}
	})
	s.base.MaxConnsPerHost = 1
	r := newTestClient(t, nil, fusebox.Config{Base: s.base, Policy: fusebox.Policy{Backoff: fastBackoff}})
	long, err := r.client.Get(s.URL)
	require.NoError(t, err)
	defer long.Body.Close()
	assert.Equal(t, result{code: 200}, r.doWithTimeout(10*time.Second, r.request("GET", s.URL, nil)))
}

func TestAWrappersVerdictOnABodyStands(t *testing.T) {
	errDigest := errors.New("the digest does not match")
	for name, check := range map[string]func(io.ReadCloser) io.Reader{
		"request body too large": func(body io.ReadCloser) io.Reader { return http.MaxBytesReader(nil, body, 1000) },
		errDigest.Error():        func(body io.ReadCloser) io.Reader { return io.MultiReader(body, iotest.ErrReader(errDigest)) },
	} {
		runOverPipes(t, name, func(t *testing.T, host fileHost) {
			var requests atomic.Int32
			base := host(taggedFile)
			r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
				requests.Add(1)
				resp, err := base(req)
				if err == nil {
					resp.Body = struct {
						io.Reader
						io.Closer
					}{check(resp.Body), resp.Body}
				}
				return resp, err
			}), fusebox.Policy{})
			assert.ErrorContains(t, r.get(fileURL).err, name)
			assert.EqualValues(t, 1, requests.Load())
		})
	}
}

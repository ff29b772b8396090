package resume_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fusebox/fusebox/internal/resume"
	. "github.com/fusebox/fusebox/internal/testutil/filehost"
)

const (
	size        = 100_000
	maxAttempts = 4
	minOverlap  = 32
)

var (
	content = RandomBytes(1, size)
	other   = RandomBytes(2, size)
	whole   = ServeFile(content, `"v1"`)
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// origin makes one attempt for each Reissue, and keeps a record.
type origin struct {
	base  http.RoundTripper
	stall time.Duration

	mu       sync.Mutex // guards the rest
	requests []*http.Request
	resumed  []resume.Gap
}

func (o *origin) Reissue(req *http.Request, gap resume.Gap) (*http.Response, int, error) {
	if gap.AttemptCount >= maxAttempts {
		return nil, 0, errors.New("no attempts left")
	}
	o.mu.Lock()
	o.requests = append(o.requests, req)
	o.mu.Unlock()
	resp, err := o.send(req)
	return resp, 1, err
}

func (o *origin) ReportResume(_ *http.Request, gap resume.Gap) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.resumed = append(o.resumed, gap)
}

func (o *origin) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := o.send(req)
	if err != nil {
		return nil, err
	}
	options := resume.Options{AttemptCount: 1, StallTimeout: o.stall}
	if resume.IsResumable(req, resp) {
		options.Origin = o
	}
	new(resume.Body).Wrap(req, resp, options)
	return resp, nil
}

type abortableBody struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b abortableBody) Abort(error) { b.cancel() }

func (o *origin) send(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	resp, err := o.base.RoundTrip(req.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	resp.Body = abortableBody{resp.Body, cancel}
	return resp, nil
}

func (o *origin) ranges() (ranges []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, req := range o.requests {
		ranges = append(ranges, req.Header.Get("Range"))
	}
	return ranges
}

// testClient is a host and a client that resumes.
type testClient struct {
	*testing.T
	*origin
	url string
}

func (s testClient) request(header ...string) *http.Request {
	req, err := http.NewRequestWithContext(s.Context(), "GET", s.url, nil)
	require.NoError(s, err)
	for pair := range slices.Chunk(header, 2) {
		req.Header[pair[0]] = []string{pair[1]}
	}
	return req
}

func (s testClient) open(req *http.Request) *http.Response {
	resp, err := (&http.Client{Transport: s.origin}).Do(req)
	require.NoError(s, err)
	s.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

func (s testClient) get(header ...string) ([]byte, error) {
	return io.ReadAll(s.open(s.request(header...)).Body)
}

// requireDownload requires expected, and then io.EOF.
func (s testClient) requireDownload(expected []byte, header ...string) {
	s.Helper()
	got, err := s.get(header...)
	require.NoError(s, err)
	require.True(s, bytes.Equal(expected, got), "got %d bytes that are not the %d expected", len(got), len(expected))
}

// serveFunc starts a host that uses each handler once, and the last from then on.
type serveFunc func(t *testing.T, handlers ...http.HandlerFunc) testClient

func runOnLoopback(t *testing.T, test func(*testing.T, serveFunc)) {
	t.Run("http1", func(t *testing.T) { test(t, loopback(false)) })
	t.Run("http2", func(t *testing.T) { test(t, loopback(true)) })
}

func loopback(http2 bool) serveFunc {
	return func(t *testing.T, handlers ...http.HandlerFunc) testClient {
		base, url := ServeOnLoopback(t, http2, ServeInSequence(handlers...))
		return testClient{t, &origin{base: base}, url}
	}
}

// runWithFakeClock runs a test in virtual time, with net/http at both ends of pipes.
func runWithFakeClock(t *testing.T, test func(*testing.T, serveFunc)) {
	t.Run("http1", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, piped(false)) }) })
	t.Run("http2", func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, piped(true)) }) })
}

func piped(http2 bool) serveFunc {
	return func(t *testing.T, handlers ...http.HandlerFunc) testClient {
		return testClient{t, &origin{base: ServeOnPipes(t, http2, ServeInSequence(handlers...))}, "http://files.test/"}
	}
}

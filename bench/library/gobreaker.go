package library

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/sony/gobreaker/v2"
)

var errStatus = errors.New("the response has a 5xx status")

// Gobreaker is sony/gobreaker inside cenkalti/backoff, with 4 attempts and
// otherwise their defaults. A zero timeout is none.
func Gobreaker(open, timeout time.Duration) Library {
	name := fmt.Sprintf("gobreaker %.0fs", open.Seconds())
	return Library{Name: name, HasBreaker: true, Wrap: func(base http.RoundTripper) http.RoundTripper {
		base = orDefault(base)
		return &perHost{build: func() http.RoundTripper {
			return Retrying(base, gobreaker.NewCircuitBreaker[*http.Response](gobreaker.Settings{Timeout: open}), timeout)
		}}
	}}
}

// Executor is either kind of gobreaker: local or distributed.
type Executor interface {
	Execute(func() (*http.Response, error)) (*http.Response, error)
}

// Retrying puts a gobreaker inside cenkalti/backoff. Rejections are retried too,
// which loses fewer calls than giving up on them.
func Retrying(base http.RoundTripper, breaker Executor, timeout time.Duration) http.RoundTripper {
	return &retrying{guarded{base, breaker, timeout}}
}

type retrying struct{ guarded guarded }

func (r *retrying) RoundTrip(req *http.Request) (*http.Response, error) {
	return backoff.Retry(req.Context(), func() (*http.Response, error) {
		return r.guarded.RoundTrip(req)
	}, backoff.WithMaxTries(4))
}

// GobreakerAlone is one breaker per host, and no retries.
func GobreakerAlone(base http.RoundTripper) http.RoundTripper {
	return &perHost{build: func() http.RoundTripper {
		return &guarded{base: base, breaker: gobreaker.NewCircuitBreaker[*http.Response](gobreaker.Settings{})}
	}}
}

type guarded struct {
	base    http.RoundTripper
	breaker Executor
	timeout time.Duration
}

func (g *guarded) RoundTrip(req *http.Request) (*http.Response, error) {
	return g.breaker.Execute(func() (*http.Response, error) {
		resp, err := g.send(req)
		if err == nil && resp.StatusCode >= 500 {
			_ = resp.Body.Close()
			return nil, errStatus
		}
		return resp, err
	})
}

func (g *guarded) send(req *http.Request) (*http.Response, error) {
	if g.timeout == 0 {
		return g.base.RoundTrip(req)
	}
	ctx, cancel := context.WithTimeout(req.Context(), g.timeout)
	resp, err := g.base.RoundTrip(req.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	resp.Body = &cancelOnClose{resp.Body, cancel}
	return resp, nil
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c *cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}

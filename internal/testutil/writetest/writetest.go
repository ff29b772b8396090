// Package writetest checks the guarantees on writes over an HTTP/2 client. It is shared
// by modules that require different versions of golang.org/x/net.
package writetest

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/testutil/h2relay"
)

// Client is an HTTP/2 client under test.
type Client struct {
	// NewBase returns the client, given an unused transport that can reach the server.
	NewBase func(*http.Transport) http.RoundTripper
	// ReplaysResets is set if the client by itself replays a request after PROTOCOL_ERROR.
	ReplaysResets bool
}

// opaqueBase hides the type of a base, and copies each request as otelhttp does.
type opaqueBase struct{ base http.RoundTripper }

func (o opaqueBase) RoundTrip(req *http.Request) (*http.Response, error) {
	return o.base.RoundTrip(req.Clone(req.Context()))
}

// fixture is a server that processes POSTs, and a client for it.
type fixture struct {
	url                                   string
	base                                  http.RoundTripper
	client                                *http.Client
	processedCount                        atomic.Int32
	resetCount, refusalCount, goAwayCount atomic.Int32 // faults still to inject
	sendsHint                             atomic.Bool  // a 103 precedes each PROTOCOL_ERROR
}

func newFixture(t *testing.T, c Client, opaque bool) *fixture {
	f := new(fixture)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if r.Method != http.MethodPost || err != nil {
			return
		}
		if f.refusalCount.Add(-1) >= 0 {
			h2relay.Reset(r, h2relay.RefusedStream)
		}
		f.processedCount.Add(1)
		if f.resetCount.Add(-1) >= 0 {
			if f.sendsHint.Load() {
				w.WriteHeader(http.StatusEarlyHints)
			}
			h2relay.Reset(r, h2relay.ProtocolError)
		}
		_, _ = w.Write(body)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	f.base = c.NewBase(h2relay.Start(server, h2relay.Options{TLS: true, SendGoAway: func(int) bool { return f.goAwayCount.Add(-1) >= 0 }}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	config := fusebox.Config{Base: f.base, Policy: fusebox.Policy{
		Backoff: backoff.Decay{Base: time.Millisecond}, Breaker: &breaker.Config{FailureThreshold: 1000},
	}}
	if opaque {
		config.Base = opaqueBase{f.base}
	}
	f.url, f.client = server.URL, &http.Client{Transport: fusebox.MustNew(config)}
	return f
}

// warmUp gives the client a used connection.
func (f *fixture) warmUp(t *testing.T) {
	resp, err := f.client.Get(f.url)
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()
}

// checkPost sends one POST, and checks its result and how often it was processed.
func (f *fixture) checkPost(t *testing.T, body string, expectSuccess bool, expectedCount int32) {
	t.Helper()
	f.processedCount.Store(0)
	var echoed []byte
	resp, err := f.client.Post(f.url, "text/plain", strings.NewReader(body))
	if err == nil {
		defer resp.Body.Close()
		echoed, err = io.ReadAll(resp.Body)
	}
	if count := f.processedCount.Load(); count != expectedCount || (err == nil) != expectSuccess || err == nil && string(echoed) != body {
		t.Errorf("POST of %d bytes: processed %d times, echoed %d bytes, error %v; expected %d times, success %v",
			len(body), count, len(echoed), err, expectedCount, expectSuccess)
	}
}

// Run tests c as Config.Base, directly and beneath a wrapper.
func Run(t *testing.T, c Client) {
	t.Run("without fusebox", func(t *testing.T) {
		f := newFixture(t, c, false)
		f.client = &http.Client{Transport: f.base}
		f.resetCount.Store(1)
		if c.ReplaysResets {
			f.checkPost(t, "order", true, 2)
		} else {
			f.checkPost(t, "order", false, 1)
		}
	})
	for name, opaque := range map[string]bool{"direct": false, "wrapped": true} {
		for _, body := range []string{"", "order", strings.Repeat("large ", 20_000)} {
			t.Run(name+", PROTOCOL_ERROR", func(t *testing.T) {
				f := newFixture(t, c, opaque)
				f.resetCount.Store(100)
				f.checkPost(t, body, false, 1)
				f.warmUp(t)
				f.checkPost(t, body, false, 1)
				f.sendsHint.Store(true)
				f.checkPost(t, body, false, 1)
			})
			t.Run(name+", REFUSED_STREAM", func(t *testing.T) {
				f := newFixture(t, c, opaque)
				f.refusalCount.Store(1)
				f.checkPost(t, body, true, 1)
			})
			t.Run(name+", GOAWAY", func(t *testing.T) {
				f := newFixture(t, c, opaque)
				f.warmUp(t)
				f.goAwayCount.Store(1)
				// Such a client names the cause only if it is given a body without GetBody.
				if c.ReplaysResets && (opaque || body == "") {
					f.checkPost(t, body, false, 0)
				} else {
					f.checkPost(t, body, true, 1)
				}
			})
		}
	}
}

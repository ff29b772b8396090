package test

import (
	"net/http"
	"testing"

	"github.com/fusebox/fusebox/internal/testutil/h2relay"
)

// newRelayServer serves HTTP/2 behind an h2relay, with or without TLS.
func newRelayServer(t *testing.T, secure bool, sendGoAway func(requestNumber int) bool) serveFunc {
	return func(handle func(int, http.ResponseWriter, *http.Request)) *testServer {
		s := newTestServer(t, handle)
		s.base = h2relay.Start(s.Server, h2relay.Options{TLS: secure, SendGoAway: sendGoAway})
		t.Cleanup(s.base.CloseIdleConnections)
		return s
	}
}

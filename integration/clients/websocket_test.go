package clients

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

// Only the handshake, a GET, passes through fusebox. Messages are never repeated.
var websocketEcho = operation{
	name: "websocket", retrier: byFusebox, serve: serveWebSocket,
	dial: func(_ *testing.T, url string, transport http.RoundTripper) call {
		return func(ctx context.Context, message string) (string, error) {
			conn, err := dialWebSocket(ctx, url, transport)
			if err != nil {
				return "", err
			}
			defer func() { _ = conn.CloseNow() }()
			return exchange(ctx, conn, message)
		}
	},
}

func dialWebSocket(ctx context.Context, url string, transport http.RoundTripper) (*websocket.Conn, error) {
	conn, _, err := websocket.Dial(ctx, url, &websocket.DialOptions{
		HTTPClient: &http.Client{Transport: transport},
	})
	return conn, err
}

func exchange(ctx context.Context, conn *websocket.Conn, message string) (string, error) {
	if err := conn.Write(ctx, websocket.MessageText, []byte(message)); err != nil {
		return "", err
	}
	_, reply, err := conn.Read(ctx)
	return string(reply), err
}

func serveWebSocket(t *testing.T, done *effectCounter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		defer func() { _ = conn.CloseNow() }()
		for {
			kind, msg, err := conn.Read(t.Context())
			if err != nil {
				return
			}
			done.add(string(msg))
			if conn.Write(t.Context(), kind, msg) != nil {
				return
			}
		}
	})
}

func TestWebSocketOutlivesAttemptTimeoutAndAnOpenCircuit(t *testing.T) {
	t.Parallel()
	r := newFixture(t, websocketEcho, fusebox.Config{Policy: fusebox.Policy{AttemptTimeout: streamTimeout}})
	conn, err := dialWebSocket(r.ctx, r.url, r.transport)
	require.NoError(t, err)

	require.NoError(t, r.transport.ForceOpen(r.url, time.Hour))
	outlast()

	got, err := exchange(r.ctx, conn, "late")
	require.NoError(t, err)
	assert.Equal(t, "late", got)
	assert.NoError(t, conn.Close(websocket.StatusNormalClosure, ""))
}

func TestWebSocketTakesNoPlaceInTheLimit(t *testing.T) {
	t.Parallel()
	r := newFixture(t, websocketEcho, fusebox.Config{Policy: fusebox.Policy{Limit: &fusebox.Limit{Max: 1}}})
	conn, err := dialWebSocket(r.ctx, r.url, r.transport)
	require.NoError(t, err)
	defer func() { _ = conn.CloseNow() }()

	r.echo("second")
}

func TestWebSocketThroughTheGateway(t *testing.T) {
	t.Parallel()
	r := newFixture(t, websocketEcho, fusebox.Config{Policy: websocketEcho.policy()})
	front := serveFront(t, newGateway(t, r.url, r.transport))
	r.call = websocketEcho.dial(t, front.URL, front.Client().Transport)
	r.host.fail(once(unavailable))

	r.echo("hello")

	assert.EqualValues(t, 1, r.status().Retries)
}

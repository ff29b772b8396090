package clients

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/fusebox/fusebox"
)

// A well-known type spares the tests generated code.
type message = wrapperspb.StringValue

var (
	saySpec   = connect.Spec{Procedure: "/test.Echo/Say"}
	spellSpec = connect.Spec{Procedure: "/test.Echo/Spell", StreamType: connect.StreamTypeServer}
	chatSpec  = connect.Spec{Procedure: "/test.Echo/Chat", StreamType: connect.StreamTypeBidi}
)

var connectUnary = operation{name: "connect unary", serve: serveConnect, dial: dialUnary(connect.IdempotencyUnknown)}

var connectGet = operation{
	name: "connect get", retrier: byFusebox, serve: serveConnect,
	dial: dialUnary(connect.IdempotencyNoSideEffects, connecthttp.WithHTTPGet()),
}

var connectIdempotent = operation{
	name: "connect idempotent", retrier: byFusebox, http2: true, serve: serveConnect,
	dial: dialUnary(connect.IdempotencyIdempotent),
}

var connectServerStream = operation{
	name: "connect server stream", serve: serveConnect,
	dial: func(_ *testing.T, url string, transport http.RoundTripper) call {
		client := newConnect(url, transport)
		return func(ctx context.Context, message string) (string, error) {
			stream, err := client.CallServerStream(ctx, spellSpec, wrapperspb.String(message))
			if err != nil {
				return "", err
			}
			defer func() { _ = stream.Close() }()
			var got strings.Builder
			for {
				letter, err := receiveWord(stream)
				if errors.Is(err, io.EOF) && connect.CodeOf(err) == connect.CodeUnknown {
					return got.String(), nil
				} else if err != nil {
					return got.String(), err
				}
				got.WriteString(letter)
			}
		}
	},
}

var connectBidiStream = operation{
	name: "connect bidi stream", http2: true, serve: serveConnect,
	dial: func(_ *testing.T, url string, transport http.RoundTripper) call {
		client := newConnect(url, transport)
		return func(ctx context.Context, message string) (string, error) {
			stream, err := client.CallClientStream(ctx, chatSpec)
			if err != nil {
				return "", err
			}
			defer func() { _ = stream.Close() }()
			// Send reports a failed call as io.EOF, and Receive has the cause.
			if err := stream.Send(wrapperspb.String(message)); err != nil && !errors.Is(err, io.EOF) {
				return "", err
			}
			if err := stream.CloseSend(); err != nil {
				return "", err
			}
			return receiveWord(stream)
		}
	},
}

func markIdempotent(next connect.ClientFunc) connect.ClientFunc {
	return func(ctx context.Context, spec connect.Spec) (connect.ClientStream, error) {
		if spec.IdempotencyLevel != connect.IdempotencyUnknown {
			ctx = fusebox.Idempotent(ctx)
		}
		return next(ctx, spec)
	}
}

func newConnect(url string, transport http.RoundTripper, options ...connecthttp.Option) *connect.Client {
	return connect.NewClient(connecthttp.NewTransport(&http.Client{Transport: transport}, url, options...), markIdempotent)
}

func receiveWord(stream interface{ Receive(any) error }) (string, error) {
	msg := new(message)
	err := stream.Receive(msg)
	return msg.GetValue(), err
}

func dialUnary(level connect.IdempotencyLevel, options ...connecthttp.Option) func(*testing.T, string, http.RoundTripper) call {
	return func(_ *testing.T, url string, transport http.RoundTripper) call {
		client, spec := newConnect(url, transport, options...), saySpec
		spec.IdempotencyLevel = level
		return func(ctx context.Context, text string) (string, error) {
			reply := new(message)
			err := client.CallUnary(ctx, spec, wrapperspb.String(text), reply)
			return reply.GetValue(), err
		}
	}
}

func serveConnect(_ *testing.T, done *effectCounter) http.Handler {
	// The methods differ only in how they reply to a message.
	newMethod := func(spec connect.Spec, reply func(stream connect.ServerStream, message string) error) connect.Method {
		return connect.Method{Spec: spec, Handler: func(_ context.Context, _ connect.Spec, stream connect.ServerStream) error {
			for {
				message, err := receiveWord(stream)
				if errors.Is(err, io.EOF) {
					return nil
				} else if err != nil {
					return err
				}
				done.add(message)
				if err := reply(stream, message); err != nil || spec.StreamType != connect.StreamTypeBidi {
					return err
				}
			}
		}}
	}
	sendWord := func(stream connect.ServerStream, message string) error {
		if message == "fail" {
			return connect.NewError(connect.CodeUnavailable, "asked to fail")
		}
		return stream.Send(wrapperspb.String(message))
	}
	sendLetters := func(stream connect.ServerStream, message string) error {
		for _, letter := range message {
			if err := sendWord(stream, string(letter)); err != nil {
				return err
			}
		}
		return nil
	}
	server, mux, readSpec := connect.NewServer(), http.NewServeMux(), saySpec
	readSpec.IdempotencyLevel = connect.IdempotencyNoSideEffects // so that it accepts GET
	server.Register(newMethod(readSpec, sendWord), newMethod(spellSpec, sendLetters), newMethod(chatSpec, sendWord))
	connecthttp.Mount(mux, server)
	return mux
}

func TestConnectBidiStreamOutlivesAttemptTimeout(t *testing.T) {
	t.Parallel()
	r := newFixture(t, connectBidiStream, fusebox.Config{Policy: fusebox.Policy{AttemptTimeout: streamTimeout}})
	stream, err := newConnect(r.url, r.transport, connecthttp.WithGRPC()).CallClientStream(r.ctx, chatSpec)
	require.NoError(t, err)
	exchange := func(message string) {
		require.NoError(t, stream.Send(wrapperspb.String(message)))
		reply, err := receiveWord(stream)
		require.NoError(t, err)
		assert.Equal(t, message, reply)
	}

	exchange("early")
	outlast()
	exchange("late")

	require.NoError(t, stream.CloseSend())
	_, err = receiveWord(stream)
	require.ErrorIs(t, err, io.EOF, "the gRPC status should arrive in the trailers")
	require.NoError(t, stream.Close())
	assert.Zero(t, r.status().Failures)
}

// While a client has nothing to send, it is not waiting on the host.
func TestConnectIdleClientStreamIsNotTimedOut(t *testing.T) {
	t.Parallel()
	r := newFixture(t, connectBidiStream, fusebox.Config{Policy: fusebox.Policy{AttemptTimeout: streamTimeout}})
	stream, err := newConnect(r.url, r.transport).CallClientStream(r.ctx, chatSpec)
	require.NoError(t, err)
	defer func() { _ = stream.Close() }()

	// This starts the request without a message, so the host sends no headers yet.
	require.NoError(t, stream.SendHeaders())
	outlast()
	require.NoError(t, stream.Send(wrapperspb.String("late")))
	require.NoError(t, stream.CloseSend())

	reply, err := receiveWord(stream)
	require.NoError(t, err)
	assert.Equal(t, "late", reply)
}

// connect's GetBody rewinds the reader that the failed attempt is still sending.
func TestConnectReplaysALargeMessageWhole(t *testing.T) {
	overHTTP1 := connectIdempotent
	overHTTP1.name, overHTTP1.http2 = "over HTTP1", false
	forEach(t, []operation{connectIdempotent, overHTTP1}, func(t *testing.T, op operation) {
		r := newFixture(t, op, fusebox.Config{Policy: op.policy()})
		r.host.fail(once(unavailable))
		message := strings.Repeat("0123456789", 300_000)

		got, err := r.call(r.ctx, message)

		require.NoError(t, err)
		assert.True(t, got == message, "the message changed on its way")
		assert.Equal(t, 1, r.done.count(message))
	})
}

func TestConnectErrorsCountOnlyIfTheStatusShowsThem(t *testing.T) {
	t.Parallel()
	r := newFixture(t, connectIdempotent, fusebox.Config{})

	_, err := dialUnary(connect.IdempotencyUnknown, connecthttp.WithGRPC())(t, r.url, r.transport)(r.ctx, "fail")
	assert.Equal(t, connect.CodeUnavailable, connect.CodeOf(err))
	assert.Zero(t, r.status().Failures, "gRPC fails under a 200")

	_, err = dialUnary(connect.IdempotencyUnknown)(t, r.url, r.transport)(r.ctx, "fail")
	assert.Equal(t, connect.CodeUnavailable, connect.CodeOf(err))
	assert.EqualValues(t, 1, r.status().Failures)
}

package clients

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

var operations = []operation{
	githubRead, githubWrite,
	s3Get, s3Put, s3PutWithoutSDKRetries,
	connectGet, connectUnary, connectIdempotent, connectServerStream, connectBidiStream,
	openaiStream, openaiIdempotent, anthropicMessage,
	websocketEcho,
	gatewayGet, gatewayPost,
}

func retriedBy(retriers ...retrier) []operation {
	return slices.DeleteFunc(slices.Clone(operations), func(op operation) bool {
		return !slices.Contains(retriers, op.retrier)
	})
}

func forEach(t *testing.T, ops []operation, scenario func(*testing.T, operation)) {
	t.Parallel()
	for _, op := range ops {
		t.Run(op.name, func(t *testing.T) {
			t.Parallel()
			scenario(t, op)
		})
	}
}

// describe returns a request's head, less the values that differ between calls.
func describe(r *http.Request) string {
	header := r.Header.Clone()
	if header.Get("X-Amz-Date") != "" {
		header.Set("Authorization", "signed")
	}
	for _, name := range []string{
		"Amz-Sdk-Invocation-Id", "Amz-Sdk-Request", "X-Amz-Date", "Connect-Timeout-Ms", "Sec-Websocket-Key",
	} {
		if header.Get(name) != "" {
			header.Set(name, "varies")
		}
	}
	return fmt.Sprintln(r.Method, r.Host, r.RequestURI, r.Proto, r.ContentLength, r.TransferEncoding, header)
}

func TestHealthyPathIsUnchanged(t *testing.T) {
	forEach(t, operations, func(t *testing.T, op operation) {
		r := newFixture(t, op, fusebox.Config{})
		r.faultProxy.connect(latency)

		r.echo("hello")
		r.call = op.dial(t, r.url, r.transport.Base())
		r.echo("hello")

		requests := r.host.received()
		require.Len(t, requests, 2)
		assert.Equal(t, describe(requests[1]), describe(requests[0]), "bare, then through fusebox")
		assert.Equal(t, op.http2, requests[0].ProtoMajor == 2)
		assert.EqualValues(t, 1, r.status().Successes)
		assert.Zero(t, r.status().Failures)
	})
}

// A refused connection proves that nothing was sent, so writes get through too.
func TestRefusedConnectionIsRiddenOut(t *testing.T) {
	forEach(t, operations, func(t *testing.T, op operation) {
		var r *fixture
		restart := sync.OnceFunc(func() { r.faultProxy.connect() })
		r = newFixture(t, op, fusebox.Config{
			Policy:  op.policy(),
			OnEvent: func(fusebox.Event) { restart() },
		})
		r.faultProxy.cut()

		r.echo("hello")

		assert.EqualValues(t, 1, r.status().Failures)
		assert.Equal(t, 1, r.done.count("hello"))
	})
}

func TestCallsAreHeldThroughARestart(t *testing.T) {
	forEach(t, retriedBy(byNobody, byFusebox), func(t *testing.T, op operation) {
		policy := op.policy()
		policy.Breaker = &breaker.Config{FailureThreshold: 1, Grace: testTimeout}
		policy.MaxAttempts = 1000 // no call may run out of attempts, however late the restart comes
		r := newFixture(t, op, fusebox.Config{Policy: policy})
		r.faultProxy.cut()

		words := []string{"one", "two", "three", "four"}
		var calls sync.WaitGroup
		for _, message := range words {
			calls.Go(func() {
				got, err := r.call(r.ctx, message)
				assert.NoError(t, err)
				assert.Equal(t, message, got)
			})
		}
		assert.Eventually(t, func() bool {
			status := r.transport.Status()
			return len(status) == 1 && status[0].Held > 0
		}, testTimeout, pollInterval)
		r.faultProxy.connect()
		calls.Wait()

		for _, message := range words {
			assert.Equal(t, 1, r.done.count(message), message)
		}
		assert.Equal(t, breaker.Closed, r.status().State)
	})
}

func TestOne503IsRiddenOutOnlyIfThatIsSafe(t *testing.T) {
	forEach(t, operations, func(t *testing.T, op operation) {
		r := newFixture(t, op, fusebox.Config{Policy: op.policy()})
		r.host.fail(once(unavailable))

		if op.retrier == byNobody {
			_, err := r.call(r.ctx, "hello")
			require.Error(t, err)
			assert.Len(t, r.host.received(), 1)
			return
		}
		r.echo("hello")
		assert.Len(t, r.host.received(), 2)
	})
}

func TestRetriesDoNotMultiply(t *testing.T) {
	forEach(t, operations, func(t *testing.T, op operation) {
		r := newFixture(t, op, fusebox.Config{Policy: op.policy()})
		r.host.fail(unavailable)

		_, err := r.call(r.ctx, "hello")

		require.Error(t, err)
		assert.NotErrorIs(t, err, fusebox.ErrCircuitOpen, "the caller should get the host's own answer")
		assert.Len(t, r.host.received(), op.retrier.attempts())
	})
}

func TestOutageOpensTheCircuit(t *testing.T) {
	t.Parallel()
	for _, outage := range []struct {
		name    string
		begin   func(*fixture)
		timeout time.Duration
	}{
		{name: "503", begin: func(r *fixture) { r.host.fail(unavailable) }},
		{name: "refused", begin: func(r *fixture) { r.faultProxy.cut() }},
		{name: "reset", begin: func(r *fixture) { r.faultProxy.connect(reset) }},
		{name: "black hole", begin: func(r *fixture) { r.faultProxy.connect(blackHole) }, timeout: 50 * time.Millisecond},
	} {
		t.Run(outage.name, func(t *testing.T) {
			forEach(t, operations, func(t *testing.T, op operation) {
				const threshold = 3
				policy := op.policy()
				policy.AttemptTimeout = outage.timeout
				policy.Breaker = &breaker.Config{FailureThreshold: threshold, ResetTimeout: time.Hour}
				r := newFixture(t, op, fusebox.Config{Policy: policy})
				outage.begin(r)

				for range threshold {
					_, err := r.call(r.ctx, "lost")
					require.Error(t, err)
				}
				before := r.status()
				_, err := r.call(r.ctx, "rejected")

				require.ErrorIs(t, err, fusebox.ErrCircuitOpen)
				open, ok := errors.AsType[*fusebox.OpenError](err)
				require.True(t, ok)
				assert.Equal(t, r.faultProxy.addr, open.Host)
				assert.EqualValues(t, threshold, r.status().Failures)
				assert.Equal(t, before.Rejections+1, r.status().Rejections, "the SDK should not retry a rejection")
			})
		})
	}
}

// The host acts on the write, and then its reply goes missing.
func TestNoWriteHappensTwice(t *testing.T) {
	t.Parallel()
	for _, loss := range []struct {
		name    string
		reply   http.HandlerFunc
		timeout time.Duration
	}{
		{name: "dropped", reply: func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},
		{name: "502", reply: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }},
		{name: "silence", reply: func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, timeout: streamTimeout},
	} {
		t.Run(loss.name, func(t *testing.T) {
			forEach(t, retriedBy(byNobody), func(t *testing.T, op operation) {
				policy := op.policy()
				policy.AttemptTimeout = loss.timeout
				r := newFixture(t, op, fusebox.Config{Policy: policy})
				// On a reused connection net/http has retries of its own.
				r.echo("warm")
				r.host.fail(func(w http.ResponseWriter, req *http.Request, healthy http.Handler) {
					healthy.ServeHTTP(httptest.NewRecorder(), req)
					loss.reply(w, req)
				})

				_, err := r.call(r.ctx, "pay")

				require.Error(t, err)
				assert.Equal(t, 1, r.done.count("pay"))
			})
		})
	}
}

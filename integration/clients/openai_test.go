package clients

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

var openaiStream = operation{name: "openai stream", http2: true, serve: serveOpenAI, dial: dialOpenAI}

var openaiIdempotent = operation{
	name: "openai idempotent", retrier: byFusebox, serve: serveOpenAI,
	dial: func(t *testing.T, url string, transport http.RoundTripper) call {
		complete := dialOpenAI(t, url, transport)
		return func(ctx context.Context, message string) (string, error) {
			return complete(fusebox.Idempotent(ctx), message)
		}
	},
}

func openAIPolicy() fusebox.Policy {
	policy := fusebox.Policy{
		AttemptTimeout: 10 * time.Minute, // as in the SDK's own client
		MaxRetryAfter:  time.Minute,
		Resend:         &fusebox.Resend{Statuses: []int{429}},
	}
	return policy
}

func newOpenAI(url string, transport http.RoundTripper) openai.Client {
	const apiKey = "key"
	client := openai.NewClient(
		option.WithHTTPClient(&http.Client{Transport: transport}),
		option.WithMaxRetries(0),
		option.WithBaseURL(url),
		option.WithAPIKey(apiKey),
	)
	return client
}

func prompt(message string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model:    "echo",
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(message)},
	}
}

func dialOpenAI(_ *testing.T, url string, transport http.RoundTripper) call {
	return askOpenAI(newOpenAI(url, transport))
}

func askOpenAI(client openai.Client, options ...option.RequestOption) call {
	return func(ctx context.Context, message string) (string, error) {
		stream := client.Chat.Completions.NewStreaming(ctx, prompt(message), options...)
		defer func() { _ = stream.Close() }()
		var got strings.Builder
		for stream.Next() {
			got.WriteString(stream.Current().Choices[0].Delta.Content)
		}
		return got.String(), stream.Err()
	}
}

func sendToken(w http.ResponseWriter, token string) {
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = fmt.Fprintf(w, "data: {\"choices\": [{\"delta\": {\"content\": %q}}]}\n\n", token)
	_ = http.NewResponseController(w).Flush()
}

func serveOpenAI(_ *testing.T, done *effectCounter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var req struct{ Messages [1]struct{ Content string } }
		if err := json.NewDecoder(r.Body).Decode(&req); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		message := req.Messages[0].Content
		done.add(message)
		for _, letter := range message {
			sendToken(w, string(letter))
		}
		_, _ = io.WriteString(w, "data: [DONE]\n\n")
	})
}

func TestOpenAITokensArriveAsTheyAreSent(t *testing.T) {
	t.Parallel()
	r := newFixture(t, openaiStream, fusebox.Config{Policy: fusebox.Policy{AttemptTimeout: streamTimeout}})
	firstSeen := make(chan struct{})
	r.host.fail(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
		sendToken(w, "early")
		select {
		case <-firstSeen:
			sendToken(w, "late")
		case <-req.Context().Done():
		}
	})
	client := newOpenAI(r.url, r.transport)
	stream := client.Chat.Completions.NewStreaming(r.ctx, prompt("hello"))
	defer func() { _ = stream.Close() }()

	require.True(t, stream.Next(), stream.Err())
	outlast()
	close(firstSeen)

	require.True(t, stream.Next(), stream.Err())
	assert.Equal(t, "late", stream.Current().Choices[0].Delta.Content)
}

func TestOpenAIBrokenStreamCountsButIsNotRepeated(t *testing.T) {
	t.Parallel()
	r := newFixture(t, openaiIdempotent, fusebox.Config{Policy: openaiIdempotent.policy()})
	r.host.fail(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		sendToken(w, "hel")
		panic(http.ErrAbortHandler)
	})

	got, err := r.call(r.ctx, "hello")

	require.Error(t, err)
	assert.Equal(t, "hel", got)
	assert.Len(t, r.host.received(), 1)
	assert.Equal(t, fusebox.ReasonBody, r.status().LastFailure)
}

func TestOpenAIRecipeKeepsTheTimeoutOfTheSDK(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent := roundTripper(func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		})
		client, began := newOpenAI("https://api.test", fusebox.MustNew(fusebox.Config{Base: silent, Policy: openAIPolicy()})), time.Now()

		_, err := client.Chat.Completions.New(t.Context(), prompt("hello"))

		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 10*time.Minute, time.Since(began))
	})
}

// This is one reason for the recipe's WithMaxRetries(0).
func TestOpenAIWithItsOwnRetriesRepeatsARejection(t *testing.T) {
	t.Parallel()
	r := newFixture(t, openaiStream, fusebox.Config{})
	require.NoError(t, r.transport.ForceOpen(r.url, testTimeout))
	client := newOpenAI(r.url, r.transport)

	_, err := client.Chat.Completions.New(r.ctx, prompt("hello"), option.WithMaxRetries(1))

	require.ErrorIs(t, err, fusebox.ErrCircuitOpen)
	assert.EqualValues(t, 2, r.status().Rejections)
}

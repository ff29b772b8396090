package clients

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox"
)

var anthropicMessage = operation{
	name: "anthropic message", http2: true, serve: serveAnthropic,
	dial: func(_ *testing.T, url string, transport http.RoundTripper) call {
		return askAnthropic(newAnthropic(url, transport))
	},
}

func anthropicPolicy() fusebox.Policy {
	policy := fusebox.Policy{
		MaxRetryAfter: time.Minute,
		Resend:        &fusebox.Resend{Statuses: []int{429, 529}},
	}
	return policy
}

func newAnthropic(url string, transport http.RoundTripper) anthropic.Client {
	const apiKey = "key"
	client := anthropic.NewClient(
		option.WithHTTPClient(&http.Client{Transport: transport}),
		option.WithMaxRetries(0),
		option.WithBaseURL(url),
		option.WithAPIKey(apiKey),
	)
	return client
}

func askAnthropic(client anthropic.Client, options ...option.RequestOption) call {
	return func(ctx context.Context, message string) (string, error) {
		reply, err := client.Messages.New(ctx, anthropic.MessageNewParams{
			Model: "echo", MaxTokens: 100, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(message))},
		}, options...)
		if err != nil {
			return "", err
		}
		return reply.Content[0].Text, nil
	}
}

func serveAnthropic(_ *testing.T, done *effectCounter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var req struct {
			Messages [1]struct{ Content [1]struct{ Text string } }
		}
		if err := json.NewDecoder(r.Body).Decode(&req); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		message := req.Messages[0].Content[0].Text
		done.add(message)
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"type": "message", "role": "assistant", "content": [{"type": "text", "text": %q}]}`, message)
	})
}

func TestAnthropicRecipeResendsWhenOverloaded(t *testing.T) {
	t.Parallel()
	r := newFixture(t, anthropicMessage, fusebox.Config{Policy: anthropicPolicy()})
	r.host.fail(once(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(529) }))
	r.echo("hello")
	assert.Len(t, r.host.received(), 2)
}

package clients

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/fusebox/fusebox"
)

var githubRead = operation{
	name: "github read", retrier: byFusebox, serve: serveGitHub,
	dial: func(t *testing.T, url string, transport http.RoundTripper) call {
		client := newGitHub(t, url, transport, staticToken)
		return func(ctx context.Context, message string) (string, error) {
			repo, _, err := client.Repositories.Get(ctx, "owner", message)
			return repo.GetName(), err
		}
	},
}

var githubWrite = operation{
	name: "github write", serve: serveGitHub,
	dial: func(t *testing.T, url string, transport http.RoundTripper) call {
		client := newGitHub(t, url, transport, staticToken)
		return func(ctx context.Context, message string) (string, error) {
			issue, _, err := client.Issues.Create(ctx, "owner", "repo", github.CreateIssueRequest{Title: message})
			return issue.GetTitle(), err
		}
	},
}

var staticToken = oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "token"})

func newGitHub(t *testing.T, url string, transport http.RoundTripper, tokens oauth2.TokenSource) *github.Client {
	client, err := github.NewClient(
		github.WithTransport(&oauth2.Transport{Source: tokens, Base: transport}),
		github.WithDisableRateLimitCheck(),
		github.WithURLs(&url, &url),
	)
	require.NoError(t, err)
	return client
}

func serveGitHub(_ *testing.T, done *effectCounter) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /repos/owner/{name}", func(w http.ResponseWriter, r *http.Request) {
		done.add(r.PathValue("name"))
		_ = json.NewEncoder(w).Encode(map[string]string{"name": r.PathValue("name")})
	})
	mux.HandleFunc("POST /repos/owner/repo/issues", func(w http.ResponseWriter, r *http.Request) {
		var issue github.CreateIssueRequest
		if err := json.NewDecoder(r.Body).Decode(&issue); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		done.add(issue.Title)
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(issue)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer token" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func TestGitHubThrottling(t *testing.T) {
	t.Parallel()
	throttled := func(t *testing.T, op operation, header ...string) *fixture {
		t.Parallel()
		r := newFixture(t, op, fusebox.Config{Policy: op.policy()})
		r.host.fail(once(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			for pair := range slices.Chunk(header, 2) {
				w.Header().Set(pair[0], pair[1])
			}
			w.WriteHeader(http.StatusForbidden)
			_, _ = io.WriteString(w, `{"documentation_url": "#secondary-rate-limits"}`)
		}))
		return r
	}

	t.Run("a short wait is obeyed", func(t *testing.T) {
		r := throttled(t, githubRead, "Retry-After", "1")
		start := time.Now()
		r.echo("hello")
		assert.GreaterOrEqual(t, time.Since(start), time.Second)
		assert.Zero(t, r.status().Failures)
	})
	t.Run("a long wait is left to the caller", func(t *testing.T) {
		r := throttled(t, githubRead, "Retry-After", "3600")
		_, err := r.call(r.ctx, "hello")
		assert.ErrorAs(t, err, new(*github.AbuseRateLimitError))
	})
	t.Run("so is a quota that is exhausted for an hour", func(t *testing.T) {
		r := throttled(t, githubRead, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.FormatInt(time.Now().Unix()+3600, 10))
		_, err := r.call(r.ctx, "hello")
		assert.ErrorAs(t, err, new(*github.RateLimitError))
	})
	t.Run("a write is not retried", func(t *testing.T) {
		r := throttled(t, githubWrite, "Retry-After", "1")
		_, err := r.call(r.ctx, "hello")
		assert.ErrorAs(t, err, new(*github.AbuseRateLimitError))
	})
}

func newGitHubBatchConfig() fusebox.Config {
	config := fusebox.Config{
		Policy: fusebox.Policy{WaitOut: 65 * time.Minute},
		Classify: func(_ *http.Request, resp *http.Response, _ error, verdict fusebox.Verdict) fusebox.Verdict {
			if resp == nil || resp.StatusCode != http.StatusForbidden || verdict.Throttled {
				return verdict
			}
			if body, _ := io.ReadAll(resp.Body); bytes.Contains(body, []byte("secondary-rate-limits")) {
				verdict.Throttled, verdict.RetryAfter = true, time.Minute
			}
			return verdict
		},
	}
	return config
}

func TestTheGitHubRecipeWaitsForASecondaryLimit(t *testing.T) {
	const secondaryLimit = `{"documentation_url": "https://docs.github.com/rest/overview/rate-limits-for-the-rest-api#about-secondary-rate-limits"}`
	for name, tt := range map[string]struct {
		op       operation
		body     string
		expected []time.Duration
	}{
		"a read":               {githubRead, secondaryLimit, []time.Duration{0, time.Minute}},
		"a write":              {githubWrite, secondaryLimit, []time.Duration{0}},
		"a lack of permission": {githubRead, `{"message": "Resource not accessible by integration"}`, []time.Duration{0}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var sendTimes []time.Duration
				config, start := newGitHubBatchConfig(), time.Now()
				config.Base = roundTripper(func(req *http.Request) (*http.Response, error) {
					sendTimes = append(sendTimes, time.Since(start))
					statusCode := http.StatusForbidden
					if len(sendTimes) > 1 {
						statusCode = http.StatusOK
					}
					return &http.Response{StatusCode: statusCode, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(tt.body)), Request: req}, nil
				})
				_, _ = tt.op.dial(t, "https://github.test/", fusebox.MustNew(config))(t.Context(), "hello")
				assert.Equal(t, tt.expected, sendTimes)
			})
		})
	}
}

func TestOAuth2TokenHostHasItsOwnCircuit(t *testing.T) {
	t.Parallel()
	r := newFixture(t, githubRead, fusebox.Config{})
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"access_token": "token"}`)
	}))
	t.Cleanup(issuer.Close)

	ctx, transport := r.ctx, r.transport
	credentials := clientcredentials.Config{TokenURL: issuer.URL}
	ctx = context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: transport})
	tokens := credentials.TokenSource(ctx)
	client := newGitHub(t, r.url, transport, tokens)

	require.NoError(t, transport.ForceOpen(issuer.URL, time.Hour))
	_, _, err := client.Repositories.Get(ctx, "owner", "hello")
	var open *fusebox.OpenError
	require.ErrorAs(t, err, &open)
	assert.Equal(t, issuer.Listener.Addr().String(), open.Host)

	require.NoError(t, transport.Reset(issuer.URL))
	_, _, err = client.Repositories.Get(ctx, "owner", "hello")
	require.NoError(t, err)
	assert.Len(t, transport.Status(), 2)
}

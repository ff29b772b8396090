package clients

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

var (
	quotaJobs    = flag.Int("jobs", 250, "the size of a batch under a quota")
	quotaWorkers = flag.Int("workers", 20, "the workers that share it")
)

const quotaPerSecond = 50

// sdkRetries is what the SDKs of OpenAI and Anthropic do by default.
const sdkRetries = 2

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func dialOpenAIWithRetries(_ *testing.T, url string, transport http.RoundTripper) call {
	return askOpenAI(newOpenAI(url, transport), option.WithMaxRetries(sdkRetries))
}

func dialAnthropicWithRetries(_ *testing.T, url string, transport http.RoundTripper) call {
	return askAnthropic(newAnthropic(url, transport), anthropicoption.WithMaxRetries(sdkRetries))
}

func TestABatchUnderAQuota(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		op     operation
		dial   func(*testing.T, string, http.RoundTripper) call
		style  sim.Style
		refill sim.Refill
		policy fusebox.Policy
	}{
		"go-github reads, the recipe":      {githubRead, githubRead.dial, sim.GitHub, sim.FixedWindow, newGitHubBatchConfig().Policy},
		"go-github writes, no setting":     {githubWrite, githubWrite.dial, sim.GitHub, sim.FixedWindow, fusebox.Policy{}},
		"openai-go, the recipe":            {openaiStream, dialOpenAI, sim.OpenAI, sim.TokenBucket, openAIPolicy()},
		"openai-go, no setting or retries": {openaiStream, dialOpenAI, sim.OpenAI, sim.TokenBucket, fusebox.Policy{}},
		"openai-go, its own retries":       {openaiStream, dialOpenAIWithRetries, sim.OpenAI, sim.TokenBucket, fusebox.Policy{}},
		"Anthropic, the recipe":            {anthropicMessage, anthropicMessage.dial, sim.Anthropic, sim.TokenBucket, anthropicPolicy()},
		"Anthropic, its own retries":       {anthropicMessage, dialAnthropicWithRetries, sim.Anthropic, sim.TokenBucket, fusebox.Policy{}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var done effectCounter
			url, rejections := serveQuota(t, &sim.Quota{Style: tt.style, Refill: tt.refill, Limit: quotaPerSecond, Period: time.Second}, tt.op.serve(t, &done))
			transport := fusebox.MustNew(fusebox.Config{Policy: tt.policy})
			defer transport.CloseIdleConnections()

			start := time.Now()
			lost := runBatch(t.Context(), tt.dial(t, url, transport))
			t.Logf("%d jobs: %d lost, %d rejections, %.1f s", *quotaJobs, lost, rejections.Load(), time.Since(start).Seconds())

			// The first requests are sent before any response has announced the quota, and a busy machine bunches some.
			allowed := max(*quotaWorkers-quotaPerSecond, 0) + *quotaJobs/10
			assert.LessOrEqual(t, int(rejections.Load()), allowed)
			if tt.policy.Resend != nil || tt.policy.WaitOut > 0 {
				assert.Zero(t, lost)
			}
			assert.Len(t, done.counts, *quotaJobs-lost)
			for job, times := range done.counts {
				assert.Equal(t, 1, times, job)
			}
		})
	}
}

func serveQuota(t *testing.T, quota *sim.Quota, next http.Handler) (url string, rejections *atomic.Int32) {
	var mu sync.Mutex // guards quota
	rejections = new(atomic.Int32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		status := quota.Admit(time.Now(), w.Header())
		mu.Unlock()
		if status == http.StatusOK {
			time.Sleep(20 * time.Millisecond)
			next.ServeHTTP(w, r)
			return
		}
		rejections.Add(1)
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, `{"message": "rate limit", "error": {"type": "rate_limit_error"}}`)
	}))
	t.Cleanup(server.Close)
	return server.URL, rejections
}

func runBatch(ctx context.Context, do call) (lost int) {
	var taken, failed atomic.Int32
	var workers sync.WaitGroup
	for range *quotaWorkers {
		workers.Go(func() {
			for job := taken.Add(1); int(job) <= *quotaJobs; job = taken.Add(1) {
				if _, err := do(ctx, fmt.Sprint("job", job)); err != nil {
					failed.Add(1)
				}
			}
		})
	}
	workers.Wait()
	return int(failed.Load())
}

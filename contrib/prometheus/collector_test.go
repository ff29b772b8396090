package fuseprom_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	fuseprom "github.com/fusebox/fusebox/contrib/prometheus"
)

func Example() {
	collector := fuseprom.New(fuseprom.Options{})
	transport := fusebox.MustNew(fusebox.Config{OnEvent: collector.OnEvent})
	collector.Observe(transport)
	prometheus.MustRegister(collector)
	// Output:
}

// setUp returns a way to call hosts, of which those named down fail and those named slow are.
func setUp(options fuseprom.Options, config fusebox.Config) (*fuseprom.Collector, func(host string)) {
	mock := httpmock.NewMockTransport()
	mock.RegisterResponder("GET", "=~down", httpmock.NewStringResponder(503, ""))
	mock.RegisterResponder("GET", "=~slow", httpmock.NewStringResponder(200, "").Delay(time.Second))
	mock.RegisterNoResponder(httpmock.NewStringResponder(200, ""))
	collector := fuseprom.New(options)
	config.Base, config.OnEvent = mock, collector.OnEvent
	config.Policy.Breaker = &breaker.Config{FailureThreshold: 2, ResetTimeout: time.Hour}
	transport := fusebox.MustNew(config)
	collector.Observe(transport)
	collector.Observe(transport) // counts once
	return collector, func(host string) {
		if resp, err := (&http.Client{Transport: transport}).Get("https://" + host); err == nil {
			_ = resp.Body.Close()
		}
	}
}

func handler(collector prometheus.Collector) http.Handler {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func scrape(t *testing.T, collector prometheus.Collector) string {
	w := httptest.NewRecorder()
	handler(collector).ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
	require.Equal(t, 200, w.Code, w.Body)
	return w.Body.String()
}

func TestEveryFeatureShowsAndTheNamesAreConventional(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		collector, call := setUp(fuseprom.Options{}, fusebox.Config{
			Hosts: map[string]fusebox.Policy{
				"slow.test":  {Hedge: &fusebox.Hedge{After: time.Millisecond}, Limit: &fusebox.Limit{Max: 7}},
				"down2.test": {Failover: []string{"up.test"}},
				"down3.test": {Mode: fusebox.Shadow},
			},
			Fallback: func(*http.Request, error) (*http.Response, error) { return &http.Response{StatusCode: 200}, nil },
		})
		for _, host := range []string{"down.test", "down.test", "slow.test", "down2.test", "down3.test"} {
			call(host + "/secret?secret")
		}
		time.Sleep(time.Minute)
		text := scrape(t, collector)
		for _, line := range []string{
			`fusebox_attempts_total{host="down.test:443",outcome="status",route=""} 2`,
			`fusebox_attempts_total{host="up.test:443",outcome="success",route=""} 1`,
			`fusebox_responses_total{host="down.test:443",route="",status_class="5xx"} 2`,
			`fusebox_retries_total{host="down.test:443",reason="status",route=""} 1`,
			`fusebox_withheld_retries_total{host="down.test:443",reason="circuit_open",route=""} 1`,
			`fusebox_rejections_total{host="down.test:443",reason="circuit_open",route=""} 1`,
			`fusebox_rejections_total{host="down3.test:443",reason="shadow",route=""}`,
			`fusebox_transitions_total{host="down.test:443",route="",state="open"} 1`,
			`fusebox_circuits{host="down.test:443",route="",state="open"} 1`,
			`fusebox_attempt_duration_seconds_count{host="slow.test:443",route=""} 2`,
			`fusebox_calls_total{host="down.test:443",outcome="circuit_open",route=""} 1`,
			`fusebox_calls_total{host="down.test:443",outcome="status",route=""} 1`,
			`fusebox_call_duration_seconds_sum{host="slow.test:443",route=""} 1`,
			`fusebox_wait_duration_seconds_bucket{host="down.test:443",route="",le="0.05"} 1`,
			`fusebox_wait_duration_seconds_bucket{host="down.test:443",route="",le="0.25"} 2`,
			`fusebox_hedges_total{host="slow.test:443",route=""} 1`,
			`fusebox_limit{host="slow.test:443"} 7`,
			`fusebox_failovers_total{host="down2.test:443",reason="status",route=""} 1`,
			`fusebox_fallbacks_total{host="down.test:443",route=""} 1`,
		} {
			assert.Contains(t, text, line)
		}
		assert.NotContains(t, text, "secret")
		for kind := range fusebox.EventKind(50) { // each kind, and some that are none
			collector.OnEvent(fusebox.Event{Kind: kind, Host: "odd\xff\"host"})
		}
		problems, err := testutil.CollectAndLint(collector)
		require.NoError(t, err)
		assert.Empty(t, problems)
	})
}

func TestACrawlerCannotCreateUnboundedSeries(t *testing.T) {
	collector, call := setUp(fuseprom.Options{MaxHosts: 3}, fusebox.Config{})
	for i := range 1000 {
		call(fmt.Sprintf("host%d.test", i))
	}
	text, hosts := scrape(t, collector), map[string]bool{}
	for _, label := range regexp.MustCompile(`host="[^"]*"`).FindAllString(text, -1) {
		hosts[label] = true
	}
	assert.Len(t, hosts, 4)
	assert.Contains(t, text, `fusebox_attempts_total{host="other",outcome="success",route=""} 997`)
	assert.Contains(t, text, `fusebox_circuits{host="other",route="",state="closed"} 997`)
}

func TestHostsWithProblemsKeepTheirNamesAmongThousands(t *testing.T) {
	collector, call := setUp(fuseprom.Options{}, fusebox.Config{Policy: fusebox.Policy{MaxAttempts: 1}})
	for i := range 4700 {
		call(fmt.Sprintf("host%d.test", i))
	}
	for i := range 3 * 300 {
		call(fmt.Sprintf("down%d.test", i/3))
	}
	text := scrape(t, collector)
	assert.Len(t, regexp.MustCompile(`fusebox_circuits{host="down.*state="open"} 1`).FindAllString(text, -1), 300)
	assert.Len(t, regexp.MustCompile(`fusebox_rejections_total{host="down.*} 1`).FindAllString(text, -1), 300)
	assert.Contains(t, text, `fusebox_circuits{host="other",route="",state="open"} 0`)
}

func BenchmarkOnEvent(b *testing.B) {
	collector := fuseprom.New(fuseprom.Options{})
	b.ReportAllocs()
	for b.Loop() {
		collector.OnEvent(fusebox.Event{Kind: fusebox.EventAttempt, Context: b.Context(), Host: "api.test:443", Duration: time.Millisecond})
	}
}

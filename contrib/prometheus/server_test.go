package fuseprom_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func requireProgram(t *testing.T, program string) {
	if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
}

func TestAlertRules(t *testing.T) {
	requireProgram(t, "promtool")
	out, err := exec.Command("promtool", "test", "rules", "testdata/alerts_test.yml").CombinedOutput()
	assert.NoError(t, err, string(out))
}

// server is the URL of a real Prometheus.
type server string

func startPrometheus(t *testing.T, metrics http.Handler) server {
	requireProgram(t, "prometheus")
	target := httptest.NewServer(metrics)
	t.Cleanup(target.Close)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())

	dir := t.TempDir()
	config := fmt.Sprintf("scrape_configs: [{job_name: shop, scrape_interval: 1s, static_configs: [{targets: [%q], labels: {instance: one}}]}]", target.Listener.Addr())
	require.NoError(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), []byte(config), 0o600))
	process := exec.CommandContext(t.Context(), "prometheus", "--config.file="+filepath.Join(dir, "prometheus.yml"),
		"--storage.tsdb.path="+dir, "--web.listen-address="+free.Addr().String())
	require.NoError(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() })
	return server("http://" + free.Addr().String())
}

// waitForSeries returns the labels of each series of a query, once it has any.
func (s server) waitForSeries(t *testing.T, query string) (series []map[string]string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		resp, err := http.PostForm(string(s)+"/api/v1/query", url.Values{"query": {query}})
		require.NoError(t, err)
		defer resp.Body.Close()
		var answer struct {
			Error string
			Data  struct {
				Result []struct{ Metric map[string]string }
			}
		}
		require.NoError(t, json.NewDecoder(resp.Body).Decode(&answer))
		require.NotEmpty(t, answer.Data.Result, answer.Error)
		for _, r := range answer.Data.Result {
			series = append(series, r.Metric)
		}
	}, time.Minute, 20*time.Millisecond, query)
	return series
}

// assertHasLabel fails for a label that no series has, such as a misspelt one.
func assertHasLabel(t *testing.T, series []map[string]string, label, query string) {
	t.Helper()
	for _, labels := range series {
		if labels[label] != "" {
			return
		}
	}
	assert.Failf(t, "no such label", "%s in %s", label, query)
}

func TestARealPrometheus(t *testing.T) {
	prometheus := startPrometheus(t, serveMetricsOfEveryFault(t))

	t.Run("has data for every query of the dashboard", func(t *testing.T) {
		file, err := os.ReadFile("dashboard.json")
		require.NoError(t, err)
		var dashboard struct {
			Templating struct {
				List []struct{ Type, Query string }
			}
			Panels []struct {
				Targets []struct{ Expr, LegendFormat string }
			}
		}
		require.NoError(t, json.Unmarshal(file, &dashboard))
		fill, queries := strings.NewReplacer("$job", "shop", "$host", ".*", "$route", ".*", "$__rate_interval", "1m").Replace, 0
		for _, panel := range dashboard.Panels {
			for _, target := range panel.Targets {
				series := prometheus.waitForSeries(t, fill(target.Expr))
				for _, label := range regexp.MustCompile(`{{(\w+)}}`).FindAllStringSubmatch(target.LegendFormat, -1) {
					assertHasLabel(t, series, label[1], target.Expr)
				}
				queries++
			}
		}
		assert.Equal(t, strings.Count(string(file), `"expr"`), queries)
		for _, variable := range dashboard.Templating.List {
			if variable.Type == "query" {
				call := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Query)
				require.NotNil(t, call, variable.Query)
				assertHasLabel(t, prometheus.waitForSeries(t, fill(call[1])), call[2], variable.Query)
			}
		}
	})

	t.Run("has data for every alert rule", func(t *testing.T) {
		file, err := os.ReadFile("alerts.yml")
		require.NoError(t, err)
		rules := regexp.MustCompile(`(?s)expr: \|?(.*?)\n +for:`).FindAllStringSubmatch(string(file), -1)
		require.Len(t, rules, strings.Count(string(file), "alert:"))
		for _, rule := range rules {
			assertHasLabel(t, prometheus.waitForSeries(t, rule[1]), "host", rule[1])
		}
	})

	t.Run("stores the series of a host without routes as the first release did", func(t *testing.T) {
		for name, more := range map[string][]string{
			"fusebox_attempts_total": {"outcome", "status"}, "fusebox_circuits": {"state", "open"}, "fusebox_rejections_total": {"reason", "circuit_open"},
			"fusebox_attempt_duration_seconds_count": nil, "fusebox_retry_budget": nil,
		} {
			expected, selector := map[string]string{"__name__": name, "job": "shop", "instance": "one", "host": "down.test:443"}, ""
			if more != nil {
				expected[more[0]], selector = more[1], fmt.Sprintf("%s=%q", more[0], more[1])
			}
			assert.Equal(t, []map[string]string{expected}, prometheus.waitForSeries(t, name+`{host="down.test:443",`+selector+`}`))
		}
	})
}

func TestTheDashboardAndTheAlertsCountTheSameFailures(t *testing.T) {
	var outcomes []string
	for _, name := range []string{"alerts.yml", "dashboard.json"} {
		file, err := os.ReadFile(name)
		require.NoError(t, err)
		outcomes = append(outcomes, regexp.MustCompile(`status\|[a-z|]+`).FindString(string(file)))
	}
	assert.Contains(t, outcomes[0], "timeout")
	assert.Equal(t, outcomes[0], outcomes[1])
}

package fuseotel_test

import (
	"fmt"
	"log"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	fuseotel "github.com/fusebox/fusebox/contrib/otel"
)

func Example() {
	reporter, err := fuseotel.New(fuseotel.Options{})
	if err != nil {
		log.Fatal(err)
	}
	transport := fusebox.MustNew(fusebox.Config{
		Wrap: func(base http.RoundTripper) http.RoundTripper {
			return otelhttp.NewTransport(fuseotel.CountResends(base))
		},
		OnEvent: reporter.OnEvent,
	})
	reporter.Observe(transport)
	// Output:
}

func newReporter(t testing.TB, maxHosts int) (*fuseotel.Reporter, sdkmetric.Reader) {
	reader := sdkmetric.NewManualReader()
	reporter, err := fuseotel.New(fuseotel.Options{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), MaxHosts: maxHosts})
	require.NoError(t, err)
	return reporter, reader
}

// collect returns every series, as "name attributes".
func collect(t *testing.T, reader sdkmetric.Reader) map[string]int64 {
	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &data))
	all := map[string]int64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		var points []metricdata.DataPoint[int64]
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			points = data.DataPoints
		case metricdata.Gauge[int64]:
			points = data.DataPoints
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				points = append(points, metricdata.DataPoint[int64]{Attributes: p.Attributes, Value: int64(p.Value)})
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				points = append(points, metricdata.DataPoint[int64]{Attributes: p.Attributes, Value: int64(p.Count)})
			}
		}
		for _, p := range points {
			all[m.Name+" "+p.Attributes.Encoded(attribute.DefaultEncoder())] = p.Value
		}
	}
	return all
}

func TestMetricsCoverEveryFeatureAndAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := httpmock.NewMockTransport()
		mock.RegisterResponder("GET", "=~down", httpmock.NewStringResponder(503, ""))
		mock.RegisterNoResponder(httpmock.NewStringResponder(200, "").Delay(time.Second))
		reporter, reader := newReporter(t, 2)
		transport := fusebox.MustNew(fusebox.Config{
			Base: mock, OnEvent: reporter.OnEvent,
			Hosts: map[string]fusebox.Policy{"down.test": {
				Breaker: &breaker.Config{FailureThreshold: 1, ResetTimeout: time.Hour}, Failover: []string{"up.test"},
				Hedge: &fusebox.Hedge{After: time.Millisecond}, Limit: &fusebox.Limit{Max: 7},
			}},
			Fallback: func(*http.Request, error) (*http.Response, error) { return &http.Response{StatusCode: 200}, nil },
		})
		reporter.Observe(transport)
		call := func(host string) {
			resp, err := (&http.Client{Transport: transport}).Get("https://" + host)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
		}
		call("down.test")
		require.NoError(t, transport.ForceOpen("up.test", time.Hour))
		call("down.test")
		for i := range 100 {
			call(fmt.Sprint("host", i))
		}

		const down, up = "server.address=down.test,server.port=443", "server.address=up.test,server.port=443"
		got := collect(t, reader)
		assert.Subset(t, got, map[string]int64{
			"fusebox.attempts fusebox.outcome=status," + down:               1,
			"fusebox.responses fusebox.status_class=5xx," + down:            1,
			"fusebox.attempt.duration " + down:                              1,
			"fusebox.call.duration " + down:                                 2,
			"fusebox.wait.duration " + down:                                 2,
			"fusebox.calls fusebox.outcome=circuit_open," + down:            1,
			"fusebox.transitions fusebox.state=open," + down:                1,
			"fusebox.circuit.count fusebox.state=open," + down:              1,
			"fusebox.rejections fusebox.reason=circuit_open," + down:        1,
			"fusebox.failovers fusebox.reason=status," + down:               1,
			"fusebox.fallbacks " + down:                                     1,
			"fusebox.quota_pace " + down:                                    0,
			"fusebox.limit " + down:                                         7,
			"fusebox.hedges " + up:                                          1,
			"fusebox.attempts fusebox.outcome=success,server.address=other": 100,
		})
		assert.Less(t, len(got), 80)
	})
}

func TestRoutesAreAttributesAndHostsWithProblemsKeepTheirNames(t *testing.T) {
	mock := httpmock.NewMockTransport()
	mock.RegisterResponder("GET", "=~/reports/", httpmock.NewStringResponder(503, ""))
	mock.RegisterNoResponder(httpmock.NewStringResponder(200, ""))
	reporter, reader := newReporter(t, 1)
	transport := fusebox.MustNew(fusebox.Config{Base: mock, OnEvent: reporter.OnEvent, Policy: fusebox.Policy{
		MaxAttempts: 1, Breaker: &breaker.Config{FailureThreshold: 1, ResetTimeout: time.Hour}, Routes: map[string]fusebox.Policy{"/reports/{id}": {}},
	}})
	reporter.Observe(transport)
	for _, url := range []string{"first.test/reports/secret", "well.test/", "late.test/reports/secret", "late.test/reports/secret"} {
		if resp, err := (&http.Client{Transport: transport}).Get("https://" + url); err == nil {
			require.NoError(t, resp.Body.Close())
		}
	}
	const route, port = "fusebox.route=/reports/{id},", ".test,server.port=443"
	got := collect(t, reader)
	assert.Subset(t, got, map[string]int64{
		"fusebox.attempt.duration " + route + "server.address=first" + port:                      1,
		"fusebox.circuit.count " + route + "fusebox.state=open,server.address=late" + port:       1,
		"fusebox.rejections fusebox.reason=circuit_open," + route + "server.address=late" + port: 1,
	})
	assert.NotRegexp(t, "secret|well", fmt.Sprint(got))
}

func TestTheDefaultsStayWithinTheSDKsCardinalityLimit(t *testing.T) {
	reporter, reader := newReporter(t, 0)
	routes := map[string]fusebox.Policy{}
	for i := range 30 {
		routes[fmt.Sprint("/", i)] = fusebox.Policy{}
	}
	mock := httpmock.NewMockTransport()
	mock.RegisterNoResponder(httpmock.NewStringResponder(503, ""))
	transport := fusebox.MustNew(fusebox.Config{Base: mock, OnEvent: reporter.OnEvent, Policy: fusebox.Policy{
		MaxAttempts: 1, Breaker: &breaker.Config{FailureThreshold: 1, ResetTimeout: time.Hour}, Routes: routes,
	}})
	reporter.Observe(transport)
	const hostCount, callsPerHost = 700, 25
	for i := range hostCount * callsPerHost {
		if resp, err := (&http.Client{Transport: transport}).Get(fmt.Sprintf("https://host%d.test/%d", i/callsPerHost, i%callsPerHost)); err == nil {
			require.NoError(t, resp.Body.Close())
		}
	}
	var attemptCount int64
	for series, value := range collect(t, reader) {
		require.NotContains(t, series, "otel.metric.overflow")
		if strings.HasPrefix(series, "fusebox.attempts ") {
			attemptCount += value
		}
	}
	assert.EqualValues(t, hostCount*callsPerHost, attemptCount)
}

func TestEachAttemptHasASpanAndTheCallersGetsTheEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recorder := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
		mock := httpmock.NewMockTransport()
		mock.RegisterResponder("GET", "/old", httpmock.NewStringResponder(302, "").HeaderSet(http.Header{"Location": {"/secret"}}))
		mock.RegisterResponder("GET", "/secret", httpmock.NewStringResponder(503, "").Then(httpmock.NewStringResponder(200, "")))
		reporter, _ := newReporter(t, 0)
		client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{
			Base: otelhttp.NewTransport(fuseotel.CountResends(mock), otelhttp.WithTracerProvider(provider)), OnEvent: reporter.OnEvent,
		})}

		ctx, caller := provider.Tracer("test").Start(t.Context(), "caller")
		req, err := http.NewRequestWithContext(ctx, "GET", "https://api.test/old", nil)
		require.NoError(t, err)
		resp, err := client.Do(req)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		caller.End()

		spans := recorder.Ended()
		require.Len(t, spans, 4)
		for i, span := range spans[:3] {
			assert.Equal(t, caller.SpanContext(), span.Parent())
			attrs := attribute.NewSet(span.Attributes()...)
			count, present := attrs.Value("http.request.resend_count")
			assert.Equal(t, i > 0, present)
			assert.EqualValues(t, i, count.AsInt64())
		}
		var names []string
		for _, event := range spans[3].Events() {
			names = append(names, event.Name)
			assert.Contains(t, event.Attributes, attribute.String("server.address", "api.test"))
			assert.NotContains(t, fmt.Sprint(event.Attributes), "secret")
		}
		assert.Equal(t, []string{"fusebox.attempt", "fusebox.retry", "fusebox.attempt", "fusebox.call_end"}, names)
	})
}

func BenchmarkOnEvent(b *testing.B) {
	reporter, _ := newReporter(b, 0)
	b.ReportAllocs()
	for b.Loop() {
		reporter.OnEvent(fusebox.Event{Kind: fusebox.EventAttempt, Context: b.Context(), Host: "api.test:443", Duration: time.Millisecond})
	}
}

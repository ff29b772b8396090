// Package fuseotel reports what a fusebox transport does to OpenTelemetry: as
// metrics, and as events on the caller's span.
package fuseotel

import (
	"context"
	"net"
	"strconv"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.37.0"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/contrib/internal/metrics"
)

// Options configures a [Reporter].
type Options struct {
	// MeterProvider makes the instruments. Nil means the global one.
	MeterProvider metric.MeterProvider
	// MaxHosts bounds the values of server.address in metrics. So many hosts are
	// named permanently, and five times as many more while they have problems. The
	// rest share the value "other". Zero means 100, and less names none. Up to 100, no
	// instrument exceeds the SDK's default limit of 2,000 series; above, raise that too.
	MaxHosts int
}

// Reporter gets its counters and span events from [Reporter.OnEvent], and its
// gauges from the transports that it observes. In metrics, partitions are summed.
type Reporter struct {
	recorder   *metrics.Recorder
	histograms []histogram
	sets       sync.Map // the histogram's attributes, by circuit: building them costs more than recording
}

type histogram struct {
	metrics.Histogram
	instrument metric.Float64Histogram
}

// seriesPerHost leaves some of the SDK's 2,000 series for the host "other".
const seriesPerHost = 19

// durationBounds are those that the conventions give http.client.request.duration.
var durationBounds = []float64{0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10}

// New makes the instruments.
func New(options Options) (*Reporter, error) {
	if options.MeterProvider == nil {
		options.MeterProvider = otel.GetMeterProvider()
	}
	meter := options.MeterProvider.Meter("github.com/fusebox/fusebox/contrib/otel", metric.WithSchemaURL(semconv.SchemaURL))
	r := &Reporter{recorder: metrics.NewRecorder(options.MaxHosts)}
	r.recorder.MaxSeries = seriesPerHost * max(options.MaxHosts, 100)
	for _, h := range metrics.Histograms() {
		instrument, err := meter.Float64Histogram("fusebox."+h.Subject+".duration", metric.WithUnit("s"),
			metric.WithDescription(h.Help), metric.WithExplicitBucketBoundaries(durationBounds...))
		if err != nil {
			return nil, err
		}
		r.histograms = append(r.histograms, histogram{h, instrument})
	}
	if err := r.register(meter); err != nil {
		return nil, err
	}
	return r, nil
}

// register has meter read the recorder's points at each collection.
func (r *Reporter) register(meter metric.Meter) (err error) {
	families := metrics.Families()
	instruments := make([]metric.Observable, len(families))
	for i, f := range families {
		if instruments[i], err = newInstrument(meter, f); err != nil {
			return err
		}
	}
	_, err = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, p := range r.recorder.Points() {
			attrs := circuit{p.Host, p.Route}.attributes()
			if label := families[p.Family].Label; label != "" {
				attrs = append(attrs, attribute.String("fusebox."+label, p.Value))
			}
			switch instrument := instruments[p.Family].(type) {
			case metric.Int64Observable:
				o.ObserveInt64(instrument, int64(p.N), metric.WithAttributes(attrs...))
			case metric.Float64Observable:
				o.ObserveFloat64(instrument, p.N, metric.WithAttributes(attrs...))
			}
		}
		return nil
	}, instruments...)
	return err
}

func newInstrument(meter metric.Meter, f metrics.Family) (metric.Observable, error) {
	unit, help := metric.WithUnit(f.Unit), metric.WithDescription(f.Help)
	switch {
	case f.Name == metrics.Circuits:
		return meter.Int64ObservableUpDownCounter("fusebox.circuit.count", unit, help)
	case f.Fractional:
		return meter.Float64ObservableGauge("fusebox."+f.Name, unit, help)
	case f.Counts:
		return meter.Int64ObservableCounter("fusebox."+f.Name, unit, help)
	}
	return meter.Int64ObservableGauge("fusebox."+f.Name, unit, help)
}

// Observe adds the circuits of transport to the gauges.
func (r *Reporter) Observe(transport *fusebox.Transport) { r.recorder.Observe(transport) }

// OnEvent is the listener for [fusebox.Config.OnEvent].
func (r *Reporter) OnEvent(e fusebox.Event) {
	r.recorder.Record(&e)
	for i := range r.histograms {
		if h := &r.histograms[i]; h.Kind == e.Kind {
			host, route := r.recorder.PermanentLabels(&e)
			h.instrument.Record(e.Context, h.Value(e).Seconds(), r.durationOptions(circuit{host, route})...)
		}
	}
	addToSpan(&e)
}

func (r *Reporter) durationOptions(c circuit) []metric.RecordOption {
	options, ok := r.sets.Load(c)
	if !ok {
		options, _ = r.sets.LoadOrStore(c, []metric.RecordOption{metric.WithAttributes(c.attributes()...)})
	}
	return options.([]metric.RecordOption)
}

type circuit struct{ host, route string }

func (c circuit) attributes() []attribute.KeyValue {
	if c.route == "" {
		return serverAttributes(c.host)
	}
	return append(serverAttributes(c.host), attribute.String("fusebox.route", c.route))
}

func serverAttributes(host string) []attribute.KeyValue {
	name, port, err := net.SplitHostPort(host)
	if err != nil {
		return []attribute.KeyValue{semconv.ServerAddress(host)}
	}
	number, _ := strconv.Atoi(port)
	return []attribute.KeyValue{semconv.ServerAddress(name), semconv.ServerPort(number)}
}

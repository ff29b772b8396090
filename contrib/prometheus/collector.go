// Package fuseprom exports what a fusebox transport does as Prometheus metrics.
// The files alerts.yml and dashboard.json hold alert rules and a Grafana
// dashboard to go with them.
package fuseprom

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/contrib/internal/metrics"
)

// Options configures a [Collector].
type Options struct {
	// MaxHosts bounds the values of the host label. So many hosts are named
	// permanently, and five times as many more while they have problems. The rest share
	// the value "other". Zero means 100, and less names none.
	MaxHosts int
}

// Collector is a [prometheus.Collector]. Its counters come from
// [Collector.OnEvent], and its gauges from the transports that it observes.
// Partitions are summed, and are no label.
type Collector struct {
	recorder   *metrics.Recorder
	families   []family
	histograms []histogram
}

type histogram struct {
	metrics.Histogram
	vector *prometheus.HistogramVec
}

type family struct {
	metrics.Family
	desc      *prometheus.Desc
	valueType prometheus.ValueType
}

// labels returns those of host, route and last that the family has.
func (f *family) labels(host, route, last string) []string {
	labels := []string{host}
	if f.ByRoute {
		labels = append(labels, route)
	}
	if f.Label != "" {
		labels = append(labels, last)
	}
	return labels
}

// New returns a Collector that is not registered yet.
func New(options Options) *Collector {
	c := &Collector{recorder: metrics.NewRecorder(options.MaxHosts)}
	for _, h := range metrics.Histograms() {
		opts := prometheus.HistogramOpts{Name: "fusebox_" + h.Subject + "_duration_seconds", Help: h.Help}
		c.histograms = append(c.histograms, histogram{h, prometheus.NewHistogramVec(opts, []string{"host", "route"})})
	}
	for _, m := range metrics.Families() {
		f, name := family{Family: m, valueType: prometheus.GaugeValue}, "fusebox_"+m.Name
		if m.Counts {
			f.valueType, name = prometheus.CounterValue, name+"_total"
		} else if m.Unit == "s" {
			name += "_seconds"
		}
		f.desc = prometheus.NewDesc(name, m.Help, f.labels("host", "route", m.Label), nil)
		c.families = append(c.families, f)
	}
	return c
}

// OnEvent is the listener for [fusebox.Config.OnEvent].
func (c *Collector) OnEvent(e fusebox.Event) {
	c.recorder.Record(&e)
	for i := range c.histograms {
		if h := &c.histograms[i]; h.Kind == e.Kind {
			h.vector.WithLabelValues(c.recorder.PermanentLabels(&e)).Observe(h.Value(e).Seconds())
		}
	}
}

// Observe adds the circuits of transport to the gauges.
func (c *Collector) Observe(transport *fusebox.Transport) { c.recorder.Observe(transport) }

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, h := range c.histograms {
		h.vector.Describe(out)
	}
	for _, f := range c.families {
		out <- f.desc
	}
}

// Collect implements [prometheus.Collector]. Calls go on while it runs.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	for _, h := range c.histograms {
		h.vector.Collect(out)
	}
	for _, p := range c.recorder.Points() {
		f := &c.families[p.Family]
		out <- prometheus.MustNewConstMetric(f.desc, f.valueType, p.N, f.labels(p.Host, p.Route, p.Value)...)
	}
}

package metrics

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

const (
	maxRoutes = 100
	// problemHostsPerHost is how many hosts with problems are named for each that is named permanently.
	problemHostsPerHost = 5
	// minRetention is how long a host keeps its name after its last problem, if another
	// needs it. It outlasts the windows of the alert rules.
	minRetention = 15 * time.Minute
)

// Recorder counts events by series. It keeps the counts itself, since a host that
// was named for a problem may be evicted, and an OpenTelemetry counter never drops a series.
type Recorder struct {
	// MaxSeries, if positive, bounds the series of each family, apart from some whose host is [Other].
	MaxSeries int

	seriesCounts    []atomic.Int64 // by family
	histogramSeries names
	hosts           Hosts
	routes          names
	counters        map[fusebox.EventKind]counter
	countersByHost  sync.Map // from a host label to its *hostCounters

	mu             sync.Mutex      // guards the rest
	problemHosts   []*hostCounters // of the hosts that are named for a problem
	nextEvictionAt time.Time       // none of them is evicted before this
}

type counter struct {
	family   int
	hasLabel bool
}

// hostCounters holds the counters of one host label.
type hostCounters struct {
	host          string
	counts        sync.Map     // from a Series to its *atomic.Int64
	lastProblemAt atomic.Int64 // Unix time in seconds
}

// Series is one of a host's.
type Series struct {
	// Family is an index into [Families].
	Family int
	// Route is empty for a call that matched none.
	Route string
	// Value is that of the family's Label.
	Value string
}

// Point is the present value of a series.
type Point struct {
	Host string
	Series
	N float64
}

// NewRecorder names maxHosts hosts permanently, and further ones while they have problems.
func NewRecorder(maxHosts int) *Recorder {
	r := &Recorder{hosts: Hosts{Max: maxHosts}, counters: map[fusebox.EventKind]counter{}, seriesCounts: make([]atomic.Int64, len(Families()))}
	for i, c := range Counters() {
		r.counters[c.Kind] = counter{firstCounter + i, c.Label != ""}
	}
	return r
}

// Observe adds the circuits of transport to the gauges.
func (r *Recorder) Observe(transport *fusebox.Transport) { r.hosts.Observe(transport) }

// Record counts e, unless its kind is unknown.
func (r *Recorder) Record(e *fusebox.Event) {
	c, known := r.counters[e.Kind]
	if !known {
		return
	}
	t := r.findCounters(e.Host)
	if isProblem(e) {
		now := time.Now()
		if t.host == Other {
			t = r.addProblemHost(e.Host, now)
		}
		t.lastProblemAt.Store(now.Unix())
	}
	series := Series{Family: c.family, Route: r.routeLabel(e.Route)}
	if c.hasLabel {
		series.Value = LabelValue(e)
	}
	r.count(t, series)
	if e.Kind == fusebox.EventAttempt && e.StatusCode != 0 {
		r.count(t, Series{responsesFamily, series.Route, statusClass(e.StatusCode)})
	}
}

// isProblem selects the events that affect callers. A failed attempt is
// not among them: with many hosts, the odd failure would use up all the names.
func isProblem(e *fusebox.Event) bool {
	switch e.Kind {
	case fusebox.EventTransition:
		return e.To != breaker.Closed
	case fusebox.EventRetryWithheld:
		return e.Reason == fusebox.ReasonBudget
	case fusebox.EventHold:
		return e.Reason == fusebox.ReasonQuota
	case fusebox.EventRejection, fusebox.EventPartOpened, fusebox.EventThrottled, fusebox.EventOverloadStart:
		return true
	}
	return false
}

// PermanentLabels returns labels for e that are never evicted, as a histogram needs.
func (r *Recorder) PermanentLabels(e *fusebox.Event) (host, route string) {
	host, route = r.hosts.Label(e.Host), r.routeLabel(e.Route)
	if route != "" && r.MaxSeries > 0 && r.histogramSeries.label(host+" "+route, r.MaxSeries-r.hosts.limit()) == Other {
		return Other, Other
	}
	return host, route
}

func (r *Recorder) routeLabel(route string) string {
	if route == "" {
		return ""
	}
	return r.routes.label(route, maxRoutes)
}

func (r *Recorder) findCounters(host string) *hostCounters {
	t, ok := r.countersByHost.Load(Text(host))
	if !ok {
		label := r.hosts.Label(host)
		if t, ok = r.countersByHost.Load(label); !ok {
			t, _ = r.countersByHost.LoadOrStore(label, &hostCounters{host: label})
		}
	}
	return t.(*hostCounters)
}

// addProblemHost gives a host counters of its own, if the bound allows that by now.
func (r *Recorder) addProblemHost(host string, now time.Time) *hostCounters {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.findCounters(host)
	if t.host != Other || Text(host) == Other || !r.evictIfFull(now) {
		return t
	}
	t = &hostCounters{host: Text(host)}
	t.lastProblemAt.Store(time.Now().Unix())
	r.problemHosts = append(r.problemHosts, t)
	r.countersByHost.Store(t.host, t)
	return t
}

// evictIfFull evicts the host whose last problem is oldest, and reports whether another can be added.
func (r *Recorder) evictIfFull(now time.Time) bool {
	if len(r.problemHosts) < problemHostsPerHost*r.hosts.limit() {
		return true
	}
	if len(r.problemHosts) == 0 || now.Before(r.nextEvictionAt) {
		return false
	}
	oldest := slices.MinFunc(r.problemHosts, func(a, b *hostCounters) int { return cmp.Compare(a.lastProblemAt.Load(), b.lastProblemAt.Load()) })
	if r.nextEvictionAt = time.Unix(oldest.lastProblemAt.Load(), 0).Add(minRetention); now.Before(r.nextEvictionAt) {
		return false
	}
	r.problemHosts = slices.DeleteFunc(r.problemHosts, func(t *hostCounters) bool { return t == oldest })
	r.countersByHost.Delete(oldest.host)
	for series := range oldest.counts.Range {
		r.seriesCounts[series.(Series).Family].Add(-1)
	}
	return true
}

func (r *Recorder) count(t *hostCounters, s Series) {
	n, ok := t.counts.Load(s)
	if !ok && r.MaxSeries > 0 && r.seriesCounts[s.Family].Load() >= int64(r.MaxSeries) {
		other, _ := r.countersByHost.LoadOrStore(Other, &hostCounters{host: Other})
		if t = other.(*hostCounters); s.Route != "" {
			s.Route = Other
		}
	}
	if !ok {
		if n, ok = t.counts.LoadOrStore(s, new(atomic.Int64)); !ok {
			r.seriesCounts[s.Family].Add(1)
		}
	}
	n.(*atomic.Int64).Add(1)
}

// Points returns every series, each once. Calls go on while it runs.
func (r *Recorder) Points() []Point {
	return append(r.readCounters(), r.readGauges()...)
}

func (r *Recorder) readCounters() (points []Point) {
	for host, t := range r.countersByHost.Range {
		for series, n := range t.(*hostCounters).counts.Range {
			points = append(points, Point{host.(string), series.(Series), float64(n.(*atomic.Int64).Load())})
		}
	}
	return points
}

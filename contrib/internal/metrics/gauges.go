package metrics

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

func (r *Recorder) readGauges() (points []Point) {
	sums := r.hosts.sums(func(s *fusebox.HostStatus) (host, route string) {
		t := r.findCounters(s.Host)
		if t.host == Other && (s.State != breaker.Closed || len(s.Parts) > 0) {
			// It may have opened before there was a listener. It may be unused, so it evicts no other.
			t = r.addProblemHost(s.Host, time.Time{})
		}
		return t.host, r.routeLabel(s.Route)
	})
	var states []Point
	gauges, endpointCount := Gauges(), 0
	for _, host := range slices.Sorted(maps.Keys(sums)) { // so that the same endpoints have series each time
		sum := sums[host]
		for route, counts := range sum.routes {
			for state, n := range counts {
				states = append(states, Point{host, Series{circuitsFamily, route, breaker.State(state).String()}, float64(n)})
			}
		}
		points = append(points, Point{host, Series{Family: paceFamily}, sum.pace}, Point{host, Series{Family: overloadRateFamily}, sum.overloadRate})
		endpointCount += len(sum.endpoints)
		if r.MaxSeries <= 0 || endpointCount <= r.MaxSeries {
			points = appendEndpoints(points, host, sum.endpoints)
		}
		for i, g := range gauges {
			points = append(points, Point{host, Series{Family: firstCounter + len(r.counters) + i}, float64(g.Value(sum))})
		}
	}
	return append(points, r.boundStates(states)...)
}

// boundStates fits the points of the gauge by state into MaxSeries. It drops the zeros, and then
// adds the excess to [Other], closed circuits first, so that an open one keeps its labels.
func (r *Recorder) boundStates(points []Point) []Point {
	if r.MaxSeries <= 0 || len(points) <= r.MaxSeries {
		return points
	}
	ranks := map[string]int{breaker.Closed.String(): 1}
	points = slices.DeleteFunc(points, func(p Point) bool { return p.N == 0 })
	slices.SortFunc(points, func(a, b Point) int {
		return cmp.Or(ranks[a.Value]-ranks[b.Value], cmp.Compare(a.Host, b.Host), cmp.Compare(a.Route, b.Route), cmp.Compare(a.Value, b.Value))
	})
	kept, excessByState := points[:0], map[string]float64{}
	for _, p := range points {
		if len(kept) < r.MaxSeries && (p.Host != Other || p.Route != Other) {
			kept = append(kept, p)
		} else {
			excessByState[p.Value] += p.N
		}
	}
	for state, n := range excessByState {
		kept = append(kept, Point{Other, Series{circuitsFamily, Other, state}, n})
	}
	return kept
}

// appendEndpoints numbers the connections to one address, since each is an endpoint.
func appendEndpoints(points []Point, host string, endpoints []fusebox.EndpointStatus) []Point {
	countByAddress := map[string]int{}
	for _, e := range endpoints {
		label := Text(e.Address)
		countByAddress[label]++
		if count := countByAddress[label]; count > 1 {
			label += "#" + strconv.Itoa(count)
		}
		points = append(points,
			Point{host, Series{Family: endpointLoadFamily, Value: label}, float64(e.InFlight)},
			Point{host, Series{Family: endpointLatencyFamily, Value: label}, e.Latency.Seconds()},
			Point{host, Series{Family: endpointFailureFamily, Value: label}, e.FailureRate})
	}
	return points
}

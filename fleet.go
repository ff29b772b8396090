package fusebox

import (
	"net/url"
	"time"

	"github.com/fusebox/fusebox/breaker"
)

// Watch adds a listener for the transitions of hosts and their partitions, until
// stop is called. It is for tools that attach to a running transport, and costs a
// call nothing. What [Config.OnEvent] says about listeners holds for it too.
//
// It leaves out routes, so that a listener that knows nothing of them cannot take
// the outage of a route for that of its host.
func (t *Transport) Watch(listener func(Event)) (stop func()) { return t.watch(listener, false) }

// WatchRoutes is [Transport.Watch] for the circuits of [Policy.Routes].
func (t *Transport) WatchRoutes(listener func(Event)) (stop func()) { return t.watch(listener, true) }

func (t *Transport) watch(listener func(Event), routes bool) (stop func()) {
	return t.hosts.Watchers.Add(adaptListener(func(e Event) {
		if (e.Route != "") == routes {
			listener(e)
		}
	}))
}

// PeerReport is a report from other replicas of a program about a host.
type PeerReport struct {
	// Host, Partition and Route name the circuit, as in an [Event].
	Host, Partition, Route string
	// Down is set if they found it dead, and unset if they found it back.
	Down bool
	// Age is how long ago they found it dead.
	Age time.Duration
	// ProbePause is how long to leave the probing to them. It expires, so no circuit stays
	// open when the reports stop. Zero lets this replica probe.
	ProbePause time.Duration
}

// ApplyPeerReport passes a report to a circuit, and returns the circuit's resulting state.
// With [Transport.Watch], it is all that a fleet needs; see contrib/redis. An operator's
// override takes precedence over a report, and so do the circuit's own successes.
func (t *Transport) ApplyPeerReport(report PeerReport) breaker.Snapshot {
	circuit := t.hosts.Find(&url.URL{Host: report.Host}, report.Partition, report.Route).Breaker
	if report.Down {
		circuit.ReportDown(report.Age, report.ProbePause)
	} else {
		circuit.ReportUp()
	}
	s := circuit.Snapshot()
	return breaker.Snapshot{
		State: breaker.State(s.State), Since: s.Since, NextProbe: s.NextProbe, ForcedUntil: s.ForcedUntil,
		LastRejection: s.LastRejection, LastSuccess: s.LastSuccess, Successes: s.Successes, Failures: s.Failures, Held: s.Held,
	}
}

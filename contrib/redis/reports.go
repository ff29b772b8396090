package fuseredis

import (
	"sync"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

// maxPendingReports bounds the circuits that wait to be reported. Others go unreported
// until their next probe.
const maxPendingReports = 256

// report is the latest that a circuit has found out by itself.
type report struct {
	state breaker.State
	at    time.Time
}

// reportQueue collects transitions on the callers' goroutines, and never blocks them.
type reportQueue struct {
	wake chan struct{}

	mu      sync.Mutex // guards reports
	reports map[circuit]report
}

func (n *reportQueue) add(e fusebox.Event) {
	switch e.Cause {
	case breaker.CausePeerReport, breaker.CauseForced, breaker.CauseReset, breaker.CauseExpired:
		return // these say nothing of how calls went
	}
	c := circuit{e.Host, e.Partition, e.Route}
	n.mu.Lock()
	defer n.mu.Unlock()
	old, known := n.reports[c]
	if known && old.state == breaker.Open && e.To == breaker.HalfOpen {
		return // the failure matters more than that the next probe is out
	}
	if known || len(n.reports) < maxPendingReports {
		n.reports[c] = report{e.To, time.Now()}
	}
	if e.To != breaker.HalfOpen {
		n.signal()
	}
}

func (n *reportQueue) take() map[circuit]report {
	n.mu.Lock()
	defer n.mu.Unlock()
	reports := n.reports
	n.reports = map[circuit]report{}
	return reports
}

func (n *reportQueue) signal() {
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

package statuspage

import (
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

const maxRecent = 50

// transition is that of a circuit, or of a part of its host.
type transition struct {
	Time time.Time `json:"time"`
	name
	Part  fusebox.Part  `json:"part,omitempty"`
	From  breaker.State `json:"from"`
	To    breaker.State `json:"to"`
	Cause breaker.Cause `json:"cause"`
}

var causeTexts = map[breaker.Cause]string{
	breaker.CauseFailures:    "after failures in a row",
	breaker.CauseFailureRate: "as too many calls failed",
	breaker.CauseProbe:       "as calls work again",
	breaker.CauseForced:      "by an operator's force",
	breaker.CauseReset:       "by an operator's reset",
	breaker.CauseExpired:     "as a force expired",
	breaker.CausePeerReport:  "as other replicas reported",
}

// Verb is "opened" or "closed".
func (t transition) Verb() string {
	if t.To == breaker.Closed {
		return "closed"
	}
	return "opened"
}

// Explanation says which part it was, or what caused it.
func (t transition) Explanation() string {
	if t.Part != "" {
		return "for " + describePart(t.Part)
	}
	return causeTexts[t.Cause]
}

// recent is the latest transitions, newest first.
type recent struct {
	mu  sync.Mutex // guards all
	all []transition
}

func (r *recent) add(e *fusebox.Event) {
	t := transition{name: nameFromEvent(e)}
	switch {
	case e.Kind == fusebox.EventPartOpened:
		t.Part, t.From, t.To, t.Cause = e.Part, breaker.Closed, breaker.Open, breaker.CauseFailures
	case e.Kind == fusebox.EventPartClosed:
		t.Part, t.From, t.To, t.Cause = e.Part, breaker.Open, breaker.Closed, breaker.CauseProbe
	case e.Kind != fusebox.EventTransition:
		return
	case e.Cause == breaker.CauseProbe && e.To != breaker.Closed:
		return // one outage's probes would push out all else
	default:
		t.From, t.To, t.Cause = e.From, e.To, e.Cause
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	t.Time = time.Now()
	r.all = slices.Insert(r.all[:min(len(r.all), maxRecent-1)], 0, t)
}

func (r *recent) list() []transition {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]transition{}, r.all...)
}

package statuspage

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

// maxRows keeps the page fast to render. The filter and the JSON reach the rest.
const maxRows = 500

// view is what both the page and the JSON show.
type view struct {
	reply
	Open            int          `json:"open"` // or half-open; before the filter
	Closed          int          `json:"closed"`
	Circuits        []*circuit   `json:"circuits"`
	Transitions     []transition `json:"transitions"`
	PartTransitions []transition `json:"part_transitions,omitempty"`

	Changes         []transition            `json:"-"` // both of those, in order
	Time            time.Time               `json:"-"`
	ConditionCounts [conditionKindCount]int `json:"-"` // before the filter
	Filter          string                  `json:"-"`
	Controls        bool                    `json:"-"`
}

func (h *handler) newView(query string) view {
	status, f := h.transport.Status(), newFilter(query)
	v := view{Time: time.Now(), Filter: query, Controls: h.Controls, Circuits: make([]*circuit, 0, len(status))}
	for i := range status {
		s := &status[i]
		timeline := h.histories.lookUp(name{s.Host, s.Route, s.Partition}, v.Time)
		if i > 0 && status[i-1].Host == s.Host && timeline.runs[avoided].since.IsZero() {
			s.AvoidedAddresses, s.Endpoints = nil, nil // once for a host, however many partitions it has
		}
		c := newCircuit(s, &timeline, v.Time)
		v.ConditionCounts[c.Condition]++
		if f.matchesCircuit(c) {
			v.Circuits = append(v.Circuits, c)
		}
	}
	v.Open = v.ConditionCounts[isOpen]
	v.Closed = len(status) - v.Open
	// Nothing here changes with each call, so that rows stay under the pointer.
	slices.SortStableFunc(v.Circuits, func(a, b *circuit) int {
		return cmp.Or(cmp.Compare(a.Condition, b.Condition), b.ForcedUntil.Compare(a.ForcedUntil), cmp.Compare(min(b.Failures, 1), min(a.Failures, 1)))
	})
	v.Changes = slices.DeleteFunc(h.recent.list(), func(t transition) bool { return !f.matchesTransition(t) })
	v.Transitions = slices.DeleteFunc(slices.Clone(v.Changes), func(t transition) bool { return t.Part != "" })
	v.PartTransitions = slices.DeleteFunc(slices.Clone(v.Changes), func(t transition) bool { return t.Part == "" })
	return v
}

// Rows returns the circuits that the page has room for.
func (v view) Rows() []*circuit { return v.Circuits[:min(len(v.Circuits), maxRows)] }

type conditionCount struct {
	Condition condition
	Circuits  int
}

// Summary counts the circuits in each condition that any is in.
func (v view) Summary() (summary []conditionCount) {
	for c, n := range v.ConditionCounts {
		if n > 0 {
			summary = append(summary, conditionCount{condition(c), n})
		}
	}
	return summary
}

// filter is in lower case. The name of a condition or a state selects exactly that. Any other
// text is searched for in names and problems, and a pasted URL stands for its host.
type filter string

func newFilter(query string) filter {
	query = strings.ToLower(strings.Join(strings.Fields(query), " "))
	if u, err := url.Parse(query); err == nil && u.Host != "" {
		query = fusebox.HostKey(u)
	}
	return filter(query)
}

func (f filter) isKeyword() bool {
	return slices.Contains(conditionNames[:], string(f)) || string(f) == breaker.HalfOpen.String()
}

func (f filter) matchesTransition(t transition) bool {
	if f.isKeyword() {
		return string(f) == t.To.String()
	}
	return f.isFoundIn(t.Host, t.Route, t.Partition)
}

func (f filter) matchesCircuit(c *circuit) bool {
	if f.isKeyword() {
		return string(f) == c.Condition.String() || c.State == breaker.HalfOpen && string(f) == c.State.String()
	}
	return f.isFoundIn(c.Host, c.Route, c.Partition) || slices.ContainsFunc(c.Problems, func(p problem) bool {
		return f.isFoundIn(p.Condition.String(), p.What, p.Detail)
	})
}

func (f filter) isFoundIn(texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), string(f)) })
}

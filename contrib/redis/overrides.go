package fuseredis

import (
	"github.com/fusebox/fusebox"
)

// overrides carries out the operators' overrides, each once. It also remembers them
// for a Redis that has lost them.
type overrides struct {
	transport *fusebox.Transport
	known     map[string]override // by field
}

type override struct {
	at, keep  int64
	value     string // as stored
	isMissing bool
}

func (all *overrides) listOps() (ops []op) {
	for field, o := range all.known {
		if o.isMissing {
			ops = append(ops, op{Do: "restore", Field: field, Value: o.value})
		}
	}
	return ops
}

func (all *overrides) applyView(v view) {
	for field, o := range all.known {
		if o.isMissing = true; o.keep > v.now {
			all.known[field] = o
		} else {
			delete(all.known, field)
		}
	}
	mustReapply := false // an override that comes late must not overrule those after it
	for _, r := range v.records {
		before := all.known[r.field]
		if !r.isOverride() || r.At < before.at {
			continue
		}
		if mustReapply || r.At > before.at {
			state, remaining := r.State, fromMilliseconds(r.Until-v.now)
			if remaining <= 0 {
				state = reset
			}
			if err := applyOverride(all.transport, r.host, state, remaining); err != nil {
				v.skipped[r.field] = err
				continue
			}
			mustReapply = true
		}
		all.known[r.field] = override{at: r.At, keep: r.Keep, value: v.raw[r.field]}
	}
}

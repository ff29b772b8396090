package metrics

import (
	"strings"
	"sync"
	"sync/atomic"
)

// Other stands for all the values of a label past its bound.
const Other = "other"

// names bounds the values of a label. The first to be seen keep their names
// permanently, since a series that comes and goes is of little use.
type names struct {
	labels sync.Map // from a name to its label
	count  atomic.Int64
	mu     sync.Mutex // guards adding to labels
}

// label returns name as valid text, or [Other] if limit others came before it.
func (n *names) label(name string, limit int) string {
	full := func() bool { return n.count.Load() >= int64(limit) }
	wasFull := full()
	if label, ok := n.labels.Load(name); ok {
		return label.(string)
	}
	if wasFull {
		return Other
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if _, ok := n.labels.Load(name); !ok && full() {
		return Other
	}
	label, known := n.labels.LoadOrStore(strings.Clone(name), Text(name))
	if !known {
		n.count.Add(1)
	}
	return label.(string)
}

// Text returns name as valid UTF-8, which both protocols require.
func Text(name string) string { return strings.ToValidUTF8(name, "\uFFFD") }

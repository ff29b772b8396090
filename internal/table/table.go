// Package table is a sync.Map of bounded size, whose lookups take no lock.
//
// It evicts by the CLOCK algorithm, with ranks in place of a reference bit: the hand
// passes a bounded number of entries, and the one of the lowest rank is evicted.
package table

import (
	"iter"
	"sync"
	"unsafe"
)

// Rank orders entries for eviction, from the first to be evicted to those that never are.
type Rank int

// The ranks.
const (
	Idle     Rank = iota // not used since it was last ranked
	Used                 // in use, but nothing is lost with it
	Stateful             // has state that would have to be inferred again
	Pinned               // never evicted
)

// maxCandidates bounds the search for a victim, so that adding costs the same
// however large the table is.
const maxCandidates = 64

// Entry is what a Table holds.
type Entry interface {
	comparable
	// EvictionRank is called under the table's lock, as the hand passes.
	EvictionRank() Rank
}

// Table maps strings to entries.
type Table[V Entry] struct {
	entries sync.Map
	size    int

	mu   sync.Mutex // guards ring and hand, and writes to entries
	ring []slot[V]
	hand int
}

type slot[V Entry] struct {
	key   string
	value V
}

// New returns a table of at most size entries.
func New[V Entry](size int) *Table[V] { return &Table[V]{size: size} }

// Get returns the entry for key, and allocates nothing.
func (t *Table[V]) Get(key []byte) (V, bool) {
	// Load keeps no reference to its key, so it may borrow the bytes.
	found, _ := t.entries.Load(unsafe.String(unsafe.SliceData(key), len(key)))
	v, ok := found.(V)
	return v, ok
}

// Add returns the entry for key, which is created unless there is one already.
// It also returns the entry that was dropped: an evicted one, or created
// itself if the key was taken or every candidate is pinned, or else the zero V.
func (t *Table[V]) Add(key string, created V) (entry, dropped V) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if found, ok := t.Get([]byte(key)); ok {
		return found, created
	}
	if len(t.ring) < t.size {
		t.ring = append(t.ring, slot[V]{key, created})
	} else {
		victim := t.findVictim()
		if victim == nil {
			return created, created
		}
		t.entries.Delete(victim.key)
		dropped = victim.value
		*victim = slot[V]{key, created}
	}
	t.entries.Store(key, created)
	return created, dropped
}

// findVictim advances the hand to the candidate of the lowest rank.
func (t *Table[V]) findVictim() *slot[V] {
	best, lowest := -1, Pinned
	for range min(maxCandidates, len(t.ring)) {
		t.hand = (t.hand + 1) % len(t.ring)
		if rank := t.ring[t.hand].value.EvictionRank(); rank < lowest {
			best, lowest = t.hand, rank
		}
		if lowest == Idle {
			break
		}
	}
	if best < 0 {
		return nil
	}
	t.hand = best
	return &t.ring[best]
}

// All yields every entry, and blocks no other use of the table.
func (t *Table[V]) All() iter.Seq[V] {
	return func(yield func(V) bool) {
		for _, found := range t.entries.Range {
			if v, ok := found.(V); ok && !yield(v) {
				return
			}
		}
	}
}

package table

import (
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type entry struct {
	rank      Rank
	appraised int
}

func (e *entry) EvictionRank() Rank {
	e.appraised++
	return e.rank
}

// full returns a table with no room, whose keys are "0", "1" and so on.
func full(worths ...Rank) (*Table[*entry], []*entry) {
	table := New[*entry](len(worths))
	var entries []*entry
	for i, rank := range worths {
		added, _ := table.Add(strconv.Itoa(i), &entry{rank: rank})
		entries = append(entries, added)
	}
	return table, entries
}

func TestATakenKeyKeepsItsEntry(t *testing.T) {
	table, first, second := New[*entry](2), new(entry), new(entry)
	_, dropped := table.Add("a", first)
	assert.Nil(t, dropped)
	got, dropped := table.Add("a", second)
	assert.Same(t, first, got)
	assert.Same(t, second, dropped)
}

func TestTheCheapestEntryGoesFirst(t *testing.T) {
	table, entries := full(Stateful, Pinned, Used, Idle)
	for _, findVictim := range []int{3, 2, 0} {
		created := &entry{rank: Pinned}
		_, dropped := table.Add("new"+strconv.Itoa(findVictim), created)
		assert.Same(t, entries[findVictim], dropped)
		_, ok := table.Get([]byte(strconv.Itoa(findVictim)))
		assert.False(t, ok)
		got, _ := table.Get([]byte("new" + strconv.Itoa(findVictim)))
		assert.Same(t, created, got)
	}
}

func TestEntriesOfEqualWorthGoInTurn(t *testing.T) {
	table, entries := full(slices.Repeat([]Rank{Used}, 2*maxCandidates)...)
	for i := range entries {
		_, dropped := table.Add("new"+strconv.Itoa(i), &entry{rank: Used})
		require.True(t, slices.Contains(entries, dropped), "a newcomer went before an old entry")
	}
}

func TestAmongPinnedEntriesANewOneIsNotKept(t *testing.T) {
	table, _ := full(Pinned, Pinned)
	created := new(entry)
	got, dropped := table.Add("new", created)
	assert.Same(t, created, got)
	assert.Same(t, created, dropped)
	_, ok := table.Get([]byte("new"))
	assert.False(t, ok)
}

func TestTheSearchForAVictimIsBoundedAndEndsAtAnIdleEntry(t *testing.T) {
	for rank, expected := range map[Rank]int{Idle: 1, Used: maxCandidates, Pinned: maxCandidates} {
		table, entries := full(slices.Repeat([]Rank{rank}, 1000)...)
		table.Add("new", new(entry))
		appraised := 0
		for _, e := range entries {
			appraised += e.appraised
		}
		assert.Equal(t, expected, appraised)
	}
}

func TestALookupAllocatesNothing(t *testing.T) {
	table, _ := full(Idle)
	key := []byte("0")
	assert.Zero(t, testing.AllocsPerRun(100, func() { table.Get(key) }))
}

func TestConcurrentUseKeepsTheBound(t *testing.T) {
	table := New[*entry](10)
	var group sync.WaitGroup
	for worker := range 4 {
		group.Go(func() {
			for i := range 500 {
				table.Add(strconv.Itoa(i*worker%50), new(entry))
				for range table.All() {
					break
				}
			}
		})
	}
	group.Wait()
	assert.Len(t, slices.Collect(table.All()), 10)
}

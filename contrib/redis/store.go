package fuseredis

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	syncTimeout     = 2 * time.Second
	minSyncInterval = 20 * time.Millisecond
	maxSyncInterval = 5 * time.Second
)

//go:embed sync.lua
var syncSource string

var syncScript = redis.NewScript(syncSource)

// store is the fleet's state in Redis.
type store struct {
	client  redis.UniversalClient
	prefix  string // of every key and of the channel
	replica string
	quorum  int
}

func newStore(client redis.UniversalClient, name, replica string, quorum int) *store {
	// The braces keep a fleet's keys in one slot of a cluster.
	return &store{client: client, prefix: "fusebox:{" + url.QueryEscape(name) + "}:", replica: replica, quorum: quorum}
}

// op is one thing that a replica tells the fleet. sync.lua says what each does.
type op struct {
	Do    string `json:"do"`
	Field string `json:"field"`
	Votes int    `json:"votes,omitempty"` // the index of its key
	State state  `json:"state,omitempty"`
	For   int64  `json:"for"`
	Value string `json:"value,omitempty"`
}

// view is the fleet's state at one time.
type view struct {
	now      int64
	replicas int
	records  []record // oldest first
	raw      map[string]string
	skipped  map[string]error // by field
}

// minInterval is the least time between a replica's syncs. A sync costs Redis about 3 µs
// for each record and 30 besides, and the fleet is to take at most a quarter of a core.
func (v view) minInterval() time.Duration {
	cost := time.Duration(v.replicas*(len(v.raw)+10)) * 3 * time.Microsecond
	return min(max(4*cost, minSyncInterval), maxSyncInterval)
}

// sync carries out ops and returns the state after them, in one round trip.
// recentFleetSize is the fleet's recent size, which a Redis that was flushed has forgotten.
func (s *store) sync(ctx context.Context, listOps []op, recentFleetSize int) (view, error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	keys := []string{s.prefix + "records", s.prefix + "replicas"}
	for i, o := range listOps {
		if o.Do == "failed" || o.Do == "passed" {
			keys = append(keys, s.prefix+"votes:"+o.Field)
			listOps[i].Votes = len(keys)
		}
	}
	encoded, err := json.Marshal(append([]op{}, listOps...))
	if err != nil {
		return view{}, err
	}
	reply, err := syncScript.Run(ctx, s.client, keys, s.replica, s.prefix+"changes", encoded, s.quorum, recentFleetSize).StringSlice()
	if err != nil {
		return view{}, err
	}
	return parseView(reply)
}

func parseView(reply []string) (v view, err error) {
	if len(reply) < 2 || len(reply)%2 != 0 {
		return v, fmt.Errorf("a reply of %d parts", len(reply))
	}
	v.raw, v.skipped = map[string]string{}, map[string]error{}
	for pair := range slices.Chunk(reply[2:], 2) {
		v.raw[pair[0]] = pair[1]
		if r, err := parseRecord(pair[0], pair[1]); err != nil {
			v.skipped[pair[0]] = err
		} else {
			v.records = append(v.records, r)
		}
	}
	slices.SortFunc(v.records, func(a, b record) int { return cmp.Compare(a.At, b.At) })
	_, err = fmt.Sscan(reply[0]+" "+reply[1], &v.now, &v.replicas)
	return v, err
}

// listen calls signal whenever the state may have changed. A message carries no
// state, so one that is lost only delays the reports until the next sync.
func (s *store) listen(ctx context.Context, signal func()) {
	subscription := s.client.Subscribe(ctx, s.prefix+"changes")
	context.AfterFunc(ctx, func() { _ = subscription.Close() })
	for range subscription.ChannelWithSubscriptions() { // also after each reconnection
		signal()
	}
}

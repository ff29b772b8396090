package test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/h2relay"
)

// ledger is one value that a caller overwrites with versions 1, 2, 3 and so on,
// each after the last has returned. Two origins share the value, but each has
// idempotency keys of its own.
type ledger struct {
	mu      sync.Mutex // guards the rest
	rng     *rand.Rand
	keys    map[string]bool // by origin and key: whether its write has been applied
	running []func()        // handlers that go on after their caller was answered
	applied []int
	acked   map[int]bool
}

func (l *ledger) serve(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	version, _ := strconv.Atoi(r.URL.Query().Get("version"))
	l.mu.Lock()
	defer l.mu.Unlock()

	switch code := pick(l.rng, 0, 0, 0, 0, 0, 0, 0, 0, 0, h2relay.RefusedStream, 421, 425); {
	case code == h2relay.RefusedStream:
		h2relay.Reset(r, h2relay.RefusedStream)
	case code != 0:
		w.WriteHeader(code)
		return
	}
	key := r.Host + " " + r.Header.Get("Idempotency-Key")
	if done, seen := l.keys[key]; seen && r.Header.Get("Idempotency-Key") != "" {
		if !done {
			w.WriteHeader(409)
			l.finishPendingWrite()
		}
		return
	}
	l.keys[key] = false
	apply := func() { l.applied, l.keys[key] = append(l.applied, version), true }
	fault := pick(l.rng, "none", "none", "none", "502", "503", "reset", "reset")
	if fault != "none" && l.rng.IntN(2) == 0 {
		l.running = append(l.running, apply)
	} else {
		apply()
		l.finishPendingWrite()
	}
	switch fault {
	case "502", "503":
		code, _ := strconv.Atoi(fault)
		w.WriteHeader(code)
	case "reset":
		code := uint32(pick(l.rng, h2relay.ProtocolError, l.rng.IntN(h2relay.MaxErrorCode+1)))
		if code == h2relay.RefusedStream {
			code = h2relay.InternalError // the write has been taken
		}
		h2relay.Reset(r, code)
	}
}

func (l *ledger) finishPendingWrite() {
	if len(l.running) > 0 && l.rng.IntN(2) == 0 {
		l.running[0]()
		l.running = l.running[1:]
	}
}

func (l *ledger) write(r *testClient, url string, version int, rng *rand.Rand) {
	var header []string
	if rng.IntN(3) == 0 {
		header = []string{"Idempotency-Key", strconv.Itoa(version)}
	}
	w := write{method: pick(rng, "PUT", "PUT", "POST", "PATCH", "DELETE"), text: pick(rng, "", "value")}
	w.oneShot = w.text != "" && rng.IntN(4) == 0
	acked := r.doWithTimeout(time.Minute, w.request(r, fmt.Sprint(url, "?version=", version), header...)).code == 200
	l.mu.Lock()
	defer l.mu.Unlock()
	l.acked[version] = acked
}

// checkInvariants returns the number of writes that were acknowledged.
func (l *ledger) checkInvariants(t *testing.T) (acked int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, apply := range l.running {
		apply()
	}
	times, newest := map[int]int{}, 0
	for _, version := range l.applied {
		times[version]++
		assert.Equal(t, 1, times[version], "version %d was applied again", version)
		if l.acked[version] {
			assert.GreaterOrEqual(t, version, newest, "an acknowledged write was undone by an earlier one")
			newest = max(newest, version)
		}
	}
	for version, ok := range l.acked {
		if ok {
			acked++
			assert.NotZero(t, times[version], "version %d was acknowledged, but never applied", version)
		}
	}
	return acked
}

func runLedgerWorkload(t *testing.T, setup baseSetup, serve serveFunc, seed uint64) {
	const callers, versions = 4, 25
	ledgers := make([]*ledger, callers)
	for i := range ledgers {
		ledgers[i] = &ledger{rng: rand.New(rand.NewPCG(seed, uint64(i))), keys: map[string]bool{}, acked: map[int]bool{}}
	}
	handle := func(_ int, w http.ResponseWriter, r *http.Request) {
		i, _ := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/"))
		ledgers[i].serve(w, r)
	}
	primary, other := serve(handle), serve(handle)
	refuseDials(primary.base, func(dial int) bool { return dial%5 == 2 })
	policy := fusebox.Policy{Backoff: fastBackoff, RetryBudget: fusebox.Off, Breaker: newFixedBreaker(6, ms)}
	r := setup.newClient(t, primary.base, policy)
	assert.NoError(t, r.Update(policy, map[string]fusebox.Policy{primary.URL: {Failover: []string{other.URL}}}))

	runOpenLoop(callers, 0, func(i int) result {
		rng := rand.New(rand.NewPCG(seed, uint64(callers+i)))
		for version := 1; version <= versions; version++ {
			ledgers[i].write(r, fmt.Sprint(primary.URL, "/", i), version, rng)
		}
		return ok200
	})

	var acked int
	for _, l := range ledgers {
		acked += l.checkInvariants(t)
	}
	assert.Positive(t, acked)
	assert.Positive(t, other.requestCount.Load(), "the second origin was used")
}

func TestNoWriteIsAppliedTwiceOrUndoneByAnEarlierOne(t *testing.T) {
	for seed := range uint64(3) {
		for _, setup := range baseSetups {
			t.Run(fmt.Sprint("seed ", seed, ", ", setup.name), func(t *testing.T) {
				t.Parallel() // net/http pauses for seconds after a refused stream
				t.Run("http1", func(t *testing.T) { runLedgerWorkload(t, setup, server(t, false), seed) })
				t.Run("http2", func(t *testing.T) {
					runLedgerWorkload(t, setup, newRelayServer(t, seed == 0, func(requestNumber int) bool { return requestNumber > 6 }), seed)
				})
			})
		}
	}
}

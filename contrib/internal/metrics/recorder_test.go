package metrics

import (
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

// readSeries returns the values of a family, as "host route value".
func readSeries(t *testing.T, r *Recorder, family string) map[string]int64 {
	families, values := Families(), map[string]int64{}
	for _, p := range r.Points() {
		if key := fmt.Sprint(p.Host, " ", p.Route, " ", p.Value); families[p.Family].Name == family {
			require.NotContains(t, values, key)
			values[key] = int64(p.N)
		}
	}
	return values
}

func recordRejections(r *Recorder, hosts ...string) {
	for _, host := range hosts {
		r.Record(&fusebox.Event{Kind: fusebox.EventRejection, Host: host, Reason: "open"})
	}
}

func TestAHostIsEvictedAfterMinRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := NewRecorder(1)
		recordRejections(r, "first", "a", "b", "c", "d", "e", "late")
		assert.Equal(t, map[string]int64{"first  open": 1, "a  open": 1, "b  open": 1, "c  open": 1, "d  open": 1, "e  open": 1, "other  open": 1}, readSeries(t, r, "rejections"))

		time.Sleep(minRetention - time.Second)
		recordRejections(r, "late", "a", "b", "d", "e")
		time.Sleep(time.Second)
		recordRejections(r, "late", "later")
		assert.Equal(t, map[string]int64{"first  open": 1, "a  open": 2, "b  open": 2, "d  open": 2, "e  open": 2, "late  open": 1, "other  open": 3}, readSeries(t, r, "rejections"))
	})
}

func TestANegativeBoundNamesNoHost(t *testing.T) {
	r := NewRecorder(-1)
	recordRejections(r, "a", "b")
	assert.Equal(t, map[string]int64{"other  open": 2}, readSeries(t, r, "rejections"))
}

func TestRoutesAndStatusClassesAreBounded(t *testing.T) {
	r := NewRecorder(0)
	for i := range 3 * maxRoutes {
		r.Record(&fusebox.Event{Kind: fusebox.EventAttempt, Host: "a", Route: fmt.Sprint("/", i)})
	}
	for code := -200; code < 1000; code++ {
		r.Record(&fusebox.Event{Kind: fusebox.EventAttempt, Host: "b", StatusCode: code})
	}
	attempts := readSeries(t, r, "attempts")
	assert.Len(t, attempts, maxRoutes+2)
	assert.EqualValues(t, 2*maxRoutes, attempts["a other success"])
	assert.Equal(t, map[string]int64{"b  1xx": 100, "b  2xx": 100, "b  3xx": 100, "b  4xx": 100, "b  5xx": 100, "b  other": 699}, readSeries(t, r, "responses"))
}

func TestNoEventIsLostOrCountedTwiceConcurrently(t *testing.T) {
	r := NewRecorder(2)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for i := range 500 {
				recordRejections(r, fmt.Sprint("host", i%20), "odd\xff", "odd\xfe", Other)
			}
		})
	}
	wg.Wait()
	var total int64
	for _, n := range readSeries(t, r, "rejections") {
		total += n
	}
	assert.EqualValues(t, 8*500*4, total)
}

func TestEachKindOfEventHasOneCounter(t *testing.T) {
	counted := map[fusebox.EventKind]int{}
	for _, c := range Counters() {
		counted[c.Kind]++
	}
	for kind := fusebox.EventAttempt; kind.String() != fmt.Sprintf("EventKind(%d)", kind); kind++ {
		assert.Equal(t, 1, counted[kind], kind.String())
	}
}

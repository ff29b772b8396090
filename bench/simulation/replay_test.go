package simulation

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

var (
	replay      = flag.Uint64("replay", 0, "print the timeline of the scenario with this seed")
	replayNamed = flag.String("replay-named", "", "print the timeline of the first named scenario whose name contains this")
	from        = flag.Duration("from", 0, "where the timeline begins")
	to          = flag.Duration("to", 0, "where the timeline ends; by default with the last call")
)

const timelineRows = 60

// The columns of a timeline. All but the last two count healthy calls.
const (
	started = iota
	completed
	failed
	rejected
	delayed
	attempts
	brokenStarted
	brokenAttempts
	columns
)

// timelineRow is one row of a timeline.
type timelineRow struct {
	counts  [columns]int
	changes []string
}

// change is an event of fusebox that is not about one call.
type change struct {
	at   time.Duration
	text string
}

// newRecordingFusebox is fusebox with its defaults, which records its state changes.
func newRecordingFusebox(changes *[]change) library.Library {
	perCallKinds := []fusebox.EventKind{fusebox.EventAttempt, fusebox.EventRetry, fusebox.EventRetryWithheld, fusebox.EventHold, fusebox.EventRejection, fusebox.EventCallEnd}
	var mu sync.Mutex // guards changes
	return library.Library{Name: "fusebox", Wrap: func(base http.RoundTripper) http.RoundTripper {
		start := time.Now()
		return fusebox.MustNew(fusebox.Config{Base: base, OnEvent: func(e fusebox.Event) {
			if slices.Contains(perCallKinds, e.Kind) {
				return
			}
			text := e.Kind.String()
			if e.Kind == fusebox.EventTransition {
				text = e.To.String()
			}
			mu.Lock()
			defer mu.Unlock()
			*changes = append(*changes, change{time.Since(start), text})
		}})
	}}
}

func TestReplay(t *testing.T) {
	var w sim.Scenario
	switch {
	case *replayNamed != "":
		w = findNamedScenario(t, *replayNamed)
	case *replay != 0:
		w = sim.Generate(*replay, parseSuite(t))
	default:
		t.Skip("pass -replay SEED or -replay-named NAME")
	}
	var changes []change
	c := filterLibraries(append([]library.Library{newRecordingFusebox(&changes)}, library.WithWrites()...)...)[0]
	calls := sim.Run(t, w, c.Wrap)
	fmt.Printf("%v\n%s lost %d of %d healthy calls, at %.2f attempts a call\n\n", w, c.Name, len(calls.Lost()), len(calls.Healthy()), calls.AttemptsPerCall())
	last := slices.MaxFunc(calls, func(a, b *sim.Call) int { return cmp.Compare(a.End, b.End) })
	printTimeline(calls, changes, *from, cmp.Or(*to, last.End))
}

func printTimeline(calls sim.Calls, changes []change, from, to time.Duration) {
	width := ((to - from) / timelineRows).Truncate(time.Millisecond) + time.Millisecond
	var rows [timelineRows]timelineRow
	row := func(at time.Duration) *timelineRow {
		if at < from || at >= from+timelineRows*width {
			return &timelineRow{}
		}
		return &rows[(at-from)/width]
	}
	for _, c := range calls {
		countCall(c, row)
	}
	for _, c := range changes {
		row(c.at).changes = append(row(c.at).changes, c.text)
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	_, _ = fmt.Fprintln(out, "from\tstarted\tcompleted\tfailed\trejected\tdelayed\tattempts\talways failing: started\tattempts\t  transitions")
	for i, r := range rows {
		line := fmt.Sprintf("%.3f\t", (from + time.Duration(i)*width).Seconds())
		for _, n := range r.counts {
			line += strings.TrimPrefix(fmt.Sprintf("%d\t", n), "0")
		}
		_, _ = fmt.Fprintln(out, line+"  "+abbreviate(r.changes))
	}
	_ = out.Flush()
}

func countCall(c *sim.Call, row func(at time.Duration) *timelineRow) {
	startColumn, attemptColumn := started, attempts
	if c.AlwaysFails {
		startColumn, attemptColumn = brokenStarted, brokenAttempts
	}
	row(c.Start).counts[startColumn]++
	for _, at := range c.Attempts {
		row(at).counts[attemptColumn]++
	}
	if c.AlwaysFails {
		return
	}
	if c.Delayed() {
		row(c.Start).counts[delayed]++
	}
	switch {
	case errors.Is(c.Err, fusebox.ErrCircuitOpen):
		row(c.End).counts[rejected]++
	case c.Failed():
		row(c.End).counts[failed]++
	default:
		row(c.End).counts[completed]++
	}
}

func abbreviate(words []string) string {
	const ends = 3
	if n := len(words); n > 2*ends+1 {
		words = slices.Concat(words[:ends], []string{fmt.Sprintf("(%d more)", n-2*ends)}, words[n-ends:])
	}
	return strings.Join(words, " ")
}

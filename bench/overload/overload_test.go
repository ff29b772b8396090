package overload

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/bench/report"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

var (
	isFull        = flag.Bool("full", false, "run 96 scenarios, and all libraries, instead of a sample")
	libraryFilter = flag.String("libraries", "", "run the libraries whose name contains one of these words, as in fusebox,bare")
	scenarioCount = flag.Int("scenarios", 0, "run this many scenarios")
	firstSeed     = flag.Uint64("seed", 80000, "the first seed")
	match         = flag.String("match", "", "run only the scenarios whose description contains this")
	replaySeed    = flag.Uint64("replay", 0, "print the timeline of the scenario with this seed")
	worstCount    = flag.Int("worst", 8, "list this many of the first library's worst scenarios")
)

const fuseboxName = "fusebox"

func selectLibraries() []library.Library {
	all := []library.Library{
		library.Fusebox(fuseboxName, fusebox.Config{}),
		library.Fusebox("Limit off", fusebox.Config{Policy: fusebox.Policy{Limit: &fusebox.Limit{}}}),
		library.FailsafeLimiter(), library.ConcurrencyLimits(), library.Bare(),
	}
	if !*isFull && *libraryFilter == "" {
		return all[:1]
	}
	return library.Select(*libraryFilter, all...)
}

// result has the measures of one library in one scenario.
type result struct {
	scenario *Scenario
	// score is the test's own measure, of which more is better.
	score         float64
	latency, load float64 // mean seconds of a call; attempts per call
}

func computeMean(results []result, measure func(result) float64) (mean float64) {
	for _, r := range results {
		mean += measure(r) / float64(len(results))
	}
	return mean
}

func getScore(r result) float64     { return r.score }
func compareScores(a, b result) int { return cmp.Compare(a.score, b.score) }

// runScenarios prints the scores by kind of scenario. It asserts bounds on the mean and the
// 10th percentile of the scores of fusebox.
func runScenarios(t *testing.T, title string, generate func(uint64) *Scenario, computeScore func(*Scenario, sim.Calls) float64, sampleCount int, minMean, minP10 float64) {
	libraries, count := selectLibraries(), sampleCount
	if *isFull {
		count = 96
	}
	if *replaySeed != 0 {
		s := generate(*replaySeed)
		printTimeline(s, s.Run(t, libraries[0]))
		return
	}
	const all = "**all**"
	byKind := map[string][][]result{all: make([][]result, len(libraries))}
	for i := range uint64(cmp.Or(*scenarioCount, count)) {
		s := generate(*firstSeed + i)
		if !strings.Contains(s.Description, *match) {
			continue
		}
		if byKind[s.Kind] == nil {
			byKind[s.Kind] = make([][]result, len(libraries))
		}
		for j, l := range libraries {
			calls := s.Run(t, l)
			r := result{s, computeScore(s, calls), calls.MeanLatency().Seconds(), calls.AttemptsPerCall()}
			byKind[s.Kind][j], byKind[all][j] = append(byKind[s.Kind][j], r), append(byKind[all][j], r)
		}
	}
	if len(byKind) == 1 {
		t.Fatalf("-match %q matches no scenario", *match)
	}
	kinds := slices.Sorted(maps.Keys(byKind))
	report.PrintTable(title+": mean, worst; mean latency in s; load", kinds, library.ListNames(libraries), func(i, j int) string {
		results := byKind[kinds[i]][j]
		return fmt.Sprintf("%.1f, %.1f; %.2f; %.2f", 100*computeMean(results, getScore), 100*slices.MinFunc(results, compareScores).score,
			computeMean(results, func(r result) float64 { return r.latency }), computeMean(results, func(r result) float64 { return r.load }))
	})
	sorted := slices.SortedFunc(slices.Values(byKind[all][0]), compareScores)
	for _, r := range sorted[:min(*worstCount, len(sorted))] {
		fmt.Printf("seed %d: %.1f: %s\n", r.scenario.Seed, 100*r.score, r.scenario.Description)
	}
	if mean, p10 := computeMean(sorted, getScore), sorted[len(sorted)/10].score; libraries[0].Name == fuseboxName && (mean < minMean || p10 < minP10) {
		t.Errorf("the mean is %.3f and the 10th percentile %.3f, expected at least %.3f and %.3f", mean, p10, minMean, minP10)
	}
}

func TestGoodput(t *testing.T) {
	runScenarios(t, "Goodput in %", GenerateOverload, (*Scenario).ComputeGoodput, 4, 0.88, 0.7)
}

func TestLookalikesLoseNoMoreThanWithABareClient(t *testing.T) {
	runScenarios(t, "Successes beyond a bare client's, in points", GenerateLookalike, func(s *Scenario, calls sim.Calls) float64 {
		return s.Run(t, library.Bare()).Fraction((*sim.Call).Failed) - calls.Fraction((*sim.Call).Failed)
	}, 8, -0.01, -0.05)
}

func TestHighPriorityCallsSucceed(t *testing.T) {
	runScenarios(t, "Successes of high priority in %", GeneratePriorities, func(_ *Scenario, calls sim.Calls) float64 {
		return 1 - calls.Filter(func(c *sim.Call) bool { return c.Route == highPriorityRoute }).Fraction((*sim.Call).Failed)
	}, 2, 0.8, 0.55)
}

func printTimeline(s *Scenario, calls sim.Calls) {
	fmt.Printf("%s\nfrom %v to %v\nsecond capacity started attempts succeeded failed overloaded circuit-open latency\n", s.Description, s.Start, s.End)
	for from := time.Duration(0); from < s.End+recoveryDuration; from += time.Second {
		isWithin := func(at time.Duration) bool { return at >= from && at < from+time.Second }
		var startedCount, attemptCount, succeededCount, failedCount, overloadedCount, openCount int
		var latency time.Duration // of the successful attempts
		for _, c := range calls {
			if isWithin(c.Start) {
				startedCount++
			}
			for _, at := range c.Attempts {
				if isWithin(at) {
					attemptCount++
				}
			}
			switch {
			case !isWithin(c.End):
			case !c.Failed():
				succeededCount++
				latency += c.End - c.Attempts[len(c.Attempts)-1]
			case errors.Is(c.Err, fusebox.ErrOverloaded):
				overloadedCount++
			case errors.Is(c.Err, fusebox.ErrCircuitOpen):
				openCount++
			default:
				failedCount++
			}
		}
		fmt.Printf("%3.0f %4.0f %4d %4d %4d %4d %4d %4d %.2f\n", from.Seconds(), s.hardware.capacityAt(from), startedCount, attemptCount,
			succeededCount, failedCount, overloadedCount, openCount, latency.Seconds()/float64(max(succeededCount, 1)))
	}
}

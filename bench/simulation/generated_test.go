package simulation

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/bench/report"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

var (
	scenarioCount = flag.Int("scenarios", 0, "compare the libraries on this many generated scenarios, from -seed on")
	suiteName     = flag.String("suite", "basic", "the kinds of scenario to generate: basic, compound or extreme")
	faultKind     = flag.String("fault", "", "run only the generated scenarios with this kind of fault")
	worstCount    = flag.Int("worst", 12, "list this many of the first library's worst scenarios")
)

var suites = map[string]sim.Suite{"basic": sim.Basic, "compound": sim.Compound, "extreme": sim.Extreme}

func parseSuite(t *testing.T) sim.Suite {
	suite, ok := suites[*suiteName]
	if !ok {
		t.Fatalf("-suite is %q, expected basic, compound or extreme", *suiteName)
	}
	return suite
}

// maxExcessLoss is the loss rate beyond a bare client's above which a library counts as worse.
const maxExcessLoss = 0.02

// comparison has the measures of one library in one scenario. All but duplicateCount and
// load cover only healthy calls.
type comparison struct {
	scenario                sim.Scenario
	lossRate, bareLossRate  float64
	meanLatency, p99Latency float64 // over those of a bare client
	duplicateCount          int
	delayedFraction, load   float64
}

func (c comparison) excessLoss() float64 { return c.lossRate - c.bareLossRate }

// compareOnSuite returns the comparisons for each library, on count scenarios from -seed on.
func compareOnSuite(t *testing.T, suite sim.Suite, count int, libraries []library.Library) [][]comparison {
	if len(libraries) == 0 {
		t.Fatalf("-libraries %q matches no library", *libraryFilter)
	}
	results := make([][]comparison, len(libraries))
	for seed := *firstSeed; len(results[0]) < count; seed++ {
		if len(results[0]) == 0 && seed > *firstSeed+1000 {
			t.Fatalf("-fault %q matches no scenario", *faultKind)
		}
		scenario := sim.Generate(seed, suite)
		if *faultKind != "" && describeFaults(scenario) != *faultKind {
			continue
		}
		bareCalls := sim.Run(t, scenario, library.Bare().Wrap)
		for j, l := range libraries {
			calls := bareCalls
			if l.Name != library.Bare().Name {
				calls = sim.Run(t, sim.Generate(seed, suite), l.Wrap) // faults keep state
			}
			results[j] = append(results[j], compareCalls(scenario, calls, bareCalls))
		}
	}
	return results
}

func compareCalls(scenario sim.Scenario, calls, bareCalls sim.Calls) comparison {
	divide := func(a, b time.Duration) float64 { return float64(max(a, 1)) / float64(max(b, 1)) }
	healthy, bare := calls.Healthy(), bareCalls.Healthy()
	return comparison{
		scenario: scenario, lossRate: healthy.Fraction((*sim.Call).Failed), bareLossRate: bare.Fraction((*sim.Call).Failed),
		meanLatency: divide(healthy.MeanLatency(), bare.MeanLatency()), p99Latency: divide(healthy.LatencyQuantile(0.99), bare.LatencyQuantile(0.99)),
		duplicateCount:  len(calls.Filter((*sim.Call).Duplicated)),
		delayedFraction: healthy.Fraction((*sim.Call).Delayed), load: calls.AttemptsPerCall(),
	}
}

// summary has the measures of one library over many scenarios.
type summary struct {
	worseCount, duplicateCount      int
	lossRate, delayedFraction, load float64 // arithmetic means
	meanLatency, p99Latency         float64 // geometric means
}

func summarize(results []comparison) summary {
	s, n := summary{meanLatency: 1, p99Latency: 1}, float64(len(results))
	for _, c := range results {
		if c.excessLoss() > maxExcessLoss {
			s.worseCount++
		}
		s.duplicateCount += c.duplicateCount
		s.lossRate += c.lossRate / n
		s.delayedFraction += c.delayedFraction / n
		s.load += c.load / n
		s.meanLatency *= math.Pow(c.meanLatency, 1/n)
		s.p99Latency *= math.Pow(c.p99Latency, 1/n)
	}
	return s
}

func describeFaults(s sim.Scenario) (kind string) {
	for _, f := range s.Faults {
		if f.Kind != "" && kind != "" {
			return "two faults"
		}
		kind += f.Kind
	}
	return kind
}

func describeCallers(s sim.Scenario) string {
	if s.Workers > 0 {
		return "closed loop"
	}
	return "open loop"
}

func TestGeneratedScenarios(t *testing.T) {
	type bounds struct {
		worseCount int
		lossRate   float64
	}
	const fullCount, sampleCount = 480, 20
	// The sample has bounds of its own, since its mean differs from that of the suite. They hold
	// for the default -seed, and allow for the unseeded jitter of fusebox.
	for _, tt := range []struct {
		suite        string
		full, sample bounds
	}{
		{"basic", bounds{fullCount / 100, 0.02}, bounds{1, 0.03}},
		{"compound", bounds{fullCount / 40, 0.035}, bounds{4, 0.095}}, // in some runs, one scenario loses half of its calls
		{"extreme", bounds{fullCount / 20, 0.145}, bounds{2, 0.15}},
	} {
		t.Run(tt.suite, func(t *testing.T) {
			count, expected := sampleCount, tt.sample
			if *isFull {
				count, expected = fullCount, tt.full
			}
			libraries := selectLibraries(library.WithWrites()...)
			results := compareOnSuite(t, suites[tt.suite], count, libraries)
			printSummary(libraries, results)
			if libraries[0].Name != fuseboxName {
				return
			}
			s := summarize(results[0])
			assertAtMost(t, "scenarios worse than a bare client", float64(s.worseCount), float64(expected.worseCount))
			assertAtMost(t, "loss rate", s.lossRate, expected.lossRate)
			assertAtMost(t, "duplicate writes", float64(s.duplicateCount), 0)
			if t.Failed() {
				printWorst("Highest excess loss", comparison.excessLoss, results[0])
			}
		})
	}
}

func TestCompare(t *testing.T) {
	if *scenarioCount == 0 {
		t.Skip("pass -scenarios 160")
	}
	libraries := filterLibraries(library.WithWrites()...)
	results := compareOnSuite(t, parseSuite(t), *scenarioCount, libraries)
	printSummary(libraries, results)
	printGroups(describeFaults, libraries, results)
	printGroups(describeCallers, libraries, results)
	printWorst("Highest excess loss", comparison.excessLoss, results[0])
	printWorst("Highest loss", func(c comparison) float64 { return c.lossRate }, results[0])
	if *svgDirectory != "" {
		drawComparison(t, libraries, results)
	}
}

func printSummary(libraries []library.Library, results [][]comparison) {
	rows := []string{"Worse than a bare client", "Calls lost", "Duplicate writes", "Attempts per call", "Calls delayed", "Latency over a bare client's: mean; p99"}
	printTable(fmt.Sprintf("%d scenarios", len(results[0])), libraries, rows, func(i, j int) string {
		s := summarize(results[j])
		return []string{
			fmt.Sprint(s.worseCount), report.FormatPercent(s.lossRate), fmt.Sprint(s.duplicateCount), fmt.Sprintf("%.2f", s.load),
			report.FormatPercent(s.delayedFraction), fmt.Sprintf("%.2f; %.2f", s.meanLatency, s.p99Latency),
		}[i]
	})
}

func printGroups(getGroup func(sim.Scenario) string, libraries []library.Library, results [][]comparison) {
	counts := map[string]int{}
	for _, c := range results[0] {
		counts[getGroup(c.scenario)]++
	}
	groups := slices.Sorted(maps.Keys(counts))
	var rows []string
	for _, name := range groups {
		rows = append(rows, fmt.Sprintf("%s (%d)", name, counts[name]))
	}
	printTable("Worse; lost; duplicates; load; mean latency", libraries, rows, func(i, j int) string {
		s := summarize(slices.DeleteFunc(slices.Clone(results[j]), func(c comparison) bool { return getGroup(c.scenario) != groups[i] }))
		return fmt.Sprintf("%d; %s; %d; %.2f; %.2f", s.worseCount, report.FormatPercent(s.lossRate), s.duplicateCount, s.load, s.meanLatency)
	})
}

func printWorst(title string, measure func(comparison) float64, results []comparison) {
	fmt.Printf("\n%s:\n", title)
	sorted := slices.SortedFunc(slices.Values(results), func(a, b comparison) int { return cmp.Compare(measure(b), measure(a)) })
	for _, c := range sorted[:min(*worstCount, len(sorted))] {
		if measure(c) > 0 {
			fmt.Printf("seed %d: lost %s, bare %s: %v\n", c.scenario.Seed, report.FormatPercent(c.lossRate), report.FormatPercent(c.bareLossRate), c.scenario)
		}
	}
}

package balancing

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox/bench/report"
)

var (
	scenarioCount = flag.Int("scenarios", 12, "number of scenarios in each comparison; a multiple of 12 has each fault and protocol equally")
	firstSeed     = flag.Uint64("seed", 0, "seed of the first scenario")
	onlyFault     = flag.String("fault", "", "run only the scenarios with this fault")
	printsEach    = flag.Bool("each", false, "print each scenario")
)

// summary has the means of one client. Its p99 is the geometric mean of the ratios to the best reference.
type summary struct{ lostShare, p99Ratio, requestsPerCall, connCount float64 }

// compareClients prints a table by fault, and returns fusebox's summary. references come after fusebox in the table.
func compareClients(t *testing.T, title string, isVirtual bool, references ...clientKind) summary {
	kinds, rows := append([]clientKind{fuseboxClient}, references...), []string{"all"}
	for _, fault := range faultKinds {
		rows = append(rows, string(fault))
	}
	sums, counts := make(map[[2]int]summary), make([]float64, len(rows))
	for seed := *firstSeed; seed < *firstSeed+uint64(*scenarioCount); seed++ {
		s := generateScenario(seed, isVirtual)
		if *onlyFault != "" && *onlyFault != string(s.fault) {
			continue
		}
		var results []result
		for _, kind := range kinds {
			results = append(results, runScenario(t, s, kind))
		}
		if *printsEach {
			fmt.Println(&s)
			for i, r := range results {
				fmt.Printf("\t%s: lost %s, p99 %v, %d connections\n", kinds[i], report.FormatPercent(r.lostShare), r.p99.Round(time.Millisecond), r.connCount)
			}
		}
		best := slices.MinFunc(results[1:], func(a, b result) int { return int(a.p99 - b.p99) })
		for _, row := range []int{0, slices.Index(rows, string(s.fault))} {
			counts[row]++
			for column, r := range results {
				sum := sums[[2]int{row, column}]
				sums[[2]int{row, column}] = summary{
					sum.lostShare + r.lostShare, sum.p99Ratio + math.Log(float64(r.p99)/float64(best.p99)),
					sum.requestsPerCall + r.requestsPerCall, sum.connCount + float64(r.connCount),
				}
			}
		}
	}
	computeMean := func(row, column int) summary {
		sum, n := sums[[2]int{row, column}], counts[row]
		return summary{sum.lostShare / n, math.Exp(sum.p99Ratio / n), sum.requestsPerCall / n, sum.connCount / n}
	}
	var columns []string
	for _, kind := range kinds {
		columns = append(columns, string(kind))
	}
	report.PrintTable(title+": lost; p99 ratio; requests per call; connections", rows, columns, func(row, column int) string {
		m := computeMean(row, column)
		return fmt.Sprintf("%s; %.2fx; %.3f; %.0f", report.FormatPercent(m.lostShare), m.p99Ratio, m.requestsPerCall, m.connCount)
	})
	return computeMean(0, 0)
}

func TestSeveralAddresses(t *testing.T) {
	mean := compareClients(t, "Several addresses", false, leastRequest, peakEWMA)
	assert.LessOrEqual(t, mean.lostShare, 0.002)
	assert.LessOrEqual(t, mean.p99Ratio, 1.05)
}

func TestOneVirtualIP(t *testing.T) {
	mean := compareClients(t, "One virtual IP", true, bareClient)
	assert.LessOrEqual(t, mean.lostShare, 0.01)
	// The target is 0.5. Where a bare client fails fast, or nothing is slow, no client has a better p99.
	assert.LessOrEqual(t, mean.p99Ratio, 0.6)
}

func TestSaturatedBackendsBehindOneAddressAreSpreadOver(t *testing.T) {
	for seed, maxLostShare := range map[uint64]float64{1204: 0.25, 1240: 0.2} {
		s := generateScenario(seed, true)
		assert.Less(t, runScenario(t, s, fuseboxClient).lostShare, maxLostShare, s.String())
	}
}

func TestLinkerdExperiment(t *testing.T) {
	for _, kind := range []clientKind{fuseboxClient, leastRequest, peakEWMA} {
		r := runScenario(t, linkerdScenario(), kind)
		fmt.Printf("%s: %s succeed, p99 %v\n", kind, report.FormatPercent(1-r.lostShare), r.p99.Round(time.Millisecond))
		if kind == fuseboxClient {
			assert.LessOrEqual(t, r.lostShare, 0.001)
		}
	}
}

func TestAHealthyServicePaysNothing(t *testing.T) {
	var latencyRatio, extraConnCount, caseCount float64
	for _, rate := range []float64{0.05, 0.5, 5, 40} {
		for _, source := range []discovery{byDNS, byVirtualIP} {
			for _, isHTTP2 := range []bool{false, true} {
				s := scenario{
					seed: *firstSeed, backendCount: 8, clientCount: 1, isHTTP2: isHTTP2, discovery: source, fault: noFault, callsPerSecond: rate,
					latency: 30 * time.Millisecond, latencySigma: 0.5, handshake: 150 * time.Millisecond, deadline: 5 * time.Second,
					duration: min(time.Duration(2000/rate*1e9), 30*time.Minute),
				}
				ours, bare := runScenario(t, s, fuseboxClient), runScenario(t, s, bareClient)
				ratio := float64(ours.mean) / float64(bare.mean)
				if *printsEach {
					fmt.Printf("%v/s, %s, HTTP/2 %v: mean latency %.2fx, connections %d and %d\n", rate, source, isHTTP2, ratio, ours.connCount, bare.connCount)
				}
				assert.Zero(t, ours.lostShare)
				assert.LessOrEqual(t, ours.connCount-bare.connCount, int64(32), s.String())
				latencyRatio, extraConnCount, caseCount = latencyRatio+ratio, extraConnCount+float64(ours.connCount-bare.connCount), caseCount+1
			}
		}
	}
	fmt.Printf("A healthy service: %.2fx a bare client's mean latency, and %.1f more connections\n", latencyRatio/caseCount, extraConnCount/caseCount)
	assert.LessOrEqual(t, latencyRatio/caseCount, 1.1)
}

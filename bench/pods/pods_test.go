package pods

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/bench/report"
	"github.com/fusebox/fusebox/internal/testutil/cluster"
)

var (
	isEnabled      = flag.Bool("compare", false, "run the comparison, which takes minutes")
	libraryFilters = flag.String("libraries", "", "comma-separated substrings of the names of the libraries to run")
	clientCount    = flag.Int("clients", 4, "clients, each with its own transport")
	callRate       = flag.Float64("rate", 25, "calls a second from each client, with Poisson arrivals")
	workerCount    = flag.Int("workers", 0, "closed-loop callers in each client, instead of -rate")
	postFraction   = flag.Float64("posts", 0, "fraction of the calls that are POSTs")
	latency        = flag.Duration("latency", 20*time.Millisecond, "latency of a healthy pod")
	callTimeout    = flag.Duration("deadline", 2*time.Second, "timeout of a call")
	faultDuration  = flag.Duration("duration", 12*time.Second, "duration of the fault")
	hasFixedOrder  = flag.Bool("fixed", false, "list the A records in a fixed order instead of shuffling them")
	roundCount     = flag.Int("rounds", 1, "runs of each scenario")
)

const (
	warmupPeriod = 2 * time.Second
	fuseboxName  = "fusebox"
)

// newTransport returns l over the base that it would create by default.
func newTransport(l library.Library, c *cluster.Cluster) http.RoundTripper {
	base := http.DefaultTransport.(*http.Transport).Clone()
	switch l.Name {
	case fuseboxName:
		transport := fusebox.MustNew(fusebox.Config{})
		c.Configure(transport.Base().(*http.Transport))
		return transport
	case library.Retryable().Name:
		base = retryablehttp.NewClient().HTTPClient.Transport.(*http.Transport)
	}
	base.TLSNextProto = nil
	return l.Wrap(c.Configure(base))
}

// counters has the calls that start, and the connections that are accepted, during the fault.
type counters struct{ callCount, lostCount, connCount atomic.Int64 }

func (c *counters) lossRate() float64 {
	return float64(c.lostCount.Load()) / float64(c.callCount.Load())
}

// runRound sends traffic through l, calls injectFault after the warmup, and adds to c.
func (c *counters) runRound(service *cluster.Cluster, l library.Library, injectFault func()) {
	var isFaultActive, isDone atomic.Bool
	var callers sync.WaitGroup
	for range *clientCount {
		client := &http.Client{Transport: newTransport(l, service)}
		sendAndCount := func() {
			isCounted := isFaultActive.Load()
			succeeded := sendRequest(client, service.URL)
			if isCounted {
				c.callCount.Add(1)
			}
			if isCounted && !succeeded {
				c.lostCount.Add(1)
			}
		}
		for range *workerCount {
			callers.Go(func() {
				for !isDone.Load() {
					sendAndCount()
				}
			})
		}
		callers.Go(func() {
			for *workerCount == 0 && !isDone.Load() {
				callers.Go(sendAndCount)
				time.Sleep(time.Duration(rand.ExpFloat64() / *callRate * float64(time.Second)))
			}
		})
	}
	time.Sleep(warmupPeriod)
	initialConnCount := service.Conns.Load()
	injectFault()
	isFaultActive.Store(true)
	time.Sleep(*faultDuration)
	isDone.Store(true)
	c.connCount.Add(service.Conns.Load() - initialConnCount)
	callers.Wait()
}

// sendRequest reports whether the call got a complete 200 response.
func sendRequest(client *http.Client, url string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), *callTimeout)
	defer cancel()
	method, body := http.MethodGet, io.Reader(nil)
	if rand.Float64() < *postFraction {
		method, body = http.MethodPost, strings.NewReader("order")
	}
	req, _ := http.NewRequestWithContext(ctx, method, fmt.Sprintf("%s/items/%d", url, rand.Int32()), body)
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}

// runScenario runs the libraries concurrently, each on its own cluster.
func runScenario(t *testing.T, libraries []library.Library, options cluster.Options, injectFault func(*cluster.Cluster)) []counters {
	results := make([]counters, len(libraries))
	for range *roundCount {
		var rounds sync.WaitGroup
		for i, l := range libraries {
			service := cluster.Start(t, options)
			rounds.Go(func() { results[i].runRound(service, l, func() { injectFault(service) }) })
		}
		rounds.Wait()
	}
	return results
}

// compareLibraries prints one row for each fault, protocol and kind of address.
func compareLibraries(t *testing.T, injectFault func(*cluster.Cluster, cluster.Fault)) {
	if !*isEnabled {
		t.Skip("needs -compare")
	}
	libraries := library.Select(*libraryFilters, library.Defaults()...)
	var rowNames []string
	var rows [][]counters
	for _, fault := range []cluster.Fault{cluster.Unavailable, cluster.Hangs} {
		for _, protocol := range []cluster.Protocol{cluster.HTTP1, cluster.HTTP2} {
			for _, addresses := range []string{"virtual", "records"} {
				name := fmt.Sprint(fault, "/", protocol, "/", addresses)
				t.Run(name, func(t *testing.T) {
					options := cluster.Options{Protocol: protocol, Pods: 4, Virtual: addresses == "virtual", Shuffled: !*hasFixedOrder, Latency: *latency}
					rows = append(rows, runScenario(t, libraries, options, func(c *cluster.Cluster) { injectFault(c, fault) }))
					rowNames = append(rowNames, name)
				})
			}
		}
	}
	report.PrintTable("calls lost (new connections)", rowNames, library.ListNames(libraries), func(row, column int) string {
		result := &rows[row][column]
		return fmt.Sprintf("%s (%d)", report.FormatPercent(result.lossRate()), result.connCount.Load()/int64(*roundCount))
	})
	printMeanLossRates(libraries, rows)
}

func printMeanLossRates(libraries []library.Library, rows [][]counters) {
	var fuseboxMean, bestPeerMean float64
	for _, row := range rows {
		bestPeerRate := 1.0
		for i, l := range libraries {
			if l.Name == fuseboxName {
				fuseboxMean += row[i].lossRate() / float64(len(rows))
			} else {
				bestPeerRate = min(bestPeerRate, row[i].lossRate())
			}
		}
		bestPeerMean += bestPeerRate / float64(len(rows))
	}
	fmt.Printf("\nmean loss: fusebox %s, the best peer in each scenario %s\n", report.FormatPercent(fuseboxMean), report.FormatPercent(bestPeerMean))
}

func TestOnePodOfFour(t *testing.T) {
	compareLibraries(t, func(c *cluster.Cluster, fault cluster.Fault) { c.Busiest().Set(fault) })
}

func TestEveryPod(t *testing.T) {
	compareLibraries(t, func(c *cluster.Cluster, fault cluster.Fault) {
		for _, pod := range c.Pods() {
			pod.Set(fault)
		}
	})
}

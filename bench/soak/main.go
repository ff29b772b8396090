// Soak sends many calls from many goroutines to loopback servers, in two scenarios.
//
// In "faults", servers fail, hang, reset, throttle, cut downloads and crash, and pods
// become unhealthy in turn. In "restarts", healthy servers restart gracefully, and every
// write must succeed.
//
// It exits non-zero if a write was duplicated or truncated, if a write was lost in a
// graceful restart, if a download was corrupt, if an expected kind of event never
// occurred, or if goroutines, file descriptors or heap leaked. It needs Linux.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox"
)

var (
	callCount       = flag.Int("calls", 2_000_000, "number of calls in each scenario")
	workerCount     = flag.Int("workers", 500, "number of goroutines that make calls")
	timeout         = flag.Duration("timeout", 15*time.Minute, "time after which a scenario makes no more calls")
	restartInterval = flag.Duration("restart-interval", 2*time.Second, "mean time between the graceful restarts of a server")
	scenarioName    = flag.String("scenario", "", `run only "faults" or "restarts"`)
)

// scenario is a set of servers and a workload.
type scenario struct {
	name string
	// start starts servers that run until ctx ends, on goroutines of servers.
	start          func(ctx context.Context, servers *sync.WaitGroup, onEvent func(fusebox.Event), writes writeLog) []target
	call           func(t target, id int, writes writeLog) (outcome string)
	expectedEvents []fusebox.EventKind
}

// The outcomes that fail a scenario.
const (
	outcomeCorrupt = "corrupt download"
	outcomeLost    = "lost write"
)

func main() {
	flag.Parse()
	var runCount, failureCount int
	for _, s := range []scenario{faultScenario, restartScenario} {
		if *scenarioName != "" && *scenarioName != s.name {
			continue
		}
		runCount++
		if !s.runAndReport() {
			failureCount++
		}
	}
	if runCount == 0 {
		log.Fatalf(`-scenario is %q: must be "faults" or "restarts"`, *scenarioName)
	}
	if failureCount > 0 {
		log.Fatal("soak failed")
	}
}

func (s scenario) runAndReport() (passed bool) {
	s.run(make(writeLog, 2000), 50) // so that one-time initialization is not taken for a leak
	writes := make(writeLog, *callCount)
	before, startedAt := waitForUsage(resourceUsage{goroutineCount: 2}), time.Now()
	outcomes, events := s.run(writes, *workerCount)
	duration, after := time.Since(startedAt), waitForUsage(before)
	audit := writes.audit()
	fmt.Printf("%s, in %v\n  outcomes: %v\n  events:   %v\n  writes:   %+v\n  before:   %+v\n  after:    %+v\n",
		s.name, duration.Round(time.Second), outcomes, events, audit, before, after)

	passed = audit.duplicated+audit.truncated+outcomes[outcomeCorrupt]+outcomes[outcomeLost] == 0 && !after.exceeds(before)
	for _, kind := range s.expectedEvents {
		if events[kind.String()] == 0 {
			fmt.Printf("  no %v event occurred; raise -calls\n", kind)
			passed = false
		}
	}
	return passed
}

func (s scenario) run(writes writeLog, workerCount int) (outcomes, events map[string]int) {
	outcomeCounter, eventCounter := &counter{counts: map[string]int{}}, &counter{counts: map[string]int{}}
	serverCtx, stopServers := context.WithCancel(context.Background())
	var servers, workers sync.WaitGroup
	targets := s.start(serverCtx, &servers, func(e fusebox.Event) { eventCounter.add(e.Kind.String()) }, writes)

	var nextID atomic.Int64
	deadline := time.Now().Add(*timeout)
	for workerIndex := range workerCount {
		workers.Go(func() {
			for id := int(nextID.Add(1) - 1); id < len(writes) && time.Now().Before(deadline); id = int(nextID.Add(1) - 1) {
				outcomeCounter.add(s.call(targets[workerIndex%len(targets)], id, writes))
			}
		})
	}
	workers.Wait()
	stopServers()
	servers.Wait()
	for _, t := range targets {
		t.client.CloseIdleConnections()
	}
	return outcomeCounter.counts, eventCounter.counts
}

type counter struct {
	mu     sync.Mutex // guards counts
	counts map[string]int
}

func (c *counter) add(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[name]++
}

type resourceUsage struct{ goroutineCount, fileCount, heapKiB int }

// exceeds allows 4 MiB of heap, since the runtime keeps the descriptors of finished goroutines.
func (u resourceUsage) exceeds(before resourceUsage) bool {
	return u.goroutineCount > before.goroutineCount || u.fileCount > before.fileCount || u.heapKiB > before.heapKiB+4096
}

// waitForUsage gives connections up to 10 s to close, and returns the usage then.
func waitForUsage(expected resourceUsage) (usage resourceUsage) {
	for range 20 {
		time.Sleep(500 * time.Millisecond)
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which also frees the contents of each sync.Pool
		runtime.ReadMemStats(&stats)
		files, err := os.ReadDir("/dev/fd")
		if err != nil {
			log.Panic(err)
		}
		usage = resourceUsage{runtime.NumGoroutine(), len(files), int(stats.HeapAlloc >> 10)}
		if usage.goroutineCount <= expected.goroutineCount {
			break
		}
	}
	return usage
}

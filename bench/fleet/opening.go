package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

const (
	quorum         = replicas / 10 // the default
	roundCount     = 20
	warmupPeriod   = time.Second
	openingTimeout = 10 * time.Second
)

// measureOpenings fails a host under traffic, and times the last replica to open.
// Traffic matters: a replica whose last call has just succeeded does not apply
// peer reports at once.
func measureOpenings() {
	var sinceFailure, sinceQuorum []time.Duration
	for range roundCount {
		failedAt, opened := measureOpening()
		last := opened[replicas-1]
		sinceFailure, sinceQuorum = append(sinceFailure, last.Sub(failedAt)), append(sinceQuorum, last.Sub(opened[quorum-1]))
	}
	fmt.Printf("until the last of %d replicas is open, under %d calls a second, in %d outages\n", replicas, rate, roundCount)
	fmt.Println("  from the quorum:        ", formatDurations(sinceQuorum))
	fmt.Println("  from the host's failure:", formatDurations(sinceFailure))
}

// measureOpening returns when the host failed, and when each replica opened, in order.
func measureOpening() (failedAt time.Time, opened []time.Time) {
	fleet := newDeployment(newFleetTransport, new(host), replicas)
	defer fleet.stop()
	openings := make(chan time.Time, replicas)
	for _, transport := range fleet.transports {
		recordOpening := sync.OnceFunc(func() { openings <- time.Now() })
		transport.(*fusebox.Transport).Watch(func(e fusebox.Event) {
			if e.To == breaker.Open {
				recordOpening()
			}
		})
	}
	for at := range generateArrivals(warmupPeriod + openingTimeout) {
		if at > warmupPeriod && !fleet.host.isDown.Swap(true) {
			failedAt = time.Now()
		}
		if len(openings) == replicas {
			for range replicas {
				opened = append(opened, <-openings)
			}
			return failedAt, opened
		}
		go sendGET(fleet.transports[rand.N(replicas)])
	}
	panic(fmt.Sprintf("only %d replicas opened within %v", len(openings), openingTimeout))
}

func formatDurations(durations []time.Duration) string {
	slices.Sort(durations)
	return fmt.Sprintf("median %v, slowest %v", durations[len(durations)/2].Round(time.Millisecond), durations[len(durations)-1].Round(time.Millisecond))
}

package simulation

import (
	"flag"
	"fmt"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

var sockets = flag.Bool("sockets", false, "check the simulation against real sockets, in real time")

// runOnSockets puts the simulated host behind a real server. A refusal is a
// closed port, so the load is counted as the client sends it.
func runOnSockets(t *testing.T, s HostFault, c library.Library) Score {
	h, start := sim.NewHost(s.NewScenario(High, *firstSeed)), time.Now()
	serve := func(addr string) (*http.Server, string) {
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			panic(err)
		}
		server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			resp, err := h.RoundTrip(r)
			if err != nil {
				panic(http.ErrAbortHandler)
			}
			w.WriteHeader(resp.StatusCode)
		})}
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() { _ = server.Close() })
		return server, listener.Addr().String()
	}
	server, addr := serve("127.0.0.1:0")
	if s.Refuses {
		time.AfterFunc(faultStart, func() { _ = server.Close() })
		time.AfterFunc(faultStart+s.Duration, func() { serve(addr) })
	}
	base := &countingTransport{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}, start: start}
	calls := h.RunCalls("http://"+addr, func() http.RoundTripper { return c.Wrap(base) })
	run := Run{HostFault: s, Traffic: High, Calls: calls}
	score := run.ComputeScore()
	score.Load = run.computeLoad(base.sent)
	return score
}

type countingTransport struct {
	*http.Transport
	start time.Time
	mu    sync.Mutex // guards sent
	sent  []time.Duration
}

func (c *countingTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	c.mu.Lock()
	c.sent = append(c.sent, time.Since(c.start))
	c.mu.Unlock()
	return c.Transport.RoundTrip(req)
}

func TestSockets(t *testing.T) {
	if !*sockets {
		t.Skip("takes two minutes; pass -sockets")
	}
	libraries, scenarios := library.Defaults()[:2], []HostFault{Restart, Outage, BlackHole}
	var measured [3][2]Score
	var wg sync.WaitGroup
	for i, s := range scenarios {
		for j, c := range libraries {
			wg.Go(func() { measured[i][j] = runOnSockets(t, s, c) })
		}
	}
	wg.Wait()
	printTable("Lost and load: simulated → on sockets", libraries, []string{Restart.Name, Outage.Name, BlackHole.Name}, func(i, j int) string {
		simulated := runOnce(t, scenarios[i], High, libraries[j], *firstSeed).ComputeScore()
		return fmt.Sprintf("%.2f → %.2f; %.3f → %.3f", simulated.Lost, measured[i][j].Lost, simulated.Load, measured[i][j].Load)
	})
}

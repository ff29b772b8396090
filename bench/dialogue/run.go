package dialogue

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/memnet"
	"github.com/fusebox/fusebox/internal/testutil/sim"
)

const hostName = "service.test"

// run returns the result of the scenario under policy.
func (s *scenario) run(t *testing.T, policy fusebox.Policy) result {
	calls := make(sim.Calls, int(s.rate*s.duration.Seconds()+0.5))
	synctest.Test(t, func(t *testing.T) {
		var network memnet.Network
		start := time.Now()
		var addresses []string
		for i, b := range s.backends {
			addresses = append(addresses, fmt.Sprintf("192.0.2.%d:80", i+1))
			server := network.Serve(addresses[i], &http.Server{Handler: newHandler(b, start)})
			t.Cleanup(func() { _ = server.Close() })
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer time.AfterFunc(s.cutoff, cancel).Stop()

		var callers sync.WaitGroup
		var clients []*http.Client
		random, isReloaded := rand.New(rand.NewPCG(1, 2)), false
		for i := range calls {
			at := time.Duration(float64(i) / s.rate * float64(time.Second))
			time.Sleep(at - time.Since(start))
			if clients == nil || !isReloaded && at >= s.reloadAt {
				policy.Endpoints, isReloaded = addresses, at >= s.reloadAt
				if !isReloaded {
					policy.Endpoints = addresses[:len(addresses)-1]
				}
				clients = newClients(cmp.Or(s.clientCount, 10), policy, &network)
			}
			c, client := &sim.Call{Start: at, Route: "/items"}, clients[random.IntN(len(clients))]
			if s.routes != nil {
				c.Route = s.routes[random.IntN(len(s.routes))]
			}
			calls[i] = c
			callers.Go(func() {
				c.Status, c.Err = sendRequest(ctx, client, cmp.Or(s.method, http.MethodPost), c.Route)
				c.End = time.Since(start)
			})
		}
		callers.Wait()
		cancel()
	})
	answered := calls.Filter(func(c *sim.Call) bool { return c.End < s.cutoff })
	return result{calls.Fraction((*sim.Call).Failed), answered.MeanLatency().Seconds()}
}

func newClients(count int, policy fusebox.Policy, network *memnet.Network) (clients []*http.Client) {
	for range count {
		transport := fusebox.MustNew(fusebox.Config{Hosts: map[string]fusebox.Policy{hostName: policy}})
		network.Configure(transport.Base().(*http.Transport), true)
		clients = append(clients, &http.Client{Transport: transport})
	}
	return clients
}

func sendRequest(ctx context.Context, client *http.Client, method, route string) (status int, err error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://"+hostName+route, nil)
	if err != nil {
		return 0, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
)

var faultScenario = scenario{
	name: "faults", start: startFaultyTargets, call: makeRandomCall,
	expectedEvents: []fusebox.EventKind{
		fusebox.EventRetry, fusebox.EventHedge, fusebox.EventFailover, fusebox.EventResume,
		fusebox.EventThrottled, fusebox.EventConnectionRetired, fusebox.EventAddressAvoided,
	},
}

func startFaultyTargets(ctx context.Context, servers *sync.WaitGroup, onEvent func(fusebox.Event), writes writeLog) []target {
	config := fusebox.Config{OnEvent: onEvent, Policy: fusebox.Policy{
		AttemptTimeout: 500 * time.Millisecond, Backoff: backoff.Decay{Base: 5 * time.Millisecond, Jitter: 0.5},
		Routes: map[string]fusebox.Policy{"GET /files/": {StallTimeout: 300 * time.Millisecond}},
	}}
	return append(startCrashingServers(ctx, servers, config, writes), startClusters(ctx, servers, config, writes)...)
}

// startCrashingServers starts four servers, behind one transport, that crash every few seconds.
func startCrashingServers(ctx context.Context, servers *sync.WaitGroup, config fusebox.Config, writes writeLog) (targets []target) {
	var started []*server
	for _, protocol := range []protocol{plainHTTP1, secureHTTP2, plainHTTP1, secureHTTP2} {
		api := newFaultyAPI(writes)
		s := startServer(protocol, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			writes.recordArrival(r)
			api.ServeHTTP(w, r)
		}))
		servers.Go(func() { s.restartUntilDone(ctx, 12*time.Second, s.crash) })
		started = append(started, s)
	}
	config.Hosts = map[string]fusebox.Policy{
		started[2].url: {Failover: []string{started[0].url}, Limit: &fusebox.Limit{Max: 100, Adaptive: true}},
		started[3].url: {Hedge: &fusebox.Hedge{}},
	}
	transport := fusebox.MustNew(config)
	transport.Base().(*http.Transport).TLSClientConfig = started[1].clientTLS
	for _, s := range started {
		targets = append(targets, target{&http.Client{Transport: transport}, s.url})
	}
	return targets
}

func makeRandomCall(t target, id int, _ writeLog) (outcome string) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if rand.N(200) == 0 {
		defer time.AfterFunc(rand.N(20*time.Millisecond), cancel).Stop()
	}
	method, route := []string{http.MethodGet, http.MethodPut, http.MethodPost}[rand.N(3)], "items"
	switch n := rand.N(100); {
	case n < 2:
		method, route = http.MethodGet, "files"
	case n < 4:
		route = "quota"
	case n < 6:
		route = "broken"
	}
	var body io.Reader
	if method != http.MethodGet {
		body = bytes.NewReader(getBody(id))
		if rand.N(2) == 0 {
			body = io.MultiReader(body) // which has no GetBody
		}
	}
	resp, err := t.send(ctx, method, route, id, body)
	switch {
	case errors.Is(err, fusebox.ErrCircuitOpen), errors.Is(err, fusebox.ErrOverloaded):
		return "rejected"
	case err != nil:
		return "error"
	}
	defer resp.Body.Close()
	received, err := io.ReadAll(resp.Body)
	isDownload := route == "files" && resp.StatusCode == http.StatusOK
	switch {
	case isDownload && (!bytes.HasPrefix(fileContent, received) || err == nil && len(received) < len(fileContent)):
		return outcomeCorrupt
	case err != nil:
		return "broken body"
	}
	return strconv.Itoa(resp.StatusCode)
}

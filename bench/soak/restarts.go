package main

import (
	"bytes"
	"context"
	"log"
	"net/http"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
)

var restartScenario = scenario{
	name: "restarts", start: startRestartingTargets, call: sendWrite,
	expectedEvents: []fusebox.EventKind{fusebox.EventRetry},
}

// startRestartingTargets starts servers that restart gracefully. Each protocol is called
// through the default base and through an http.Transport, with the zero Policy.
func startRestartingTargets(ctx context.Context, servers *sync.WaitGroup, onEvent func(fusebox.Event), writes writeLog) (targets []target) {
	for _, protocol := range []protocol{secureHTTP1, secureHTTP2} {
		for _, base := range []http.RoundTripper{nil, &http.Transport{ForceAttemptHTTP2: true, MaxIdleConnsPerHost: *workerCount}} {
			s := startServer(protocol, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				writes.recordArrival(r)
				if !writes.verifyBody(r) {
					w.WriteHeader(http.StatusBadRequest)
				}
			}))
			servers.Go(func() { s.restartUntilDone(ctx, *restartInterval, s.shutDown) })
			transport := fusebox.MustNew(fusebox.Config{Base: base, OnEvent: onEvent})
			transport.Base().(*http.Transport).TLSClientConfig = s.clientTLS
			targets = append(targets, target{&http.Client{Transport: transport}, s.url})
		}
	}
	return targets
}

func sendWrite(t target, id int, writes writeLog) (outcome string) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	resp, err := t.send(ctx, http.MethodPost, "items", id, bytes.NewReader(getBody(id)))
	if err != nil {
		log.Printf("write %d, which arrived %d times, failed: %v", id, writes[id].arrivalCount.Load(), err)
		return outcomeLost
	}
	resp.Body.Close()
	if resp.StatusCode != http.StatusOK || writes[id].arrivalCount.Load() == 0 {
		return outcomeLost
	}
	return "200"
}

package sim

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// URL is where [Run] sends its calls.
const URL = "http://host.test"

// Run runs the scenario in virtual time, through the transports that wrap builds
// around the host.
func Run(t *testing.T, s Scenario, wrap func(base http.RoundTripper) http.RoundTripper) (calls Calls) {
	synctest.Test(t, func(*testing.T) {
		h := NewHost(s)
		calls = h.RunCalls(URL, func() http.RoundTripper { return wrap(h) })
		time.Sleep(time.Hour) // for what a transport has left running
	})
	return calls
}

// RunCalls makes the scenario's calls to url, and returns them in the order in which they began.
func (h *Host) RunCalls(url string, transport func() http.RoundTripper) Calls {
	clients := make([]*http.Client, max(h.scenario.Clients, 1))
	for i := range clients {
		clients[i] = &http.Client{Transport: transport()}
	}
	var background sync.WaitGroup
	done := make(chan struct{})
	for _, f := range h.scenario.Faults {
		if f.runBackground != nil {
			background.Go(func() { f.runBackground(h, clients[0], url, done) })
		}
	}
	if h.scenario.Workers > 0 {
		h.runClosedLoop(clients, url)
	} else {
		h.runOpenLoop(clients, url)
	}
	close(done)
	background.Wait()
	return h.copyCalls()
}

// copyCalls returns a snapshot, since an abandoned attempt may still arrive.
func (h *Host) copyCalls() Calls {
	h.mu.Lock()
	defer h.mu.Unlock()
	calls := make(Calls, len(h.calls))
	for i, c := range h.calls {
		copied := *c
		calls[i] = &copied
	}
	return calls
}

func (h *Host) runOpenLoop(clients []*http.Client, url string) {
	var wg sync.WaitGroup
	random := h.scenario.newRand(0, forArrivals)
	for id, at := 0, time.Duration(0); at < h.scenario.Duration; id++ {
		time.Sleep(at - h.now())
		client := clients[random.IntN(len(clients))]
		wg.Go(func() { h.runCall(client, url, h.scenario.newCall(id)) })
		at += scale(time.Second, random.ExpFloat64()/h.scenario.Rate)
	}
	wg.Wait()
}

func (h *Host) runClosedLoop(clients []*http.Client, url string) {
	var taken atomic.Int64
	runConcurrently(h.scenario.Workers, func(worker int) {
		for id := int(taken.Add(1) - 1); id < h.scenario.Jobs; id = int(taken.Add(1) - 1) {
			h.runCall(clients[worker%len(clients)], url, h.scenario.newCall(id))
			time.Sleep(h.scenario.Pause)
		}
	})
}

func (h *Host) runCall(client *http.Client, url string, c *Call) {
	h.mu.Lock()
	index := len(h.calls)
	h.calls, c.Start = append(h.calls, c), h.now()
	h.mu.Unlock()
	c.Status, c.Err = h.sendRequest(client, url, c, index)
	c.End = h.now()
}

func (h *Host) sendRequest(client *http.Client, url string, c *Call, index int) (int, error) {
	ctx := context.Background()
	if c.Deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.Deadline)
		defer cancel()
	}
	method := http.MethodGet
	var body io.Reader
	if c.Write {
		method, body = http.MethodPost, strings.NewReader("{}")
	}
	url += "/v1/" + c.Route
	switch h.scenario.IDs {
	case InPath:
		url += "/" + strconv.Itoa(c.ID)
	case InQuery:
		url += "?id=" + strconv.Itoa(c.ID)
	}
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return 0, err
	}
	req.Header.Set("Authorization", "Bearer "+c.Tenant)
	req.Header.Set(callHeader, strconv.Itoa(index))
	resp, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return 0, err
	}
	return resp.StatusCode, nil
}

// sleepUntil reports whether that time came before done was closed.
func (h *Host) sleepUntil(at time.Duration, done <-chan struct{}) bool {
	select {
	case <-done:
		return false
	case <-time.After(at - h.now()):
		return true
	}
}

func runConcurrently(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

package main

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// sendRequest copies the response body to w, and reports whether it was a complete 200 response.
func (s *service) sendRequest(method, path string, w io.Writer) bool {
	req, _ := http.NewRequest(method, s.url+path, nil)
	resp, err := s.client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(w, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}

type callCounts struct{ total, lost int }

func (c callCounts) String() string { return fmt.Sprintf("%3d of %d calls lost", c.lost, c.total) }

// workload is callCount calls, which start at least interval apart.
type workload struct {
	callCount, maxConcurrency int
	interval                  time.Duration
}

// newOpenLoop returns 50 calls a second, whatever their latency.
func newOpenLoop(callCount int) workload {
	return workload{callCount, callCount, 20 * time.Millisecond}
}

// sendTraffic returns when all its calls have ended.
func (s *service) sendTraffic(load workload, method, path string) callCounts {
	var lostCount atomic.Int32
	var calls sync.WaitGroup
	semaphore := make(chan struct{}, load.maxConcurrency)
	for i := range load.callCount {
		semaphore <- struct{}{}
		calls.Go(func() {
			if !s.sendRequest(method, fmt.Sprintf("%s/%d", path, i), io.Discard) {
				lostCount.Add(1)
			}
			<-semaphore
		})
		time.Sleep(load.interval)
	}
	calls.Wait()
	return callCounts{load.callCount, int(lostCount.Load())}
}

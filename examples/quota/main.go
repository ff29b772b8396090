// Quota runs the same batch of POSTs twice against a local server with a quota:
// through a bare client, and through fusebox with no settings.
package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox"
)

const workers = 20

func main() { run(os.Stdout, 400) }

func run(out io.Writer, jobs int) (bare, paced *batch) {
	server := newServer()
	defer server.Close()
	transport := fusebox.MustNew(fusebox.Config{})
	bare = &batch{key: "bare", client: server.Client()}
	paced = &batch{key: "paced", client: &http.Client{Transport: transport}}

	var batches sync.WaitGroup
	batches.Go(func() { bare.run(server.URL, jobs) })
	batches.Go(func() { paced.run(server.URL, jobs) })
	defer batches.Wait()

	_, _ = fmt.Fprintf(out, "%d jobs, %d workers, a quota of %d a second\n\n%6s  %-22s  %s\n", jobs, workers, limit, "", "bare client", "fusebox")
	for start := time.Now(); bare.countFinished() < jobs || paced.countFinished() < jobs; {
		time.Sleep(time.Second / 2)
		_, _ = fmt.Fprintf(out, "%4.1f s  %-22v  %v", time.Since(start).Seconds(), bare, paced)
		for _, host := range transport.Status() {
			_, _ = fmt.Fprintf(out, ", %2d waiting", host.Throttle.Waiting)
		}
		_, _ = fmt.Fprintln(out)
	}
	return bare, paced
}

// batch is a queue of jobs. Each has its own API key, and so its own quota.
type batch struct {
	key               string
	client            *http.Client
	taken, done, lost atomic.Int32
}

func (b *batch) run(url string, jobs int) {
	var all sync.WaitGroup
	for range workers {
		all.Go(func() {
			for int(b.taken.Add(1)) <= jobs {
				if b.post(url) {
					b.done.Add(1)
				} else {
					b.lost.Add(1)
				}
			}
		})
	}
	all.Wait()
}

func (b *batch) post(url string) (ok bool) {
	req, err := http.NewRequest(http.MethodPost, url+"/jobs", nil)
	if err != nil {
		return false
	}
	req.Header.Set("X-Api-Key", b.key)
	resp, err := b.client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func (b *batch) countFinished() int { return int(b.done.Load() + b.lost.Load()) }

func (b *batch) String() string {
	return fmt.Sprintf("%3d done, %3d lost", b.done.Load(), b.lost.Load())
}

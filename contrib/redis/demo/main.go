// Demo starts a Redis, a host and four replicas, each a process of its own, and
// shows an outage that two of them find and all of them learn of.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	fuseredis "github.com/fusebox/fusebox/contrib/redis"
	"github.com/fusebox/fusebox/contrib/redis/internal/server"
)

func main() {
	addr := flag.String("redis", "", "run one replica, with the Redis at this address")
	url := flag.String("call", "", "URL that the replica calls repeatedly")
	flag.Parse()
	run := runDemo
	if *addr != "" {
		run = func() error { return runReplica(*addr, *url) }
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// runReplica prints its circuit's openings and closings, until its input ends.
func runReplica(addr, url string) error {
	transport := fusebox.MustNew(fusebox.Config{})
	transport.Watch(func(e fusebox.Event) {
		if e.From == breaker.Closed || e.To == breaker.Closed {
			fmt.Printf("%v (%s)\n", e.To, e.Cause)
		}
	})
	_, err := fuseredis.Join(context.Background(), transport, redis.NewClient(&redis.Options{Addr: addr}), fuseredis.Options{Name: "demo"})
	if err != nil {
		return err
	}
	client := &http.Client{Transport: transport, Timeout: 5 * time.Second}
	go func() {
		for ticks := time.Tick(20 * time.Millisecond); url != ""; <-ticks {
			go func() {
				if resp, err := client.Get(url); err == nil {
					_ = resp.Body.Close()
				}
			}()
		}
	}()
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func runDemo() error {
	store, err := server.Start(os.TempDir())
	if err != nil {
		return err
	}
	defer store.Kill()
	var down atomic.Bool
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer host.Close()

	lines := make(chan string)
	replicas := map[string]string{"busy-1": host.URL, "busy-2": host.URL, "idle-1": "", "idle-2": ""}
	for name, url := range replicas {
		input, err := startReplica(name, lines, "-redis", store.Addr, "-call", url)
		if err != nil {
			return err
		}
		defer input.Close()
	}
	time.Sleep(time.Second)

	start := time.Now()
	printLine := func(line string) { fmt.Printf("%6.3fs  %s\n", time.Since(start).Seconds(), line) }
	for _, step := range []struct{ description, state string }{{"the host goes down", "open"}, {"the host is back", "closed"}} {
		down.Store(step.state == "open")
		printLine(step.description)
		for range replicas {
			select {
			case line := <-lines:
				printLine("  " + line)
				if !strings.Contains(line, step.state) {
					return fmt.Errorf("expected state %s, got %q", step.state, line)
				}
			case <-time.After(10 * time.Second):
				return fmt.Errorf("not every replica is %s", step.state)
			}
		}
		time.Sleep(time.Second)
	}
	return nil
}

// startReplica starts a replica, which ends when the returned input is closed.
func startReplica(name string, lines chan<- string, args ...string) (io.Closer, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, args...)
	input, inErr := cmd.StdinPipe()
	output, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	go func() {
		for scanner := bufio.NewScanner(output); scanner.Scan(); {
			lines <- fmt.Sprintf("%s, process %d: circuit %s", name, cmd.Process.Pid, scanner.Text())
		}
	}()
	return input, nil
}

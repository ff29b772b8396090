package main

import (
	"context"
	"log"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/cluster"
)

// startClusters returns services with one unhealthy pod each, which changes until ctx ends.
func startClusters(ctx context.Context, servers *sync.WaitGroup, config fusebox.Config, writes writeLog) (targets []target) {
	for _, o := range []cluster.Options{{Protocol: cluster.HTTP1}, {Protocol: cluster.HTTP2}, {Protocol: cluster.H2C, Virtual: true}} {
		o.Pods, o.Shuffled, o.Handler, o.OnRequest = 4, true, newFaultyAPI(writes), writes.recordArrival
		scope := new(cleanupScope)
		c := cluster.Start(scope, o)
		servers.Go(func() {
			defer scope.runCleanups()
			injectFaults(ctx, c.Pods())
		})
		transport := fusebox.MustNew(config)
		c.Configure(transport.Base().(*http.Transport))
		targets = append(targets, target{&http.Client{Transport: transport}, c.URL})
	}
	return targets
}

func injectFaults(ctx context.Context, pods []*cluster.Pod) {
	faults := []cluster.Fault{cluster.Unavailable, cluster.Hangs, cluster.Frozen, cluster.Resets}
	for ctx.Err() == nil {
		unhealthy := pods[rand.N(len(pods))]
		unhealthy.Set(faults[rand.N(len(faults))])
		select {
		case <-time.After(time.Second + rand.N(5*time.Second)):
		case <-ctx.Done():
		}
		unhealthy.Set(cluster.None)
	}
}

// cleanupScope implements cluster.T outside a test.
type cleanupScope struct{ cleanups []func() }

func (o *cleanupScope) Cleanup(f func())               { o.cleanups = append(o.cleanups, f) }
func (*cleanupScope) Fatal(args ...any)                { log.Panic(args...) }
func (*cleanupScope) Skipf(format string, args ...any) { log.Panicf(format, args...) }

func (o *cleanupScope) runCleanups() {
	for _, f := range slices.Backward(o.cleanups) {
		f()
	}
}

package main

import (
	"errors"
	"fmt"
	"io"
)

// printComparison runs all scenarios concurrently, with fusebox and with a bare client, and
// prints them in order. It returns an error for each unexpected result of fusebox.
func printComparison(out io.Writer) (failures error) {
	fuseboxNetwork, _ := newFuseboxNetwork()
	bareNetwork := newBareNetwork()
	var results [][2]chan result
	for _, s := range scenarios {
		results = append(results, [2]chan result{s.startIn(bareNetwork), s.startIn(fuseboxNetwork)})
	}
	for i, s := range scenarios {
		_, _ = fmt.Fprintf(out, "\n%s\n", s.fault)
		bareResult, fuseboxResult := <-results[i][0], <-results[i][1]
		_, _ = fmt.Fprintf(out, "  bare client  %s\n  fusebox      %s\n", bareResult.text, fuseboxResult.text)
		if fuseboxResult.isExpected {
			_, _ = fmt.Fprintf(out, "  → %s\n", s.expectation)
		} else {
			failures = errors.Join(failures, fmt.Errorf("unexpected result for host %s: %s", s.host, fuseboxResult.text))
		}
	}
	return failures
}

func (s scenario) startIn(n *network) chan result {
	done := make(chan result, 1)
	go func() { done <- s.runIn(n) }()
	return done
}

func (s scenario) runIn(n *network) result {
	service := n.addService(s.host)
	defer service.stop()
	return s.run(service)
}

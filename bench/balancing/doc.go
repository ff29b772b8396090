// Package balancing compares fusebox with least-request and peak-EWMA balancers, on generated
// services of real net/http servers in virtual time.
//
//	go -C bench test ./balancing -v -cpu 1                  # a sample, with assertions
//	go -C bench test ./balancing -v -cpu 1 -scenarios 96    # the published figures
package balancing

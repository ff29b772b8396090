// Package dialogue runs fusebox on the thirteen scenarios of the simulation in palantir/dialogue
// (Apache 2.0, commit 6291a1d8), and compares it with the results that dialogue publishes there for
// its balanced strategy with limits. Real net/http clients and servers run in virtual time.
//
//	go test ./dialogue -v -cpu 1 -full   all scenarios, also with the zero policy; -match picks some by name
package dialogue

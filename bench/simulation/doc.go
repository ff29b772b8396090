// Package simulation runs fusebox and its peers against a simulated host in virtual time,
// prints the results, and asserts bounds on those of fusebox.
//
// By default the tests run fusebox on a small seeded sample. Each of these commands starts
// with "go test ./simulation -v -cpu 1":
//
//	-full                                   everything in full, with all libraries
//	-full -libraries fusebox,bare           the same, without the comparisons with peers
//	-run TestCompare -scenarios 160         generated scenarios, without assertions; see -suite and -seed
//	-run TestReplay -replay 92              one generated scenario as a timeline
//
// With -svg DIR, TestCompare and TestDrawTimelines write the charts of the docs.
package simulation

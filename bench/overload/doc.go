// Package overload measures goodput at saturated servers, and the calls lost at servers that
// only look saturated. It runs fusebox and other adaptive limiters in virtual time.
//
// By default the tests run fusebox on a small seeded sample. Each of these commands starts
// with "go test ./overload -v -cpu 1":
//
//	-full                          96 scenarios of each kind, with all libraries
//	-full -libraries fusebox,bare  the same without the peers
//	-scenarios 20 -seed 500        other scenarios; -match picks them by description
//	-run TestGoodput -replay 507   one scenario as a timeline
package overload

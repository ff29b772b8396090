// Package ratelimit runs fusebox and its peers against simulated rate limits, in virtual time.
// By default it asserts bounds for fusebox on a seeded sample. With -full it runs every scenario
// and every library, and prints the tables of docs/figures.md.
package ratelimit

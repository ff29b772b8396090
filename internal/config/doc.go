// Package config converts between a policy and its file form: the tree of maps, lists
// and scalars that JSON and YAML parsers produce. It follows the struct by reflection, so
// a new field of a supported type needs no code here.
//
// In Go a zero field inherits or means the default. In a file that is written by omitting
// the key, so an explicit zero is either converted to the value that has its literal
// meaning, or rejected with advice. keywords.go has those rules.
package config

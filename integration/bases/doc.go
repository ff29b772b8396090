// Package bases tests writes and downloads over the HTTP clients of golang.org/x/net and quic-go.
package bases

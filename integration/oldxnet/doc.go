// Package oldxnet tests writes over golang.org/x/net v0.51.0, whose HTTP/2 client replays a
// request after PROTOCOL_ERROR. It is a module of its own so that it can keep that version.
package oldxnet

// Package fuseboxtest has responders that fail as a real connection or host does, for
// tests that replace the network with github.com/jarcoal/httpmock.
//
// A mock's error does not say whether the request was sent, so fusebox assumes that it
// was, and does not retry a write. These responders return the errors, consume the
// request body and call the httptrace hooks on which that decision depends, as net/http does over HTTP/1.1.
//
// They are safe for concurrent use, have no randomness, and use virtual time under
// [testing/synctest]. A constructor panics if an argument is out of range.
package fuseboxtest

import "net/http"

// Responder answers one request. It is assignable to and from httpmock.Responder, which
// this package does not import.
type Responder = func(*http.Request) (*http.Response, error)

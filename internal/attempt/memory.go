package attempt

import (
	"net/http"
	"sync/atomic"
)

// Memory holds the capabilities that the base has shown in attempts to one host.
// The zero Memory has none.
type Memory struct{ capabilities atomic.Uint32 }

type capability uint32

const (
	hasResponded        capability = 1 << iota // an attempt got a response
	tracesRequests                             // the base calls httptrace hooks
	tracesConns                                // it called GotConn before a response
	omitsGotConn                               // it called only GetConn before a response
	tracesDials                                // its dialer calls hooks
	usesHTTP1                                  // the last response was HTTP/1
	usesCompliantClient                        // see identifyClient
	usesUnknownClient                          // a response came from another client
)

// Untraced reports whether the base has responded without calling any httptrace
// hook. Only then may a read that needs no timeout be sent by [SendAsIs].
func (m *Memory) Untraced() bool { return m.has(hasResponded) && !m.has(tracesRequests) }

// recordClient records which client produced resp. Only the first response on a
// connection is inspected, once the client is known.
func (m *Memory) recordClient(resp *http.Response, reused bool) {
	m.add(tracesConns)
	if resp.ProtoMajor == 1 {
		m.add(usesHTTP1)
		return
	}
	if m.has(usesHTTP1) {
		m.capabilities.And(^uint32(usesHTTP1))
	}
	if !reused || !m.has(usesCompliantClient|usesUnknownClient) {
		m.add(identifyClient(resp.Body))
	}
}

func (m *Memory) isHTTP1() bool { return m.has(usesHTTP1) && !m.has(usesUnknownClient) }

func (m *Memory) isCompliant() bool { return m.has(usesCompliantClient) && !m.has(usesUnknownClient) }

// has reports whether m has any of the capabilities in c.
func (m *Memory) has(c capability) bool { return capability(m.capabilities.Load())&c != 0 }

func (m *Memory) add(c capability) {
	if capability(m.capabilities.Load())&c != c { // an unconditional write would contend for the cache line
		m.capabilities.Or(uint32(c))
	}
}

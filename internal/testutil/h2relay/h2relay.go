// Package h2relay puts a frame relay in front of Go's HTTP/2 server, so that a test can
// do what that server cannot: reset a stream with any error code, send GOAWAY at a
// chosen request, and end a response while the request body is still being read.
package h2relay

import (
	"bufio"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
)

// Error codes of RFC 9113, section 7.
const (
	ProtocolError = 1
	InternalError = 2
	RefusedStream = 7
	MaxErrorCode  = 13
)

// Frame types and flags of RFC 9113, section 6.
const (
	frameHeaders, frameReset, frameGoAway, frameWindowUpdate, frameContinuation = 1, 3, 7, 8, 9
	flagEndStream, flagEndHeaders                                               = 1, 4
	frameHeaderSize                                                             = 9
	clientPreface                                                               = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
)

// frame is an HTTP/2 frame, including its header.
type frame []byte

func newFrame(frameType, flags byte, streamID uint32, payload []byte) frame {
	f := binary.BigEndian.AppendUint32(nil, uint32(len(payload))<<8|uint32(frameType))
	return append(binary.BigEndian.AppendUint32(append(f, flags), streamID), payload...)
}

func readFrame(in io.Reader) (frame, error) {
	f := make(frame, frameHeaderSize)
	if _, err := io.ReadFull(in, f); err != nil {
		return nil, err
	}
	f = append(f, make([]byte, binary.BigEndian.Uint32(f)>>8)...)
	_, err := io.ReadFull(in, f[frameHeaderSize:])
	return f, err
}

func (f frame) frameType() byte  { return f[3] }
func (f frame) streamID() uint32 { return binary.BigEndian.Uint32(f[5:]) }

// The relay adds the header X-Stream to each request. Its value is the key by which a
// handler leaves instructions in these maps.
var (
	resetCodes, earlyResponses sync.Map
	connCount                  atomic.Int64
)

// Reset ends the handler's stream with an error code. Without the relay, it aborts the
// handler as any panic does.
func Reset(r *http.Request, code uint32) {
	if key := r.Header.Get("X-Stream"); key != "" {
		resetCodes.Store(key, code)
	}
	panic(http.ErrAbortHandler)
}

// RespondEarly sends a complete, empty response. The handler can still read the request body.
func RespondEarly(w http.ResponseWriter, r *http.Request, status int) {
	earlyResponses.Store(r.Header.Get("X-Stream"), true)
	w.WriteHeader(status)
	_ = http.NewResponseController(w).Flush()
}

// Options configures a relay.
type Options struct {
	TLS bool
	// SendGoAway, if not nil, is called with the number of each request on its connection,
	// from 1. If it returns true, GOAWAY excludes that request and all later ones.
	SendGoAway func(requestNumber int) bool
}

// Start starts server behind a relay, and returns a new transport that can reach it.
func Start(server *httptest.Server, options Options) *http.Transport {
	h2c := new(http.Protocols)
	h2c.SetUnencryptedHTTP2(true)
	relay, transport := &listener{Listener: server.Listener, sendGoAway: options.SendGoAway}, &http.Transport{Protocols: h2c}
	if options.TLS {
		certified := httptest.NewUnstartedServer(nil) // for its certificate
		certified.EnableHTTP2 = true
		certified.StartTLS()
		certified.Close()
		relay.tlsConfig = certified.TLS
		transport = &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: certified.Client().Transport.(*http.Transport).TLSClientConfig.Clone()}
	}
	server.Listener, server.Config.Protocols = relay, h2c
	server.Start()
	if options.TLS {
		server.URL = "https://" + server.Listener.Addr().String()
	}
	return transport
}

type listener struct {
	net.Listener
	tlsConfig  *tls.Config // nil for cleartext
	sendGoAway func(requestNumber int) bool
}

func (l *listener) Accept() (net.Conn, error) {
	client, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if l.tlsConfig != nil {
		client = tls.Server(client, l.tlsConfig)
	}
	server, accepted := net.Pipe()
	c := &relayConn{id: connCount.Add(1), client: client, server: server, settingsSent: make(chan struct{})}
	go c.relayRequests(l.sendGoAway)
	go c.relayResponses()
	return accepted, nil
}

type relayConn struct {
	id             int64
	client, server net.Conn
	settingsSent   chan struct{} // the server's SETTINGS must be its first frame
}

func (c *relayConn) getStreamKey(f frame) string { return fmt.Sprint(c.id, "/", f.streamID()) }

func (c *relayConn) relayResponses() {
	defer c.client.Close()
	markSettingsSent := sync.OnceFunc(func() { close(c.settingsSent) })
	defer markSettingsSent()
	endedStreams := map[uint32]bool{}
	for f, err := readFrame(c.server); err == nil; f, err = readFrame(c.server) {
		if endedStreams[f.streamID()] && f.frameType() != frameWindowUpdate {
			continue
		}
		switch f.frameType() {
		case frameReset:
			if code, ok := resetCodes.LoadAndDelete(c.getStreamKey(f)); ok {
				binary.BigEndian.PutUint32(f[frameHeaderSize:], code.(uint32))
			}
		case frameHeaders:
			if _, ok := earlyResponses.LoadAndDelete(c.getStreamKey(f)); ok {
				f[4] |= flagEndStream
				endedStreams[f.streamID()] = true
			}
		}
		_, _ = c.client.Write(f)
		markSettingsSent()
	}
}

func (c *relayConn) relayRequests(sendGoAway func(int) bool) {
	defer c.server.Close()
	in := bufio.NewReader(c.client)
	if _, err := io.CopyN(c.server, in, int64(len(clientPreface))); err != nil {
		return
	}
	var lastStreamID uint32
	var requestCount int
	var sentGoAway bool
	for f, err := readFrame(in); err == nil; f, err = readFrame(in) {
		if f.frameType() == frameHeaders && f.streamID() > lastStreamID && !sentGoAway {
			requestCount++
			sentGoAway = sendGoAway != nil && sendGoAway(requestCount)
			if sentGoAway {
				<-c.settingsSent
				_, _ = c.client.Write(newFrame(frameGoAway, 0, 0, binary.BigEndian.AppendUint64(nil, uint64(lastStreamID)<<32)))
			} else {
				lastStreamID = f.streamID()
			}
		}
		if f.streamID() > lastStreamID {
			continue
		}
		if (f.frameType() == frameHeaders || f.frameType() == frameContinuation) && f[4]&flagEndHeaders != 0 {
			// A literal field that is not indexed (RFC 7541, section 6.2.2).
			key := c.getStreamKey(f)
			f = newFrame(f.frameType(), f[4], f.streamID(), fmt.Appendf(f[frameHeaderSize:], "\x00\x08x-stream%c%s", len(key), key))
		}
		_, _ = c.server.Write(f)
	}
}

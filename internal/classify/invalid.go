package classify

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
)

// isInvalidRequest reports whether net/http rejected the request as invalid. One
// caller's mistake must not open the circuit for all. Those errors have no type.
func (r *Result) isInvalidRequest() bool {
	err := r.Err
	switch {
	case hasType[*net.AddrError](err): // a port out of range
		return true
	case r.Facts.Connected && r.Facts.Unsent && errors.Is(err, net.ErrClosed):
		// HTTP/1 closes the connection if it cannot write a request, and may report only that.
		return r.Request.Trailer != nil || r.isMalformed()
	case isNetworkError(err), r.Facts.Asked && !r.Facts.Connected:
		return false
	}
	// HTTP/2 has rules of its own, and the host sets its limit on the size of headers.
	text := err.Error()
	rejectedByHTTP2 := strings.HasPrefix(text, "http2: invalid ") || strings.Contains(text, "header list larger")
	return rejectedByHTTP2 || r.isHeaderTooLarge() || r.isMalformed()
}

// largeHeaderSize is the size above which common servers begin to refuse headers.
const largeHeaderSize = 4 << 10

// isHeaderTooLarge reports whether an HTTP/2 host closed the connection because the headers
// exceed its limit. They are sent only on a new connection, whose limit is not yet known.
func (r *Result) isHeaderTooLarge() bool {
	text := r.Err.Error()
	mentions := func(code string) bool { return strings.Contains(text, code) }
	if !mentions("GOAWAY") || !mentions("COMPRESSION_ERROR") && !mentions("PROTOCOL_ERROR") && !mentions("ENHANCE_YOUR_CALM") {
		return false
	}
	size := len(r.Request.URL.RequestURI())
	for name, values := range r.Request.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size > largeHeaderSize
}

func isNetworkError(err error) bool {
	return hasType[*net.OpError](err) || hasType[*net.DNSError](err) || isTimeout(err) || describeTLSError(err) != "" ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

var errValidRequest = errors.New("the request is valid")

// isMalformed runs net/http's own validation. A transport whose Proxy fails runs its checks
// and then stops, before any dial.
func (r *Result) isMalformed() bool {
	req := r.Request
	head := &http.Request{Method: req.Method, URL: req.URL, Host: req.Host, Header: req.Header, Body: req.Body, ContentLength: req.ContentLength}
	if req.Body != nil && req.Body != http.NoBody {
		head.Body, head.ContentLength = io.NopCloser(strings.NewReader("")), -1
	}
	if !r.Facts.BodyRead { // from then on, the caller may be writing to it
		head.Trailer = req.Trailer
	}
	checker := &http.Transport{
		Proxy:        func(*http.Request) (*url.URL, error) { return nil, errValidRequest },
		TLSNextProto: map[string]func(string, *tls.Conn) http.RoundTripper{},
	}
	_, err := checker.RoundTrip(head)
	return !errors.Is(err, errValidRequest) || head.Write(io.Discard) != nil
}

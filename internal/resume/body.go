// Package resume continues a response body that has broken off or stalled, with range requests
// (RFC 9110, section 14).
//
// The body that the caller reads is made of parts: the first response, and each that continues
// it. What has been read is always a prefix of one version of the file, and io.EOF means all of it.
//
// Validators are often wrong, so a part is joined only if its headers agree with the first
// response (version.go) and the bytes that it repeats equal those that were delivered (overlap.go).
package resume

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"time"
)

// Origin is where the rest of a body comes from.
type Origin interface {
	// Reissue sends req, and returns a response or an error, and the number of
	// attempts that it made. It must fail once gap.AttemptCount is too high.
	Reissue(req *http.Request, gap Gap) (resp *http.Response, attemptCount int, err error)
	// ReportResume says that a response has been joined to the body.
	ReportResume(req *http.Request, gap Gap)
}

// Aborter is a response body that can be told why it is about to be closed.
type Aborter interface {
	// Abort cancels the body's request. hostFault is nil unless the host is the cause.
	Abort(hostFault error)
}

// Gap says why the rest is requested.
type Gap struct {
	// AttemptCount counts the attempts since the last progress.
	AttemptCount int
	// IsStall is set if the last part stalled, and did not break.
	IsStall bool
	// IsOpen is set if it is still being read. Reissue then runs on a goroutine of its own.
	IsOpen bool
}

// Options says how a body is watched.
type Options struct {
	// Origin is nil if the body is not to be resumed. Otherwise [IsResumable] must hold.
	Origin Origin
	// AttemptCount is the number of attempts that the first response took.
	AttemptCount int
	// StallTimeout, if positive, ends a part that has been silent for so long.
	StallTimeout time.Duration
}

// Body is a response body that resumes. Close may be called during a Read.
type Body struct {
	request request

	mu           sync.Mutex // guards the rest, and is never held while waiting for the host
	origin       Origin     // nil if there is to be no resuming
	version      version
	part         part
	delivered    delivered
	overlap      int
	attemptCount int                     // since the last progress
	cause        error                   // of the first break since a byte last arrived
	cancelFetch  context.CancelCauseFunc // nil unless a request for the rest is in flight
	err          error                   // what Read returns from now on
	watch        watchdog
}

// part is the body of one response.
type part struct {
	body         io.ReadCloser // nil once it is closed
	cancel       context.CancelCauseFunc
	start, end   int64 // in the file
	skippedCount int64 // of overlap, until the part has given a new byte
	number       int
	err          error // why it gives no more
	hasLength    bool
	isChunked    bool
}

func newPart(resp *http.Response, r byteRange, cancel context.CancelCauseFunc) part {
	return part{body: resp.Body, cancel: cancel, start: r.start, end: r.end, hasLength: resp.ContentLength > 0, isChunked: len(resp.TransferEncoding) > 0}
}

// Wrap replaces the body of resp with b, which must be zero. It keeps neither req nor resp.
func (b *Body) Wrap(req *http.Request, resp *http.Response, o Options) {
	b.version.end = unknown
	if o.Origin != nil {
		b.origin, b.version, b.request, b.overlap = o.Origin, newVersion(resp), copyRequest(req), maxOverlap
		b.delivered.start, b.delivered.offset = b.version.start, b.version.start
	}
	b.attemptCount, b.watch.stallTimeout = o.AttemptCount, o.StallTimeout
	b.part = newPart(resp, b.version.byteRange, nil)
	resp.Body = b
}

func (b *Body) Read(p []byte) (int, error) {
	for {
		current, err := b.beginRead()
		switch {
		case err != nil:
			return 0, err
		case current.err != nil:
			b.resume()
			continue
		case current.isChunked:
			p = p[:min(len(p), maxChunkedRead)]
		}
		n, err := current.body.Read(p)
		if n, isDone, err := b.endRead(current.number, p[:n], err); isDone {
			return n, err
		}
	}
}

func (b *Body) beginRead() (part, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil && b.part.err == nil {
		b.startWatchdog()
	}
	return b.part, b.err
}

// endRead takes what a part has returned, and reports whether the caller's Read returns.
func (b *Body) endRead(partNumber int, data []byte, err error) (n int, isDone bool, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watch.isReading = false
	if b.err != nil || partNumber != b.part.number {
		return 0, false, nil // it was closed or replaced meanwhile
	}
	b.stopFetch()
	n, offset := len(data), b.delivered.offset+int64(len(data))
	isTooLong := b.part.end != unknown && offset > b.part.end
	if partNumber > 0 && isTooLong {
		b.end(cmp.Or(b.cause, errTooLong))
		return 0, true, b.err
	}
	if partNumber == 0 && (isTooLong || b.part.hasLength && errors.Is(err, io.EOF)) {
		// net/http enforces a body's length. Mocks and recordings do not, and are believed.
		b.origin, b.version.end, b.part.end = nil, unknown, unknown
	}
	if n > 0 {
		if b.origin != nil && offset != b.version.end {
			b.delivered.add(data, b.version.end)
			b.growOverlap(offset - b.part.start)
		}
		b.delivered.offset, b.attemptCount, b.cause, b.part.skippedCount = offset, 0, nil, 0
	}
	switch err = cmp.Or(b.part.err, err); {
	case err == nil:
	case !isTransportError(err):
		b.end(err)
	case offset == b.version.end:
		b.end(io.EOF) // whatever became of the connection after the last byte
	case b.version.end == unknown && errors.Is(err, io.EOF):
		b.end(err)
	default:
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		b.part.err, b.cause = err, cmp.Or(b.cause, err)
		b.shrinkOverlap(b.part.skippedCount)
		return n, n > 0, nil // these bytes need not wait for the next
	}
	return n, true, b.err
}

// isTransportError reports whether err means that the bytes have stopped coming. Any other
// error may be a wrapper's verdict on them, such as a size limit or a wrong digest, which a
// resume must not bypass. The errors of HTTP/2 have no exported type, and quic-go is not imported.
func isTransportError(err error) bool {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) ||
		errors.As(err, new(net.Error)) || errors.As(err, new(tls.RecordHeaderError)) {
		return true
	}
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		if t := reflect.TypeOf(inner); t.Kind() == reflect.Pointer && strings.Contains(t.Elem().PkgPath(), "/quic-go") {
			return true
		}
	}
	text := err.Error()
	return strings.Contains(text, "http2: ") || strings.Contains(text, "stream error") || strings.Contains(text, "connection error")
}

var errTooLong = errors.New("fusebox: the response body is longer than its headers said")

// end makes err the result of every later Read.
func (b *Body) end(err error) {
	b.err = err
	b.stopFetch()
	b.watch.stop()
	if b.part.cancel != nil {
		b.part.cancel(nil)
	}
}

// Close ends the body, and any request for the rest of it.
func (b *Body) Close() error {
	b.mu.Lock()
	last, isReading := b.part.take(), b.watch.isReading
	b.end(http.ErrBodyReadAfterClose)
	b.mu.Unlock()
	return last.close(nil, isReading)
}

// take returns the part to the goroutine that is to close it.
func (p *part) take() part {
	taken := *p
	p.body, p.cancel = nil, nil
	return taken
}

// close cancels a part that is being read before it closes it. Otherwise net/http would try to
// drain it, behind a mutex that the Read holds, which stops the clock of testing/synctest.
func (p part) close(hostFault error, isReading bool) error {
	if p.cancel != nil {
		defer p.cancel(nil)
	}
	if p.body == nil {
		return nil
	}
	if body, ok := p.body.(Aborter); ok && (hostFault != nil || isReading) {
		body.Abort(hostFault)
	}
	return p.body.Close()
}

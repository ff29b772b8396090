package attempt

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/wait"
)

const (
	keepLimit = 64 << 10
	// drainTimeout is how long Close lets a kept body arrive, so that its connection can be reused.
	drainTimeout = 50 * time.Millisecond
)

// prefixBuffer is a response body whose prefix is in memory. Read returns
// that prefix, and then the rest or the error that the source gave.
type prefixBuffer struct {
	source io.ReadCloser
	// The source writes trailers to its own response, maybe on our goroutine,
	// so the caller gets a copy.
	origin  *http.Response
	visible http.Response

	filling   chan struct{} // closed when the goroutine that fills ends; nil without one
	keptAt    time.Time     // zero unless Keep made it
	closeOnce sync.Once

	mu         sync.Mutex // guards the rest
	prefix     bytes.Buffer
	err        error
	readCalled bool // Read has been called
}

func newPrefixBuffer(resp *http.Response) *prefixBuffer {
	s := &prefixBuffer{source: resp.Body, origin: resp, visible: *resp}
	s.visible.Body, s.visible.Trailer = s, resp.Trailer.Clone()
	return s
}

// Keep reads the body of a failed response into memory while its call waits to
// retry. That frees the connection, and the response that Keep returns is still
// whole if no retry follows. A body that is long or stalls keeps its connection
// until it is closed.
func Keep(resp *http.Response) *http.Response {
	if resp == nil || resp.Body == http.NoBody {
		return resp
	}
	if s, ok := resp.Body.(*prefixBuffer); ok && !s.keptAt.IsZero() {
		return resp
	}
	s := newPrefixBuffer(resp)
	s.filling, s.keptAt = make(chan struct{}), time.Now()
	go func() {
		defer close(s.filling)
		chunk := make([]byte, 512)
		for s.mayFill(keepLimit) {
			if s.fill(chunk) != nil {
				_ = s.closeSource()
			}
		}
	}()
	return &s.visible
}

func (s *prefixBuffer) mayFill(limit int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err == nil && !s.readCalled && s.prefix.Len() <= limit
}

func (s *prefixBuffer) fill(chunk []byte) error {
	n, err := s.source.Read(chunk)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prefix.Write(chunk[:n])
	s.err = err
	return err
}

func (s *prefixBuffer) Read(p []byte) (n int, err error) {
	s.mu.Lock()
	s.readCalled = true
	if s.prefix.Len() == 0 && s.filling != nil {
		s.mu.Unlock()
		<-s.filling
		s.mu.Lock()
	}
	if s.prefix.Len() > 0 {
		defer s.mu.Unlock()
		return s.prefix.Read(p)
	}
	err = s.err
	s.mu.Unlock()
	if err == nil {
		n, err = s.source.Read(p)
	}
	return n, s.publishTrailers(err)
}

// publishTrailers copies the trailers to the visible response if err is io.EOF, and returns err.
func (s *prefixBuffer) publishTrailers(err error) error {
	if errors.Is(err, io.EOF) {
		if s.visible.Trailer == nil {
			s.visible.Trailer = s.origin.Trailer
		} else {
			maps.Copy(s.visible.Trailer, s.origin.Trailer)
		}
	}
	return err
}

func (s *prefixBuffer) Close() error {
	if !s.keptAt.IsZero() {
		wait.For(context.Background(), drainTimeout-time.Since(s.keptAt), s.filling)
	}
	return s.closeSource()
}

func (s *prefixBuffer) closeSource() (err error) {
	s.closeOnce.Do(func() { err = s.source.Close() })
	return err
}

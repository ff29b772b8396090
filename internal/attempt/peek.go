package attempt

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/fusebox/fusebox/internal/wait"
)

const (
	peekLimit = 16 << 20
	peekChunk = 64 << 10
)

var (
	errPeekLimit   = errors.New("fusebox: Classify may read at most 16 MiB of a body")
	errPeekStalled = errors.New("fusebox: the body stalled while Classify was reading it")
)

// Peek lets inspect read the body of a response, and even close or replace it, and
// returns that response with its body whole. A read fails after stallTimeout.
func Peek(resp *http.Response, stallTimeout time.Duration, inspect func(*http.Response)) *http.Response {
	if body := resp.Body; body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		defer func() { resp.Body = body }()
		resp.Body = http.NoBody // an upgraded connection is the caller's alone
		inspect(resp)
		return resp
	}
	s := newPrefixBuffer(resp)
	s.visible.Body = &peeker{prefixBuffer: s, stallTimeout: stallTimeout}
	inspect(&s.visible)
	s.visible.Body = s
	return &s.visible
}

// peeker reads through a prefixBuffer, and leaves what it has read there.
type peeker struct {
	prefixBuffer *prefixBuffer
	stallTimeout time.Duration
	chunk        []byte
	stalled      bool
}

func (p *peeker) Read(b []byte) (int, error) {
	s := p.prefixBuffer
	switch {
	case p.stalled:
		return 0, errPeekStalled
	case s.err != nil:
		return 0, s.err
	case !s.mayFill(peekLimit):
		return 0, errPeekLimit
	}
	// The read goes on a goroutine, so that giving it up does not break the body.
	size, offset, filling := min(len(b), peekChunk), s.prefix.Len(), make(chan struct{})
	if len(p.chunk) < size {
		p.chunk = make([]byte, size)
	}
	s.filling = filling
	go func() {
		defer close(filling)
		_ = s.fill(p.chunk[:size])
	}()
	p.stalled = !wait.For(context.Background(), p.stallTimeout, filling)
	if p.stalled {
		return 0, errPeekStalled
	}
	return copy(b, s.prefix.Bytes()[offset:]), s.publishTrailers(s.err)
}

func (*peeker) Close() error { return nil }

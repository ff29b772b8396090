package attempt

import (
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
)

// rewindTimeout bounds the wait for an earlier attempt to stop reading the body.
const rewindTimeout = time.Second

// Body is a request body across all of its attempts. It never buffers and never reads
// ahead. A nil *Body is the absence of a body, and can always be replayed.
type Body struct {
	getBody func() (io.ReadCloser, error)
	length  int64 // as stated; not positive if unknown

	mu        sync.Mutex    // guards the rest, and the fields of the leases
	unread    io.ReadCloser // not leased to any attempt, so End must close it
	leases    []*lease
	callCount int           // calls of Read and Close in progress
	idle      chan struct{} // closed when callCount drops to zero; nil if nobody waits
	ended     bool
}

// NewBody takes ownership of the body of req, and returns nil if it has none.
func NewBody(req *http.Request) *Body {
	if !hasBody(req) {
		return nil
	}
	return &Body{getBody: req.GetBody, length: req.ContentLength, unread: req.Body}
}

// leaseTo sets the Body and GetBody of the attempt's request.
func (b *Body) leaseTo(a *Attempt) {
	if b == nil {
		return
	}
	b.mu.Lock()
	source := b.unread
	b.unread = nil
	b.mu.Unlock()
	a.req.Body = b.newLease(a, source)
	_, a.upload.active = a.req.Body.(*lease)
	if b.getBody != nil {
		a.req.GetBody = a.getBody
	}
}

func (a *Attempt) getBody() (io.ReadCloser, error) {
	source, err := a.body.getBody()
	if err != nil {
		a.setFlag(&a.facts.BadBody)
		return nil, err
	}
	return a.body.newLease(a, source), nil
}

func (b *Body) newLease(a *Attempt, source io.ReadCloser) io.ReadCloser {
	if b.getBody != nil {
		if detached, ok := detachBody(source, b.length); ok {
			return detached
		}
	}
	l := &lease{body: b, attempt: a, source: source}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.leases = append(b.leases, l)
	return l
}

// Repeatable reports whether the body can be sent again even after it was read.
func (b *Body) Repeatable() bool { return b == nil || b.getBody != nil }

// Replayable reports whether Rewind may succeed.
func (b *Body) Replayable() bool {
	if b.Repeatable() {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.hasBeenRead()
}

// hasBeenRead includes a Read that has not returned, which would consume the next bytes.
func (b *Body) hasBeenRead() bool {
	return slices.ContainsFunc(b.leases, func(l *lease) bool { return l.readStarted })
}

// Rewind revokes the leases of earlier attempts, and prepares the body for another.
func (b *Body) Rewind(ctx context.Context) bool {
	if b == nil {
		return true
	}
	b.mu.Lock()
	if b.unread != nil || b.getBody == nil {
		defer b.mu.Unlock()
		if b.hasBeenRead() {
			return false
		}
		for _, l := range b.leases {
			l.revoke()
		}
		return true
	}
	b.mu.Unlock()

	// Some GetBody functions rewind the one reader that the last attempt has.
	b.closeLeases(nil)
	if !b.waitUntilIdle(ctx) {
		return false
	}
	source, err := b.getBody()
	if err != nil || source == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unread = source
	return true
}

// closeLeases closes the leases of owner, or all leases if owner is nil.
func (b *Body) closeLeases(owner *Attempt) {
	if b == nil {
		return
	}
	b.mu.Lock()
	busy := b.callCount > 0
	var leases []*lease
	for _, l := range b.leases {
		if (owner == nil || l.attempt == owner) && l.revoke() {
			leases = append(leases, l)
		}
	}
	b.mu.Unlock()
	for _, l := range leases {
		if busy { // Close may block until the Read returns
			go func() { _ = l.closeSource() }()
		} else {
			_ = l.closeSource()
		}
	}
}

func (b *Body) waitUntilIdle(ctx context.Context) bool {
	b.mu.Lock()
	if b.callCount == 0 {
		b.mu.Unlock()
		return true
	}
	idle := make(chan struct{})
	b.idle = idle
	b.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, rewindTimeout)
	defer cancel()
	select {
	case <-idle:
		return true
	case <-ctx.Done():
		return false
	}
}

// endCall ends a call of Read or Close. The caller must hold b.mu.
func (b *Body) endCall() {
	b.callCount--
	if b.callCount == 0 && b.idle != nil {
		close(b.idle)
		b.idle = nil
	}
}

// End closes the body when the call is over. After a response the base may
// still be sending it, and will close it then.
func (b *Body) End(responded bool) {
	if b == nil {
		return
	}
	b.mu.Lock()
	b.ended = true
	unread := b.unread
	b.unread = nil
	b.mu.Unlock()
	if unread != nil {
		_ = unread.Close()
	}
	if !responded {
		b.closeLeases(nil)
	}
}

package attempt

import (
	"io"
	"net/http"
	"sync"
)

// reusableBody defers the Close of an unread request body, so that the body can be
// sent on another connection without GetBody. HTTP/2 depends on that too: if a
// connection is unusable, it closes the body and then sends that same body on the next.
// Its methods other than Read and Close accept a nil receiver.
type reusableBody struct {
	source io.ReadCloser

	mu           sync.Mutex // guards the rest
	committed    bool       // it was read, or no other send follows
	closed       bool
	sourceClosed bool
}

func (b *reusableBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	closed := b.closed
	b.committed = b.committed || !closed
	b.mu.Unlock()
	if closed {
		return 0, http.ErrBodyReadAfterClose
	}
	return b.source.Read(p)
}

func (b *reusableBody) Close() error { return b.update(&b.closed) }

// commit makes Close take effect, including a Close that was deferred.
func (b *reusableBody) commit() {
	if b != nil {
		_ = b.update(&b.committed)
	}
}

// update sets flag, and closes the source once the body is both closed and committed.
func (b *reusableBody) update(flag *bool) error {
	b.mu.Lock()
	*flag = true
	mustClose := b.closed && b.committed && !b.sourceClosed
	b.sourceClosed = b.sourceClosed || mustClose
	b.mu.Unlock()
	if mustClose {
		return b.source.Close()
	}
	return nil
}

// reopen undoes a deferred Close. It returns false if the body has been read.
func (b *reusableBody) reopen() bool {
	if b == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = b.closed && b.committed
	return !b.committed
}

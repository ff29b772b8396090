package attempt

import (
	"errors"
	"io"
	"net/http"
)

// lease is the body as one attempt sees it. Once revoked, it returns no more bytes.
type lease struct {
	body        *Body
	attempt     *Attempt
	source      io.ReadCloser
	byteCount   int64
	readStarted bool
	revoked     bool
}

func (l *lease) Read(p []byte) (int, error) {
	b := l.body
	b.mu.Lock()
	if l.revoked {
		b.mu.Unlock()
		return 0, http.ErrBodyReadAfterClose
	}
	l.readStarted = true
	b.callCount++
	b.mu.Unlock()

	l.attempt.beginRead()
	n, err := l.source.Read(p)

	b.mu.Lock()
	defer b.mu.Unlock()
	b.endCall()
	l.byteCount += int64(n)
	wrongLength := b.length > 0 && (l.byteCount > b.length || err != nil && l.byteCount < b.length)
	l.attempt.endRead(l.revoked, wrongLength || err != nil && !errors.Is(err, io.EOF))
	return n, err
}

func (l *lease) Close() error {
	defer l.attempt.endUpload(false)
	l.body.mu.Lock()
	mustClose := l.revoke()
	l.body.mu.Unlock()
	if !mustClose {
		return nil
	}
	err := l.closeSource()
	if err != nil {
		l.attempt.setFlag(&l.attempt.facts.BadBody) // HTTP/1 fails the request over it
	}
	return err
}

// revoke ends the lease, and reports whether closeSource must follow. An unread body
// without GetBody is kept for a retry. The caller must hold Body.mu.
func (l *lease) revoke() bool {
	b := l.body
	if l.revoked {
		return false
	}
	l.revoked = true
	if !l.readStarted && b.getBody == nil && !b.ended {
		b.unread = l.source
		return false
	}
	b.callCount++
	return true
}

func (l *lease) closeSource() error {
	err := l.source.Close()
	l.body.mu.Lock()
	defer l.body.mu.Unlock()
	l.body.endCall()
	return err
}

package memnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// stream is one direction of a connection. Its buffer has no bound, so a Write never blocks.
// With net.Pipe, net/http would block while it holds a mutex, which stops the clock of synctest.
type stream struct {
	mu       sync.Mutex // guards the rest
	changed  sync.Cond
	buffer   bytes.Buffer
	deadline time.Time
	timer    *time.Timer

	isReaderClosed, isWriterClosed bool
}

func newStream() *stream {
	s := new(stream)
	s.changed.L = &s.mu
	return s
}

func (s *stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

type conn struct {
	in, out *stream
	remote  net.Addr
	onClose func()
}

func (c *conn) Read(p []byte) (int, error) {
	s := c.in
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; ; s.changed.Wait() {
		switch {
		case s.isReaderClosed:
			return 0, &net.OpError{Op: "read", Net: "tcp", Err: net.ErrClosed}
		case !s.deadline.IsZero() && !time.Now().Before(s.deadline):
			return 0, os.ErrDeadlineExceeded
		case s.buffer.Len() > 0:
			return s.buffer.Read(p)
		case s.isWriterClosed:
			return 0, io.EOF
		}
	}
}

func (c *conn) Write(p []byte) (n int, err error) {
	s := c.out
	s.update(func() {
		switch {
		case s.isWriterClosed:
			err = &net.OpError{Op: "write", Net: "tcp", Err: net.ErrClosed}
		case s.isReaderClosed:
			err = &net.OpError{Op: "write", Net: "tcp", Err: syscall.EPIPE}
		default:
			n, err = s.buffer.Write(p)
		}
	})
	return n, err
}

func (c *conn) Close() error {
	c.in.update(func() { c.in.isReaderClosed = true })
	c.out.update(func() { c.out.isWriterClosed = true })
	if c.onClose != nil {
		c.onClose()
	}
	return c.SetReadDeadline(time.Time{})
}

func (c *conn) SetReadDeadline(deadline time.Time) error {
	s := c.in
	s.update(func() {
		if s.deadline = deadline; s.timer != nil {
			s.timer.Stop()
		}
		if remaining := time.Until(deadline); remaining > 0 {
			s.timer = time.AfterFunc(remaining, func() { s.update(func() {}) })
		}
	})
	return nil
}

func (c *conn) SetDeadline(deadline time.Time) error { return c.SetReadDeadline(deadline) }
func (*conn) SetWriteDeadline(time.Time) error       { return nil }
func (*conn) LocalAddr() net.Addr                    { return new(net.TCPAddr) }
func (c *conn) RemoteAddr() net.Addr                 { return c.remote }

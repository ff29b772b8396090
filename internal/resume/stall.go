package resume

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// DefaultStallLimit is how long a Read waits before the rest is requested beside it.
	DefaultStallLimit = 30 * time.Second

	// maxChunkedRead bounds a Read of a chunked body. net/http returns from one only with a full
	// buffer or a whole chunk, which must not look like a stall.
	maxChunkedRead = 32 << 10
)

// StallError is the error of a body that has been silent for too long.
type StallError struct{ After time.Duration }

func (e StallError) Error() string {
	return fmt.Sprintf("fusebox: the response body was silent for %v (Policy.StallTimeout)", e.After)
}

// Timeout makes os.IsTimeout true.
func (StallError) Timeout() bool { return true }

// Temporary completes net.Error.
func (StallError) Temporary() bool { return true }

// Is matches context.DeadlineExceeded.
func (StallError) Is(target error) bool { return target == context.DeadlineExceeded }

// IsStall reports whether err is a StallError.
func IsStall(err error) bool { return errors.As(err, new(StallError)) }

// watchdog times the Read in progress, so a slow caller is never taken for a stalled host. A Read
// only notes when it began. The timer finds out whether it has fired too early, and lapses while
// nobody reads.
type watchdog struct {
	stallTimeout time.Duration // never changes
	timer        *time.Timer
	epoch        time.Time
	readStart    time.Duration // after epoch
	isReading    bool
	isArmed      bool // the timer fires in time for a Read that begins now
}

// startWatchdog must be called with b.mu held.
func (b *Body) startWatchdog() {
	w := &b.watch
	w.isReading = true
	if w.isArmed {
		w.readStart = time.Since(w.epoch)
		return
	}
	limit := b.firstCheckDelay()
	if limit <= 0 {
		return
	}
	w.epoch, w.readStart, w.isArmed = time.Now(), 0, true
	if w.timer == nil {
		w.timer = time.AfterFunc(limit, func() { b.checkStall()() })
	} else {
		w.timer.Reset(limit)
	}
}

// stallLimit returns how long a resumable body may be silent.
func (b *Body) stallLimit() time.Duration {
	if timeout := b.watch.stallTimeout; timeout > 0 {
		return min(timeout, DefaultStallLimit)
	}
	return DefaultStallLimit
}

// firstCheckDelay is not positive if a Read may take any time.
func (b *Body) firstCheckDelay() time.Duration {
	if b.origin == nil {
		return b.watch.stallTimeout
	}
	return b.stallLimit()
}

func (w *watchdog) stop() {
	w.isReading = false
	if w.timer != nil {
		w.timer.Stop()
	}
}

// checkStall returns what to do about the Read in progress, once the lock is released.
func (b *Body) checkStall() func() {
	b.mu.Lock()
	defer b.mu.Unlock()
	w := &b.watch
	w.isArmed = false
	if !w.isReading {
		return func() {}
	}
	elapsed := time.Since(w.epoch) - w.readStart
	switch remaining := b.firstCheckDelay() - elapsed; {
	case remaining > 0:
		w.isArmed = true
		w.timer.Reset(remaining)
		return func() {}
	case 0 < w.stallTimeout && w.stallTimeout <= elapsed, b.delivered.offset == b.version.end:
		err, stalled := StallError{w.stallTimeout}, b.part.take()
		b.part.err, w.isReading = err, false
		b.stopFetch()
		return func() { _ = stalled.close(err, true) } // which ends the Read
	case w.stallTimeout > 0:
		w.timer.Reset(w.stallTimeout - elapsed)
	}
	// The part stays open, since it may yet continue and the host may refuse.
	return func() { _ = b.fetchRest(Gap{IsStall: true, IsOpen: true}) }
}

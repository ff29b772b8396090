package resume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"
)

// resume replaces a part that has broken, or else ends the body.
func (b *Body) resume() {
	b.mu.Lock()
	broken := b.part.take()
	b.mu.Unlock()
	_ = broken.close(nil, false)

	err := b.fetchRest(Gap{IsStall: IsStall(broken.err)})
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case err == nil || b.err != nil:
	case errors.Is(err, errNotRequested):
		b.end(b.cause)
	default:
		b.end(cmp.Or[error](context.Cause(b.request.ctx), &resumeError{b.cause, err}))
	}
}

// resumeError is the error of a break, with the reason why the rest could not be fetched. It does not
// wrap that reason: ErrCircuitOpen, for one, would say that nothing was sent.
type resumeError struct{ cause, reason error }

func (e *resumeError) Error() string {
	return fmt.Sprintf("%v (fusebox: cannot resume the download: %v)", e.cause, e.reason)
}
func (e *resumeError) Unwrap() error { return e.cause }
func (e *resumeError) Timeout() bool { return errors.Is(e.cause, context.DeadlineExceeded) }

var (
	errNotRequested = errors.New("the rest cannot be requested")
	errSuperseded   = errors.New("the body was closed, or has continued")
	errInterrupted  = errors.New("the response broke off before any new byte")
)

// fetchRest returns nil once a response has become the next part.
func (b *Body) fetchRest(gap Gap) error {
	for previous := errNotRequested; ; {
		f := b.newFetch(gap)
		if f == nil {
			return previous
		}
		if previous = b.runFetch(f); !errors.Is(previous, errInterrupted) {
			return previous
		}
	}
}

// fetch is one request for the rest of the body.
type fetch struct {
	origin    Origin
	req       *http.Request
	cancel    context.CancelCauseFunc
	gap       Gap
	version   version
	delivered delivered
	from      int64 // the requested offset
}

// newFetch returns nil if the rest cannot be requested.
func (b *Body) newFetch(gap Gap) *fetch {
	b.mu.Lock()
	defer b.mu.Unlock()
	isStillStalled := b.watch.isReading && b.cancelFetch == nil
	if b.err != nil || b.origin == nil || b.request.ctx.Err() != nil || b.version.ifRange() == "" || gap.IsOpen && !isStillStalled {
		return nil
	}
	gap.AttemptCount = b.attemptCount
	f := &fetch{origin: b.origin, gap: gap, version: b.version, delivered: b.delivered, from: b.delivered.start}
	f.delivered.tail = slices.Clone(f.delivered.tail) // a stalled part may continue meanwhile
	if !b.version.hasWeakProof() {
		f.from = b.delivered.offset - int64(min(b.overlap, len(b.delivered.tail)))
	}
	ctx, cancel := context.WithCancelCause(b.request.ctx)
	f.req, f.cancel, b.cancelFetch = b.request.newRangeRequest(ctx, b.version.formatRange(f.from), b.version.ifRange()), cancel, cancel
	return f
}

// stopFetch makes sure that the response to a request in flight is not used. The caller must hold b.mu.
func (b *Body) stopFetch() {
	if b.cancelFetch != nil {
		b.cancelFetch(errSuperseded)
		b.cancelFetch = nil
	}
}

func (b *Body) runFetch(f *fetch) error {
	resp, attemptCount, err := f.origin.Reissue(f.req, f.gap)
	next := part{cancel: f.cancel}
	var r byteRange
	var skippedCount int64
	if err == nil {
		r, err = f.version.checkHeaders(resp, f.from)
		next = newPart(resp, r, f.cancel)
	}
	if err == nil {
		skippedCount, err = f.delivered.skipOverlap(&idleTimeoutReader{resp.Body, b.stallLimit(), f.cancel}, r.start)
		if err != nil && !errors.Is(err, errChanged) && (isTransportError(err) || f.req.Context().Err() != nil) {
			err = errInterrupted
		}
	}
	// A 2xx that does not fit means that none will: the file has changed, or the host has no ranges.
	isFinal := err != nil && !errors.Is(err, errInterrupted) && resp != nil && resp.StatusCode < http.StatusMultipleChoices

	b.mu.Lock()
	if errors.Is(context.Cause(f.req.Context()), errSuperseded) {
		b.mu.Unlock()
		_ = next.close(nil, false)
		return errSuperseded
	}
	b.cancelFetch = nil
	b.attemptCount += attemptCount
	if err != nil {
		if isFinal {
			b.origin = nil
		}
		b.shrinkOverlap(skippedCount)
		b.mu.Unlock()
		// The break was excused because the download could have continued.
		var fault error
		if isFinal && f.gap.AttemptCount == 0 && !f.gap.IsStall {
			fault = err
		}
		_ = next.close(fault, false)
		return err
	}
	if b.version.end == unknown {
		b.version.end, b.version.total = r.total, r.total
	}
	previous := b.part
	next.number = previous.number + 1
	b.part, b.watch.isReading = next, false
	b.part.skippedCount = skippedCount
	b.mu.Unlock()

	f.origin.ReportResume(f.req, f.gap)
	_ = previous.close(StallError{DefaultStallLimit}, true) // if it is still open
	return nil
}

// idleTimeoutReader cancels a request whose body has stalled.
type idleTimeoutReader struct {
	source  io.Reader
	timeout time.Duration
	cancel  context.CancelCauseFunc
}

func (r *idleTimeoutReader) Read(p []byte) (int, error) {
	timer := time.AfterFunc(r.timeout, func() { r.cancel(StallError{r.timeout}) })
	n, err := r.source.Read(p)
	if !timer.Stop() {
		return 0, StallError{r.timeout} // bytes that raced with the timer are of a canceled request
	}
	return n, err
}

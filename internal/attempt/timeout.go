package attempt

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

// Timeout is a bound on the time that an attempt waits on the host. It is also
// the error of an attempt that exceeded it.
type Timeout struct {
	After time.Duration
	// Setting says where After came from.
	Setting string
	// Final is set if an attempt that exceeds it must not be retried.
	Final bool
}

// defaultReadTimeout is the wait after which a host is assumed to have hung. It is
// longer than any known long poll.
const defaultReadTimeout = 15 * time.Minute

// TimeoutFor returns the bound on an attempt of req, given Policy.AttemptTimeout.
// If that is zero and useDefault is set, a request with neither a body nor a deadline
// gets defaultReadTimeout. Set useDefault for reads, except in Shadow mode.
func TimeoutFor(req *http.Request, setting time.Duration, useDefault bool) Timeout {
	if setting == 0 && useDefault && !hasBody(req) {
		if _, ok := req.Context().Deadline(); !ok {
			return Timeout{After: defaultReadTimeout, Setting: "the default for a read without a deadline; see Policy.AttemptTimeout", Final: true}
		}
	}
	return Timeout{After: setting, Setting: "Policy.AttemptTimeout"}
}

func (t Timeout) Error() string {
	return fmt.Sprintf("fusebox: no response within %v (%s)", t.After, t.Setting)
}

// Timeout makes os.IsTimeout true.
func (Timeout) Timeout() bool { return true }

// Temporary completes net.Error.
func (Timeout) Temporary() bool { return true }

// Is matches context.DeadlineExceeded.
func (Timeout) Is(target error) bool { return target == context.DeadlineExceeded }

func (a *Attempt) expire() {
	a.mu.Lock()
	defer a.mu.Unlock()
	// During a Read of the body the attempt waits for the caller, not for the host.
	// A Read may also have returned just as the timer fired.
	if !a.returned && a.readCount == 0 && time.Since(a.facts.HostSince) >= a.options.Timeout.After && a.ctx.Err() == nil {
		a.facts.TimedOut = true
		a.cancel(a.options.Timeout)
	}
}

func (a *Attempt) beginRead() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.readCount++
	a.facts.BodyRead = true
}

// endRead restarts the timeout, since the upload has made progress.
func (a *Attempt) endRead(revoked, failed bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.readCount--
	a.facts.HostSince = time.Now()
	a.facts.Starved = revoked || a.ctx.Err() != nil
	a.facts.BadBody = a.facts.BadBody || failed && !revoked
	if a.timer != nil && !a.returned && !a.facts.TimedOut {
		a.timer.Reset(a.options.Timeout.After)
	}
}

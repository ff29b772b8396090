package attempt

import "time"

// Facts is what is known of an attempt beside its response or error. A base that
// ignores httptrace leaves Asked, Connected, Wrote, Unsent, Replayed and Queued unset.
type Facts struct {
	// Asked is set if the base asked for a connection, Connected if the last send got
	// one, and Wrote if any send may have written the request headers.
	Asked, Connected, Wrote bool
	// Unsent is proof that the host did not process the request. A dial error alone
	// is no proof, since the base may have used another connection before.
	Unsent bool
	// Replayed is set if more than one send may have been processed, so that the
	// response says nothing about the earlier ones.
	Replayed bool
	// NeedsGetBody is set if the request would have been resent, as after a GOAWAY,
	// but its body had been read and it has no GetBody.
	NeedsGetBody bool
	// Queued is set if most of the time was spent behind the base's MaxConnsPerHost.
	Queued bool
	// TimedOut is set if Options.Timeout ended the attempt. It is then the error.
	TimedOut bool
	// BodyRead is set if the base began to read the request body, and BadBody if a
	// read failed or the body was not of its stated length.
	BodyRead, BadBody bool
	// Starved is set if the attempt was waiting for the caller to produce more of
	// the body, and so not for the host.
	Starved bool
	// HostSince, unless it is zero, is when the wait for the host began: after the
	// base's queue, and after the last read of the body.
	HostSince time.Time
}

// Facts may be called at any time, and is complete once Send has returned.
func (a *Attempt) Facts() Facts {
	if a == nil {
		return Facts{}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	facts := a.facts
	facts.Unsent = a.returned && facts.Asked && a.sendCount == 0
	facts.Replayed = a.sendCount > 1
	facts.Starved = facts.Starved || a.readCount > 0
	if a.queue.limited || a.options.Memory.has(tracesDials) {
		var leftAt time.Time
		facts.Queued, leftAt = a.queue.measure()
		if leftAt.After(facts.HostSince) {
			facts.HostSince = leftAt
		}
	}
	return facts
}

// recordRequest records that the base asked for a connection. The caller must hold a.mu.
func (a *Attempt) recordRequest() {
	a.facts.Asked = true
	a.options.Memory.add(tracesRequests)
}

// recordConn records that a send got a connection. It counts as processed until there
// is proof to the contrary. The caller must hold a.mu.
func (a *Attempt) recordConn(tracesUpload bool) {
	a.facts.Connected = true
	a.sendCount++
	a.queue.leave()
	if tracesUpload {
		a.upload.active, a.upload.traced = true, true
	}
}

// leaveQueue records the start of a dial.
func (a *Attempt) leaveQueue() {
	a.options.Memory.add(tracesDials)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.queue.leave()
}

// queueWait is the wait behind MaxConnsPerHost. No hook reports it, so it is measured
// from GetConn until GotConn or the start of a dial.
type queueWait struct {
	limited           bool // the base is known to have that limit
	enteredAt, leftAt time.Time
}

// minQueueWait exceeds the time that net/http takes to find an idle connection.
const minQueueWait = time.Millisecond

func (q *queueWait) enter() {
	if q.enteredAt.IsZero() {
		q.enteredAt = time.Now()
	}
}

func (q *queueWait) leave() {
	if !q.enteredAt.IsZero() && q.leftAt.IsZero() {
		q.leftAt = time.Now()
	}
}

// measure reports whether the queue has taken most of the time so far, and when a
// wait of at least minQueueWait ended.
func (q *queueWait) measure() (dominant bool, leftAt time.Time) {
	if q.leftAt.IsZero() {
		return !q.enteredAt.IsZero(), time.Time{}
	}
	duration := q.leftAt.Sub(q.enteredAt)
	if duration < minQueueWait {
		return false, time.Time{}
	}
	return duration > time.Since(q.leftAt), q.leftAt
}

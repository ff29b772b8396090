package attempt

// uploadState tracks a request body that the base may still be sending after the
// response has ended, as when a server answers 202 first and reads the body later.
type uploadState struct {
	active         bool
	traced         bool // the WroteRequest hook ends it, instead of the Close of the lease
	mayContinue    bool // the attempt got a response from a network client
	releasePending bool
}

// Release frees the attempt's context and leases, which cancels an attempt that is
// in flight. If the attempt has a response and is still uploading, that happens when
// the upload ends. Release may be called more than once.
func (a *Attempt) Release() {
	if a == nil {
		return
	}
	a.mu.Lock()
	deferred := a.upload.active && a.upload.mayContinue
	a.upload.releasePending = deferred
	sendCancels := a.sendCancels
	a.mu.Unlock()
	if deferred {
		return
	}
	for _, cancel := range sendCancels {
		cancel(nil)
	}
	if a.cancel != nil {
		a.cancel(nil)
	}
	// Mocks do not close request bodies, and HTTP/2 drops some when it replays.
	a.body.closeLeases(a)
}

// endUpload is called by the WroteRequest hook, with traced set, and when a lease is
// closed. The hook takes precedence, since a wrapper may close the lease and send a copy.
func (a *Attempt) endUpload(traced bool) {
	a.mu.Lock()
	a.upload.active = a.upload.active && a.upload.traced && !traced
	release := a.upload.releasePending && !a.upload.active
	a.mu.Unlock()
	if release {
		a.Release()
	}
}

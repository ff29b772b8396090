// Package fusebox is an [net/http.RoundTripper] that keeps one circuit breaker
// per host and retries what is safe to retry.
//
//	client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{})}
//
// Timeouts, network errors and 5xx responses count against a host. A failed
// attempt is repeated, after a growing delay, only if that cannot duplicate a
// write. When fusebox gives up, the caller gets the last real response or error.
// When a host's circuit is open, the caller gets [ErrCircuitOpen] and nothing
// is sent.
//
// By default it also balances load across a host's backends, keeps within its rate
// limits, backs off when it is overloaded, and resumes broken downloads. Calls may wait
// a few seconds for a host that restarts; [Policy.MaxWait] shortens that. Give calls a
// deadline, since it bounds every wait. [Policy] has the settings.
//
// Make one [Transport] and share it, since what it learns about a host serves every
// call. It needs no Close.
package fusebox

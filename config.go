package fusebox

import (
	"log/slog"
	"net/http"
	"time"

	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/upstream"
)

// Off switches off a [Switch], or lifts a limit such as [Policy.AttemptTimeout],
// [Policy.MaxRetryAfter] or [Policy.RetryBudget].
const Off = breaker.Off

// NoWait is the value of [Policy.MaxWait] with which a call never waits. A retry is then
// made only if it needs no delay.
const NoWait = upstream.NoWait

// Config configures a [Transport]. The zero Config is meant for production.
type Config struct {
	// Base sends the attempts, and is never changed. Nil means a pool that balances load
	// over a host's backends, with the settings of go-cleanhttp's pooled transport.
	// Between httpmock.Activate and Deactivate, nil means its mock.
	Base http.RoundTripper
	// Wrap, if not nil, is called once to put middleware such as otelhttp around
	// the base, where it sees each attempt. Unlike a wrapper in Base, it hides
	// nothing from fusebox, and it keeps the default base.
	Wrap func(base http.RoundTripper) http.RoundTripper
	// Resolver, if not nil, is asked for the addresses of each host that has
	// [Policy.Steering] on and no [Policy.Endpoints]. It needs the default base.
	Resolver Resolver

	// Policy applies to every host.
	Policy Policy
	// Hosts overrides Policy. A key is "api.example.com" (any port),
	// "api.example.com:8443", "*.example.com" (its subdomains at any depth),
	// "[::1]:8080" or "https://api.example.com/" (port 443), in any letter
	// case. The most specific key wins, and inherits from Policy alone.
	Hosts map[string]Policy
	// Partition splits a host's circuit, say by tenant or model. The names show
	// in errors, events and status, so keep them short and free of secrets.
	// A host's partitions share its retry budget and its Limit.
	Partition func(*http.Request) string
	// MaxHosts bounds the number of circuits. Idle closed ones go first; a forced
	// one, or an open one that is still asked for, stays. Zero means 10,000.
	MaxHosts int

	// Classify overrules the verdict on an attempt. It gets a response or an
	// error, and the default verdict. It may read up to 16 MiB of the body, or
	// until that stalls, and the caller still gets all of it. It cannot make an
	// unsafe request repeat, and is not asked about what the caller brought about.
	Classify func(req *http.Request, resp *http.Response, err error, verdict Verdict) Verdict
	// Fallback may turn a call's final error into a response, say from a cache.
	// It is not asked about a 5xx, which is a response, or once the caller has
	// cancelled. If it returns neither response nor error, the error stands.
	// The request's Body is closed by then; GetBody still works.
	Fallback func(*http.Request, error) (*http.Response, error)

	// OnEvent is told what the transport does, outside any lock and mostly on the
	// goroutine of a caller; the end of a force comes from a timer. It may call back
	// into the transport. A panic in it goes to the standard log and no further.
	// See [Combine] for several listeners.
	OnEvent func(Event)
	// Logger gets the opening of a circuit or a [Part] at Warn, its closing and the
	// start of throttling at Info, and all other events at Debug. Nil is silent.
	Logger *slog.Logger
}

// Verdict classifies an attempt. None of its fields can make an unsafe write repeat.
type Verdict struct {
	// Unhealthy counts the attempt against the host's circuit.
	Unhealthy bool
	// Retry says that another attempt is worth making. It is made only if that
	// is also safe, paid for and in time.
	Retry bool
	// Throttled says that the host rejected the attempt for a rate limit, so that
	// [Policy.Pacing] slows down calls like it. Setting it also sets Retry.
	Throttled bool
	// RetryAfter is how long the host asks to wait before the next attempt, or zero.
	RetryAfter time.Duration
}

type classifier = func(*http.Request, *http.Response, error, classify.Verdict) classify.Verdict

func adaptClassify(userClassifier func(*http.Request, *http.Response, error, Verdict) Verdict) classifier {
	if userClassifier == nil {
		return nil
	}
	return func(req *http.Request, resp *http.Response, err error, v classify.Verdict) classify.Verdict {
		user := userClassifier(req, resp, err, Verdict{Unhealthy: v.Unhealthy, Retry: v.Retry, Throttled: v.Throttled, RetryAfter: v.RetryAfter})
		v.Unhealthy, v.Retry = user.Unhealthy, user.Retry || user.Throttled && !v.Throttled
		v.Throttled, v.RetryAfter = user.Throttled, max(user.RetryAfter, 0)
		return v
	}
}

// Policy says how to treat a host. A zero field inherits from [Config.Policy],
// and there it means the default. A field that is a struct, a list or a map
// replaces what it inherits whole.
type Policy struct {
	// MaxAttempts bounds the attempts of one call: the first, retries, hedges
	// and failovers. 1 means breaker only. The default is 4, not counting those
	// that cannot connect in the first 15 s after a host has stopped answering.
	MaxAttempts int
	// AttemptTimeout bounds how long an attempt waits on the host for the
	// response headers. It starts anew whenever an upload moves, and never cuts
	// off a response body. By default only a read without
	// a body or a deadline ends after 15 minutes, unretried. Off lifts that too,
	// and so does Shadow mode.
	AttemptTimeout time.Duration
	// StallTimeout ends a response body that has been silent for so long while
	// the caller was reading it. It is resumed if it can be, and otherwise Read
	// returns a timeout. By default none is cut off.
	StallTimeout time.Duration
	// Backoff gives the wait before each retry. The default is
	// Decay{Base: 50ms, Rate: 3, Max: 2s, Jitter: 0.5}.
	Backoff backoff.Strategy
	// MaxWait bounds the total time that a call spends unsent: in the queue, in backoff
	// and for Retry-After. It shortens Grace, MaxRetryAfter and WaitOut, and never
	// lengthens a wait. When it is used up, an open circuit or a configured Limit
	// rejects the call, and an inferred limit sends it. [NoWait] fails fast. By
	// default each kind of wait has only its own bound.
	MaxWait time.Duration
	// MaxRetryAfter bounds a call's pauses in all, by Retry-After or for the reset of
	// a quota. A response that asks for more is returned at once. The default is
	// 10 s, or 60 s for a call with a deadline; Off has no cap.
	MaxRetryAfter time.Duration
	// WaitOut is for jobs that must all get done. For so long, and within its
	// deadline, a call waits for its host and is retried, if that is safe, without
	// using up MaxAttempts. The default is off.
	WaitOut time.Duration
	// RetryBudget is the number of retries that one call pays for, which caps
	// the load on a failing host. The default is 0.56; Off has no budget.
	RetryBudget float64
	// Breaker says when the circuit opens and closes. By default it tunes itself.
	Breaker *breaker.Config
	// Mode says whether the circuit is obeyed. The default is Enforce.
	Mode Mode
	// LongPoll, if On, says that these calls may wait long for an answer. Their
	// timeouts are then no failures, and only AttemptTimeout cuts them short.
	LongPoll Switch

	// Blame rejects only the route, the credential or the writes that fail, while
	// the rest of the host works. It does not apply with both FailureThreshold and ResetTimeout. This and the next
	// three are On by default.
	Blame Switch
	// Pacing keeps calls within a quota that the host announces or enforces.
	Pacing Switch
	// Steering balances load over a host's addresses and connections, and replaces connections
	// that fail, are slow or are five minutes old. Off leaves all that to net/http.
	Steering Switch
	// Resuming goes on with a download that has broken off or fallen silent, if
	// the host can prove that the rest is of the same file. MaxAttempts then
	// bounds the attempts since a byte last arrived.
	Resuming Switch

	// Resend says which writes this host lets us send again. By default, one that
	// may have arrived needs an idempotency key or [Idempotent].
	Resend *Resend

	// Hedge races a second attempt against a slow one. The default is off.
	Hedge *Hedge
	// Limit caps the attempts in flight, or their rate. The default is an adaptive
	// limit, which does nothing until the host is overloaded.
	Limit *Limit
	// Failover lists other origins, such as "https://eu.example.com", to try in
	// order when this host is open or has failed. They get the request with all
	// its headers, credentials included, so it is allowed only under a key of
	// [Config.Hosts] that names one host. https never fails over to http.
	Failover []string
	// Endpoints lists the "host:port" addresses of the host's replicas, over which load is
	// balanced. The URL, the Host header and the TLS name do not change. It needs the default
	// base and Steering, and is allowed only under a key of [Config.Hosts] that names one host.
	Endpoints []string

	// Routes gives some calls a policy and a circuit of their own. A key is a
	// pattern of [http.ServeMux], such as "GET /v1/kv/" or "/reports/{id}". A route
	// inherits from its host, and shares the host's Limit unless it sets one.
	Routes map[string]Policy
}

// Switch turns a behaviour [On] or [Off]. Zero inherits.
type Switch int

// On switches on a [Switch].
const On Switch = 1

// String returns "on", "off" or "inherit".
func (s Switch) String() string {
	switch s {
	case On:
		return "on"
	case Off:
		return "off"
	}
	return "inherit"
}

// Resend is what a host promises about writes that are sent again.
type Resend struct {
	// Methods are idempotent on this host, such as PUT and DELETE. They are still
	// not sent again after a timeout, a 504 or a 524, when the first attempt may
	// land last, nor with If-Match, If-None-Match or If-Unmodified-Since.
	Methods []string
	// Statuses are those by which this host says that it did nothing, such as 429
	// and 529. Any request that gets one is retried.
	Statuses []int
}

// Mode says whether circuits are obeyed. Zero inherits.
type Mode int

const (
	// Enforce holds and rejects calls while a circuit is open.
	Enforce Mode = iota + 1
	// Shadow lets circuits change state and report it, but they never reject, hold
	// or pace a call. The rest of the Policy, with retries and Limit, still applies.
	Shadow
)

// String returns "enforce", "shadow" or "inherit".
func (m Mode) String() string {
	switch m {
	case Enforce:
		return "enforce"
	case Shadow:
		return "shadow"
	}
	return "inherit"
}

// Hedge says when a read without a body gets a second attempt beside its first.
// The first good answer wins. At most about one call in ten is hedged, and none
// while the circuit is not closed. The zero Hedge means a Quantile of 0.95.
type Hedge struct {
	// After is a fixed delay. Beside a Quantile it is the least delay, and the
	// one used until 20 calls have been timed. Off disables an inherited Hedge.
	After time.Duration
	// Quantile, from 0 to 1, takes the delay from the latency of the host's last
	// 1,000 calls.
	Quantile float64
}

// Limit bounds the load on a host. Calls beyond it wait, by [Priority] and then oldest first, for
// up to 3/4 of their deadline, and then get [ErrOverloaded]. The zero Limit is no limit.
type Limit struct {
	// Max caps the attempts in flight, each until its response body is read or closed, or its
	// connection upgraded. Zero means no cap.
	Max int
	// Adaptive infers a limit while the host is overloaded, and has none otherwise. It sends a call
	// whose MaxWait has ended, and one without a deadline after a minute. See [Overload].
	Adaptive bool
	// Queue bounds the calls that wait. Zero means 10,000 for Max and PerSecond, and no bound
	// for Adaptive.
	Queue int
	// PerSecond spreads attempts evenly, at no more than this rate. Zero is any.
	PerSecond float64
}

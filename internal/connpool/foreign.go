package connpool

import (
	"crypto/tls"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"reflect"
	"sync"
	"time"
	"weak"

	"github.com/fusebox/fusebox/internal/attempt"
	"github.com/fusebox/fusebox/internal/balancer"
	"github.com/fusebox/fusebox/internal/classify"
	"github.com/fusebox/fusebox/internal/event"
	"github.com/fusebox/fusebox/internal/stats"
)

// TransportBase is a user's own [http.Transport], as the base beneath Config.Wrap.
type TransportBase struct{ Transport *http.Transport }

// OwnTransport implements attempt.Own.
func (b TransportBase) OwnTransport() *http.Transport { return b.Transport }

// RoundTrip implements [http.RoundTripper].
func (b TransportBase) RoundTrip(req *http.Request) (*http.Response, error) {
	return attempt.Through(b.Transport, req)
}

// foreignConns retires connections of a pool that is not ours, by the two means that net/http
// offers. An HTTP/1 connection is closed when it is next given out, the one time that it is certainly
// unused. An HTTP/2 connection is given one more request, with Request.Close set.
type foreignConns struct {
	mu           sync.Mutex // guards the rest, and the records
	byID         map[weak.Pointer[byte]]*foreignConn
	pruneAt      int // the size at which the records of closed connections are dropped
	replacements stats.TokenBucket
	// closeNext is why the next attempt retires the connection that it gets, or empty.
	closeNext classify.Reason
}

type foreignConn struct {
	replaceAt    time.Time
	isHTTP1      bool // by its last response, so whoever is given it may close it
	hasFailed    bool
	hasSucceeded bool
	isRetired    bool
}

// foreignSelection is the part of a Selection for such a pool.
type foreignSelection struct {
	foreignConn *foreignConn
	isLast      bool // the request has Close set
	retirements []classify.Reason
}

// identifyConn returns a weak reference, since nothing reports that a connection has closed.
func identifyConn(c net.Conn) (weak.Pointer[byte], bool) {
	v := reflect.ValueOf(c)
	if v.Kind() == reflect.Struct { // a wrapper passed by value: each socket has an address of its own
		if inner := v.FieldByName("Conn"); inner.Kind() == reflect.Interface && inner.IsNil() {
			return weak.Pointer[byte]{}, false // a test's fake, with only the methods that net/http calls
		}
		v = reflect.ValueOf(c.LocalAddr())
	}
	if v.Kind() != reflect.Pointer || v.IsNil() {
		return weak.Pointer[byte]{}, false
	}
	return weak.Make((*byte)(v.UnsafePointer())), true
}

func (s *Selection) keepsConn() bool {
	return s.req.Method == http.MethodConnect || s.req.Header["Upgrade"] != nil || authenticatesConn(s.req)
}

// Close implements attempt.Steerer.
func (s *Selection) Close() bool {
	f := s.host.foreign.Load()
	if f == nil || s.keepsConn() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closeNext != "" {
		s.isLast, s.retirements, f.closeNext = true, append(s.retirements, f.closeNext), ""
	}
	return s.isLast
}

// GotConn implements attempt.Steerer.
func (s *Selection) GotConn(info httptrace.GotConnInfo) (isRejected bool) {
	s.mu.Lock()
	isPooled := s.last.conn != nil
	s.mu.Unlock()
	if isPooled {
		return false
	}
	id, ok := identifyConn(info.Conn)
	if !ok {
		return false
	}
	if s.host.foreign.Load() == nil {
		s.host.foreign.CompareAndSwap(nil, &foreignConns{byID: map[weak.Pointer[byte]]*foreignConn{}, replacements: newReplacementBudget()})
	}
	if s.acceptForeignConn(s.host.foreign.Load(), id) {
		return false
	}
	netConn := info.Conn
	if secure, ok := netConn.(*tls.Conn); ok {
		netConn = secure.NetConn() // a TLS close can block for seconds on a dead peer
	}
	_ = netConn.Close()
	return true
}

func (s *Selection) acceptForeignConn(f *foreignConns, id weak.Pointer[byte]) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	c, now := f.byID[id], time.Now()
	if c == nil {
		if len(f.byID) >= f.pruneAt {
			maps.DeleteFunc(f.byID, func(id weak.Pointer[byte], _ *foreignConn) bool { return id.Value() == nil })
			f.pruneAt = 2 * len(f.byID)
		}
		c = &foreignConn{replaceAt: now.Add(randomConnAge())}
		f.byID[id] = c
	}
	s.foreignConn, c.isRetired = c, c.isRetired || s.isLast
	var reason classify.Reason
	switch {
	case c.isRetired || s.keepsConn():
		return true
	case c.isHTTP1 && (c.hasFailed || s.options.IsProbe) && f.replacements.TryTake(now):
		reason = classify.ReasonFailed
	case now.After(c.replaceAt) && len(s.retirements) == 0:
		reason, c.replaceAt = classify.ReasonAge, now.Add(replacementRetryDelay)
	default:
		return true
	}
	if !c.isHTTP1 || !s.options.IsReplayable {
		f.closeNext = reason // the same connection is usually given out next
		return true
	}
	s.foreignConn, s.retirements = nil, append(s.retirements, reason)
	return false
}

func (s *Selection) recordForeignResult(result balancer.Result, resp *http.Response, report *Report) {
	f := s.host.foreign.Load()
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, reason := range s.retirements {
		report.Events = append(report.Events, event.Event{Kind: event.ConnectionRetired, Reason: reason})
	}
	c, now := s.foreignConn, time.Now()
	if c == nil || result.IsIgnored {
		return
	}
	if resp != nil {
		c.isHTTP1 = resp.ProtoMajor == 1 && (c.isHTTP1 || !c.hasSucceeded && !c.hasFailed)
	}
	c.hasFailed = result.Failure == 1
	if !c.hasFailed {
		c.hasSucceeded = true
		return
	}
	if c.isHTTP1 {
		report.IsEndpointFault = c.hasSucceeded && resp != nil && f.replacements.Tokens(now) >= 1
		return
	}
	if !c.isRetired && f.closeNext == "" && f.replacements.TryTake(now) {
		f.closeNext = classify.ReasonFailed
	}
	report.IsEndpointFault = c.hasSucceeded && (c.isRetired || f.closeNext != "")
}

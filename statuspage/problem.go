package statuspage

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

// condition summarizes a circuit. The worst comes first.
type condition int

const (
	isOpen condition = iota // or half-open
	isPartlyOpen
	isUnresponsive
	isFailing
	isOverloaded
	isThrottled
	hasBadAddress
	hasFailingBackend
	isForcedClosed
	isClosed
	conditionKindCount
)

var conditionNames = [conditionKindCount]string{
	"open", "partly open", "not responding", "failing", "overloaded", "throttled", "bad address", "failing backend", "forced closed", "closed",
}

func (c condition) String() string { return conditionNames[c] }

func (c condition) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// CSSClass returns the class that colours it.
func (c condition) CSSClass() string {
	switch {
	case c <= isUnresponsive:
		return "bad"
	case c < isClosed:
		return "warning"
	}
	return "good"
}

// problem is one thing that is wrong with a circuit now.
type problem struct {
	Condition condition `json:"condition"`
	What      string    `json:"what"`
	Detail    string    `json:"detail,omitempty"`
	Since     time.Time `json:"since,omitzero"`
}

const (
	// failingShare of attempts makes a closed circuit failing, as in the alert rules.
	failingShare = 0.1

	// A host is not responding if minStuckCount attempts have had no result for minSilence, or any for maxSilence.
	minStuckCount = 3
	minSilence    = 10 * time.Second
	maxSilence    = 2 * time.Minute
)

// diagnosis finds the problems of one circuit.
type diagnosis struct {
	*fusebox.HostStatus
	timeline *timeline
	recent   counts // within recentWindow
	now      time.Time
	problems []problem
}

// listProblems lists what is wrong, the worst first.
func listProblems(s *fusebox.HostStatus, t *timeline, now time.Time) []problem {
	d := diagnosis{HostStatus: s, timeline: t, recent: t.sum(recentWindow), now: now}
	d.checkCircuit()
	d.checkParts()
	d.checkSilence()
	d.checkFailures()
	d.checkLimit()
	d.checkRateLimit()
	d.checkEndpoints()
	if s.State == breaker.Closed && !s.ForcedUntil.IsZero() {
		d.add(isForcedClosed, s.Since, "Forced closed by an operator", formatDuration(s.ForcedUntil.Sub(now))+" left")
	}
	return d.problems
}

func (d *diagnosis) add(c condition, since time.Time, what string, details ...string) {
	d.problems = append(d.problems, problem{c, what, joinPhrases(details...), since})
}

func (d *diagnosis) attemptCount() uint32 {
	return d.recent[succeeded] + d.recent[failed] + d.recent[throttled]
}

func (d *diagnosis) formatShare(r result) string {
	return fmt.Sprintf("%.0f%% of attempts", math.Ceil(100*float64(d.recent[r])/float64(max(d.attemptCount(), 1))))
}

// describeShadow qualifies a problem that would otherwise mean that calls are rejected.
func (d *diagnosis) describeShadow() string {
	if d.Policy.Mode == fusebox.Shadow {
		return shadowNote
	}
	return ""
}

const shadowNote = "calls still pass, in shadow mode"

func (d *diagnosis) checkCircuit() {
	switch {
	case d.State == breaker.Closed:
	case !d.ForcedUntil.IsZero():
		d.add(isOpen, d.Since, "Forced open by an operator", formatDuration(d.ForcedUntil.Sub(d.now))+" left", d.describeShadow())
	case d.FailingSince.IsZero() || d.Since.Sub(d.LastFailureAt) >= recentWindow:
		d.add(isOpen, d.Since, "Other replicas found it down", d.describeShadow())
	default:
		d.add(isOpen, d.FailingSince, d.LastError, describeNextProbe(d.NextProbe, d.now), d.describeShadow())
	}
}

// checkParts groups the parts by kind and error, and dates each group by its oldest.
func (d *diagnosis) checkParts() {
	for parts := slices.Clone(d.Parts); len(parts) > 0; {
		first, count := parts[0], len(parts)
		parts = slices.DeleteFunc(parts, func(p fusebox.PartStatus) bool { return p.Kind == first.Kind && p.LastError == first.LastError })
		subject := describePart(first.Kind)
		if count -= len(parts); count > 1 {
			subject = formatPlural(count, string(first.Kind))
		}
		d.add(isPartlyOpen, first.Since, first.LastError+" on "+subject, "other calls go through", describeNextProbe(first.NextProbe, d.now), d.describeShadow())
	}
}

func (d *diagnosis) checkSilence() {
	if d.SilentSince.IsZero() || d.State != breaker.Closed {
		return
	}
	if silence := d.now.Sub(d.SilentSince); silence >= maxSilence || silence >= minSilence && d.InFlight >= minStuckCount {
		d.add(isUnresponsive, d.SilentSince, "No response", formatPlural(d.InFlight, "call")+" in flight")
	}
}

func (d *diagnosis) checkFailures() {
	switch {
	case len(d.problems) > 0 || d.FailingSince.IsZero():
	case d.LastFailureAt.Before(d.Since): // they belong to an outage that is over
	case d.timeline.runs[failed].isOngoing(d.now) && float64(d.recent[failed]) > failingShare*float64(d.attemptCount()):
		d.add(isFailing, d.FailingSince, d.LastError, d.formatShare(failed))
	case d.LastFailureAt.After(d.LastSuccessAt) && d.now.Sub(d.LastSuccessAt) >= recentWindow: // it is rarely called, or has no timeline
		d.add(isFailing, d.FailingSince, d.LastError, "last failed "+formatDuration(d.now.Sub(d.LastFailureAt))+" ago, with no success since")
	}
}

func (d *diagnosis) checkLimit() {
	var rejections string
	if d.timeline.runs[overloaded].isOngoing(d.now) {
		rejections = formatPlural(int(d.recent[overloaded]), "call") + " rejected in the last minute"
	}
	o := d.Overload
	switch {
	case o.Max > 0:
		d.add(isOverloaded, o.Since, fmt.Sprint("Limited to ", o.Max, " in flight"), "latency had grown to "+formatLatency(o.Latency), rejections, d.describeShadow())
	case o.PerSecond > 0:
		d.add(isOverloaded, o.Since, "Limited to "+formatRate(o.PerSecond), fmt.Sprintf("the host was rejecting %.0f%%", 100*o.FailureRate), rejections, d.describeShadow())
	case rejections != "":
		d.add(isOverloaded, d.timeline.runs[overloaded].since, "At its limit", rejections)
	}
}

// checkRateLimit looks at both responses and the pace: a pace that works gets no 429, and Pacing may be off.
func (d *diagnosis) checkRateLimit() {
	since, pace := d.Throttle.Since, describePace(d.Throttle, d.now)
	if r := d.timeline.runs[throttled]; r.isOngoing(d.now) {
		if since.IsZero() || r.since.Before(since) {
			since = r.since
		}
		d.add(isThrottled, since, "Over its quota", fmt.Sprint("HTTP ", d.timeline.throttledStatus, " for ", d.formatShare(throttled)), pace)
	} else if !since.IsZero() {
		d.add(isThrottled, since, "At its quota", pace)
	}
}

// checkEndpoints takes replaced connections for a bad backend only if nothing else explains them.
func (d *diagnosis) checkEndpoints() {
	if len(d.AvoidedAddresses) > 0 {
		d.add(hasBadAddress, d.timeline.runs[avoided].since, "Avoiding "+formatList(d.AvoidedAddresses), "other addresses get the calls")
	}
	hasAvoidedConn := slices.ContainsFunc(d.Endpoints, func(e fusebox.EndpointStatus) bool { return e.Avoided })
	switch r := d.timeline.runs[retired]; {
	case len(d.problems) > 0:
	case r.isOngoing(d.now) && !r.last.Before(d.Since):
		d.add(hasFailingBackend, r.since, "A backend fails or is slow", formatPlural(int(d.recent[retired]), "connection")+" replaced in the last minute", d.LastError)
	case hasAvoidedConn:
		d.add(hasFailingBackend, time.Time{}, "A backend fails or is slow", "other connections get the calls")
	}
}

func describePart(kind fusebox.Part) string {
	if kind == fusebox.PartReads || kind == fusebox.PartWrites {
		return string(kind)
	}
	return "one " + string(kind)
}

func describeNextProbe(at, now time.Time) string {
	if at.Sub(now) >= durationPrecision {
		return "next probe in " + formatDuration(at.Sub(now))
	}
	return "the next call is a probe"
}

func describePace(t fusebox.Throttle, now time.Time) (text string) {
	switch {
	case t.Until.After(now):
		text = "paused for another " + formatDuration(t.Until.Sub(now))
	case t.PerSecond > 0:
		text = "paced at " + formatRate(t.PerSecond)
	}
	if t.Waiting > 0 {
		text = joinPhrases(text, fmt.Sprint(t.Waiting, " waiting"))
	}
	return text
}

package statuspage

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/match"
)

// form is the fields of the controls, as they were typed.
type form struct{ Action, Host, For string }

var blankForm = form{For: "10m"}

func readForm(r *http.Request) form {
	return form{Action: r.PostFormValue("action"), Host: r.PostFormValue("host"), For: r.PostFormValue("for")}
}

// applyControl returns a description of what it did.
func (h *handler) applyControl(f form) (done string, err error) {
	action := strings.ToLower(strings.TrimSpace(f.Action))
	if action == "reset" {
		return h.reset(f.Host)
	}
	force := map[string]func(string, time.Duration) error{"open": h.Operator.ForceOpen, "closed": h.Operator.ForceClosed}[action]
	if force == nil {
		return "", errors.New(`action must be "open", "closed" or "reset"`)
	}
	d, ok := parseDuration(f.For)
	if !ok {
		return "", fmt.Errorf("duration %q must be a number with a unit (s, m, h or d), such as 90s or 10 min", f.For)
	}
	hosts, err := match.Parse(f.Host)
	if err != nil {
		return "", err
	}
	matched := h.countCircuits(hosts)
	if err := force(f.Host, d); err != nil {
		return "", err
	}
	done = fmt.Sprintf("Forced %s %s for %s", hosts, action, formatDuration(d))
	switch {
	case matched.count == 0:
		return done + ", but nothing by that name has been called here. Check the spelling.", nil
	case matched.shadowCount > 0 && action == "open":
		return fmt.Sprintf("%s: %s. For %d, %s.", done, formatPlural(matched.count, "circuit"), matched.shadowCount, shadowNote), nil
	}
	return fmt.Sprintf("%s: %s.", done, formatPlural(matched.count, "circuit")), nil
}

func (h *handler) reset(host string) (done string, err error) {
	if strings.TrimSpace(host) == "*" {
		return "Reset every host.", h.Operator.Reset(host)
	}
	hosts, err := match.Parse(host)
	if err != nil {
		return "", err
	}
	matched := h.countCircuits(hosts)
	switch err := h.Operator.Reset(host); {
	case err != nil:
		return "", err
	case matched.count > 0:
		return fmt.Sprintf("Reset %s: %s.", hosts, formatPlural(matched.count, "circuit")), nil
	case matched.hasOverride:
		return fmt.Sprintf("Ended the force on %s.", hosts), nil
	}
	return fmt.Sprintf("Nothing here matches %s. Check the spelling.", hosts), nil
}

// matchedCircuits describes those that a control applies to.
type matchedCircuits struct {
	count, shadowCount int
	hasOverride        bool // for a host that has not been called
}

func (h *handler) countCircuits(hosts match.Pattern) (matched matchedCircuits) {
	for _, s := range h.transport.Status() {
		if !s.ForcedUntil.IsZero() && s.Successes+s.Failures+s.Rejections+s.Throttled == 0 {
			pattern, err := match.Parse(s.Host)
			matched.hasOverride = matched.hasOverride || err == nil && (pattern.Covers(hosts.Sample()) || hosts.Covers(pattern.Sample()))
		} else if hosts.Covers(s.Host) {
			matched.count++
			if s.Policy.Mode == fusebox.Shadow {
				matched.shadowCount++
			}
		}
	}
	return matched
}

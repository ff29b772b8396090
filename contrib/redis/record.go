package fuseredis

import (
	"encoding/json"
	"errors"
	"net/url"
	"strings"
)

type state string

const (
	down        state = "down"
	up          state = "up"
	forceOpen   state = "open"
	forceClosed state = "closed"
	reset       state = "reset"
)

// circuit names one, as events do.
type circuit struct{ host, partition, route string }

// field has a fourth part for a route. A replica that knows no routes skips such
// a record as malformed, and so never takes it for the host's.
func (c circuit) field() string {
	field := "circuit " + url.QueryEscape(c.host) + " " + url.QueryEscape(c.partition)
	if c.route != "" {
		field += " " + url.QueryEscape(c.route)
	}
	return field
}

func overrideField(host string) string {
	return "order " + url.QueryEscape(strings.ToLower(strings.TrimSpace(host)))
}

// record is the state of a circuit, or an override on a host. Its times are in
// milliseconds by Redis's clock, the only one that the fleet goes by.
// docs/fleet.md describes the stored format.
type record struct {
	State  state  `json:"state"`
	At     int64  `json:"at"`
	Keep   int64  `json:"keep"`
	Until  int64  `json:"until"`
	Holder string `json:"holder"`

	field string
	circuit
}

func (r *record) isOverride() bool { return r.State != down && r.State != up }

var errMalformed = errors.New("it is malformed")

// parseRecord reads what sync.lua returns, which has checked the state and the times.
func parseRecord(field, value string) (r record, err error) {
	if value == "LATER" {
		return r, errors.New("it is of a later format than this replica knows")
	}
	kind, escaped, _ := strings.Cut(field, " ")
	parts := strings.Split(escaped, " ")
	if err := json.Unmarshal([]byte(value), &r); err != nil || parts[0] == "" {
		return r, errMalformed
	}
	for i := range parts {
		if parts[i], err = url.QueryUnescape(parts[i]); err != nil {
			return r, err
		}
	}
	switch {
	case r.isOverride() && len(parts) == 1:
		r.circuit = circuit{host: parts[0]}
	case kind == "circuit" && len(parts) == 2:
		r.circuit = circuit{host: parts[0], partition: parts[1]}
	case kind == "circuit" && len(parts) == 3 && parts[2] != "":
		r.circuit = circuit{host: parts[0], partition: parts[1], route: parts[2]}
	default:
		return r, errMalformed
	}
	r.field = field
	return r, nil
}

package fusebox

import (
	"encoding/json"
	"fmt"

	"github.com/fusebox/fusebox/internal/config"
)

// MarshalJSON writes the form that [Policy.UnmarshalJSON] reads, without the
// fields that are zero. A Backoff other than a backoff.Decay is written as
// "custom", which cannot be read back.
func (p Policy) MarshalJSON() ([]byte, error) { return json.Marshal(config.Encode(p)) }

// MarshalYAML is [Policy.MarshalJSON] for YAML packages.
func (p Policy) MarshalYAML() (any, error) { return config.Encode(p), nil }

// UnmarshalJSON reads a policy such as
//
//	{"attemptTimeout": "1.5s", "maxRetryAfter": "off", "mode": "shadow", "backoff": {"base": "50ms"}}
//
// Keys are the names of the fields, whatever their case, "_" and "-". Each
// replaces its field whole, and the other fields stay as they are. An unknown
// key, a duration without a unit, or a zero that is ambiguous, such as
// "maxAttempts": 0, is an error that names it, and then p does not change. To
// inherit, omit the key. Ranges are checked by [New] and [Transport.Update].
//
// Give a Policy a named field in a struct of your own. An embedded one would
// take over the decoding of that whole struct.
func (p *Policy) UnmarshalJSON(data []byte) error { return wrapFileError(config.DecodeJSON(data, p)) }

// UnmarshalYAML is [Policy.UnmarshalJSON] for yaml.v2 and yaml.v3.
func (p *Policy) UnmarshalYAML(unmarshal func(any) error) error { return decodeYAML(unmarshal, p) }

// UnmarshalMapstructure is [Policy.UnmarshalJSON] for viper and koanf, through
// github.com/go-viper/mapstructure/v2 from v2.5.0 on.
func (p *Policy) UnmarshalMapstructure(tree any) error { return wrapFileError(config.Decode(tree, p)) }

// Policies can be assigned to [Config.Hosts]. A plain map decodes from a file
// too, but then JSON and YAML packages do not say which host an error is under.
type Policies map[string]Policy

// UnmarshalJSON replaces the map, and reads each entry as [Policy.UnmarshalJSON] does.
func (p *Policies) UnmarshalJSON(data []byte) error { return wrapFileError(config.DecodeJSON(data, p)) }

// UnmarshalYAML is [Policies.UnmarshalJSON] for yaml.v2 and yaml.v3.
func (p *Policies) UnmarshalYAML(unmarshal func(any) error) error { return decodeYAML(unmarshal, p) }

func decodeYAML[T Policy | Policies](unmarshal func(any) error, into *T) error {
	var tree any
	if err := unmarshal(&tree); err != nil {
		return err
	}
	return wrapFileError(config.Decode(tree, into))
}

func wrapFileError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("fusebox: %w", err)
}

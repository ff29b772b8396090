package config

import (
	"reflect"
	"slices"
	"time"

	"github.com/fusebox/fusebox/backoff"
)

// DefaultBackoff is the backoff of a policy that sets none.
var DefaultBackoff = backoff.Decay{Base: 50 * time.Millisecond, Rate: 3, Max: 2 * time.Second, Jitter: 0.5}

var strategyType = reflect.TypeFor[backoff.Strategy]()

// customBackoff stands for a strategy other than a Decay, which has no file form.
const customBackoff = "custom"

// decodeBackoff reads a whole Decay if n has a base. Otherwise its keys override
// DefaultBackoff, since a Decay without a base has no delay.
func (n node) decodeBackoff(dst reflect.Value) error {
	if n.keyword() == customBackoff {
		return n.newError("that backoff is code, so omit it from the file and set it in Go")
	}
	n, err := n.expandKeyword()
	if err != nil {
		return err
	}
	entries, _ := n.listEntries()
	hasBase := slices.ContainsFunc(entries, func(e entry) bool { return matchesKey(e.key, "base") && !node{value: e.value}.isEmpty() })
	var decay backoff.Decay
	if !hasBase {
		decay = DefaultBackoff
	}
	err = n.decodeStruct(reflect.ValueOf(&decay).Elem())
	dst.Set(reflect.ValueOf(decay))
	return err
}

// encodeBackoff always writes the base, so that the result decodes as a whole Decay.
func encodeBackoff(strategy reflect.Value, setting string) any {
	value := reflect.Indirect(strategy.Elem())
	if !value.IsValid() || value.Type() != reflect.TypeFor[backoff.Decay]() {
		return customBackoff
	}
	keys := encodeStruct(value, setting)
	keys["base"] = value.Interface().(backoff.Decay).Base.String()
	return keys
}

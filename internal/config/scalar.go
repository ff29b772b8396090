package config

import (
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

func (n node) decodeScalar(dst reflect.Value) error {
	keyword := n.keyword()
	switch t := dst.Type(); {
	case isEnum(t):
		values := getEnumValues(t)
		value, ok := values[keyword]
		if !ok {
			return n.newError("must be one of " + strings.Join(slices.Sorted(maps.Keys(values)), ", "))
		}
		dst.SetInt(value)
	case dst.CanInt(), dst.CanFloat():
		return n.decodeNumber(dst)
	case t.Kind() == reflect.Bool:
		if keyword != on && keyword != off {
			return n.newError("must be true or false")
		}
		dst.SetBool(keyword == on)
	case t.Kind() == reflect.String:
		text, ok := n.text()
		if !ok {
			return n.newError("must be text")
		}
		dst.SetString(text)
	default:
		return n.newError("a " + t.String() + " cannot come from a file")
	}
	return nil
}

// decodeNumber reads a number or a duration, and applies the setting's numberRule.
func (n node) decodeNumber(dst reflect.Value) error {
	rule := numberRules[n.setting]
	replacement, problem := rule.zeroValue, "zero is ambiguous or invalid here"
	switch keyword := n.keyword(); {
	case keyword == off:
		replacement, problem = rule.offValue, "it cannot be switched off"
	case n.setting == "MaxWait" && matchesKey(keyword, "NoWait"):
	default:
		if err := n.parseNumber(dst); err != nil || !dst.IsZero() {
			return err
		}
	}
	if replacement == nil {
		return n.newError(problem + "; " + rule.formatAdvice())
	}
	dst.Set(reflect.ValueOf(*replacement).Convert(dst.Type()))
	return nil
}

func (n node) parseNumber(dst reflect.Value) error {
	switch text := n.keyword(); {
	case dst.Type() == durationType:
		duration, ok := parseDuration(text)
		if !ok {
			return n.newError(`must be a duration with a unit (ms, s, m or h), such as "1.5s"`)
		}
		dst.SetInt(int64(duration))
	case dst.CanInt():
		number, ok := parseInteger(text)
		if !ok || dst.OverflowInt(number) {
			return n.newError("must be an integer")
		}
		dst.SetInt(number)
	default:
		number, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(number) || math.IsInf(number, 0) {
			return n.newError("must be a number, such as 0.5")
		}
		dst.SetFloat(number)
	}
	return nil
}

// keyword returns a scalar in lower case. A YAML 1.1 parser converts on, off, yes and
// no to booleans, so those must mean the same as true and false.
func (n node) keyword() string {
	text, _ := n.text()
	switch text = strings.ToLower(text); text {
	case "true", "yes":
		return on
	case "false", "no":
		return off
	}
	return text
}

// parseDuration takes "1.5 s" and "1m 30s", but not "1 5s". Only zero needs no unit.
func parseDuration(text string) (time.Duration, bool) {
	parts := strings.Fields(text)
	for i := 1; i < len(parts); i++ {
		if endsInUnit(parts[i-1]) == (strings.IndexFunc(parts[i], unicode.IsLetter) == 0) {
			return 0, false
		}
	}
	d, err := time.ParseDuration(strings.Join(parts, ""))
	return d, err == nil
}

func endsInUnit(text string) bool { return strings.TrimRightFunc(text, unicode.IsLetter) != text }

// parseInteger also takes 4.0 and 1e6, since some parsers make a float of every number.
func parseInteger(text string) (int64, bool) {
	if integer, err := strconv.ParseInt(text, 10, 64); err == nil {
		return integer, true
	}
	const maxExactFloat = 1 << 53
	number, err := strconv.ParseFloat(text, 64)
	return int64(number), err == nil && number == math.Trunc(number) && math.Abs(number) <= maxExactFloat
}

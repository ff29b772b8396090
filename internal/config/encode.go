package config

import (
	"fmt"
	"reflect"
	"time"
)

// Encode returns the file form of a struct, without its zero fields. A backoff
// other than a Decay becomes "custom", which [Decode] rejects.
func Encode[T any](policy T) any { return encodeValue(reflect.ValueOf(policy), "") }

func encodeValue(v reflect.Value, setting string) any {
	rule := numberRules[setting]
	switch t := v.Type(); {
	case t == strategyType:
		return encodeBackoff(v, setting)
	case equalsNumber(v, rule.offValue):
		return off
	case equalsNumber(v, rule.zeroValue):
		return encodeValue(reflect.Zero(t), "")
	case t == durationType:
		return time.Duration(v.Int()).String()
	case isEnum(t):
		if name := fmt.Sprint(v); getEnumValues(t)[name] == v.Int() {
			return name
		}
		return v.Int()
	}

	switch v.Kind() {
	case reflect.Pointer:
		return encodeValue(v.Elem(), setting)
	case reflect.Struct:
		return encodeStruct(v, setting)
	case reflect.Map:
		policies := make(map[string]any, v.Len())
		for key, value := range v.Seq2() {
			policies[key.String()] = encodeValue(value, "")
		}
		return policies
	case reflect.Slice:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = encodeValue(v.Index(i), setting)
		}
		return items
	}
	return v.Interface()
}

func encodeStruct(v reflect.Value, setting string) map[string]any {
	keys := map[string]any{}
	for _, f := range listFields(v.Type()) {
		if value := v.FieldByIndex(f.Index); !value.IsZero() {
			keys[formatKey(f)] = encodeValue(value, joinPath(setting, f.Name))
		}
	}
	return keys
}

func equalsNumber(v reflect.Value, number *int64) bool {
	return number != nil && v.Equal(reflect.ValueOf(*number).Convert(v.Type()))
}

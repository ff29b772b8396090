package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
)

var durationType = reflect.TypeFor[time.Duration]()

// formatKey returns "maxAttempts" for MaxAttempts.
func formatKey(field reflect.StructField) string {
	return strings.ToLower(field.Name[:1]) + field.Name[1:]
}

func formatKeys(fields []reflect.StructField) string {
	keys := make([]string, len(fields))
	for i, f := range fields {
		keys[i] = formatKey(f)
	}
	return strings.Join(keys, ", ")
}

var keySeparators = strings.NewReplacer("_", "", "-", "", " ", "")

// matchesKey reports whether key is name, ignoring letter case and separators.
func matchesKey(key, name string) bool {
	return strings.EqualFold(keySeparators.Replace(strings.TrimSpace(key)), name)
}

// joinPath appends name to a dotted path, which may be empty.
func joinPath(path, name string) string { return strings.TrimPrefix(path+"."+name, ".") }

func listFields(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool { return !f.IsExported() })
}

// isEnum reports whether t is an int whose values have names, like Mode.
func isEnum(t reflect.Type) bool {
	return t.Kind() == reflect.Int && t.Implements(reflect.TypeFor[fmt.Stringer]())
}

// getEnumValues returns an enum's values by the names that its String method gives them.
func getEnumValues(t reflect.Type) map[string]int64 {
	const minValue, maxValue = -1, 16
	v := reflect.New(t).Elem()
	values := map[string]int64{fmt.Sprint(v): 0}
	for n := int64(minValue); n <= maxValue; n++ {
		v.SetInt(n)
		if _, exists := values[fmt.Sprint(v)]; !exists {
			values[fmt.Sprint(v)] = n
		}
	}
	return values
}

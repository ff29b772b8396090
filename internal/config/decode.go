package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Decode sets the fields that tree names, each of them whole, and keeps the
// rest. A map is replaced. On an error, which gives the path and the value,
// nothing changes.
func Decode[T any](tree any, into *T) error {
	n := node{value: tree}
	if n.isEmpty() {
		return nil
	}
	decoded := *into
	if err := n.decode(reflect.ValueOf(&decoded).Elem()); err != nil {
		return err
	}
	*into = decoded
	return nil
}

// decode never writes through a pointer, map or slice that is in dst already.
func (n node) decode(dst reflect.Value) error {
	t := dst.Type()
	switch {
	case n.isEmpty():
		dst.SetZero()
		return nil
	case t == strategyType:
		return n.decodeBackoff(dst)
	}
	switch t.Kind() {
	case reflect.Pointer:
		n, err := n.expandKeyword()
		if err != nil {
			return err
		}
		dst.Set(reflect.New(t.Elem()))
		return n.decode(dst.Elem())
	case reflect.Struct:
		return n.decodeStruct(dst)
	case reflect.Map:
		return n.decodeMap(dst)
	case reflect.Slice:
		return n.decodeList(dst)
	}
	return n.decodeScalar(dst)
}

func (n node) decodeStruct(dst reflect.Value) error {
	fields := listFields(dst.Type())
	entries, ok := n.listEntries()
	if !ok {
		return n.newError("must be a map with any of the keys " + formatKeys(fields))
	}
	keyByIndex := map[int]string{}
	for _, e := range entries {
		i := slices.IndexFunc(fields, func(f reflect.StructField) bool { return matchesKey(e.key, f.Name) })
		if i < 0 {
			return fmt.Errorf("unknown key %q%s: the keys are %s", e.key, n.formatLocation(), formatKeys(fields))
		}
		if other, ok := keyByIndex[i]; ok {
			return fmt.Errorf("keys %q and %q%s mean the same", other, e.key, n.formatLocation())
		}
		keyByIndex[i] = e.key
		child := node{e.value, joinPath(n.path, e.key), joinPath(n.setting, fields[i].Name)}
		if child.isEmpty() && n.setting != "" {
			continue // the struct is new, and may hold defaults
		}
		if err := child.decode(dst.FieldByIndex(fields[i].Index)); err != nil {
			return err
		}
	}
	return nil
}

func (n node) decodeMap(dst reflect.Value) error {
	entries, ok := n.listEntries()
	if !ok && n.keyword() != off {
		var err error
		if entries, err = n.listPatternEntries(); err != nil {
			return err
		}
	}
	dst.Set(reflect.MakeMapWithSize(dst.Type(), len(entries)))
	for _, e := range entries {
		value := reflect.New(dst.Type().Elem()).Elem()
		if err := (node{e.value, n.path + "[" + quoteRedacted(e.key) + "]", ""}).decode(value); err != nil {
			return err
		}
		if dst.MapIndex(reflect.ValueOf(e.key)).IsValid() {
			return fmt.Errorf("duplicate pattern %s%s", quoteRedacted(e.key), n.formatLocation())
		}
		dst.SetMapIndex(reflect.ValueOf(e.key), value)
	}
	return nil
}

// listPatternEntries reads a map that is written as a list, with each key under
// "pattern". That form survives viper, which converts keys to lower case.
func (n node) listPatternEntries() (entries []entry, err error) {
	list := reflect.ValueOf(n.value)
	if list.Kind() != reflect.Slice {
		return nil, n.newError("must be a map of policies, or a list of them")
	}
	for i := range list.Len() {
		item := n.getItem(list, i)
		settings, _ := item.listEntries()
		pattern, policy := "", map[string]any{}
		for _, e := range settings {
			if pattern == "" && matchesKey(e.key, "pattern") {
				pattern, _ = node{value: e.value}.text()
			} else {
				policy[e.key] = e.value
			}
		}
		if pattern != "" {
			entries = append(entries, entry{pattern, policy})
		} else if !item.isEmpty() {
			return nil, item.newError(`must be a map with the key "pattern"`)
		}
	}
	return entries, nil
}

// decodeList also takes one item, or items with commas between them, which is
// all that an environment variable can hold, and "off" for an empty list.
func (n node) decodeList(dst reflect.Value) error {
	list := reflect.ValueOf(n.value)
	if n.keyword() == off {
		list = reflect.ValueOf([]string{})
	} else if text, ok := n.text(); ok {
		list = reflect.ValueOf(strings.Split(text, ","))
	} else if list.Kind() != reflect.Slice {
		return n.newError("must be a list")
	}
	dst.Set(reflect.MakeSlice(dst.Type(), 0, list.Len()))
	for i := range list.Len() {
		item := n.getItem(list, i)
		if item.isEmpty() {
			continue
		}
		value := reflect.New(dst.Type().Elem()).Elem()
		if err := item.decode(value); err != nil {
			return err
		}
		dst.Set(reflect.Append(dst, value))
	}
	return nil
}

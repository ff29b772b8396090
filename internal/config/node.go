package config

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/route"
)

// node is a value in a file, and its location.
type node struct {
	value   any
	path    string // as the file spells it
	setting string // its Go path in a Policy, such as "Limit.Max"
}

func (n node) getItem(list reflect.Value, i int) node {
	return node{list.Index(i).Interface(), fmt.Sprintf("%s[%d]", n.path, i), n.setting}
}

type entry struct {
	key   string
	value any
}

// listEntries returns those of a map, whatever type the parser gave it. They are
// sorted, so that the error is the same each time.
func (n node) listEntries() (entries []entry, ok bool) {
	m := reflect.ValueOf(n.value)
	if m.Kind() != reflect.Map {
		return nil, false
	}
	for key, value := range m.Seq2() {
		entries = append(entries, entry{fmt.Sprint(key), value.Interface()})
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	return entries, true
}

// isEmpty is true for null and "", but not for {} and [].
func (n node) isEmpty() bool {
	text, ok := n.text()
	return n.value == nil || ok && text == ""
}

// text returns a scalar as text, so that quoting it makes no difference.
func (n node) text() (text string, ok bool) {
	switch reflect.ValueOf(n.value).Kind() {
	case reflect.Invalid, reflect.Map, reflect.Slice:
		return "", false
	}
	return strings.TrimSpace(fmt.Sprint(n.value)), true
}

func (n node) formatLocation() string {
	if n.path == "" {
		return ""
	}
	return " in " + n.path
}

func (n node) newError(rule string) error {
	shown, _ := n.text()
	switch reflect.ValueOf(n.value).Kind() {
	case reflect.Map:
		shown = "a map"
	case reflect.Slice:
		shown = "a list"
	default:
		if text, ok := n.value.(string); ok {
			shown = quoteRedacted(text)
		}
	}
	if n.path == "" {
		n.path = "the value"
	}
	return fmt.Errorf("%s is %s: %s", n.path, shown, rule)
}

// quoteRedacted omits the userinfo and query of a URL, which may hold secrets.
func quoteRedacted(text string) string { return strconv.Quote(route.Redact(text)) }

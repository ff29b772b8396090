// Package route finds which of a policy's patterns covers an outgoing request.
// [http.ServeMux] does the matching, so its syntax and precedence apply.
package route

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
)

// Table is a set of patterns. It never changes, and is safe for concurrent use.
type Table struct {
	mux      *http.ServeMux
	names    []string
	hasHosts bool
}

// entry is what the mux holds for a pattern. It is never served.
type entry struct {
	http.Handler
	index int
}

// noMatch is the index of the entry that catches what no pattern matches.
const noMatch = -1

// New returns an error that names the pattern if one is malformed, could never
// match, or conflicts with another.
func New(patterns []string) (*Table, error) {
	t := &Table{mux: http.NewServeMux()}
	for i, text := range patterns {
		p, err := parsePattern(text)
		if err != nil {
			return nil, fmt.Errorf("pattern %q: %w", Redact(text), err)
		}
		if err := register(t.mux, p.String(), i); err != nil {
			return nil, fmt.Errorf("patterns %q and %q conflict: some requests match both, and neither is more specific",
				patterns[t.findConflict(p.String())], text)
		}
		t.names = append(t.names, p.String())
		t.hasHosts = t.hasHosts || p.host != ""
	}
	// Without a catch-all, each miss would search every method for a 405.
	// This fails only if the user has one already.
	_ = register(t.mux, "/", noMatch)
	return t, nil
}

// Name returns a pattern in its clean form: "GET /a" for " get  /a".
func (t *Table) Name(index int) string { return t.names[index] }

// Match returns the index of the most specific pattern that matches req, which
// it does not change. The host is that of the URL, as for a circuit. Where a
// ServeMux would redirect, as from "/a//b" to "/a/b" or from "/tree" to
// "/tree/", the pattern that it would end at matches.
func (t *Table) Match(req *http.Request, origin *url.URL) (index int, ok bool) {
	u := req.URL
	if u.Opaque != "" { // how some SDKs keep their own escaping
		var err error
		if u, err = url.ParseRequestURI(u.RequestURI()); err != nil {
			return noMatch, false
		}
	}
	lookup := http.Request{Method: cmp.Or(req.Method, http.MethodGet), URL: u}
	if t.hasHosts {
		lookup.Host = cleanHost(origin.Hostname())
	}
	found := t.find(&lookup)
	if found == nil {
		// Handler returns no entry for a redirect, so look up its target.
		escaped := u.EscapedPath()
		clean := cleanPath(escaped)
		if clean != escaped {
			lookup.URL = newPathURL(clean)
			found = t.find(&lookup)
		}
		if found == nil {
			lookup.URL = newPathURL(clean + "/")
			found = t.find(&lookup)
		}
	}
	if found == nil || found.index == noMatch {
		return noMatch, false
	}
	return found.index, true
}

// find returns nil for a redirect.
func (t *Table) find(req *http.Request) *entry {
	handler, _ := t.mux.Handler(req)
	found, _ := handler.(*entry)
	return found
}

func newPathURL(escapedPath string) *url.URL {
	plain, _ := url.PathUnescape(escapedPath) // EscapedPath gave it, so it is valid
	return &url.URL{Path: plain, RawPath: escapedPath}
}

// findConflict returns the pattern that name conflicts with. The mux says so too, but
// only in a text that holds the paths of our source files.
func (t *Table) findConflict(name string) int {
	for i, other := range t.names {
		pair := http.NewServeMux()
		if cmp.Or(register(pair, other, i), register(pair, name, noMatch)) != nil {
			return i
		}
	}
	return 0
}

// register turns the mux's panic into an error.
func register(mux *http.ServeMux, pattern string, index int) (err error) {
	defer func() {
		switch recovered := recover().(type) {
		case nil:
		case error:
			err = recovered
		default:
			err = fmt.Errorf("%v", recovered)
		}
	}()
	mux.Handle(pattern, &entry{index: index})
	return nil
}

func cleanHost(name string) string { return strings.TrimRight(strings.ToLower(name), ".") }

// cleanPath is path.Clean, but keeps a final slash, as the mux does.
func cleanPath(p string) string {
	if !strings.HasPrefix(p, "/") {
		p = "/" + p
	}
	clean := path.Clean(p)
	if strings.HasSuffix(p, "/") && clean != "/" {
		clean += "/"
	}
	return clean
}

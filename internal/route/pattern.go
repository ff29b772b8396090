package route

import (
	"errors"
	"net/http"
	"strings"
	"unicode"
)

// pattern is "[METHOD ][HOST]/[PATH]" in its clean form.
type pattern struct {
	method, host, path string
}

func (p pattern) String() string { return strings.TrimSpace(p.method + " " + p.host + p.path) }

// parsePattern reads a pattern as people type it. Besides what the mux refuses, it
// refuses what the mux would take literally and so never match.
func parsePattern(text string) (pattern, error) {
	var p pattern
	text = strings.TrimSpace(text)
	if i := strings.IndexFunc(text, unicode.IsSpace); i >= 0 && !strings.Contains(text[:i], "/") {
		p.method, text = strings.ToUpper(text[:i]), strings.TrimSpace(text[i:])
	}
	slash := strings.IndexByte(text, '/')
	if slash < 0 {
		return pattern{}, errors.New(`must have a path that starts with "/", as in "GET /search"`)
	}
	p.host, p.path = cleanHost(text[:slash]), text[slash:]

	switch {
	case p.method == "ANY" || p.method == "ALL" || strings.ContainsFunc(p.method, isInvalidMethodRune):
		return pattern{}, errors.New("must have one method, or none for all")
	case slash > 0 && !isQualifiedHost(p.host):
		// In "v1/users", the mux would take "v1" for a host.
		return pattern{}, errors.New(`the path must start with "/", after at most a host like "api.example.com"; other hosts go under Config.Hosts`)
	case strings.ContainsAny(p.path, "?#"):
		return pattern{}, errors.New("must not have a query or fragment")
	case strings.Contains(p.path, "*") || strings.Contains(p.path, "/:"):
		return pattern{}, errors.New(`a wildcard is "{name}" for one segment or a final "/" for the rest; a literal "*" or ":" is "%2A" or "%3A"`)
	case strings.ContainsFunc(p.path, unicode.IsSpace):
		return pattern{}, errors.New(`must have the method first, and one path, in which a space is "%20"`)
	case p.path != cleanPath(p.path):
		return pattern{}, errors.New(`must not have "//", "." or ".." in its path`)
	}
	err := register(http.NewServeMux(), p.String(), noMatch)
	for errors.Unwrap(err) != nil { // the outer ones repeat the pattern
		err = errors.Unwrap(err)
	}
	return p, err
}

func isInvalidMethodRune(r rune) bool { return (r < 'A' || r > 'Z') && r != '-' && r != '_' }

// isQualifiedHost reports whether host is a name that cannot be a mistyped path.
func isQualifiedHost(host string) bool {
	isInvalidRune := func(r rune) bool {
		return !strings.ContainsRune(".-_", r) && !unicode.In(r, unicode.Letter, unicode.Digit)
	}
	return host == "localhost" || strings.Index(host, ".") > 0 && !strings.ContainsFunc(host, isInvalidRune)
}

// Redact drops the userinfo and query of a pasted URL, which may hold secrets.
func Redact(text string) string {
	if at := strings.LastIndexByte(text, '@'); at >= 0 {
		if before := text[:at]; !strings.Contains(before, "/") || strings.Contains(before, "://") {
			text = "…" + text[at:]
		}
	}
	if i := strings.IndexAny(text, "?#"); i >= 0 {
		text = text[:i+1] + "…"
	}
	return text
}

package route

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func request(t testing.TB, method, target string) *http.Request {
	u, err := url.Parse(target)
	require.NoError(t, err)
	return &http.Request{Method: method, URL: u}
}

func nameFor(table *Table, req *http.Request) string {
	if i, ok := table.Match(req, req.URL); ok {
		return table.Name(i)
	}
	return ""
}

func TestTheMostSpecificPatternMatches(t *testing.T) {
	table, err := New([]string{
		"GET /v1/kv/", "GET /v1/kv/lock", "/reports/{id}", "POST /reports/{id}", "/{$}",
		"/a%2Fb/", "API.Example.com./only", "CONNECT /{$}", "/files/{rest...}",
	})
	require.NoError(t, err)
	for _, c := range []struct{ method, target, expected string }{
		{"GET", "http://h/v1/kv/a/b?wait=5m", "GET /v1/kv/"},
		{"", "http://h/v1/kv/a", "GET /v1/kv/"},
		{"HEAD", "http://h/v1/kv/a", "GET /v1/kv/"},
		{"PUT", "http://h/v1/kv/a", ""},
		{"GET", "http://h/v1/kv/lock", "GET /v1/kv/lock"},
		{"GET", "http://h/V1/kv/lock", ""},
		{"GET", "http://h/v1/kv", "GET /v1/kv/"},
		{"GET", "http://h//v1/x/../kv", "GET /v1/kv/"},
		{"GET", "http://h/v1//kv/./lock", "GET /v1/kv/lock"},
		{"GET", "http://h/v1/kv/../../other", ""},
		{"GET", "http://h/reports/7", "/reports/{id}"},
		{"GET", "http://h/reports/a%2Fb", "/reports/{id}"},
		{"GET", "http://h//reports/a%2Fb", "/reports/{id}"},
		{"GET", "http://h/reports/7/pdf", ""},
		{"POST", "http://h/reports/7", "POST /reports/{id}"},
		{"GET", "http://h", "/{$}"},
		{"GET", "http://h/a%2Fb", "/a%2Fb/"},
		{"GET", "http://h/a/b", ""},
		{"GET", "https://api.EXAMPLE.com.:8443/only", "api.example.com/only"},
		{"GET", "https://example.com/only", ""},
		{"GET", "http://[::1]:80/reports/7", "/reports/{id}"},
		{"CONNECT", "http://h:443", "CONNECT /{$}"},
		{"GET", "http://h/files", "/files/{rest...}"},
	} {
		req := request(t, c.method, c.target)
		before, beforeURL := *req, *req.URL
		assert.Equal(t, c.expected, nameFor(table, req), "%s %s", c.method, c.target)
		assert.Equal(t, before, *req)
		assert.Equal(t, beforeURL, *req.URL)
	}
}

func TestThePathAndHostAreThoseThatAreDialledAndSent(t *testing.T) {
	table, err := New([]string{"/b/{name}", "other.test/"})
	require.NoError(t, err)
	for _, u := range []url.URL{{Opaque: "//h/b/x%2Fy"}, {Opaque: "/b/x%2Fy", RawQuery: "q=1"}, {Path: "b/x"}} {
		u.Scheme, u.Host = "https", "h"
		assert.Equal(t, "/b/{name}", nameFor(table, &http.Request{URL: &u, Host: "other.test"}), u)
	}
	assert.Empty(t, nameFor(table, &http.Request{URL: &url.URL{Opaque: "no path"}}))
}

func TestACatchAllOfTheUsersOwnMatches(t *testing.T) {
	for _, all := range []string{"/", "/{rest...}", "GET /"} {
		table, err := New([]string{all})
		require.NoError(t, err)
		assert.Equal(t, all, nameFor(table, request(t, "GET", "http://h/x/y")))
	}
}

func TestPatternsAreReadAsPeopleTypeThem(t *testing.T) {
	for _, text := range []string{"get /Search", "  GET   /Search\r\n", "Get\t/Search", "GET\u00a0/Search"} {
		table, err := New([]string{text})
		require.NoError(t, err)
		assert.Equal(t, "GET /Search", nameFor(table, request(t, "GET", "http://h/Search")), text)
	}
}

func TestAPatternThatCannotMatchIsAnErrorThatNamesIt(t *testing.T) {
	for text, expected := range map[string]string{
		"": "must have a path", "GET": "must have a path", "GET search": "must have a path",
		"v1/users": "must start with", "GET/users": "must start with", "./users": "must start with",
		"https://api.example.com/v1/": "Config.Hosts", "api.example.com:443/": "Config.Hosts", "*.example.com/": "Config.Hosts",
		"GET, POST /a": "one method", "GET|POST /a": "one method", "* /a": "one method", "any /a": "one method",
		"/a/*": "wildcard", "/users/:id": "wildcard", "/a GET": "method first", "GET /a, /b": "one path",
		"/a//b": "must not have", "/a/../b": "must not have",
		"/{id": "bad wildcard", "/{a}/{a}": "duplicate wildcard", "/{a...}/b": "not at end",
	} {
		_, err := New([]string{"/fine", text})
		require.ErrorContains(t, err, expected, text)
		assert.ErrorContains(t, err, fmt.Sprintf("pattern %q: ", text))
	}
}

func TestAnErrorDoesNotRepeatTheSecretsOfAPastedURL(t *testing.T) {
	for _, text := range []string{"https://u:secret@h.test/a", "u:secret@h.test/a", "GET /a?key=secret", "https://u:secret?@h.test/"} {
		_, err := New([]string{text})
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestAConflictNamesBothPatternsAndNoSourceFile(t *testing.T) {
	for _, pair := range [][2]string{{"/a/{x}", "/{y}/b"}, {"get /a", "GET  /a"}, {"GET /a/", "/a/b"}} {
		_, err := New([]string{"POST /other/x/y", pair[0], "POST /more/x/y", pair[1]})
		require.ErrorContains(t, err, fmt.Sprintf("patterns %q and %q conflict", pair[0], pair[1]))
		assert.NotContains(t, err.Error(), ".go")
	}
}

func TestMatchAgreesWithAServerWhoseRedirectsAreFollowed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 200 {
		var patterns []string
		server := http.NewServeMux()
		for range 6 {
			text := pick("", "GET ", "POST ") + pick("/a", "/b", "/{x}") + pick("", "/", "/a", "/{y}", "/{$}", "/b/", "/{y...}")
			if _, err := New(append(patterns, text)); err == nil {
				patterns = append(patterns, text)
				server.HandleFunc(text, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Pattern", text) })
			}
		}
		table, err := New(patterns)
		require.NoError(t, err)
		for range 20 {
			method, target := pick("GET", "HEAD", "POST"), pick("/a", "/b", "/c")+pick("", "/", "/a", "//b", "/./a", "/../b")+pick("", "/", "/c")
			var expected string
			for next := target; next != ""; {
				answer := httptest.NewRecorder()
				server.ServeHTTP(answer, httptest.NewRequest(method, next, nil))
				expected, next = answer.Header().Get("Pattern"), answer.Header().Get("Location")
			}
			require.Equal(t, expected, nameFor(table, request(t, method, "http://h"+target)), "%s %s among %q", method, target, patterns)
		}
	}
}

func FuzzNoPatternOrPathPanics(f *testing.F) {
	f.Add("GET /a/{x}", "/a/", "/a//b")
	f.Fuzz(func(t *testing.T, first, second, path string) {
		table, err := New([]string{first, second})
		if err != nil {
			require.NotContains(t, strings.NewReplacer(first, "", second, "").Replace(err.Error()), "registered at")
			return
		}
		if i, ok := table.Match(&http.Request{URL: &url.URL{Path: path}}, &url.URL{Host: "api.test"}); ok {
			require.Contains(t, []int{0, 1}, i)
		}
	})
}

func BenchmarkMatchAmong1000(b *testing.B) {
	var patterns []string
	for i := range 250 {
		for _, form := range []string{"GET /v1/s%d/search", "GET /v1/s%d/items/{id}", "POST /v1/s%d/items/{id}", "/v1/s%d/kv/"} {
			patterns = append(patterns, fmt.Sprintf(form, i))
		}
	}
	table, err := New(patterns)
	require.NoError(b, err)
	for _, c := range []struct{ name, method, path string }{
		{name: "literal", path: "/v1/s200/search"},
		{name: "wildcard", path: "/v1/s200/items/12345"},
		{name: "subtree", path: "/v1/s200/kv/a/b"},
		{name: "miss", path: "/v1/s200/other/12345"},
		{name: "other method", method: "PUT", path: "/v1/s200/items/12345"},
		{name: "subtree without slash", path: "/v1/s200/kv"},
		{name: "unclean", path: "/v1//s200/search"},
	} {
		b.Run(c.name, func(b *testing.B) {
			req := request(b, cmp.Or(c.method, "GET"), "https://api.example.com"+c.path)
			b.ReportAllocs()
			for b.Loop() {
				table.Match(req, req.URL)
			}
		})
	}
}

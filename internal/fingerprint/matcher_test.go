package fingerprint

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func newFingerprint(method, target string, header http.Header) *Fingerprint {
	req := httptest.NewRequest(method, target, nil)
	req.Header = header
	return new(FromRequest(req))
}

func TestAMatcherNamesTheKindsThatDiffer(t *testing.T) {
	var m Matcher
	assert.False(t, m.Matches(newFingerprint("GET", "/", nil)))
	m.Add(newFingerprint("GET", "/items?page=1", nil))
	for expected, f := range map[Kinds]*Fingerprint{
		0:              newFingerprint("HEAD", "/items?page=1", http.Header{"Accept": {"text/html"}}),
		Route:          newFingerprint("GET", "/items?page=2", nil),
		Credential:     newFingerprint("GET", "/items?page=1", http.Header{"x-goog-api-key": {"k"}}),
		Access | Route: newFingerprint("POST", "/items/1?page=1", nil),
	} {
		assert.Equal(t, expected, m.Mismatches(f))
	}
}

func TestAFeatureWithManyValuesBecomesAWildcard(t *testing.T) {
	var m Matcher
	for id := range maxValues + 1 {
		assert.False(t, m.Matches(newFingerprint("GET", "/items/new", nil)))
		m.Add(newFingerprint("GET", fmt.Sprint("/items/", id), nil))
	}
	assert.True(t, m.Matches(newFingerprint("GET", "/items/new", nil)))
	assert.False(t, m.Matches(newFingerprint("GET", "/users/1", nil)))
	assert.Equal(t, Route, m.Wildcards())
}

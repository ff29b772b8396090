package match

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func mustParse(t *testing.T, text string) Pattern {
	t.Helper()
	p, err := Parse(text)
	require.NoError(t, err)
	return p
}

func TestEverySpellingOfAHostHasOneKey(t *testing.T) {
	for expected, spellings := range map[string][]string{
		"api.test:443": {"https://api.test", "wss://u:p@API.test./a", "http://api.test:0443", "https://api.test:"},
		"api.test:80":  {"http://api.test", "ws://api.test"},
		"api.test:0":   {"ftp://api.test", "http://api.test:00"},
		"[::1]:80":     {"http://[0:0::1]", "https://[::1]:80"},
	} {
		for _, text := range spellings {
			u, err := url.Parse(text)
			require.NoError(t, err)
			assert.Equal(t, expected, keyOf(u), text)
		}
	}
}

func TestPatternsAreReadAsPeopleTypeThem(t *testing.T) {
	for text, expected := range map[string]string{
		"API.test.": "api.test", "\tHTTPS://api.test/\r\n": "api.test:443", "*.Test:080": "*.test:80",
		"::1": "[::1]", "[0::1]": "[::1]", "http://[fe80::1%25eth0]": "[fe80::1%eth0]:80",
	} {
		assert.Equal(t, expected, mustParse(t, text).String())
	}
	for _, text := range []string{"", "*", "a..test", "a.*.test", "a.test:0", "a.test:65536", "ftp://a.test", "a.test/?secret", "u:secret@a.test"} {
		_, err := Parse(text)
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestTheLongerNameWinsAndThenThePort(t *testing.T) {
	ranked := []string{"a.b.test:443", "a.b.test", "*.b.test:443", "*.b.test", "*.test:443", "*.test"}
	hosts := Hosts[string]{}
	for _, text := range append(ranked, "*.a.b.test", "b.test", "a.b.test:80") {
		hosts[mustParse(t, text)] = text
	}
	for _, expected := range ranked {
		got, _ := hosts.Find("a.b.test:443")
		assert.Equal(t, expected, got)
		delete(hosts, mustParse(t, expected))
	}
	_, ok := hosts.Find("a.b.test:443")
	assert.False(t, ok)
}

func TestOriginsAreCheckedAgainstTheirHome(t *testing.T) {
	home := mustParse(t, "https://api.test")
	origins, err := ParseOrigins([]string{"HTTPS://eu.test:443/", "us.test", "api.test:8443"}, home)
	require.NoError(t, err)
	assert.Equal(t, "[https://eu.test //us.test //api.test:8443]", fmt.Sprint(origins))

	for origin, expected := range map[string]string{
		"API.test": "the host itself", "eu.test.": "listed twice", "http://us.test": "to http",
		"*.test": "one http or https host", "wss://us.test": "one http or https host", "us.test/v1": "path",
	} {
		_, err := ParseOrigins([]string{"eu.test", origin}, home)
		assert.ErrorContains(t, err, "Failover[1]: ")
		assert.ErrorContains(t, err, expected)
	}
	_, err = ParseOrigins([]string{"eu.test"}, mustParse(t, "*.test"))
	assert.ErrorContains(t, err, "names one host")
}

func TestOverridesAgreeWithAFullLog(t *testing.T) {
	patterns := []string{"*.test", "*.test:80", "*.b.test", "*.b.test:443", "a.b.test", "a.b.test:80", "b.test", "c.test:443"}
	keys := []string{"a.b.test:80", "a.b.test:443", "x.b.test:80", "x.b.test:443", "b.test:80", "c.test:80", "c.test:443", "other:80"}
	random, now := rand.New(rand.NewPCG(1, 2)), time.Unix(0, 0)
	var all Overrides
	latest := map[string]Override{}
	for range 2000 {
		override := Override{Hosts: mustParse(t, patterns[random.IntN(len(patterns))]), Open: random.IntN(2) == 0, Since: now}
		override.Until = now.Add(time.Duration(random.IntN(4)) * 3 * time.Second)
		all.Add(override)
		now = now.Add(time.Duration(random.IntN(3)) * time.Second)
		for _, key := range keys {
			if override.Hosts.Covers(key) {
				latest[key] = override
			}
			expected, got := latest[key], all.For(key)
			if got.serial = 0; expected.Until.After(now) || got.Until.After(now) {
				require.Equal(t, expected, got, key)
			}
		}
	}
}

func TestOverridesThatNoLongerMatterAreDropped(t *testing.T) {
	now := time.Unix(0, 0)
	var all Overrides
	for i := range 100 {
		all.Add(Override{Hosts: mustParse(t, fmt.Sprint(i, ".test")), Since: now, Until: now.Add(2 * time.Second)})
		now = now.Add(time.Second)
	}
	assert.LessOrEqual(t, len(all.byPattern), 4)
	assert.Len(t, all.Active(now), 1)

	all.Add(Override{Hosts: mustParse(t, "*.test"), Since: now, Until: now})
	assert.Empty(t, all.Active(now))
}

package classify

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/wait"
)

func TestRetryAfterReadsEveryForm(t *testing.T) {
	now := time.Date(1994, 11, 6, 8, 49, 0, 0, time.UTC)
	for value, expected := range map[string]time.Duration{
		"120":                            2 * time.Minute,
		" 2.5 ":                          2500 * time.Millisecond,
		"Sun, 06 Nov 1994 08:49:37 GMT":  37 * time.Second,
		"sun, 06 nov 1994 08:49:37 gmt":  37 * time.Second,
		"Sunday, 06-Nov-94 08:49:37 GMT": 37 * time.Second,
		"Sun Nov  6 08:49:37 1994":       37 * time.Second,
		"99999999999999999999":           wait.Forever,
		strings.Repeat("9", 400):         wait.Forever,
		"Sun, 06 Nov 1994 08:00:00 GMT":  0,
		"":                               0, "-1": 0, "1e9": 0, "NaN": 0, "1.2.3": 0, ".": 0, "soon": 0,
	} {
		assert.Equal(t, expected, parseRetryAfter(http.Header{"Retry-After": {value}}, now), "%q", value)
	}
}

func TestRetryAfterReadsADateByTheHostsClock(t *testing.T) {
	header := http.Header{"Retry-After": {"Sun, 06 Nov 1994 08:49:37 GMT"}, "Date": {"Sun, 06 Nov 1994 08:49:30 GMT"}}
	require.Equal(t, 7*time.Second, parseRetryAfter(header, time.Now()))
}

func TestRetryAfterPrefersMillisecondsThatMakeSense(t *testing.T) {
	require.Equal(t, 250*time.Millisecond, parseRetryAfter(http.Header{"Retry-After": {"1"}, "Retry-After-Ms": {"250"}}, time.Now()))
	require.Equal(t, time.Second, parseRetryAfter(http.Header{"Retry-After": {"1"}, "Retry-After-Ms": {"-250"}}, time.Now()))
}

func FuzzRetryAfter(f *testing.F) {
	for _, seed := range []string{"", "0", "120", "2.5", "-1", "1e9", "99999999999999999999", "Sun, 06 Nov 2094 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"} {
		f.Add(seed, "", "Sun, 06 Nov 1994 08:49:37 GMT")
	}
	f.Fuzz(func(t *testing.T, value, ms, date string) {
		got := parseRetryAfter(http.Header{"Retry-After": {value}, "Retry-After-Ms": {ms}, "Date": {date}}, time.Unix(1e9, 0))
		require.GreaterOrEqual(t, got, time.Duration(0))
		if seconds, err := strconv.ParseUint(value, 10, 64); err == nil && ms == "" && seconds < minUnixSeconds {
			require.GreaterOrEqual(t, got.Seconds(), float64(min(seconds, 1<<32)))
		}
	})
}

func FuzzParseRetryAfter(f *testing.F) {
	for i, value := range []string{"3", "0.5", "1772366430", "1772366430000", "Sun, 01 Mar 2026 12:00:09 GMT", "-1", "1e99", "2h", "99999999999999999999"} {
		f.Add(uint8(i), value, "Sun, 01 Mar 2026 13:00:00 GMT")
	}
	names := append([]string{"Retry-After"}, millisecondHeaders[:]...)
	f.Fuzz(func(t *testing.T, nameIndex uint8, value, date string) {
		header := http.Header{names[int(nameIndex)%len(names)]: {value}, "Date": {date}}
		delay := parseRetryAfter(header, testNow)
		assert.GreaterOrEqual(t, delay, time.Duration(0))

		header[names[int(nameIndex)%len(names)]] = []string{" " + value + " "}
		assert.Equal(t, delay, parseRetryAfter(header, testNow), "with spaces around the value")
	})
}

package classify

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/wait"
)

// millisecondHeaders are the more exact forms of Retry-After: OpenAI's, Azure's, AWS's and gRPC's.
var millisecondHeaders = [...]string{"Retry-After-Ms", "X-Ms-Retry-After-Ms", "X-Amz-Retry-After", "Grpc-Retry-Pushback-Ms"}

// parseRetryAfter returns the wait that a response asks for, or zero. A wait that is too long to
// represent is [wait.Forever].
func parseRetryAfter(header http.Header, now time.Time) time.Duration {
	for _, name := range millisecondHeaders {
		if milliseconds, ok := parseNumber(first(header, name)); ok && milliseconds > 0 {
			return toDuration(milliseconds, time.Millisecond)
		}
	}
	value := first(header, "Retry-After")
	if value == "" {
		return 0
	}
	if date, err := parseHTTPDate(value); err == nil {
		return max(date.Sub(hostTime(header, now)), 0)
	}
	delay, _, _ := parseReset(value, header, now) // some hosts send a Unix time
	return max(delay, 0)
}

// hostTime returns the response's own Date, or else now. Times in a response are
// read against it, so that the host's clock need not match ours.
func hostTime(header http.Header, now time.Time) time.Time {
	if date, err := parseHTTPDate(first(header, "Date")); err == nil {
		return date
	}
	return now
}

func parseHTTPDate(text string) (time.Time, error) { return http.ParseTime(strings.ToUpper(text)) }

// first is Header.Get for a name in canonical form, without the cost of checking that.
func first(header http.Header, name string) string {
	if values := header[name]; len(values) > 0 {
		return strings.TrimSpace(values[0])
	}
	return ""
}

// parseNumber reads digits with an optional fraction: no sign, exponent or NaN.
func parseNumber(text string) (float64, bool) {
	if text == "" || strings.TrimLeft(text, "0123456789.") != "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil || n > 0 // out of range is +Inf
}

func toDuration(n float64, unit time.Duration) time.Duration {
	if n *= float64(unit); n < float64(wait.Forever) {
		return time.Duration(n)
	}
	return wait.Forever
}

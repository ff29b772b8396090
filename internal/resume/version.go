package resume

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	unknown = -1 // an offset or a length that the host has not given

	// minStrongDateAge is how much older than its response a Last-Modified must be to identify
	// one version of a file (RFC 9110, 8.8.2.2).
	minStrongDateAge = time.Minute
	// Reproducible builds give every version the same date: the Unix epoch, or that of ZIP files.
	lastPlaceholderYear = 1980
)

// versionHeaders identify the whole file, also in a response that has a part of it.
var versionHeaders = [...]string{"Last-Modified", "Repr-Digest", "Digest", "Docker-Content-Digest", "X-Goog-Hash", "X-Amz-Version-Id"}

const lastModifiedIndex = 0

// byteRange is the bytes from start up to end, of a file of total bytes.
type byteRange struct{ start, end, total int64 }

// version is what the first response said of its content. Every later part must agree.
type version struct {
	byteRange
	etag, date, encoding string
	identifiers          [len(versionHeaders)]string
}

// IsResumable reports whether resp might be resumed. It does not allocate, and leaves the dates
// to version.ifRange, since few bodies ever break.
func IsResumable(req *http.Request, resp *http.Response) bool {
	etag := firstValue(resp.Header, "Etag")
	switch {
	case etag == "" && firstValue(resp.Header, "Last-Modified") == "", isWeak(etag):
		return false // a date may not replace a weak tag (13.1.5)
	case !isPlainGet(req), strings.EqualFold(firstValue(resp.Header, "Accept-Ranges"), "none"):
		return false
	case len(resp.Trailer) > 0: // they would describe the last part alone
		return false
	case resp.StatusCode == http.StatusOK && firstValue(resp.Header, "Content-Range") != "":
		return false
	}
	r, ok := parseByteRange(resp)
	if !ok || r.end != unknown {
		return ok
	}
	// Without a length, this must be the whole of a file.
	return isStrong(etag) && !hasRangeHeader(req.Header) && !strings.HasPrefix(strings.ToLower(firstValue(resp.Header, "Content-Type")), "text/event-stream")
}

// SupportsRanges reports whether a request with Range could continue where resp breaks off,
// be that ours or the caller's own.
func SupportsRanges(req *http.Request, resp *http.Response) bool {
	if resp.StatusCode == http.StatusPartialContent {
		return true
	}
	if firstValue(resp.Header, "Accept-Ranges") == "bytes" {
		return resp.StatusCode == http.StatusOK && !resp.Uncompressed && isPlainGet(req)
	}
	return isStrong(firstValue(resp.Header, "Etag")) && IsResumable(req, resp)
}

func newVersion(resp *http.Response) version {
	v := version{etag: firstValue(resp.Header, "Etag"), date: firstValue(resp.Header, "Date"), encoding: contentEncoding(resp)}
	v.byteRange, _ = parseByteRange(resp)
	for i, name := range versionHeaders {
		v.identifiers[i] = firstValue(resp.Header, name)
	}
	return v
}

// ifRange returns the strong validator of the file, or "" if it has none.
func (v *version) ifRange() string {
	if isStrong(v.etag) {
		return v.etag
	}
	modified, err := http.ParseTime(v.identifiers[lastModifiedIndex])
	if err != nil {
		return ""
	}
	if date, err := http.ParseTime(v.date); err != nil || date.Sub(modified) < minStrongDateAge {
		return ""
	}
	return v.identifiers[lastModifiedIndex]
}

// hasWeakProof reports whether two versions may well have the same headers: a page that is
// rendered for each request has no length, and servers derive an ETag from a placeholder date.
func (v *version) hasWeakProof() bool {
	modified, err := http.ParseTime(v.identifiers[lastModifiedIndex])
	return v.end == unknown || err == nil && modified.Year() <= lastPlaceholderYear
}

// formatRange returns the Range that asks for the rest from offset.
func (v *version) formatRange(offset int64) string {
	rest := "bytes=" + strconv.FormatInt(offset, 10) + "-"
	if v.end == v.total {
		return rest
	}
	return rest + strconv.FormatInt(v.end-1, 10)
}

var (
	errChanged  = errors.New("the file has changed")
	errBadRange = errors.New("the host did not send the requested range")
)

// checkHeaders returns what resp holds, if its headers describe this version from no later than
// offset. It may hold less than was requested, and may omit what the first response had (15.3.7).
// The validators are compared here too, since some hosts ignore If-Range.
func (v *version) checkHeaders(resp *http.Response, offset int64) (byteRange, error) {
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent {
		return byteRange{}, fmt.Errorf("HTTP %d", resp.StatusCode)
	}
	encoding := contentEncoding(resp)
	isChanged := firstValue(resp.Header, "Etag") != v.etag || encoding != v.encoding && (encoding != "" || resp.StatusCode == http.StatusOK)
	for i, name := range versionHeaders {
		value := firstValue(resp.Header, name)
		isChanged = isChanged || value != "" && v.identifiers[i] != "" && value != v.identifiers[i]
	}
	r, ok := parseByteRange(resp)
	if r.end == unknown && v.end == v.total { // the whole file again, without a length
		r.end, r.total = v.end, v.total
	}
	switch {
	case isChanged:
		return r, errChanged
	case !ok, r.start > offset, r.total == unknown && r.end != unknown && v.end == unknown:
		return r, errBadRange
	case v.end == unknown:
	case r.total != v.total:
		return r, errChanged
	case r.end > v.end:
		return r, errBadRange
	}
	return r, nil
}

// parseByteRange returns the position of a response's body in its file.
func parseByteRange(resp *http.Response) (byteRange, bool) {
	// A host that compresses as it sends gives no length, and counts its ranges
	// in other bytes than those that we read.
	if resp.Uncompressed || resp.ContentLength == unknown && contentEncoding(resp) != "" {
		return byteRange{}, false
	}
	contentRange := firstValue(resp.Header, "Content-Range")
	if resp.StatusCode == http.StatusOK && contentRange == "" {
		return byteRange{0, resp.ContentLength, resp.ContentLength}, resp.ContentLength != 0
	}
	r, ok := parseContentRange(contentRange)
	return r, ok && (resp.StatusCode == http.StatusPartialContent || resp.StatusCode == http.StatusOK) &&
		(resp.ContentLength == unknown || resp.ContentLength == r.end-r.start)
}

// parseContentRange reads "bytes 0-99/1000" or "bytes 0-99/*" (14.4).
func parseContentRange(text string) (byteRange, bool) {
	unit, text, _ := strings.Cut(text, " ")
	from, text, _ := strings.Cut(text, "-")
	to, total, _ := strings.Cut(text, "/")
	r := byteRange{start: parseOffset(from), end: parseOffset(to) + 1, total: parseOffset(total)}
	return r, strings.EqualFold(unit, "bytes") && 0 <= r.start && r.start < r.end && (r.end <= r.total || total == "*")
}

func parseOffset(digits string) int64 {
	const bitSize = 62 // leaves room to add to it
	n, err := strconv.ParseUint(digits, 10, bitSize)
	if err != nil {
		return unknown
	}
	return int64(n)
}

func contentEncoding(resp *http.Response) string {
	encoding := strings.ToLower(strings.Join(resp.Header["Content-Encoding"], ","))
	if encoding == "identity" {
		return ""
	}
	return encoding
}

func isPlainGet(req *http.Request) bool {
	return (req.Method == http.MethodGet || req.Method == "") && (req.Body == nil || req.Body == http.NoBody)
}

// A tag without quotes is neither weak nor strong: it is compared, but never sent.
func isWeak(etag string) bool   { return len(etag) > 2 && strings.EqualFold(etag[:2], "W/") }
func isStrong(etag string) bool { return len(etag) > 2 && etag[0] == '"' && etag[len(etag)-1] == '"' }

// firstValue is Header.Get for a name in canonical form, at a third of the cost.
func firstValue(header http.Header, name string) string {
	if values := header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

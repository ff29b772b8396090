package attempt

import (
	"bytes"
	"io"
	"reflect"
	"strings"
)

// maxDetachedSize is the body size up to which a separate write for the headers costs measurable time.
const maxDetachedSize = 16 << 10

var nopCloserType = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))

// detachBody moves a small body that is in memory, as http.NewRequest makes them,
// to a reader of its own over the same bytes. That needs no lease, since it
// cannot block, fail or be shared. And net/http sends it in one write with the
// headers, which it does only for the types that it knows.
func detachBody(body io.ReadCloser, length int64) (io.ReadCloser, bool) {
	if length > maxDetachedSize || reflect.TypeOf(body) != nopCloserType {
		return nil, false
	}
	inner, ok := reflect.TypeAssert[interface{ Len() int }](reflect.ValueOf(body).Field(0))
	if !ok || int64(inner.Len()) != length {
		return nil, false
	}
	switch r := inner.(type) {
	case *bytes.Buffer:
		return io.NopCloser(bytes.NewReader(r.Next(r.Len()))), true
	case *bytes.Reader:
		return moveReader(r), true
	case *strings.Reader:
		return moveReader(r), true
	}
	return nil, false
}

// moveReader copies r, and leaves r at its end, as the base would have.
func moveReader[R any, P interface {
	*R
	io.ReadSeeker
}](r P) io.ReadCloser {
	own := *r
	_, _ = r.Seek(0, io.SeekEnd)
	return io.NopCloser(P(&own))
}

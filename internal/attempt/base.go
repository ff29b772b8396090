package attempt

import (
	"io"
	"net/http"
	"reflect"
	"runtime"
	"strings"
)

// Own is a base that sends every request by a [Sender] or by [Through], so that an
// attempt need not trace it.
type Own interface {
	http.RoundTripper
	OwnTransport() *http.Transport
}

// isKnownTransport reports whether base is a network client that uses GetBody only
// to replay a request. The types of x/net and quic-go are matched by name, so that
// they are not imported.
func isKnownTransport(base http.RoundTripper) bool {
	switch reflect.TypeOf(base).String() {
	case "*http.Transport", "*http2.Transport", "*http3.Transport":
		return true
	}
	return false
}

// UsesStandardProtocols reports whether base is an http.Transport whose TLSNextProto
// holds only net/http's own entry. The transport must have begun a request, since it
// writes that field on first use.
func UsesStandardProtocols(base http.RoundTripper) bool {
	transport, ok := base.(*http.Transport)
	if !ok {
		return false
	}
	for _, upgrade := range transport.TLSNextProto {
		if !strings.HasPrefix(runtime.FuncForPC(reflect.ValueOf(upgrade).Pointer()).Name(), "net/http.") {
			return false
		}
	}
	return true
}

// maxWrapperDepth bounds the search for the reader inside a wrapped response body.
const maxWrapperDepth = 8

// identifyClient returns what the innermost reader of an HTTP/2 or HTTP/3 response body
// shows of the client, or zero if a wrapper has hidden it. net/http and quic-go replay
// only unprocessed requests. x/net v0.51 and older also replay after PROTOCOL_ERROR, and
// so may any copy of it.
func identifyClient(body io.Reader) capability {
	var packagePath string
	value := reflect.ValueOf(body)
	for range maxWrapperDepth {
		value = reflect.Indirect(value)
		if !value.IsValid() {
			break
		}
		packagePath = value.Type().PkgPath()
		value = findWrappedReader(value)
	}
	switch {
	case packagePath == "net/http", packagePath == "net/http/internal/http2", packagePath == "github.com/quic-go/quic-go/http3":
		return usesCompliantClient
	case strings.HasSuffix(packagePath, "http2"):
		return usesUnknownClient
	}
	return 0
}

// findWrappedReader returns the value of the first interface field of wrapper that has
// a Close method, or the zero Value.
func findWrappedReader(wrapper reflect.Value) reflect.Value {
	if wrapper.Kind() == reflect.Struct {
		for _, field := range wrapper.Fields() {
			if field.Kind() == reflect.Interface && field.Type().Implements(reflect.TypeFor[io.Closer]()) {
				return field.Elem()
			}
		}
	}
	return reflect.Value{}
}

// mockTransport is httpmock's transport, matched by its methods so that it is not imported.
type mockTransport interface {
	http.RoundTripper
	GetCallCountInfo() map[string]int
	ZeroCallCounters()
}

// Mocked reports whether base or http.DefaultTransport is httpmock's transport.
func Mocked(base http.RoundTripper) bool {
	_, mocked := OrMock(base).(mockTransport)
	return mocked
}

// OrMock returns the mock that httpmock.Activate has installed as
// http.DefaultTransport, or else base. Call it for each request, since Activate may
// be called at any time.
func OrMock(base http.RoundTripper) http.RoundTripper {
	if mock, ok := http.DefaultTransport.(mockTransport); ok {
		return mock
	}
	return base
}

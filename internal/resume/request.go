package resume

import (
	"context"
	"net/http"
	"net/url"
	"strings"
)

// request is a copy of a GET, whose caller is free to change the original. It
// takes one allocation at most, where Request.Clone takes five.
type request struct {
	ctx    context.Context
	url    url.URL
	host   string
	fields []field
	close  bool
}

type field struct{ name, value string }

func copyRequest(req *http.Request) request {
	r := request{ctx: req.Context(), url: *req.URL, host: req.Host, close: req.Close}
	if len(req.Header) == 0 {
		return r
	}
	r.fields = make([]field, 0, len(req.Header))
	for name, values := range req.Header {
		if len(values) == 0 && name == "User-Agent" {
			values = []string{""} // either way, net/http leaves out its own
		}
		for _, value := range values {
			r.fields = append(r.fields, field{name, value})
		}
	}
	return r
}

// isRangeHeader includes Azure's, which overrides Range.
func isRangeHeader(name string) bool {
	return strings.EqualFold(name, "Range") || strings.EqualFold(name, "X-Ms-Range")
}

func hasRangeHeader(header http.Header) bool {
	for name := range header {
		if isRangeHeader(name) {
			return true
		}
	}
	return false
}

// newRangeRequest returns the request with a Range and an If-Range in place of its own.
func (r *request) newRangeRequest(ctx context.Context, byteRange, ifRange string) *http.Request {
	header := http.Header{"Range": {byteRange}, "If-Range": {ifRange}}
	for _, f := range r.fields {
		switch {
		case isRangeHeader(f.name):
			header.Set(f.name, byteRange)
		case !strings.EqualFold(f.name, "If-Range"):
			header[f.name] = append(header[f.name], f.value)
		}
	}
	req := http.Request{
		Method: http.MethodGet, URL: new(r.url), Host: r.host, Header: header, Close: r.close,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
	}
	return req.WithContext(ctx)
}

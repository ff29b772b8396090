// Package filehost has hosts for tests of downloads: they serve a file, and cut
// it, fall silent or lie about it.
package filehost

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

// OldDate is a date that is old in virtual time too.
var OldDate = time.Date(1999, 1, 1, 0, 0, 0, 0, time.UTC)

// RandomBytes returns n bytes that depend on seed alone.
func RandomBytes(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// ServeInSequence uses each handler once, and the last from then on.
func ServeInSequence(handlers ...http.HandlerFunc) http.HandlerFunc {
	var hits atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) { handlers[min(int(hits.Add(1)), len(handlers))-1](w, r) }
}

// ServeFile serves data as net/http does, with an old date and an ETag unless that is "".
func ServeFile(data []byte, etag string) http.HandlerFunc { return ServeDatedFile(data, etag, OldDate) }

// ServeDatedFile is ServeFile with a date of one's choice, or none if it is zero.
func ServeDatedFile(data []byte, etag string, modified time.Time) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if etag != "" {
			w.Header().Set("ETag", etag)
		}
		http.ServeContent(w, r, "file.bin", modified, bytes.NewReader(data))
	}
}

// faultyWriter changes the headers of a response, or interrupts its body.
type faultyWriter struct {
	http.ResponseWriter
	header    []string
	status    int // replaces that of the handler, unless it is zero
	left      int
	interrupt func()
}

func (m *faultyWriter) WriteHeader(code int) {
	setAll(m.Header(), m.header)
	m.ResponseWriter.WriteHeader(cmp.Or(m.status, code))
	m.ResponseWriter.(http.Flusher).Flush()
}

func (m *faultyWriter) Flush() { m.ResponseWriter.(http.Flusher).Flush() }

func (m *faultyWriter) Write(p []byte) (int, error) {
	if m.interrupt == nil || len(p) < m.left {
		m.left -= len(p)
		return m.ResponseWriter.Write(p)
	}
	n, _ := m.ResponseWriter.Write(p[:m.left])
	m.Flush()
	interrupt := m.interrupt
	m.interrupt = nil
	interrupt()
	rest, err := m.ResponseWriter.Write(p[n:])
	return n + rest, err
}

// setAll takes names and values. An empty value deletes.
func setAll(header http.Header, pairs []string) {
	for pair := range slices.Chunk(pairs, 2) {
		if header.Set(pair[0], pair[1]); pair[1] == "" {
			header.Del(pair[0])
		}
	}
}

// SetResponseHeaders overwrites headers of the response, given as name and value. An empty value deletes.
func SetResponseHeaders(h http.HandlerFunc, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { h(&faultyWriter{ResponseWriter: w, header: header}, r) }
}

// SetStatus overwrites the status of the response.
func SetStatus(h http.HandlerFunc, status int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { h(&faultyWriter{ResponseWriter: w, status: status}, r) }
}

// SetRequestHeaders is SetResponseHeaders for the request.
func SetRequestHeaders(h http.HandlerFunc, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		setAll(r.Header, header)
		h(w, r)
	}
}

// CutAfter breaks the response off after n bytes of its body.
func CutAfter(n int, h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		h(&faultyWriter{ResponseWriter: w, left: n, interrupt: func() { panic(http.ErrAbortHandler) }}, r)
	}
}

// Forever outlasts any test.
const Forever = 1000 * time.Hour

// PauseAfter is silent for d after n bytes.
func PauseAfter(n int, d time.Duration, h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		h(&faultyWriter{ResponseWriter: w, left: n, interrupt: func() { pause(r, d) }}, r)
	}
}

// DelayResponse waits for d before it answers.
func DelayResponse(d time.Duration, h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		pause(r, d)
		h(w, r)
	}
}

func pause(r *http.Request, d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.Context().Done():
		panic(http.ErrAbortHandler)
	}
}

// ServeErrorPage answers with code and a short text, under the tag "v1".
func ServeErrorPage(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		http.Error(w, "sorry", code)
	}
}

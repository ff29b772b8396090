package main

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

func newFaultyAPI(writes writeLog) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/items/", func(w http.ResponseWriter, r *http.Request) {
		writes.verifyBody(r)
		serveItem(w, r)
	})
	mux.HandleFunc("/files/", serveFile)
	mux.Handle("/quota/", &rateLimiter{writes: writes})
	mux.HandleFunc("/broken/", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) })
	return mux
}

func serveItem(w http.ResponseWriter, r *http.Request) {
	switch n := rand.N(1000); {
	case n < 2:
		<-r.Context().Done()
	case n < 7:
		panic(http.ErrAbortHandler)
	case n < 10:
		_, _ = io.WriteString(w, "half")
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	case n < 60:
		http.Error(w, "busy", http.StatusServiceUnavailable)
	default:
		_, _ = io.WriteString(w, "OK")
	}
}

// fileContent is random, so that a splice at a wrong offset is detected.
var fileContent = func() []byte {
	data := make([]byte, 32<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}()

func serveFile(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("ETag", `"1"`)
	http.ServeContent(&truncatingWriter{w, r, rand.N(2 * len(fileContent))}, r, "", time.Time{}, bytes.NewReader(fileContent))
}

// truncatingWriter aborts a response after some bytes, and sometimes stalls first.
type truncatingWriter struct {
	http.ResponseWriter
	r              *http.Request
	remainingBytes int
}

func (c *truncatingWriter) Write(p []byte) (int, error) {
	n, err := c.ResponseWriter.Write(p[:min(len(p), c.remainingBytes)])
	c.remainingBytes -= n
	if err != nil || n == len(p) {
		return n, err
	}
	_ = http.NewResponseController(c.ResponseWriter).Flush()
	if rand.N(10) == 0 {
		<-c.r.Context().Done()
	}
	panic(http.ErrAbortHandler)
}

// rateLimiter admits a few requests in each window. It rejects some at random, so that a slow run is throttled too.
type rateLimiter struct {
	writes       writeLog
	window, used atomic.Int64
}

func (l *rateLimiter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	const windowMillis, allowance = 200, 6
	now := time.Now().UnixMilli()
	if window := now / windowMillis; l.window.Swap(window) != window {
		l.used.Store(0)
	}
	if l.used.Add(1) > allowance || rand.N(20) == 0 {
		if r.Method == http.MethodPut {
			l.writes.addArrivals(r, -1) // it may be sent again, unlike a POST
		}
		w.Header().Set("Retry-After", strconv.FormatFloat(float64(windowMillis-now%windowMillis)/1000, 'f', 3, 64))
		w.WriteHeader(http.StatusTooManyRequests)
	}
}

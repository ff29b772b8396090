package fusebox

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/retry"
)

// WrapHandler keeps retries from multiplying along a chain of services. If a call made with
// the inbound request's context has finally failed, after retries or at an open circuit, a 5xx
// from next gets the header "X-Should-Retry: false". A fusebox client obeys that, so only the
// tier next to the fault retries. [ErrOverloaded] does not count, since another replica may
// have capacity, and a header that next has set is kept.
func WrapHandler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		writer := &retryAdviceWriter{ResponseWriter: w}
		inner := r.WithContext(retry.WithFinalFailureFlag(r.Context(), &writer.hasFinalFailure))
		defer func() {
			// net/http removes a form's temporary files, and outer middleware reads the pattern, through r.
			r.MultipartForm, r.Pattern = inner.MultipartForm, inner.Pattern
		}()
		if _, ok := w.(http.Hijacker); ok {
			next.ServeHTTP(hijackingWriter{writer}, inner)
		} else {
			next.ServeHTTP(writer, inner)
		}
	})
}

type retryAdviceWriter struct {
	http.ResponseWriter
	hasFinalFailure atomic.Bool
}

func (w *retryAdviceWriter) WriteHeader(status int) {
	const name = "X-Should-Retry"
	if status >= http.StatusInternalServerError && w.hasFinalFailure.Load() && w.Header().Get(name) == "" {
		w.Header().Set(name, "false")
	}
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap serves [http.ResponseController].
func (w *retryAdviceWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *retryAdviceWriter) Flush() { _ = w.FlushError() }

func (w *retryAdviceWriter) FlushError() error {
	return http.NewResponseController(w.ResponseWriter).Flush()
}

// ReadFrom keeps the use of sendfile.
func (w *retryAdviceWriter) ReadFrom(r io.Reader) (int64, error) { return io.Copy(w.ResponseWriter, r) }

// hijackingWriter is separate, since handlers detect HTTP/2 by the lack of this method.
type hijackingWriter struct{ *retryAdviceWriter }

func (w hijackingWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

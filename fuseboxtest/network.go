package fuseboxtest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"syscall"

	"github.com/fusebox/fusebox/internal/check"
	"github.com/fusebox/fusebox/internal/match"
)

// NewRefusedResponder simulates a closed port. Its error matches [syscall.ECONNREFUSED].
// The request is provably unsent, so fusebox may retry it whatever its method.
func NewRefusedResponder() Responder {
	return func(req *http.Request) (*http.Response, error) {
		// GetConn without GotConn, followed by a dial error, is the proof.
		if trace := httptrace.ContextClientTrace(req.Context()); trace != nil && trace.GetConn != nil {
			trace.GetConn(string(match.AppendKey(nil, req.URL)))
		}
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	}
}

// NewResetResponder simulates a host that reads the request and resets the connection.
// Its error matches [syscall.ECONNRESET]. The request may have been processed, so
// fusebox retries it only if it is idempotent.
func NewResetResponder() Responder {
	return withUpload(func(*http.Request) (*http.Response, error) {
		return nil, &net.OpError{Op: "read", Net: "tcp", Err: os.NewSyscallError("read", syscall.ECONNRESET)}
	})
}

// NewHangingResponder simulates a host that reads the request and never responds. It
// returns when the request's context ends, as by a deadline or Policy.AttemptTimeout.
func NewHangingResponder() Responder {
	return withUpload(func(req *http.Request) (*http.Response, error) {
		<-req.Context().Done()
		return nil, context.Cause(req.Context())
	})
}

// NewTruncatedResponder simulates a connection that closes after byteCount bytes of the
// body of next's response. Read then returns [io.ErrUnexpectedEOF]. A body of at most
// byteCount bytes is delivered in full.
func NewTruncatedResponder(byteCount int, next Responder) Responder {
	requireValid(check.NotNegative("byteCount", byteCount))
	return withUpload(func(req *http.Request) (*http.Response, error) {
		resp, err := next(req)
		if err != nil || resp == nil || resp.Body == nil {
			return resp, err
		}
		truncated := *resp // next may return the same response to every request
		truncated.Body = truncatedBody{http.MaxBytesReader(nil, resp.Body, int64(byteCount))}
		return &truncated, nil
	})
}

// truncatedBody reports the limit of an [http.MaxBytesReader] as a closed connection.
type truncatedBody struct{ io.ReadCloser }

func (b truncatedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if _, isAtLimit := errors.AsType[*http.MaxBytesError](err); isAtLimit {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// withUpload reads and closes the request body, as a transport does, and then calls
// next with a copy of it. fusebox cannot resend a body that was read and has no GetBody.
func withUpload(next Responder) Responder {
	return func(req *http.Request) (*http.Response, error) {
		if req.Body == nil || req.Body == http.NoBody {
			return next(req)
		}
		content, err := io.ReadAll(req.Body)
		_ = req.Body.Close()
		if err != nil {
			return nil, err
		}
		received := *req
		received.Body = io.NopCloser(bytes.NewReader(content))
		return next(&received)
	}
}

func requireValid(err error) {
	if err != nil {
		panic("fuseboxtest: " + err.Error())
	}
}

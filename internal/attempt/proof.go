package attempt

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"time"
)

// The errors of the HTTP clients have no exported types, so this file matches their
// texts and type names. Tests against the real clients fail if those change.

// refusalPattern matches the whole text of each error by which an HTTP/2 or HTTP/3
// client says that a request was not processed and can be sent on another stream.
// A peer controls parts of other error texts, so a substring would be no proof.
var refusalPattern = regexp.MustCompile(`^(http2: Transport received Server's graceful shutdown GOAWAY` +
	`|http2: client conn not usable` +
	`|stream error: stream ID \d+; REFUSED_STREAM(; received from peer)?` +
	`|H3_REQUEST_REJECTED)$`)

// missingGetBodyPattern matches the error of a client that would have replayed a
// request if it had GetBody. It captures the cause.
var missingGetBodyPattern = regexp.MustCompile(`^http[23]: Transport: cannot retry err \[(.*)\] after Request.Body was written`)

// cannotRewindText is the same error from http.Transport, which omits the cause.
const cannotRewindText = "net/http: cannot rewind body after connection loss"

func getRootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// removeGetBodyAdvice returns the cause inside an error that advises to define GetBody.
func removeGetBodyAdvice(err error) error {
	if match := missingGetBodyPattern.FindStringSubmatch(err.Error()); match != nil {
		return errors.New(match[1])
	}
	return err
}

func isRefusal(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if refusalPattern.MatchString(removeGetBodyAdvice(err).Error()) {
			return true
		}
	}
	return false
}

// isClosedBeforeWrite reports whether err says that the connection was closed before
// it took a byte of the request. net/http reports a closed idle connection only if it
// had closed its own end before the request was assigned to it.
func isClosedBeforeWrite(err error) bool {
	switch getRootCause(err).Error() {
	case "http: server closed idle connection", "http2: client conn could not be established":
		return true
	}
	return hasTypeName(err, nothingWrittenType) && isConnLoss(err)
}

// isConnLoss tells the loss of a connection from the rejection of an invalid request.
func isConnLoss(err error) bool {
	_, isNetError := errors.AsType[net.Error](err)
	return isNetError || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.ErrClosedPipe) ||
		strings.Contains(err.Error(), "GOAWAY")
}

// An HTTP/1 ClientConn returns these wrappers, which http.Transport removes.
const (
	nothingWrittenType = "http.nothingWrittenError"
	noResponseType     = "http.transportReadFromServerError"
)

func hasTypeName(err error, name string) bool { return reflect.TypeOf(err).String() == name }

// isConnectError reports whether err comes from a DNS lookup, a dial or the
// verification of a certificate.
func isConnectError(err error) bool {
	opError, isOpError := errors.AsType[*net.OpError](err)
	_, isDNSError := errors.AsType[*net.DNSError](err)
	_, isCertificateError := errors.AsType[*tls.CertificateVerificationError](err)
	return isOpError && (opError.Op == "dial" || opError.Op == "proxyconnect") || isDNSError || isCertificateError
}

// wasCanceled reports whether a send was interrupted from the caller's side. HTTP/2
// then returns without waiting for its writer, which may still write the headers.
func wasCanceled(ctx context.Context, err error) bool {
	deadline, hasDeadline := ctx.Deadline()
	return ctx.Err() != nil || hasDeadline && time.Until(deadline) <= 0 || strings.Contains(err.Error(), "request canceled")
}

// isReplayableOnHTTP1 reports whether net/http replays req after a reused HTTP/1
// connection closes without a response. A blank idempotency key is enough for that.
func isReplayableOnHTTP1(req *http.Request) bool {
	_, hasKey := req.Header["Idempotency-Key"]
	_, hasPrefixedKey := req.Header["X-Idempotency-Key"]
	return hasKey || hasPrefixedKey || IsRead(req)
}

// IsRead reports whether the method of req is safe (RFC 9110, section 9.2.1).
func IsRead(req *http.Request) bool {
	switch req.Method {
	case http.MethodGet, "", http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	}
	return false
}

func negotiatedHTTP2(conn net.Conn) bool {
	tlsConn, ok := conn.(interface{ ConnectionState() tls.ConnectionState })
	return ok && tlsConn.ConnectionState().NegotiatedProtocol == "h2"
}

func isSameConn(a, b net.Conn) bool { return a != nil && reflect.ValueOf(a).Comparable() && a == b }

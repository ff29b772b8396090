package classify

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"syscall"
)

// ConnectCause returns the dial, DNS or TLS error within err, or nil. The result is shown to
// other callers, so it is rebuilt from the parts that hold nothing of a request, and it is
// never a timeout.
func ConnectCause(verdict Verdict, err error) error {
	if verdict.Reason != ReasonConnect && verdict.Reason != ReasonTLS {
		return nil
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		if dns.IsTimeout {
			return nil
		}
		return &net.OpError{Op: "dial", Net: "tcp", Err: &net.DNSError{
			Err: dns.Err, Name: dns.Name, Server: dns.Server, IsTemporary: dns.IsTemporary, IsNotFound: dns.IsNotFound,
		}}
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return certificate
	}
	if record, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return tls.RecordHeaderError{Msg: record.Msg, RecordHeader: record.RecordHeader}
	}
	op, ok := errors.AsType[*net.OpError](err)
	if !ok {
		return nil
	}
	if op.Op == "remote error" { // a TLS alert
		return op
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok && !errno.Timeout() {
		return &net.OpError{Op: op.Op, Net: op.Net, Addr: op.Addr, Err: os.NewSyscallError("connect", errno)}
	}
	return nil
}

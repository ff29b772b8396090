package connpool

import (
	"net/http"
	"strings"
)

// isValid reports whether the Transport would connect for req. Other requests are given to it, so
// that they get its errors without a dial, and since a ClientConn would not close their body.
func isValid(req *http.Request) bool {
	return req.URL != nil && (req.URL.Scheme == "http" || req.URL.Scheme == "https") && req.URL.Host != "" &&
		(req.Method == "" || isToken(req.Method)) && req.Header != nil && isValidHeader(req.Header) && isValidHeader(req.Trailer)
}

// isValidHeader follows RFC 9110, section 5.
func isValidHeader(header http.Header) bool {
	for name, values := range header {
		if !isToken(name) {
			return false
		}
		for _, value := range values {
			for i := range len(value) {
				if b := value[i]; b < ' ' && b != '\t' || b == 0x7f {
					return false
				}
			}
		}
	}
	return true
}

func isToken(text string) bool {
	for i := range len(text) {
		b := text[i]
		if isLetter := 'a' <= b|0x20 && b|0x20 <= 'z'; !isLetter && strings.IndexByte("-0123456789_.!#$%&'*+^`|~", b) < 0 {
			return false
		}
	}
	return text != ""
}

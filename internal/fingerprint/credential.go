package fingerprint

import (
	"hash/maphash"
	"net/http"
	"strings"
)

// hashCredential hashes every header that identifies the caller. The sum does not depend on the
// order in which the map yields the headers.
func hashCredential(req *http.Request) uint32 {
	var sum uint64
	for name, values := range req.Header {
		if isIdentityHeader(name) {
			for _, value := range values {
				sum += maphash.String(seed, value)
			}
		}
	}
	if sum == 0 {
		return absent
	}
	return uint32(sum) | 1
}

var (
	identityHeaders = []string{"Authorization", "Cookie", "Forwarded", "X-Forwarded-For"}
	// Vendors put their own name in front, as in X-Goog-Api-Key and Private-Token.
	keySuffixes = []string{"Api-Key", "ApiKey", "Api_Key", "Subscription-Key", "Access-Key", "Api-Token", "Access-Token", "Auth-Token", "Private-Token", "Vault-Token", "Consul-Token"}
)

// isIdentityHeader ignores case, since a header that is set on the map keeps its own.
func isIdentityHeader(name string) bool {
	for _, header := range identityHeaders {
		if len(name) == len(header) && strings.EqualFold(name, header) {
			return true
		}
	}
	for _, suffix := range keySuffixes {
		if start := len(name) - len(suffix); start >= 0 && strings.EqualFold(name[start:], suffix) {
			return true
		}
	}
	return false
}

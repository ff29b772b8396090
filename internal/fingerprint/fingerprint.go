// Package fingerprint describes a request by the features that can explain why a host
// treats it differently from another: whether it writes, its credential, its Host
// header, each path segment and each query parameter. A [Matcher] generalizes some
// requests to a set of similar ones.
//
// A feature is a seeded hash, so nothing of the request can be recovered from it.
package fingerprint

import (
	"hash/maphash"
	"net/http"
	"strings"

	"github.com/fusebox/fusebox/internal/classify"
)

// Fingerprint has one nonzero value for each feature.
type Fingerprint [featureCount]uint32

// The indexes of the features. The last segment and the last parameter take all that follow.
const (
	accessIndex = iota
	credentialIndex
	hostIndex
	firstSegmentIndex
	firstParameterIndex = firstSegmentIndex + 9
	featureCount        = firstParameterIndex + 6
)

// Hashes are odd, so these values cannot collide with one.
const (
	absent      = 2
	readAccess  = 4
	writeAccess = 6
)

var seed = maphash.MakeSeed()

// FromRequest returns the fingerprint of req.
func FromRequest(req *http.Request) (f Fingerprint) {
	f[accessIndex], f[credentialIndex], f[hostIndex] = writeAccess, hashCredential(req), absent
	if classify.IsRead(req) {
		f[accessIndex] = readAccess
	}
	if req.Host != req.URL.Host {
		f[hostIndex] = hashText(strings.ToLower(req.Host))
	}
	hashFields(f[firstSegmentIndex:firstParameterIndex], strings.TrimPrefix(req.URL.Path, "/"), "/")
	hashFields(f[firstParameterIndex:], req.URL.RawQuery, "&")
	return f
}

func hashFields(features []uint32, text, separator string) {
	last := len(features) - 1
	for i := range last {
		var field string
		field, text, _ = strings.Cut(text, separator)
		features[i] = hashText(field)
	}
	features[last] = hashText(text)
}

func hashText(text string) uint32 {
	if text == "" {
		return absent
	}
	return uint32(maphash.String(seed, text)) | 1
}

// Credential returns the feature that identifies the caller.
func (f *Fingerprint) Credential() uint32 { return f[credentialIndex] }

// IsWrite reports whether the request's method is not a read.
func (f *Fingerprint) IsWrite() bool { return f[accessIndex] == writeAccess }

// Kinds is a set of kinds of feature.
type Kinds uint8

// The kinds.
const (
	Route      Kinds = 1 << iota // a path segment or a query parameter
	Credential                   // the credential or the Host header
	Access                       // read or write

	AllKinds = Route | Credential | Access
)

func kindOfIndex(index int) Kinds {
	switch index {
	case accessIndex:
		return Access
	case credentialIndex, hostIndex:
		return Credential
	}
	return Route
}

package bases

import (
	"net/http"
	"testing"

	"golang.org/x/net/http2"

	"github.com/fusebox/fusebox/internal/testutil/writetest"
)

func TestWritesOverHTTP2Transport(t *testing.T) {
	writetest.Run(t, writetest.Client{NewBase: func(transport *http.Transport) http.RoundTripper {
		return &http2.Transport{TLSClientConfig: transport.TLSClientConfig} //nolint:staticcheck // deprecated, but in wide use
	}})
}

func TestWritesOverConfigureTransports(t *testing.T) {
	writetest.Run(t, writetest.Client{NewBase: func(transport *http.Transport) http.RoundTripper {
		if _, err := http2.ConfigureTransports(transport); err != nil { //nolint:staticcheck // as above
			t.Error(err)
		}
		return transport
	}})
}

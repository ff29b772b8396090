package clients

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

func trust(transport *fusebox.Transport, roots *x509.CertPool) {
	transport.Base().(*http.Transport).TLSClientConfig = &tls.Config{RootCAs: roots}
}

func TestTLSSettingsGoOnTheBase(t *testing.T) {
	t.Parallel()
	r := newFixture(t, openaiStream, fusebox.Config{})
	r.echo("trusted")

	withoutRoots := fusebox.MustNew(fusebox.Config{})
	_, err := dialOpenAI(t, r.url, withoutRoots)(r.ctx, "untrusted")

	require.ErrorAs(t, err, new(*tls.CertificateVerificationError))
	assert.Zero(t, withoutRoots.Status()[0].Retries)
}

func TestCircuitIsTheOriginsBehindAProxy(t *testing.T) {
	t.Parallel()
	// The proxy answers by itself, and nothing listens at the origin.
	proxy := httptest.NewServer(serveEcho(t, &effectCounter{}))
	t.Cleanup(proxy.Close)
	proxyURL, err := url.Parse(proxy.URL)
	require.NoError(t, err)
	origin := freeAddr(t)

	transport := fusebox.MustNew(fusebox.Config{})
	transport.Base().(*http.Transport).Proxy = http.ProxyURL(proxyURL)
	echoed, err := send(testContext(t), &http.Client{Transport: transport}, http.MethodGet, "http://"+origin, "hello")

	require.NoError(t, err)
	assert.Equal(t, "hello", echoed)
	assert.Equal(t, origin, transport.Status()[0].Host)
}

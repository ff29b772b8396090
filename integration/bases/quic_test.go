package bases

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

// startHTTP3Server returns the URL of a server on loopback, and a base that trusts it.
func startHTTP3Server(t *testing.T, handler http.HandlerFunc) (string, *http3.Transport) {
	certified := httptest.NewTLSServer(nil) // for its certificate
	certified.Close()
	listener, err := quic.ListenAddrEarly("127.0.0.1:0", http3.ConfigureTLSConfig(&tls.Config{Certificates: certified.TLS.Certificates}), nil)
	require.NoError(t, err)
	server := &http3.Server{Handler: handler}
	go func() { _ = server.ServeListener(listener) }()
	base := &http3.Transport{TLSClientConfig: &tls.Config{RootCAs: certified.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs}}
	t.Cleanup(func() { _, _, _ = base.Close(), server.Close(), listener.Close() })
	return "https://" + listener.Addr().String(), base
}

type opaqueBase struct{ http.RoundTripper }

func TestAWriteOverHTTP3IsResentOnlyIfItWasRejected(t *testing.T) {
	for code, expectedCount := range map[http3.ErrCode]int32{
		http3.ErrCodeRequestRejected: 2, http3.ErrCodeRequestCanceled: 1, http3.ErrCodeInternalError: 1, http3.ErrCodeGeneralProtocolError: 1,
	} {
		for _, body := range []string{"", "order"} {
			for _, opaque := range []bool{false, true} {
				var postCount atomic.Int32
				url, base := startHTTP3Server(t, func(w http.ResponseWriter, r *http.Request) {
					received, _ := io.ReadAll(r.Body)
					if r.Method == "POST" && postCount.Add(1) == 1 {
						w.(http3.HTTPStreamer).HTTPStream().CancelWrite(quic.StreamErrorCode(code))
						return
					}
					_, _ = w.Write(received)
				})
				config := fusebox.Config{Base: base}
				if opaque {
					config.Base = opaqueBase{base}
				}
				client := &http.Client{Transport: fusebox.MustNew(config)}
				if opaque || body == "" { // a first response shows which client is in use
					_, err := readBody(client.Get(url))
					require.NoError(t, err)
				}

				echoed, err := readBody(client.Post(url, "text/plain", strings.NewReader(body)))

				name := fmt.Sprintf("%v, body %q, opaque %v: %v", code, body, opaque, err)
				assert.Equal(t, expectedCount, postCount.Load(), name)
				assert.Equal(t, expectedCount == 2, err == nil && echoed == body, name)
			}
		}
	}
}

func TestAReplayByAnUnidentifiedHTTP3ClientIsCanceled(t *testing.T) {
	var postCount atomic.Int32
	url, base := startHTTP3Server(t, func(w http.ResponseWriter, _ *http.Request) {
		postCount.Add(1)
		w.(http3.HTTPStreamer).HTTPStream().CancelWrite(quic.StreamErrorCode(http3.ErrCodeRequestRejected))
	})
	client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: opaqueBase{base}})}
	_, err := readBody(client.Post(url, "", nil))
	require.ErrorContains(t, err, "may have processed it")
	assert.EqualValues(t, 1, postCount.Load())
}

func readBody(resp *http.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

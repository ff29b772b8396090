package bases

import (
	"bytes"
	"io"
	"net/http"
	"testing"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/filehost"
)

func TestADownloadOverHTTP3IsResumedAfterAStreamReset(t *testing.T) {
	const cutOffset = 40_000
	content, prefixRead := filehost.RandomBytes(1, 100_000), make(chan struct{})
	url, base := startHTTP3Server(t, filehost.ServeInSequence(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		w.Header().Set("Content-Length", "100000")
		_, _ = w.Write(content[:cutOffset])
		stream := w.(http3.HTTPStreamer).HTTPStream()
		select { // since a reset discards unread bytes
		case <-prefixRead:
		case <-r.Context().Done():
		}
		stream.CancelWrite(quic.StreamErrorCode(http3.ErrCodeInternalError))
	}, filehost.ServeFile(content, `"v1"`)))
	transport := fusebox.MustNew(fusebox.Config{Base: base})

	resp, err := (&http.Client{Transport: transport}).Get(url)
	require.NoError(t, err)
	defer resp.Body.Close()
	var got bytes.Buffer
	_, err = io.CopyN(&got, resp.Body, cutOffset)
	close(prefixRead)
	require.NoError(t, err)
	_, err = got.ReadFrom(resp.Body)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(content, got.Bytes()))
	assert.EqualValues(t, 1, transport.Status()[0].Resumes)
}

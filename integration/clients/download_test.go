package clients

import (
	"bytes"
	"crypto/sha256"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/testutil/filehost"
)

const mib = 1 << 20

// resumesPer4MiB is for a cut after each MiB. The last resume fetches what the overlaps have displaced.
const resumesPer4MiB = 4

// cutEvery breaks off each response after n bytes.
func cutEvery(n int) fault {
	return func(w http.ResponseWriter, r *http.Request, healthy http.Handler) {
		filehost.CutAfter(n, healthy.ServeHTTP)(w, r)
	}
}

// publish writes a file that was last changed so long ago.
func publish(t *testing.T, path string, content []byte, age time.Duration) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path+".new", content, 0o644))
	require.NoError(t, os.Chtimes(path+".new", time.Time{}, time.Now().Add(-age)))
	require.NoError(t, os.Rename(path+".new", path))
}

func open(t *testing.T, transport http.RoundTripper, url string) io.Reader {
	req, err := http.NewRequestWithContext(testContext(t), http.MethodGet, url, nil)
	require.NoError(t, err)
	resp, err := (&http.Client{Transport: transport}).Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { _ = resp.Body.Close() })
	require.Equal(t, http.StatusOK, resp.StatusCode)
	return resp.Body
}

func requireRest(t *testing.T, expected []byte, body io.Reader) {
	t.Helper()
	got, err := io.ReadAll(body)
	require.NoError(t, err)
	require.Equal(t, sha256.Sum256(expected), sha256.Sum256(got))
}

func TestNginxRestartsInMidDownload(t *testing.T) {
	content := filehost.RandomBytes(1, 64*mib) // more than the sockets can hold
	server := &nginx{t: t, binary: findProgram(t, "nginx"), prefix: t.TempDir(), addr: freeAddr(t), upstream: "http://" + freeAddr(t)}
	path := filepath.Join(server.prefix, "files", "big")
	publish(t, path, content, time.Hour)
	for _, dir := range []string{server.prefix, filepath.Dir(server.prefix)} {
		require.NoError(t, os.Chmod(dir, 0o755)) // under root, the workers run as nobody
	}
	t.Cleanup(server.stop)
	server.start()
	// The grace is long because a busy machine restarts nginx slowly.
	transport := fusebox.MustNew(fusebox.Config{Policy: fusebox.Policy{WaitOut: testTimeout, Breaker: &breaker.Config{Grace: testTimeout}}})
	begin := func() io.Reader {
		body := open(t, transport, "http://"+server.addr+"/files/big")
		requireRest(t, content[:mib], io.LimitReader(body, mib))
		server.stop()
		return body
	}

	body, rest := begin(), make(chan []byte, 1)
	go func() {
		got, err := io.ReadAll(body)
		assert.NoError(t, err)
		rest <- got
	}()
	require.Eventually(t, func() bool { return transport.Status()[0].Failures > 0 }, testTimeout, pollInterval, "the resume finds nginx down")
	server.start()
	require.True(t, bytes.Equal(content[mib:], <-rest))
	assert.EqualValues(t, 1, transport.Status()[0].Resumes)

	// This time the restart brings another file of the same length.
	body = begin()
	publish(t, path, filehost.RandomBytes(2, len(content)), 0)
	server.start()
	got, err := io.ReadAll(body)
	require.Error(t, err)
	assert.True(t, bytes.HasPrefix(content[mib:], got))
}

func TestDownloadsFromAFileServer(t *testing.T) {
	t.Parallel()
	dir, content := t.TempDir(), filehost.RandomBytes(1, 4*mib)
	publish(t, filepath.Join(dir, "old"), content, time.Hour)
	publish(t, filepath.Join(dir, "new"), content, 0)
	for name, http2 := range map[string]bool{"http1": false, "http2": true} {
		t.Run(name, func(t *testing.T) {
			base, url := filehost.ServeOnLoopback(t, http2, filehost.CutAfter(mib, http.FileServer(http.Dir(dir)).ServeHTTP))
			transport := fusebox.MustNew(fusebox.Config{Base: base})
			requireRest(t, content, open(t, transport, url+"/old"))

			// Its date could stand for two versions.
			_, err := io.ReadAll(open(t, transport, url+"/new"))
			require.Error(t, err)

			front := serveFront(t, newGateway(t, url, transport))
			requireRest(t, content, open(t, front.Client().Transport, front.URL+"/old"))
			assert.EqualValues(t, 2*resumesPer4MiB, transport.Status()[0].Resumes)
		})
	}
}

func TestS3Download(t *testing.T) {
	t.Parallel()
	content := filehost.RandomBytes(1, 4*mib)
	r := newFixture(t, s3Put, fusebox.Config{Policy: s3Put.policy()})
	client := newS3(r.url, r.transport, sdkAttempts)
	put := func(content []byte) {
		_, err := client.PutObject(r.ctx, &s3.PutObjectInput{Bucket: new(bucket), Key: new("big"), Body: bytes.NewReader(content)})
		require.NoError(t, err)
	}
	put(content)

	r.host.fail(cutEvery(mib))
	got, err := download(r.ctx, client, "big")
	require.NoError(t, err)
	assert.True(t, bytes.Equal(content, got))
	assert.EqualValues(t, resumesPer4MiB, r.status().Resumes)

	out, err := client.GetObject(r.ctx, &s3.GetObjectInput{Bucket: new(bucket), Key: new("big")})
	require.NoError(t, err)
	defer out.Body.Close()
	r.host.fail(nil)
	put(filehost.RandomBytes(2, len(content)))
	got, err = io.ReadAll(out.Body)
	require.Error(t, err, "the object was replaced")
	assert.True(t, bytes.Equal(content[:mib], got))
}

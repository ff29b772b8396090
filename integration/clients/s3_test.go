package clients

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

const bucket = "bucket"

var s3Get = operation{
	name: "s3 get", retrier: bySDK,
	serve: func(t *testing.T, done *effectCounter) http.Handler {
		store := serveS3(t, done)
		// Every key that is asked for holds its own name.
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			key := path.Base(r.URL.Path)
			put := httptest.NewRequest(http.MethodPut, r.URL.Path, strings.NewReader(key))
			put.Header.Set("Content-Length", strconv.Itoa(len(key)))
			store.ServeHTTP(httptest.NewRecorder(), put)
			store.ServeHTTP(w, r)
		})
	},
	dial: func(_ *testing.T, url string, transport http.RoundTripper) call {
		client := newS3(url, transport, sdkAttempts)
		return func(ctx context.Context, message string) (string, error) {
			content, err := download(ctx, client, message)
			return string(content), err
		}
	},
}

var s3Put = operation{name: "s3 put", retrier: bySDK, serve: serveS3, dial: dialS3Put(sdkAttempts)}

// The SDK sets no GetBody, so without its retries nobody repeats an upload.
var s3PutWithoutSDKRetries = operation{name: "s3 put without SDK retries", serve: serveS3, dial: dialS3Put(1)}

func dialS3Put(attempts int) func(*testing.T, string, http.RoundTripper) call {
	return func(t *testing.T, url string, transport http.RoundTripper) call {
		client := newS3(url, transport, attempts)
		return func(ctx context.Context, message string) (string, error) {
			out, err := client.PutObject(ctx, &s3.PutObjectInput{Bucket: new(bucket), Key: &message, Body: strings.NewReader(message)})
			if err != nil {
				return "", err
			}
			// A PUT echoes nothing, but its ETag is the digest of what was stored.
			assert.Equal(t, fmt.Sprintf(`"%x"`, md5.Sum([]byte(message))), aws.ToString(out.ETag))
			return message, nil
		}
	}
}

func newS3(url string, transport http.RoundTripper, attempts int) *s3.Client {
	config := aws.Config{
		Region:       "us-east-1",
		Credentials:  credentials.NewStaticCredentialsProvider("key", "secret", ""),
		BaseEndpoint: &url,
		Retryer: func() aws.Retryer {
			return retry.NewStandard(func(o *retry.StandardOptions) {
				o.MaxAttempts = attempts
				o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) { return 0, nil })
			})
		},
	}
	config.HTTPClient = &http.Client{
		Transport: transport,
		// net/http would follow a 301 by turning an upload into a GET.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return s3.NewFromConfig(config, func(o *s3.Options) { o.UsePathStyle = true })
}

// serveS3 notes the key of each PUT.
func serveS3(t *testing.T, done *effectCounter) http.Handler {
	backend := s3mem.New()
	require.NoError(t, backend.CreateBucket(bucket))
	store := gofakes3.New(backend).Server()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			done.add(path.Base(r.URL.Path))
		}
		store.ServeHTTP(w, r)
	})
}

func download(ctx context.Context, client *s3.Client, key string) ([]byte, error) {
	out, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: new(bucket), Key: &key})
	if err != nil {
		return nil, err
	}
	defer out.Body.Close()
	return io.ReadAll(out.Body)
}

func TestS3MultipartUploadSurvivesBrokenParts(t *testing.T) {
	t.Parallel()
	const partSize = 5 << 20
	content := make([]byte, 2*partSize+1000)
	_, _ = rand.Read(content)

	transport := fusebox.MustNew(fusebox.Config{Policy: fusebox.Policy{MaxAttempts: 1}})
	r := newFixture(t, s3Put, fusebox.Config{})
	client := newS3(r.url, transport, sdkAttempts)
	upload, err := client.CreateMultipartUpload(r.ctx, &s3.CreateMultipartUploadInput{Bucket: new(bucket), Key: new("big")})
	require.NoError(t, err)

	faults := []fault{
		func(_ http.ResponseWriter, req *http.Request, _ http.Handler) {
			_, _ = io.CopyN(io.Discard, req.Body, partSize/2)
			panic(http.ErrAbortHandler)
		},
		unavailable, // with the whole part unread
		unavailable,
	}
	var parts []types.CompletedPart
	for i, part := range slices.Collect(slices.Chunk(content, partSize)) {
		r.host.fail(once(faults[i]))
		number := int32(i + 1)
		out, err := client.UploadPart(r.ctx, &s3.UploadPartInput{
			Bucket: upload.Bucket, Key: upload.Key, UploadId: upload.UploadId,
			PartNumber: &number, Body: bytes.NewReader(part),
		})
		require.NoError(t, err)
		parts = append(parts, types.CompletedPart{ETag: out.ETag, PartNumber: &number})
	}
	_, err = client.CompleteMultipartUpload(r.ctx, &s3.CompleteMultipartUploadInput{
		Bucket: upload.Bucket, Key: upload.Key, UploadId: upload.UploadId,
		MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
	})
	require.NoError(t, err)

	stored, err := download(r.ctx, client, "big")
	require.NoError(t, err)
	assert.Equal(t, sha256.Sum256(content), sha256.Sum256(stored))
	assert.Equal(t, len(parts), r.done.count("big"), "each part should be stored once")
	assert.EqualValues(t, len(faults), transport.Status()[0].Failures)
}

func TestS3RedirectedUploadIsAnError(t *testing.T) {
	t.Parallel()
	r := newFixture(t, s3Put, fusebox.Config{Policy: s3Put.policy()})
	r.host.fail(once(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
		http.Redirect(w, req, "/"+bucket, http.StatusMovedPermanently)
	}))

	_, err := r.call(r.ctx, "hello")

	require.Error(t, err)
	assert.Len(t, r.host.received(), 1)
}

// This is what the recipe's MaxAttempts of 1 prevents.
func TestS3RetriesMultiplyIfBothSidesRetry(t *testing.T) {
	t.Parallel()
	policy := s3Get.policy()
	policy.MaxAttempts = ourAttempts
	r := newFixture(t, s3Get, fusebox.Config{Policy: policy})
	r.host.fail(unavailable)

	_, err := r.call(r.ctx, "hello")

	require.Error(t, err)
	assert.Len(t, r.host.received(), ourAttempts*sdkAttempts)
}

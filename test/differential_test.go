package test

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

func pick[T int | string | time.Duration](rng *rand.Rand, from ...T) T {
	return from[rng.IntN(len(from))]
}

func randomBytes(rng *rand.Rand, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(rng.Uint32())}).Read(data)
	return data
}

// describeRequest answers with all that the server saw, in the way that the path asks for.
func describeRequest(_ int, w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	seen := fmt.Sprintln(r.Proto, r.Method, r.Host, r.URL, r.Header, r.Trailer, r.ContentLength, r.TransferEncoding, sha256.Sum256(body), err)
	w.Header()["Date"] = nil
	switch r.URL.Path {
	case "/302", "/307":
		http.Redirect(w, r, "/plain", map[string]int{"/302": 302, "/307": 307}[r.URL.Path])
	case "/empty":
		w.Header().Set("Seen", strings.TrimSpace(seen))
		w.WriteHeader(204)
	case "/gzip":
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		_, _ = io.WriteString(packed, strings.Repeat(seen, 100))
		_ = packed.Close()
	case "/trailer":
		w.Header().Set("Trailer", "Sum")
		_, _ = io.WriteString(w, seen)
		w.Header().Set("Sum", "42")
	case "/endless":
		flush(w)
		<-r.Context().Done()
	default:
		w.WriteHeader(404)
		_, _ = io.WriteString(w, seen)
	}
}

// observeExchange makes the request that seed stands for, and returns all that the caller saw.
func observeExchange(t *testing.T, client *http.Client, url string, seed uint64) string {
	rng := rand.New(rand.NewPCG(seed, 0))
	data := randomBytes(rng, pick(rng, 0, 1, 100, 5000, 200_000))
	body := []io.Reader{
		nil, http.NoBody, bytes.NewReader(data), bytes.NewBuffer(data), strings.NewReader(string(data)),
		&closeCountingBody{Reader: bytes.NewReader(data)}, iotest.OneByteReader(strings.NewReader("in drops")),
	}[rng.IntN(7)]
	path := pick(rng, "/plain?q=1", "/302", "/307", "/empty", "/gzip", "/trailer", "/endless")
	method := pick(rng, "GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY", "HEAD")
	if method == "HEAD" && path == "/endless" {
		path = "/"
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, url+path, body)
	require.NoError(t, err)
	for _, header := range [][2]string{{"Accept-Encoding", "gzip"}, {"Idempotency-Key", "k"}, {"x-odd-CASE", "a, b"}, {"User-Agent", ""}} {
		if rng.IntN(3) == 0 {
			req.Header[header[0]] = header[1:]
		}
	}
	if _, streamed := body.(*closeCountingBody); streamed && rng.IntN(2) == 0 {
		req.Trailer = http.Header{"Checksum": {"abc"}}
	}
	if rng.IntN(5) == 0 {
		req.Host = "virtual.test"
	}
	if rng.IntN(10) == 0 {
		cancel()
	}

	resp, err := client.Do(req)
	if err != nil {
		return fmt.Sprint("failed: ", err)
	}
	defer resp.Body.Close()
	if path == "/endless" {
		cancel()
	}
	got, err := io.ReadAll(resp.Body)
	return fmt.Sprintln(resp.Proto, resp.Status, resp.Header, resp.Trailer, resp.ContentLength, resp.Uncompressed, resp.TLS != nil,
		resp.Request.URL, resp.Request.Method, string(got), err == nil, errors.Is(err, context.Canceled))
}

func TestAHealthyExchangeIsTheSameAsWithoutFusebox(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(describeRequest)
		for _, policy := range []fusebox.Policy{
			{}, {AttemptTimeout: time.Minute, Limit: &fusebox.Limit{Max: 1}, Hedge: &fusebox.Hedge{After: time.Minute}},
		} {
			r := newClientWithPolicy(t, s.base, policy)
			for seed := range uint64(150) {
				require.Equal(t, observeExchange(t, s.Client(), s.URL, seed), observeExchange(t, r.client, s.URL, seed), "seed %d", seed)
			}
			require.Zero(t, r.host().Failures)
		}
	})
}

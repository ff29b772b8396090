package test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

// fastRetryPolicy also lets a PUT be sent again, so that it can stand for any request with a body.
var fastRetryPolicy = fusebox.Policy{Backoff: fastBackoff, Resend: &fusebox.Resend{Methods: []string{"PUT"}}}

func echo(w http.ResponseWriter, r *http.Request) {
	if body, err := io.ReadAll(r.Body); err == nil {
		_, _ = w.Write(body)
	}
}

func newPipeBody(text string, start <-chan struct{}) *closeCountingBody {
	r, w := io.Pipe()
	go func() {
		if start != nil {
			<-start
		}
		for part := range strings.SplitAfterSeq(text, " ") {
			_, _ = io.WriteString(w, part)
		}
		_ = w.Close()
	}()
	return &closeCountingBody{Reader: r}
}

// refuseDials makes those dials of base fail for which refuse is true, counted from 1.
func refuseDials(base *http.Transport, refuse func(dial int) bool) {
	var dials atomic.Int32
	base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		if refuse(int(dials.Add(1))) {
			return nil, errRefused
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}

func TestAReplayHasTheSameBytes(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		for _, text := range []string{"small", strings.Repeat("large ", 100_000)} {
			for _, body := range []io.Reader{strings.NewReader(text), bytes.NewReader([]byte(text)), bytes.NewBufferString(text)} {
				s := serve(func(hit int, w http.ResponseWriter, r *http.Request) {
					got, _ := io.ReadAll(r.Body)
					assert.Equal(t, text, string(got))
					if hit == 1 {
						w.Header().Set("Connection", "close")
						w.WriteHeader(503)
					}
				})
				r := newClientWithPolicy(t, s.base, fastRetryPolicy)
				assert.Equal(t, result{code: 200}, r.do(r.request("PUT", s.URL, body)))
				rest, _ := io.ReadAll(body)
				assert.Empty(t, rest, "the caller's reader is drained, as without fusebox")
			}
		}
	})
}

func TestAPipeThatWasReadIsNeverResent(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(func(_ int, w http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
			w.WriteHeader(503)
		})
		r, body := newClientWithPolicy(t, s.base, fastRetryPolicy), newPipeBody("all of it", nil)
		assert.Equal(t, result{code: 503}, r.do(r.request("PUT", s.URL, body)))
		assert.Len(t, r.sent(), 1)
		body.requireClosedOnce(t)
	})
}

func TestALateWriterNeverYieldsTheTailAlone(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(func(hit int, w http.ResponseWriter, r *http.Request) {
			if hit == 1 {
				respondEarly(w, 503)
				return
			}
			echo(w, r)
		})
		start := make(chan struct{})
		r := newTestClient(t, s.base, fusebox.Config{Policy: fastRetryPolicy, OnEvent: func(e fusebox.Event) {
			if e.Kind == fusebox.EventAttempt && e.Attempt == 1 {
				close(start)
			}
		}})
		body := newPipeBody("head and tail", start)
		assert.Contains(t, []result{{code: 503}, {code: 200, body: "head and tail"}}, r.do(r.request("PUT", s.URL, body)))
		body.requireClosedOnce(t)
	})
}

func TestAnUnsentPostIsRetried(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(func(_ int, w http.ResponseWriter, r *http.Request) { echo(w, r) })
		refuseDials(s.base, func(dial int) bool { return dial == 1 })
		r, body := newClientWithPolicy(t, s.base, fastRetryPolicy), newPipeBody("every byte once", nil)
		assert.Equal(t, result{code: 200, body: "every byte once"}, r.do(r.request("POST", s.URL, body)))
		assert.EqualValues(t, 1, s.requestCount.Load())
		body.requireClosedOnce(t)
	})
}

func TestADialErrorAfterASendIsNoProof(t *testing.T) {
	s := server(t, false)(func(int, http.ResponseWriter, *http.Request) {})
	s.base.DisableKeepAlives = true
	refuseDials(s.base, func(dial int) bool { return dial == 2 })
	// As net/http does when it replays a request on a new connection.
	twice := responder(func(req *http.Request) (*http.Response, error) {
		readResult(s.base.RoundTrip(req))
		return s.base.RoundTrip(req)
	})
	r := newClientWithPolicy(t, twice, fastRetryPolicy)
	assert.ErrorIs(t, r.do(r.request("POST", s.URL, nil)).err, errRefused)
	assert.EqualValues(t, 1, s.requestCount.Load())
}

func TestUploadsStream(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		arrived := make(chan struct{})
		s := serve(func(_ int, w http.ResponseWriter, r *http.Request) {
			_, _ = io.CopyN(io.Discard, r.Body, 4)
			close(arrived)
			echo(w, r)
		})
		r := newClientWithPolicy(t, s.base, fastRetryPolicy)
		body := io.MultiReader(strings.NewReader("head"), newPipeBody("tail", arrived))
		assert.Equal(t, result{code: 200, body: "tail"}, r.do(r.request("PUT", s.URL, body)))
	})
}

func TestGetBodyMayRewindASharedReader(t *testing.T) {
	data := make([]byte, 4<<20)
	for i := range data {
		data[i] = byte(i % 251)
	}
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(func(hit int, w http.ResponseWriter, r *http.Request) {
			if hit == 1 {
				_, _ = io.CopyN(io.Discard, r.Body, 1000)
				respondEarly(w, 503)
				_, _ = io.Copy(io.Discard, r.Body)
				return
			}
			got, _ := io.ReadAll(r.Body)
			assert.True(t, bytes.Equal(data, got))
		})
		shared := bytes.NewReader(data)
		slow := readerFunc(func(p []byte) (int, error) { time.Sleep(ms); return shared.Read(p) })
		r := newClientWithPolicy(t, s.base, fastRetryPolicy)
		req := r.request("PUT", s.URL, slow)
		req.GetBody = func() (io.ReadCloser, error) {
			_, err := shared.Seek(0, io.SeekStart)
			return io.NopCloser(slow), err
		}
		assert.Equal(t, result{code: 200}, r.do(req))
	})
}

func TestABodyThatCannotBeRewoundReturnsTheLastResponse(t *testing.T) {
	expected := result{code: 503, body: "Service Unavailable"}
	runWithFakeClock(t, "GetBody fails", func(t *testing.T) {
		r := newClientWithPolicy(t, status(503), fastRetryPolicy)
		req := r.request("PUT", api, strings.NewReader("x"))
		req.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }
		assert.Equal(t, expected, r.do(req))
		assert.Equal(t, []fusebox.Reason{fusebox.ReasonReplay}, r.reasons(fusebox.EventRetryWithheld))
	})
	runWithFakeClock(t, "the last attempt never stops reading", func(t *testing.T) {
		r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
			go func() { _, _ = req.Body.Read(make([]byte, 1)) }()
			synctest.Wait()
			return status(503)(new(http.Request))
		}), fastRetryPolicy)
		req := r.request("PUT", api, readerFunc(func([]byte) (int, error) { <-t.Context().Done(); return 0, io.EOF }))
		req.GetBody = func() (io.ReadCloser, error) { panic("the reader is still in use") }
		assert.Equal(t, expected, r.do(req))
		assert.Less(t, r.elapsed(), 2*time.Second)
	})
}

func TestAnOldAttemptCannotReadTheBody(t *testing.T) {
	var old io.Reader
	r := newClientWithPolicy(t, respondInSequence(func(req *http.Request) (*http.Response, error) {
		old = req.Body
		return nil, errReset
	}, func(req *http.Request) (*http.Response, error) {
		stolen, _ := io.ReadAll(old)
		assert.Empty(t, stolen)
		return &http.Response{StatusCode: 200, Body: req.Body}, nil
	}), fastRetryPolicy)
	body := &closeCountingBody{Reader: strings.NewReader("OK")}
	assert.Equal(t, ok200, r.do(r.request("PUT", api, body)))
	body.requireClosedOnce(t)
}

func TestAnInnerTransportMayReadACopyOfTheBody(t *testing.T) {
	signer := responder(func(req *http.Request) (*http.Response, error) {
		signed, _ := req.GetBody()
		_, _ = io.Copy(io.Discard, signed)
		return &http.Response{StatusCode: 200, Body: req.Body}, signed.Close()
	})
	r, text := newClientWithPolicy(t, signer, fastRetryPolicy), strings.Repeat("x", 1<<20)
	assert.Equal(t, result{code: 200, body: text}, r.do(r.request("PUT", api, strings.NewReader(text))))
}

func TestExpectContinueReadsNothingAhead(t *testing.T) {
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		s := serve(func(_ int, w http.ResponseWriter, _ *http.Request) { w.WriteHeader(401) })
		s.base.ExpectContinueTimeout = time.Minute
		unread := strings.NewReader("secret")
		r, body := newClientWithPolicy(t, s.base, fastRetryPolicy), &closeCountingBody{Reader: unread}
		assert.Equal(t, result{code: 401}, r.do(r.request("PUT", s.URL, body, "Expect", "100-continue")))
		body.requireClosedOnce(t)
		assert.Equal(t, 6, unread.Len())
	})
}

func TestACommittedWriteIsNotSentTwice(t *testing.T) {
	faults := map[string]func(http.ResponseWriter, *http.Request){
		"500":   func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) },
		"hang":  func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
		"reset": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	}
	runOverHTTP1AndHTTP2(t, func(t *testing.T, serve serveFunc) {
		for name, fault := range faults {
			for _, tt := range []struct {
				method string
				header []string
				again  bool
			}{
				{"POST", nil, false},
				{"POST", []string{"Idempotency-Key", "k"}, true},
				{"PUT", []string{"If-None-Match", "*"}, false},
				{"PUT", nil, false},
				{"DELETE", nil, false},
			} {
				s := serve(func(hit int, w http.ResponseWriter, r *http.Request) {
					_, _ = io.ReadAll(r.Body)
					if hit == 2 {
						fault(w, r)
					}
				})
				readResult(s.Client().Get(s.URL)) // net/http is readier to replay on a used connection
				r := newClientWithPolicy(t, s.base, fusebox.Policy{Backoff: fastBackoff, AttemptTimeout: 250 * ms})
				got := r.do(r.request(tt.method, s.URL, strings.NewReader("order"), tt.header...))
				assert.Equal(t, tt.again, got.code == 200, "%s %v", name, tt)
				assert.Equal(t, tt.again, s.requestCount.Load() > 2, "%s %v", name, tt)
				assert.Equal(t, name == "hang" && !tt.again, os.IsTimeout(got.err))
			}
		}
	})
}

func TestARejectionReleasesThePipesWriter(t *testing.T) {
	r := newTestClient(t, status(200), fusebox.Config{})
	require.NoError(t, r.ForceOpen("api.test", time.Hour))
	reader, writer := io.Pipe()
	body := &closeCountingBody{Reader: reader}
	assert.ErrorIs(t, r.do(r.request("POST", api, body)).err, fusebox.ErrCircuitOpen)
	body.requireClosedOnce(t)
	_, err := writer.Write([]byte("x"))
	assert.ErrorIs(t, err, io.ErrClosedPipe)
}

package test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/h2relay"
)

// uploadPolicies differ in whether an attempt has a context of its own to cancel.
var uploadPolicies = []fusebox.Policy{{}, {AttemptTimeout: time.Minute}}

func TestAnHTTP2UploadOutlivesAnEmptyResponse(t *testing.T) {
	const size = 4 << 20 // more than the flow-control window
	runOverEachBase(t, func(t *testing.T, setup baseSetup, secure bool) {
		responded, received := make(chan struct{}), make(chan int64)
		s := newRelayServer(t, secure, nil)(func(_ int, w http.ResponseWriter, r *http.Request) {
			h2relay.RespondEarly(w, r, 202)
			<-responded
			n, _ := io.Copy(io.Discard, r.Body)
			received <- n
		})
		for i, policy := range uploadPolicies {
			r := setup.newClient(t, s.base, policy)
			stream := &closeCountingBody{Reader: bytes.NewReader(make([]byte, size))}
			assert.Equal(t, result{code: 202}, r.do(r.request("POST", s.URL, []io.Reader{stream, bytes.NewReader(make([]byte, size))}[i])))
			responded <- struct{}{}
			assert.EqualValues(t, size, <-received)
			if i == 0 {
				stream.requireClosedOnce(t)
			}
		}
	})
}

func TestAnUploadThatAWrapperHasBufferedOutlivesTheResponse(t *testing.T) {
	const size = 4 << 20
	responded, received := make(chan struct{}), make(chan int64)
	s := newRelayServer(t, false, nil)(func(_ int, w http.ResponseWriter, r *http.Request) {
		h2relay.RespondEarly(w, r, 202)
		<-responded
		n, _ := io.Copy(io.Discard, r.Body)
		received <- n
	})
	var attemptCtx context.Context
	r := newClientWithPolicy(t, responder(func(req *http.Request) (*http.Response, error) {
		buffered, _ := io.ReadAll(req.Body)
		defer req.Body.Close()
		req, attemptCtx = req.Clone(req.Context()), req.Context()
		req.Body = io.NopCloser(bytes.NewReader(buffered))
		return s.base.RoundTrip(req)
	}), fusebox.Policy{})
	assert.Equal(t, result{code: 202}, r.do(r.request("POST", s.URL, bytes.NewReader(make([]byte, size)))))
	close(responded)
	assert.EqualValues(t, size, <-received)
	waitUntil(t, "the attempt is released", func() bool { return attemptCtx.Err() != nil })
}

// net/http gives such an upload 50 ms, which do not pass on the fake clock.
func TestAnHTTP1UploadOutlivesAResponseThatIsClosedUnread(t *testing.T) {
	const size = 8 << 20
	for _, setup := range baseSetups {
		for _, policy := range uploadPolicies {
			synctest.Test(t, func(t *testing.T) {
				responded, received := make(chan struct{}), make(chan int64)
				s := httptest.NewTestServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					_ = http.NewResponseController(w).EnableFullDuplex()
					w.Header().Set("Content-Length", "2")
					_, _ = io.WriteString(w, "OK")
					flush(w)
					<-responded
					n, _ := io.Copy(io.Discard, r.Body)
					received <- n
				}))
				r := setup.newClient(t, s.Client().Transport.(*http.Transport), policy)
				body := io.MultiReader(bytes.NewReader(make([]byte, size/2)), newPipeBody("", responded), bytes.NewReader(make([]byte, size/2)))
				resp, err := r.client.Do(r.request("POST", "http://api.test/", body))
				require.NoError(t, err)
				require.NoError(t, resp.Body.Close())
				close(responded)
				assert.EqualValues(t, size, <-received, setup.name)
			})
		}
	}
}

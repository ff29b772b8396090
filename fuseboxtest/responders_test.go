package fuseboxtest_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fuseboxtest"
)

const mockURL = "https://api.test/"

func newMock(responder httpmock.Responder) *httpmock.MockTransport {
	mock := httpmock.NewMockTransport()
	mock.RegisterNoResponder(responder)
	return mock
}

func newClient(responder httpmock.Responder) *http.Client {
	return &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: newMock(responder)})}
}

func readBody(resp *http.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func newGET() *http.Request { return httptest.NewRequest("GET", mockURL, nil) }

func echoBody(req *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(req.Body)
	return httpmock.NewBytesResponse(200, body), err
}

func TestARefusedWriteIsResentWholeHoweverTheMockIsInstalled(t *testing.T) {
	wrap := func(base http.RoundTripper) http.RoundTripper { return struct{ http.RoundTripper }{base} }
	for name, config := range map[string]fusebox.Config{
		"activated":             {},
		"activated and wrapped": {Wrap: wrap},
		"as Base":               {Base: httpmock.DefaultTransport},
		"as Base and wrapped":   {Base: httpmock.DefaultTransport, Wrap: wrap},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				httpmock.Activate(t)
				httpmock.RegisterResponder("POST", mockURL, fuseboxtest.NewFlakyResponder(2, 3,
					fuseboxtest.NewRefusedResponder(), fuseboxtest.NewSlowResponder(time.Second, echoBody)))
				client := &http.Client{Transport: fusebox.MustNew(config)}
				for _, body := range []io.Reader{newStream(), strings.NewReader("order"), newStream()} {
					echoed, err := readBody(client.Post(mockURL, "text/plain", body))
					require.NoError(t, err)
					assert.Equal(t, "order", echoed)
				}
				assert.Equal(t, 9, httpmock.GetTotalCallCount())
			})
		})
	}
}

func TestARefusalIsNoProofForTheNextAttempt(t *testing.T) {
	for name, next := range map[string]httpmock.Responder{
		"reset": fuseboxtest.NewResetResponder(), "plain error": httpmock.NewErrorResponder(io.EOF),
	} {
		synctest.Test(t, func(t *testing.T) {
			mock := newMock(httpmock.Responder(fuseboxtest.NewRefusedResponder()).Then(next))
			client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: mock})}
			_, err := readBody(client.Post(mockURL, "text/plain", strings.NewReader("order")))
			assert.Error(t, err, name)
			assert.Equal(t, 2, mock.GetTotalCallCount(), name)
		})
	}
}

func TestASlowResponderTakesItsDelayOrUntilTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow, start := fuseboxtest.NewSlowResponder(3*time.Second, respondOK), time.Now()
		_, err := readBody(slow(newGET()))
		require.NoError(t, err)
		assert.Equal(t, 3*time.Second, time.Since(start))

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = readBody(slow(newGET().WithContext(ctx)))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 4*time.Second, time.Since(start))
	})
}

func TestClientTimeoutEndsAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, start := newClient(fuseboxtest.NewHangingResponder()), time.Now()
		client.Timeout = time.Second
		_, err := readBody(client.Get(mockURL))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestConcurrentRequestsAreCountedExactly(t *testing.T) {
	for name, responder := range map[string]fuseboxtest.Responder{
		"flaky":      fuseboxtest.NewFlakyResponder(7, 10, httpmock.NewStringResponder(503, ""), respondOK),
		"rate limit": fuseboxtest.NewRateLimitResponder(30, time.Hour, respondOK),
	} {
		var successCount atomic.Int64
		var requests sync.WaitGroup
		for range 100 {
			requests.Go(func() {
				if body, _ := readBody(responder(newGET())); body == responseBody {
					successCount.Add(1)
				}
			})
		}
		requests.Wait()
		assert.EqualValues(t, 30, successCount.Load(), name)
	}
}

func TestRetryAfterCountsDownToTheNextWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		responder := fuseboxtest.NewRateLimitResponder(2, 3*time.Second, respondOK)
		var retryAfters []string
		for range 7 {
			resp, err := responder(newGET())
			require.NoError(t, err)
			retryAfters = append(retryAfters, resp.Header.Get("Retry-After"))
			time.Sleep(750 * time.Millisecond)
		}
		assert.Equal(t, []string{"", "", "2", "1", "", "", "2"}, retryAfters)
	})
}

func TestOnlyABodyLongerThanByteCountIsTruncated(t *testing.T) {
	for byteCount, expectedErr := range map[int]error{0: io.ErrUnexpectedEOF, 9: io.ErrUnexpectedEOF, 10: nil} {
		body, err := readBody(fuseboxtest.NewTruncatedResponder(byteCount, respondOK)(newGET()))
		assert.Equal(t, responseBody[:byteCount], body)
		assert.Equal(t, expectedErr, err)
	}
}

func TestATruncatedDownloadIsResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		content := strings.Repeat(responseBody, 10_000)
		client := newClient(fuseboxtest.NewTruncatedResponder(40_000, func(req *http.Request) (*http.Response, error) {
			recorder := httptest.NewRecorder()
			recorder.Header().Set("ETag", `"1"`)
			http.ServeContent(recorder, req, "", time.Time{}, strings.NewReader(content))
			return recorder.Result(), nil
		}))
		body, err := readBody(client.Get(mockURL))
		require.NoError(t, err)
		assert.Equal(t, content, body)
	})
}

func TestAnErrorOfTheRequestBodyIsReturned(t *testing.T) {
	readErr := errors.New("read failed")
	_, err := readBody(fuseboxtest.NewResetResponder()(httptest.NewRequest("POST", mockURL, iotest.ErrReader(readErr))))
	assert.ErrorIs(t, err, readErr)
}

func TestAnInvalidArgumentPanicsWithItsName(t *testing.T) {
	for expected, construct := range map[string]func(){
		"byteCount is -1: must not be negative":            func() { fuseboxtest.NewTruncatedResponder(-1, respondOK) },
		"delay is -1s: must not be negative":               func() { fuseboxtest.NewSlowResponder(-time.Second, respondOK) },
		"cycleLength is 0: must be positive":               func() { fuseboxtest.NewFlakyResponder(0, 0, respondOK, respondOK) },
		"failureCount is 3: must be from 0 to cycleLength": func() { fuseboxtest.NewFlakyResponder(3, 2, respondOK, respondOK) },
		"limit is -1: must not be negative":                func() { fuseboxtest.NewRateLimitResponder(-1, time.Second, respondOK) },
		"window is 0s: must be positive":                   func() { fuseboxtest.NewRateLimitResponder(1, 0, respondOK) },
	} {
		assert.PanicsWithValue(t, "fuseboxtest: "+expected, construct)
	}
}

func TestThePackageDoesNotImportHTTPMock(t *testing.T) {
	dependencies, err := exec.Command("go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.NotContains(t, string(dependencies), "httpmock")
}

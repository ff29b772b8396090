package fusebox_test

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

// These tests use httpmock as users do. The full suites are in test/.

const orders = "https://api.example.com/orders"

func TestGoogleTimesOutIsRejectedAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := httpmock.NewMockTransport()
		mock.RegisterResponder("GET", "https://google.com", httpmock.NewStringResponder(200, "OK").Delay(time.Millisecond))
		transport := fusebox.MustNew(fusebox.Config{
			Base:   mock,
			Policy: fusebox.Policy{Breaker: &breaker.Config{FailureThreshold: 1, ResetTimeout: time.Second}},
		})
		client := &http.Client{Transport: transport, Timeout: time.Nanosecond}

		_, err := client.Get("https://google.com")
		assert.True(t, os.IsTimeout(err), err)
		assert.NotErrorIs(t, err, fusebox.ErrCircuitOpen)
		_, err = client.Get("https://google.com")
		assert.ErrorIs(t, err, fusebox.ErrCircuitOpen)

		time.Sleep(time.Second)
		client.Timeout = time.Minute
		resp, err := client.Get("https://google.com")
		require.NoError(t, err)
		assert.Equal(t, "OK", read(t, resp))
		assert.Equal(t, breaker.Closed, transport.Status()[0].State)
		assert.Equal(t, 2, mock.GetTotalCallCount())
	})
}

func TestAReadIsRetriedAndAWriteIsNot(t *testing.T) {
	for method, expected := range map[string]string{"GET": "done", "POST": "busy"} {
		synctest.Test(t, func(t *testing.T) {
			mock := httpmock.NewMockTransport()
			mock.RegisterResponder(method, orders, httpmock.NewStringResponder(503, "busy").Then(httpmock.NewStringResponder(200, "done")))
			client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: mock})}

			req, err := http.NewRequest(method, orders, strings.NewReader("{}"))
			require.NoError(t, err)
			resp, err := client.Do(req)
			require.NoError(t, err)
			assert.Equal(t, expected, read(t, resp), method)
		})
	}
}

func read(t *testing.T, resp *http.Response) string {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body)
}

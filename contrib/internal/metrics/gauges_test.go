package metrics

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func sendGet(transport http.RoundTripper, url string) {
	if resp, err := (&http.Client{Transport: transport, Timeout: 2 * time.Second}).Get(url); err == nil {
		_ = resp.Body.Close()
	}
}

func TestOpenCircuitsKeepTheirLabelsBeyondMaxSeries(t *testing.T) {
	r := NewRecorder(0)
	r.MaxSeries = 3
	transport := fusebox.MustNew(fusebox.Config{Base: roundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 200}, nil
	})})
	r.Observe(transport)
	for _, host := range "abcdez" {
		sendGet(transport, fmt.Sprintf("http://%c", host))
	}
	require.NoError(t, transport.ForceOpen("z", time.Hour))
	assert.Equal(t, map[string]int64{"z:80  open": 1, "a:80  closed": 1, "b:80  closed": 1, "other other closed": 3}, readSeries(t, r, Circuits))
	assert.Len(t, readSeries(t, r, "retry_budget"), 6, "other gauges keep every host")
}

func TestAHostThatShedsLoadIsNamedWithItsInferredRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, workers := NewRecorder(1), make(chan struct{}, 4)
		transport := fusebox.MustNew(fusebox.Config{
			OnEvent: func(e fusebox.Event) { r.Record(&e) },
			Base: roundTripper(func(*http.Request) (*http.Response, error) {
				select {
				case workers <- struct{}{}:
					time.Sleep(40 * time.Millisecond)
					<-workers
					return &http.Response{StatusCode: 200}, nil
				default:
					return &http.Response{StatusCode: 503}, nil
				}
			}),
		})
		r.Observe(transport)
		sendGet(transport, "http://first")
		var calls sync.WaitGroup
		defer calls.Wait()
		for i := range 4000 {
			calls.Go(func() { sendGet(transport, "http://busy") })
			time.Sleep([]time.Duration{20, 5}[min(i/500, 1)] * time.Millisecond)
		}
		assert.InDelta(t, 100, readSeries(t, r, "overload_rate_limit")["busy:80  "], 50, "the host serves 100 requests a second")
		assert.Positive(t, readSeries(t, r, "overloads")["busy:80  "])
	})
}

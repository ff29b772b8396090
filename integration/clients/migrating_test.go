package clients

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/sony/gobreaker/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// schedule makes a call a second, on a fake clock, to a host that always
// answers 503. It returns the times at which the host got a request.
func schedule(t *testing.T, method string, calls int, wrap func(base http.RoundTripper) http.RoundTripper) []time.Duration {
	var times []time.Duration
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		client := &http.Client{Transport: wrap(roundTripFunc(func(*http.Request) (*http.Response, error) {
			times = append(times, time.Since(start))
			recorder := httptest.NewRecorder()
			recorder.WriteHeader(http.StatusServiceUnavailable)
			return recorder.Result(), nil
		}))}
		for range calls {
			_, err := send(t.Context(), client, method, "http://127.0.0.1", "hello")
			require.Error(t, err)
			// The extra keeps calls off the very instant at which a timeout ends.
			time.Sleep(time.Second + time.Millisecond)
		}
	})
	return times
}

func withPolicy(policy fusebox.Policy) func(http.RoundTripper) http.RoundTripper {
	return func(base http.RoundTripper) http.RoundTripper {
		return fusebox.MustNew(fusebox.Config{Base: base, Policy: policy})
	}
}

func TestMigratingFromRetryableHTTP(t *testing.T) {
	theirs := func(base http.RoundTripper) http.RoundTripper {
		client := retryablehttp.NewClient()
		client.HTTPClient.Transport, client.Logger = base, nil
		return client.StandardClient().Transport
	}
	policy := fusebox.Policy{
		MaxAttempts:   5,
		Backoff:       backoff.Decay{Base: 500 * time.Millisecond, Rate: 2, Max: 30 * time.Second},
		MaxRetryAfter: fusebox.Off,
	}

	assert.Equal(t, schedule(t, http.MethodGet, 1, theirs), schedule(t, http.MethodGet, 1, withPolicy(policy)))
	assert.Len(t, schedule(t, http.MethodPost, 1, theirs), 5)
	assert.Len(t, schedule(t, http.MethodPost, 1, withPolicy(policy)), 1)
}

func TestMigratingFromGobreaker(t *testing.T) {
	theirs := func(base http.RoundTripper) http.RoundTripper {
		circuit := gobreaker.NewCircuitBreaker[*http.Response](gobreaker.Settings{})
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			return circuit.Execute(func() (*http.Response, error) {
				resp, err := base.RoundTrip(req)
				if err == nil && resp.StatusCode >= 500 {
					return nil, assert.AnError
				}
				return resp, err
			})
		})
	}
	policy := fusebox.Policy{
		MaxAttempts: 1,
		Breaker:     &breaker.Config{FailureThreshold: 6, ResetTimeout: time.Minute},
	}

	expected := schedule(t, http.MethodGet, 150, theirs)
	require.Len(t, expected, 8, "six failures and two probes")
	assert.Equal(t, expected, schedule(t, http.MethodGet, 150, withPolicy(policy)))
}

func TestMigratingFromFailsafe(t *testing.T) {
	theirs := func(base http.RoundTripper) http.RoundTripper {
		retries := failsafehttp.NewRetryPolicyBuilder().
			WithBackoff(100*time.Millisecond, time.Second).
			AbortOnErrors(circuitbreaker.ErrOpen).
			Build()
		circuit := circuitbreaker.NewBuilder[*http.Response]().
			HandleIf(func(resp *http.Response, err error) bool { return err != nil || resp.StatusCode >= 500 }).
			WithFailureThreshold(5).
			WithDelay(30 * time.Second).
			Build()
		return failsafehttp.NewRoundTripper(base, retries, circuit)
	}
	policy := fusebox.Policy{
		MaxAttempts: 3,
		Backoff:     backoff.Decay{Base: 50 * time.Millisecond, Rate: 2, Max: time.Second},
		Breaker:     &breaker.Config{FailureThreshold: 5, ResetTimeout: 30 * time.Second},
	}

	expected := schedule(t, http.MethodGet, 10, theirs)
	require.Len(t, expected, 5, "the circuit should open within the second call")
	assert.Equal(t, expected, schedule(t, http.MethodGet, 10, withPolicy(policy)))
}

package fusebox_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/jarcoal/httpmock"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
)

func Example() {
	client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{})}
	_ = client // use it as any other
}

// The first call times out, the second is rejected, and a second later a probe
// closes the circuit.
func Example_google() {
	google := httpmock.NewMockTransport() // nothing is dialled
	google.RegisterResponder("GET", "https://google.com", httpmock.NewStringResponder(200, "").Delay(300*time.Millisecond))
	client := &http.Client{Timeout: 50 * time.Millisecond, Transport: fusebox.MustNew(fusebox.Config{
		Base:   google,
		Policy: fusebox.Policy{Breaker: &breaker.Config{FailureThreshold: 1, ResetTimeout: time.Second}},
	})}

	_, err := client.Get("https://google.com")
	fmt.Println("timed out:", os.IsTimeout(err))
	_, err = client.Get("https://google.com")
	fmt.Println("rejected:", errors.Is(err, fusebox.ErrCircuitOpen))

	time.Sleep(time.Second)
	client.Timeout = time.Minute
	if resp, err := client.Get("https://google.com"); err == nil {
		defer resp.Body.Close()
		fmt.Println("probe:", resp.StatusCode)
	}
	// Output:
	// timed out: true
	// rejected: true
	// probe: 200
}

func ExampleIdempotent() {
	mock := httpmock.NewMockTransport()
	mock.RegisterResponder("POST", "https://api.example.com/", httpmock.NewStringResponder(503, "").
		Then(httpmock.NewStringResponder(200, "")))
	client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: mock})}

	ctx := context.Background()
	req, _ := http.NewRequestWithContext(fusebox.Idempotent(ctx), "POST", "https://api.example.com/", strings.NewReader("{ search }"))
	if resp, err := client.Do(req); err == nil {
		defer resp.Body.Close()
		fmt.Println(resp.StatusCode)
	}
	// Output: 200
}

func ExampleResend() {
	hosts := map[string]fusebox.Policy{
		"api.example.com": {Resend: &fusebox.Resend{Methods: []string{"PUT", "DELETE"}, Statuses: []int{429}}},
	}

	mock := httpmock.NewMockTransport()
	mock.RegisterResponder("PUT", "https://api.example.com/", httpmock.NewStringResponder(503, "").
		Then(httpmock.NewStringResponder(200, "")))
	client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: mock, Hosts: hosts})}
	req, _ := http.NewRequest("PUT", "https://api.example.com/", strings.NewReader("value"))
	if resp, err := client.Do(req); err == nil {
		defer resp.Body.Close()
		fmt.Println(resp.StatusCode)
	}
	// Output: 200
}

func ExampleOpenError() {
	transport := fusebox.MustNew(fusebox.Config{Base: httpmock.NewMockTransport()})
	if err := transport.ForceOpen("api.example.com", 10*time.Minute); err != nil {
		fmt.Println(err)
	}
	client := &http.Client{Transport: transport}

	_, err := client.Get("https://api.example.com/")
	var open *fusebox.OpenError
	if errors.As(err, &open) { // or errors.Is(err, fusebox.ErrCircuitOpen)
		fmt.Println(open.Host, "was not called; try again in", time.Until(open.RetryAt).Round(time.Second))
	}
	// Output: api.example.com:443 was not called; try again in 10m0s
}

func ExampleTransport_Update() {
	transport := fusebox.MustNew(fusebox.Config{
		Policy: fusebox.Policy{Mode: fusebox.Shadow, MaxAttempts: 1},
		Logger: slog.Default(),
	})

	err := transport.Update(fusebox.Policy{Mode: fusebox.Shadow, MaxAttempts: 1}, map[string]fusebox.Policy{
		"api.example.com": {Mode: fusebox.Enforce, MaxAttempts: 4},
	})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleEvent() {
	mock := httpmock.NewMockTransport()
	mock.RegisterResponder("GET", "https://api.example.com/", httpmock.NewStringResponder(503, "").
		Then(httpmock.NewStringResponder(200, "done")))
	client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{
		Base:    mock,
		OnEvent: func(e fusebox.Event) { fmt.Println(e.Host, e.Kind, e.Attempt, e.StatusCode) },
	})}
	if resp, err := client.Get("https://api.example.com/"); err == nil {
		defer resp.Body.Close()
		_, _ = io.Copy(os.Stdout, resp.Body)
	}
	// Output:
	// api.example.com:443 attempt 1 503
	// api.example.com:443 retry 1 0
	// api.example.com:443 attempt 2 200
	// api.example.com:443 call_end 2 200
	// done
}

func ExampleHedge() {
	policy := fusebox.Policy{Hedge: &fusebox.Hedge{Quantile: 0.95, After: 50 * time.Millisecond}}

	mock := httpmock.NewMockTransport()
	mock.RegisterResponder("GET", "https://api.example.com/", func(req *http.Request) (*http.Response, error) {
		if fusebox.AttemptNumber(req.Context()) == 1 {
			<-req.Context().Done() // the first attempt hangs
			return nil, req.Context().Err()
		}
		return httpmock.NewStringResponse(200, "from the hedge"), nil
	})
	client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: mock, Policy: policy})}
	if resp, err := client.Get("https://api.example.com/"); err == nil {
		defer resp.Body.Close()
		_, _ = io.Copy(os.Stdout, resp.Body)
	}
	// Output: from the hedge
}

func ExampleLimit() {
	policy := fusebox.Policy{Limit: &fusebox.Limit{Max: 1}}

	mock := httpmock.NewMockTransport()
	mock.RegisterResponder("GET", "https://api.example.com/", httpmock.NewStringResponder(200, "a download"))
	client := &http.Client{Timeout: 400 * time.Millisecond, Transport: fusebox.MustNew(fusebox.Config{Base: mock, Policy: policy})}
	if unread, err := (&http.Client{Transport: client.Transport}).Get("https://api.example.com/"); err == nil {
		defer unread.Body.Close()
	}
	_, err := client.Get("https://api.example.com/")
	fmt.Println(errors.Is(err, fusebox.ErrOverloaded))
	// Output: true
}

func ExamplePolicy_failover() {
	hosts := map[string]fusebox.Policy{
		"api.example.com": {Failover: []string{"https://api.eu.example.com"}, AttemptTimeout: time.Second},
	}

	mock := httpmock.NewMockTransport()
	mock.RegisterResponder("GET", "https://api.example.com/", httpmock.NewStringResponder(503, ""))
	mock.RegisterResponder("GET", "https://api.eu.example.com/", httpmock.NewStringResponder(200, "from Europe"))
	client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: mock, Hosts: hosts})}
	if resp, err := client.Get("https://api.example.com/"); err == nil {
		defer resp.Body.Close()
		_, _ = io.Copy(os.Stdout, resp.Body)
	}
	// Output: from Europe
}

func ExampleConfig_fallback() {
	fallback := func(req *http.Request, err error) (*http.Response, error) {
		if req.Method != http.MethodGet {
			return nil, err
		}
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("from the cache"))}, nil
	}

	transport := fusebox.MustNew(fusebox.Config{Base: httpmock.NewMockTransport(), Fallback: fallback})
	_ = transport.ForceOpen("api.example.com", time.Minute)
	client := &http.Client{Transport: transport}
	if resp, err := client.Get("https://api.example.com/"); err == nil {
		defer resp.Body.Close()
		_, _ = io.Copy(os.Stdout, resp.Body)
	}
	// Output: from the cache
}

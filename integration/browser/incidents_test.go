package browser

import (
	"context"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/memnet"
	"github.com/fusebox/fusebox/statuspage"
)

// incidents simulates hosts that each develop one kind of fault.
type incidents struct {
	start   time.Time
	workers chan struct{} // of db.example.com

	mu            sync.Mutex    // guards requestCounts
	requestCounts map[int64]int // of llm.example.com, by Unix second
}

func (s *incidents) isAfter(seconds time.Duration) bool {
	return time.Since(s.start) > seconds*time.Second
}

func (s *incidents) isOverQuota() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requestCounts[time.Now().Unix()]++
	return s.requestCounts[time.Now().Unix()] > 3
}

func (s *incidents) respond(req *http.Request) (*http.Response, error) {
	time.Sleep(20 * time.Millisecond)
	resp := &http.Response{StatusCode: 200, Header: http.Header{}}
	switch host := req.URL.Host; {
	case host == "pay.example.com" && s.isAfter(170), host == "search.example.com" && s.isAfter(60) && !s.isAfter(75):
		resp.StatusCode = 503
	case host == "geo.example.com" && s.isAfter(255):
		return nil, &net.OpError{Op: "dial", Err: &net.DNSError{Err: "no such host", IsNotFound: true}}
	case host == "llm.example.com" && s.isAfter(110) && s.isOverQuota():
		resp.StatusCode = 429
		resp.Header.Set("Retry-After", "1")
	case host == "mail.example.com" && s.isAfter(275):
		<-req.Context().Done()
		return nil, req.Context().Err()
	case host == "db.example.com":
		s.workers <- struct{}{}
		time.Sleep(map[bool]time.Duration{false: 100, true: 500}[s.isAfter(230)] * time.Millisecond)
		<-s.workers
	case req.URL.Path == "/reports" && s.isAfter(210):
		resp.StatusCode = 500
	}
	return resp, nil
}

// newTransport sends orders.example.com to three servers, of which one fails, and mocks the other hosts.
func (s *incidents) newTransport(t *testing.T) *fusebox.Transport {
	network, addresses := new(memnet.Network), []string{"10.0.0.1:80", "10.0.0.2:80", "10.0.0.3:80"}
	for i, address := range addresses {
		server := network.Serve(address, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(400 * time.Millisecond)
			if i == 0 && s.isAfter(190) {
				w.WriteHeader(503)
			}
		})})
		t.Cleanup(func() { _ = server.Close() })
	}
	transport := fusebox.MustNew(fusebox.Config{
		Hosts: map[string]fusebox.Policy{"orders.example.com": {Endpoints: addresses}},
		Wrap: func(base http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) {
				if req.URL.Host == "orders.example.com" {
					return base.RoundTrip(req)
				}
				return s.respond(req)
			})
		},
	})
	network.Configure(transport.Base().(*http.Transport), true)
	return transport
}

// simulateIncidents runs five minutes with a fault of each kind, and returns the page at their end.
func simulateIncidents(t *testing.T) *httptest.ResponseRecorder {
	urls := []string{
		"https://pay.example.com", "https://geo.example.com", "https://llm.example.com", "https://search.example.com", "https://cdn.example.com",
		"https://shop.example.com/cart", "https://shop.example.com/reports", "https://mail.example.com",
		"https://db.example.com", "https://db.example.com", "http://orders.example.com",
	}
	page := httptest.NewRecorder()
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(14 * time.Hour)
		s := &incidents{start: time.Now(), workers: make(chan struct{}, 4), requestCounts: map[int64]int{}}
		transport := s.newTransport(t)
		handler := statuspage.New(transport, statuspage.Options{Controls: true})
		ctx, cancel := context.WithCancel(t.Context())
		var calls sync.WaitGroup
		for random := rand.New(rand.NewPCG(1, 1)); !s.isAfter(298); time.Sleep(16 * time.Millisecond) {
			url := urls[random.IntN(len(urls))]
			client := &http.Client{Transport: transport, Timeout: 5 * time.Second}
			if url == "https://mail.example.com" {
				client.Timeout = 0
			}
			calls.Go(func() {
				req, _ := http.NewRequestWithContext(ctx, "GET", url, nil)
				if resp, err := client.Do(req); err == nil {
					_ = resp.Body.Close()
				}
			})
		}
		handler.ServeHTTP(page, httptest.NewRequest("GET", "/", nil))
		cancel()
		calls.Wait()
		time.Sleep(time.Minute) // for the servers' handlers to return
	})
	return page
}

package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

// limit is the requests that each API key may make in a second.
const limit = 50

// newServer counts requests in windows of a second, and says what remains as the IETF's draft does.
func newServer() *httptest.Server {
	var (
		mu     sync.Mutex // guards the rest
		window time.Time
		used   = map[string]int{}
	)
	countRequest := func(key string) (remaining int) {
		mu.Lock()
		defer mu.Unlock()
		if now := time.Now().Truncate(time.Second); now.After(window) {
			window, used = now, map[string]int{}
		}
		used[key]++
		return limit - used[key]
	}
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		remaining := countRequest(r.Header.Get("X-Api-Key"))
		w.Header().Set("RateLimit", fmt.Sprintf(`"default";r=%d;t=1`, max(remaining, 0)))
		if remaining < 0 {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		time.Sleep(20 * time.Millisecond)
	}))
}

// Package library configures fusebox and its peers, each as its own docs advise.
package library

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/fusebox/fusebox"
)

// Library is one configuration of a resilience library.
type Library struct {
	Name string
	// HasBreaker is set if it has a circuit breaker.
	HasBreaker bool
	// Wrap returns a new transport over base. A nil base means its own default.
	Wrap func(base http.RoundTripper) http.RoundTripper
}

// Defaults returns fusebox's zero Config, then the peers, then the bare base.
func Defaults() []Library {
	return []Library{
		Fusebox("fusebox", fusebox.Config{}),
		Retryable(),
		Gobreaker(time.Minute, 0), Gobreaker(time.Second, 0),
		Failsafe(5*time.Second, Extras{}), Failsafe(time.Second, Extras{}),
		Bare(),
	}
}

// WithWrites adds to [Defaults] the configuration that differs only where calls write.
func WithWrites() []Library { return slices.Insert(Defaults(), 2, RetryableReads()) }

// Select returns the libraries whose name contains one of the comma-separated filters.
func Select(filters string, libraries ...Library) []Library {
	return slices.DeleteFunc(slices.Clone(libraries), func(l Library) bool {
		return !slices.ContainsFunc(strings.Split(filters, ","), func(filter string) bool { return strings.Contains(l.Name, filter) })
	})
}

// ListNames returns the name of each library.
func ListNames(libraries []Library) (names []string) {
	for _, l := range libraries {
		names = append(names, l.Name)
	}
	return names
}

// Fusebox is fusebox with the given settings.
func Fusebox(name string, config fusebox.Config) Library {
	return Library{Name: name, HasBreaker: true, Wrap: func(base http.RoundTripper) http.RoundTripper {
		config := config
		config.Base = base
		return fusebox.MustNew(config)
	}}
}

// Retryable is go-retryablehttp with its defaults, except for the logger.
func Retryable() Library {
	return Library{Name: "go-retryablehttp", Wrap: func(base http.RoundTripper) http.RoundTripper {
		client := retryablehttp.NewClient()
		client.Logger = nil
		if base != nil {
			client.HTTPClient.Transport = base
		}
		return &retryablehttp.RoundTripper{Client: client}
	}}
}

// RetryableReads is go-retryablehttp with writes bypassing it.
func RetryableReads() Library {
	return Library{Name: "go-retryablehttp, reads only", Wrap: func(base http.RoundTripper) http.RoundTripper {
		base = orDefault(base)
		return byMethod{reads: Retryable().Wrap(base), writes: base}
	}}
}

type byMethod struct{ reads, writes http.RoundTripper }

func (b byMethod) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet || req.Method == http.MethodHead {
		return b.reads.RoundTrip(req)
	}
	return b.writes.RoundTrip(req)
}

// Bare is no protection at all.
func Bare() Library { return Library{Name: "bare", Wrap: orDefault} }

func orDefault(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		return http.DefaultTransport.(*http.Transport).Clone()
	}
	return base
}

// perHost gives each host a transport of its own, which the peers leave to users.
type perHost struct {
	hosts sync.Map
	build func() http.RoundTripper
}

func (p *perHost) RoundTrip(req *http.Request) (*http.Response, error) {
	found, ok := p.hosts.Load(req.URL.Host)
	if !ok {
		found, _ = p.hosts.LoadOrStore(req.URL.Host, p.build())
	}
	return found.(http.RoundTripper).RoundTrip(req)
}

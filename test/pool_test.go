package test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/memnet"
)

const (
	memoryAddress = "10.0.0.1:80"
	memoryURL     = "http://10.0.0.1"
)

// poolFixture is a client and a server in virtual time. The server sleeps for the duration in the query.
type poolFixture struct {
	*testing.T
	network *memnet.Network
	server  *http.Server
	base    *http.Transport
	client  *http.Client
	isHTTP2 bool
}

func (f *poolFixture) startServer(server *http.Server) {
	if server.Handler == nil {
		server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			duration, _ := time.ParseDuration(r.URL.RawQuery)
			select {
			case <-time.After(duration):
			case <-r.Context().Done():
			}
			echo(w, r)
		})
	}
	f.server = f.network.Serve(memoryAddress, server)
	f.Cleanup(func() { _ = server.Close() })
}

func (f *poolFixture) get(ctx context.Context, duration time.Duration) result {
	req, _ := http.NewRequestWithContext(ctx, "GET", memoryURL+"/?"+duration.String(), nil)
	return readResult(f.client.Do(req))
}

// runBurst returns how many of count concurrent calls failed, and how long they took.
func (f *poolFixture) runBurst(count int) string {
	start := time.Now()
	return fmt.Sprint(runOpenLoop(count, 0, func(int) result { return f.get(f.Context(), time.Second) }), " lost in ", time.Since(start))
}

func (f *poolFixture) describeConns() string {
	synctest.Wait()
	return fmt.Sprintf("; %d dialed, %d open; ", f.network.DialCount.Load(), f.network.OpenCount.Load())
}

func TestThePoolBehavesAsABareTransportDoes(t *testing.T) {
	warmUp := func(f *poolFixture) { require.Equal(f, 200, f.get(f.Context(), time.Second).code) }
	for name, observe := range map[string]func(f *poolFixture) string{
		"MaxIdleConnsPerHost": func(f *poolFixture) string {
			f.base.MaxIdleConnsPerHost = 3
			warmUp(f)
			return f.runBurst(10) + f.describeConns() + f.runBurst(10) + f.describeConns()
		},
		"MaxIdleConns": func(f *poolFixture) string {
			f.base.MaxIdleConns = 4
			warmUp(f)
			return f.runBurst(10) + f.describeConns()
		},
		"MaxConnsPerHost": func(f *poolFixture) string {
			f.base.MaxConnsPerHost = 2
			warmUp(f)
			return f.runBurst(10) + f.describeConns()
		},
		"IdleConnTimeout": func(f *poolFixture) string {
			f.base.IdleConnTimeout = time.Minute
			warmUp(f)
			time.Sleep(59 * time.Second)
			before := f.describeConns()
			time.Sleep(2 * time.Second)
			return before + f.describeConns()
		},
		"DisableKeepAlives": func(f *poolFixture) string {
			f.base.DisableKeepAlives = true
			warmUp(f)
			warmUp(f)
			return f.describeConns()
		},
		"Request.Close": func(f *poolFixture) string {
			req, _ := http.NewRequest("GET", memoryURL, nil)
			req.Close = true
			return fmt.Sprint(readResult(f.client.Do(req)), f.describeConns(), f.get(f.Context(), 0), f.describeConns())
		},
		"ResponseHeaderTimeout": func(f *poolFixture) string {
			f.base.ResponseHeaderTimeout = time.Second
			return fmt.Sprint(f.get(f.Context(), time.Minute).err, f.describeConns())
		},
		"a connection that the server has closed": func(f *poolFixture) string {
			f.startServer(&http.Server{IdleTimeout: time.Second})
			warmUp(f)
			time.Sleep(10 * time.Second)
			return f.describeConns() + fmt.Sprint(readResult(f.client.Post(memoryURL, "", io.MultiReader(strings.NewReader("order"))))) + f.describeConns()
		},
		"a graceful restart": func(f *poolFixture) string {
			var slow result
			var running sync.WaitGroup
			running.Go(func() { slow = f.get(f.Context(), 10*time.Second) })
			time.Sleep(time.Second)
			old := f.server
			running.Go(func() { _ = old.Shutdown(f.Context()) })
			f.startServer(new(http.Server))
			time.Sleep(time.Second)
			warmUp(f)
			running.Wait()
			return fmt.Sprint(slow, f.describeConns())
		},
		"the stream limit": func(f *poolFixture) string {
			f.startServer(&http.Server{HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 2}})
			warmUp(f)
			start := time.Now()
			lostCount := runOpenLoop(6, 10*ms, func(int) result { return f.get(f.Context(), time.Second) })
			return fmt.Sprint(lostCount, time.Since(start), f.describeConns())
		},
		"a dial outlives its caller": func(f *poolFixture) string {
			f.network.Handshake = 2 * time.Second
			ctx, cancel := context.WithTimeout(f.Context(), time.Second)
			defer cancel()
			err := f.get(ctx, 0).err
			time.Sleep(2 * time.Second)
			start := time.Now()
			return fmt.Sprint(errors.Is(err, context.DeadlineExceeded), f.get(f.Context(), 0), time.Since(start), f.describeConns())
		},
		"cancellation": func(f *poolFixture) string {
			ctx, cancel := context.WithCancelCause(f.Context())
			time.AfterFunc(time.Second, func() { cancel(errors.New("the user left")) })
			return fmt.Sprint(f.get(ctx, time.Minute).err, f.describeConns(), f.get(f.Context(), 0), f.describeConns())
		},
		"CloseIdleConnections": func(f *poolFixture) string {
			warmUp(f)
			var slow result
			var running sync.WaitGroup
			f.runBurst(2)
			running.Go(func() { slow = f.get(f.Context(), 2*time.Second) })
			time.Sleep(time.Second)
			f.client.CloseIdleConnections()
			during := f.describeConns()
			running.Wait()
			f.client.CloseIdleConnections()
			return fmt.Sprint(during, slow, f.describeConns())
		},
		"Expect: 100-continue": func(f *poolFixture) string {
			f.base.ExpectContinueTimeout = time.Minute
			f.startServer(&http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(403) })})
			source := strings.NewReader("order")
			req, _ := http.NewRequest("POST", memoryURL, io.MultiReader(source))
			req.ContentLength = 5
			req.Header.Set("Expect", "100-continue")
			got := readResult(f.client.Do(req))
			synctest.Wait()
			return fmt.Sprint(got, source.Len())
		},
		"httptrace hooks": func(f *poolFixture) string {
			var mu sync.Mutex // guards calls
			calls := map[string]int{}
			record := func(name string) {
				mu.Lock()
				defer mu.Unlock()
				calls[name]++
			}
			ctx := httptrace.WithClientTrace(f.Context(), &httptrace.ClientTrace{
				GetConn: func(address string) { record("GetConn " + address) },
				GotConn: func(i httptrace.GotConnInfo) {
					record(fmt.Sprint("GotConn ", i.Conn.RemoteAddr(), i.Reused, i.WasIdle))
				},
				WroteHeaders:         func() { record("WroteHeaders") },
				WroteRequest:         func(httptrace.WroteRequestInfo) { record("WroteRequest") },
				GotFirstResponseByte: func() { record("GotFirstResponseByte") },
			})
			for range 2 {
				f.get(ctx, 0)
				time.Sleep(time.Second)
			}
			mu.Lock()
			defer mu.Unlock()
			calls["GetConn "+memoryAddress] = min(calls["GetConn "+memoryAddress], 2) // a Transport repeats it for a new HTTP/2 connection
			return fmt.Sprint(calls)
		},
		"an invalid request": func(f *poolFixture) (observed string) {
			warmUp(f)
			for _, corrupt := range []func(*http.Request){
				func(r *http.Request) { r.Header["a b"] = []string{"c"} },
				func(r *http.Request) { r.Header[""] = []string{"c"} },
				func(r *http.Request) { r.Header.Set("A", "b\nc") },
				func(r *http.Request) { r.Header.Set("A", "b\tc\xff") },
				func(r *http.Request) { r.Trailer = http.Header{"A": {"\x7f"}} },
				func(r *http.Request) { r.Method = "GE T" },
				func(r *http.Request) { r.URL.Scheme = "ftp" },
			} {
				body := &closeCountingBody{Reader: strings.NewReader("order")}
				req, _ := http.NewRequest("POST", memoryURL, body)
				corrupt(req)
				observed += fmt.Sprintln(readResult(f.client.Do(req)).err, f.describeConns(), body.closes.Load())
			}
			return observed
		},
		"RegisterProtocol": func(f *poolFixture) string {
			f.base.RegisterProtocol("http", status(418))
			return fmt.Sprint(f.get(f.Context(), 0), f.describeConns())
		},
	} {
		for _, isHTTP2 := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/HTTP2=", isHTTP2), func(t *testing.T) {
				var observed []string
				for _, isBare := range []bool{true, false} {
					synctest.Test(t, func(t *testing.T) {
						transport := fusebox.MustNew(fusebox.Config{Policy: fusebox.Policy{MaxAttempts: 1}})
						f := &poolFixture{T: t, network: new(memnet.Network), client: &http.Client{Transport: transport}, isHTTP2: isHTTP2}
						if f.base = f.network.Configure(transport.Base().(*http.Transport), isHTTP2); isBare {
							f.client.Transport = f.base
						}
						f.startServer(new(http.Server))
						observed = append(observed, observe(f))
						f.client.CloseIdleConnections()
						time.Sleep(time.Minute) // a server lingers before it closes a connection
					})
				}
				assert.Equal(t, observed[0], observed[1])
			})
		}
	}
}

func TestConcurrentHTTP2CallersShareOneDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, nil, fusebox.Policy{})
		f := &poolFixture{T: t, network: &memnet.Network{Handshake: 100 * ms}, client: r.client}
		f.network.Configure(r.Base().(*http.Transport), true)
		f.startServer(new(http.Server))
		assert.Equal(t, "0 lost in 1.1s; 1 dialed, 1 open; ", f.runBurst(50)+f.describeConns())
	})
}

func TestThePoolPresentsAClientCertificate(t *testing.T) {
	for _, isHTTP2 := range []bool{false, true} {
		s := newTestServer(t, func(_ int, w http.ResponseWriter, r *http.Request) {
			_, _ = fmt.Fprint(w, r.ProtoMajor == 2, len(r.TLS.PeerCertificates))
		})
		s.TLS, s.EnableHTTP2 = &tls.Config{ClientAuth: tls.RequireAnyClientCert}, isHTTP2
		s.StartTLS()
		r := newClientWithPolicy(t, nil, fusebox.Policy{})
		config := s.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
		config.Certificates, config.NextProtos = s.TLS.Certificates, nil
		r.Base().(*http.Transport).TLSClientConfig = config
		assert.Equal(t, result{code: 200, body: fmt.Sprint(isHTTP2, 1)}, r.get(s.URL))
		assert.Len(t, r.host().Endpoints, 1, "the pool made the connection")
	}
}

func TestProxyIsAskedOnceAndAboutTheRealRequest(t *testing.T) {
	direct := server(t, false)(func(_ int, w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "direct") })
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "proxied") }))
	defer proxy.Close()
	r := newClientWithPolicy(t, nil, fusebox.Policy{})
	var askCount atomic.Int32
	r.Base().(*http.Transport).Proxy = func(req *http.Request) (*url.URL, error) {
		if askCount.Add(1); req.Header.Get("Authorization") != "" {
			return nil, nil
		}
		return url.Parse(proxy.URL)
	}
	assert.Equal(t, "direct", r.do(r.request("GET", direct.URL, nil, "Authorization", "secret")).body)
	assert.EqualValues(t, 1, askCount.Load())
	assert.Equal(t, "proxied", r.get(direct.URL).body)
}

func TestThePoolStaysBoundedWithManyHosts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newClientWithPolicy(t, nil, fusebox.Policy{})
		f := &poolFixture{T: t, network: &memnet.Network{Lookup: func(string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("10.0.0.1")}, nil
		}}}
		f.network.Configure(r.Base().(*http.Transport), false).MaxIdleConns = 100
		f.startServer(new(http.Server))
		for i := range 2000 {
			require.Equal(t, 200, r.get(fmt.Sprintf("http://host%d.test/", i)).code)
		}
		synctest.Wait()
		assert.LessOrEqual(t, f.network.OpenCount.Load(), int64(100))
		time.Sleep(2 * time.Minute)
		assert.Zero(t, f.network.OpenCount.Load(), "a Transport needs no Close")
	})
}

func TestANonASCIIHostNameIsDialedInPunycode(t *testing.T) {
	r := newClientWithPolicy(t, nil, fusebox.Policy{MaxAttempts: 1})
	base := r.Base().(*http.Transport)
	base.Proxy, base.DialContext = nil, func(_ context.Context, _, address string) (net.Conn, error) { return nil, errors.New(address) }
	assert.ErrorContains(t, r.get("http://bücher.test/").err, "xn--bcher-kva.test:80")
}

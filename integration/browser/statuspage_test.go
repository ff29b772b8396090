package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/statuspage"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// testSite is a transport and its page, behind a proxy that can be made to answer by itself.
type testSite struct {
	*httptest.Server
	transport *fusebox.Transport
	proxy     atomic.Pointer[http.HandlerFunc]
	refreshes atomic.Int32
}

// openSite calls each host once, and opens the page.
func openSite(t *testing.T, hosts ...string) (*testSite, tab) {
	t.Parallel()
	s := &testSite{transport: fusebox.MustNew(fusebox.Config{
		Base: roundTripper(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/down" {
				return &http.Response{StatusCode: 503}, nil
			}
			return &http.Response{StatusCode: 200}, nil
		}),
		Partition: func(req *http.Request) string { return req.URL.Query().Get("tenant") },
		Policy:    fusebox.Policy{MaxAttempts: 1, Breaker: &breaker.Config{FailureThreshold: 1, ResetTimeout: time.Hour}},
	})}
	page := http.StripPrefix("/ops", statuspage.New(s.transport, statuspage.Options{Controls: true}))
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.refreshes.Add(1)
		if proxy := s.proxy.Load(); proxy != nil {
			(*proxy)(w, r)
		} else {
			page.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(s.Close)
	s.call(hosts...)
	return s, openTab(t, s.URL+"/ops/fusebox")
}

func (s *testSite) call(urls ...string) {
	for _, url := range urls {
		if resp, err := (&http.Client{Transport: s.transport}).Get("https://" + url); err == nil {
			_ = resp.Body.Close()
		}
	}
}

const rowOrder = `[...document.querySelectorAll(".pick")].map(b => b.innerText[0]).join("")`

func TestRefreshingKeepsFocusTypingAndClicks(t *testing.T) {
	s, b := openSite(t, "a.test", "b.test", "c.test", "d.test")
	eval[bool](b, selectCell("c.test", ".pick")+`.focus(), true`)
	s.call("c.test/down")
	b.waitUntil(rowOrder + ` === "cabd"`)
	assert.Equal(t, "c.test:443", eval[string](b, `document.activeElement.innerText`), "on a row that moved up")
	require.NoError(t, s.transport.Reset("c.test"))
	s.call("a.test/down", "d.test/down")
	b.waitUntil(rowOrder + ` === "adcb"`)
	b.do(chromedp.KeyEvent("\r"))
	assert.Equal(t, "c.test:443", eval[string](b, `document.getElementById("host").value`), "and down again")

	at := b.findCenter(selectCell("b.test", ".pick"))
	b.dispatchMouse("mousePressed", at)
	s.call("b.test/down")
	before := s.refreshes.Load()
	require.Eventually(t, func() bool { return s.refreshes.Load() >= before+2 }, time.Minute, 50*time.Millisecond)
	b.dispatchMouse("mouseReleased", at)
	b.waitUntil(`document.getElementById("host").value === "b.test:443"`)

	b.do(chromedp.SendKeys(chromedp.CSS("#for"), "x"))
	b.waitUntil(rowOrder + ` === "abdc"`)
	assert.True(t, eval[bool](b, `document.activeElement.id === "for" && document.activeElement.value.includes("x")`))
}

func TestASelectionStaysAndNeverFreezesThePageUnannounced(t *testing.T) {
	s, b := openSite(t, "a.test", "b.test", "c.test")
	b.selectText(selectCell("c.test", ".pick"))
	s.call("c.test/down")
	b.waitUntil(rowOrder + ` === "cab" && ` + selectCell("c.test", ".state") + `.innerText === "open"`)
	assert.Equal(t, "c.test:443", eval[string](b, `getSelection().toString()`))
	assert.True(t, eval[bool](b, `document.getElementById("notice").hidden`))

	b.selectText(selectCell("b.test", ".state"))
	s.call("b.test/down", "a.test/down")
	b.waitForText("Paused")
	b.waitForText("3 open")
	assert.Equal(t, "closed", eval[string](b, `getSelection().toString()`))
	eval[bool](b, `getSelection().removeAllRanges(), true`)
	b.waitUntil(selectCell("b.test", ".state") + `.innerText === "open" && document.getElementById("notice").hidden`)
}

func TestStaleDataIsAnnouncedInViewWithItsAge(t *testing.T) {
	var hosts []string
	for i := range 100 {
		hosts = append(hosts, fmt.Sprint("host", i, ".test"))
	}
	s, b := openSite(t, hosts...)
	eval[bool](b, `scrollTo(0, 1500), true`)
	announced := isInView(`document.getElementById("notice")`) + ` && /Not refreshing.*\d+s old/.test(document.getElementById("notice").innerText)`

	for _, status := range []int{http.StatusBadGateway, http.StatusOK} {
		proxy := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			_, _ = fmt.Fprint(w, "<main>The proxy's own page</main>")
		})
		s.proxy.Store(&proxy)
		b.waitUntil(announced)
		assert.NotContains(t, eval[string](b, `document.body.innerText`), "proxy")
		s.proxy.Store(nil)
		b.waitUntil(`document.getElementById("notice").hidden`)
	}
	s.Close()
	b.waitUntil(announced)
	assert.Equal(t, 100, eval[int](b, `document.querySelectorAll(".pick").length`))
	assert.Equal(t, 1500, eval[int](b, `scrollY`))
}

func TestEachControlSaysWhatItDidAndKeepsTheFields(t *testing.T) {
	s, b := openSite(t, "pay.test")
	press := func(host, action, answer string) {
		t.Helper()
		eval[string](b, fmt.Sprintf(`document.getElementById("host").value = %q`, host))
		b.do(chromedp.Click(chromedp.CSS(`button[value=` + action + `]`)))
		b.waitForText(answer)
		assert.Equal(t, []string{host, "2h"}, eval[[]string](b, `["host", "for"].map(id => document.getElementById(id).value)`))
	}
	eval[string](b, `document.getElementById("for").value = "2h"`)
	press("pay.test/v1", "open", "must not have a path")
	press("pay.test", "open", "Forced pay.test open for 2h: 1 circuit.")
	b.waitForText("Forced open by an operator")
	assert.WithinDuration(t, time.Now().Add(2*time.Hour), s.transport.Status()[0].ForcedUntil, 5*time.Minute)
	press("pay.tset", "reset", "Nothing here matches pay.tset")
	press("pay.test", "reset", "Reset pay.test: 1 circuit.")
	assert.Equal(t, "/ops/fusebox", eval[string](b, `location.pathname`))

	b.do(chromedp.SendKeys(chromedp.CSS("#host"), "\r"))
	s.Close()
	assert.Equal(t, breaker.Closed, s.transport.Status()[0].State, "Enter applies no control")
	press("pay.test", "closed", "No answer from the server")
}

func TestTheFilterNarrowsAsOneTypesAndNamesStayText(t *testing.T) {
	s, b := openSite(t)
	b.waitForText("No host has been called yet")
	const hostile = `<img src=x onerror="document.title='run'">`
	s.call("plain.test", "odd.test/?tenant="+url.QueryEscape(hostile))
	b.do(chromedp.SendKeys(chromedp.CSS("#filter"), "ODD"))
	b.waitUntil(rowOrder + ` === "o"`)
	b.waitForText(hostile)
	b.waitUntil(`document.title === "fusebox" && document.images.length === 0 && location.search === "?q=ODD"`)
}

func TestTheViewStaysWhenItsTopRowMovesAndTheKeyboardReachesTheControls(t *testing.T) {
	var hosts []string
	for i := range 100 {
		hosts = append(hosts, fmt.Sprintf("host%02d.test/%s", i, []string{"", "down"}[i/50]))
	}
	s, b := openSite(t, hosts...)
	// A browser anchors the view to its first row, so no part of the row before may be visible.
	eval[bool](b, selectCell("host70.test", "")+`.scrollIntoView(), scrollBy(0, 4), true`)
	position := eval[int](b, `Math.round(scrollY)`)
	require.Greater(t, position, 500)
	require.NoError(t, s.transport.Reset("host70.test"))
	b.waitForText("49 open")
	assert.Equal(t, position, eval[int](b, `Math.round(scrollY)`))

	eval[bool](b, selectCell("host40.test", ".pick")+`.focus(), true`)
	b.do(chromedp.KeyEvent("\r"))
	b.waitUntil(`document.activeElement.value === "host40.test:443" && ` + isInView("document.activeElement"))
	b.do(chromedp.KeyEvent("\t"), chromedp.KeyEvent("1d"), chromedp.KeyEvent("\t"), chromedp.KeyEvent("\r"))
	b.waitForText("Forced host40.test:443 open for 1d")
}

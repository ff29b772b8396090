package statuspage_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/statuspage"
)

func Example() {
	transport := fusebox.MustNew(fusebox.Config{})
	admin := http.NewServeMux()
	admin.Handle("/debug/fusebox", statuspage.New(transport, statuspage.Options{Controls: true}))

	page := httptest.NewRecorder()
	admin.ServeHTTP(page, httptest.NewRequest("GET", "/debug/fusebox?format=json", nil))
	fmt.Print(page.Body)
	// Output: {"open":0,"closed":0,"circuits":[],"transitions":[]}
}

// newPage returns a page, and a way to call a URL. Those with /fail get a 500,
// and the query is the partition.
func newPage(options statuspage.Options) (http.Handler, *fusebox.Transport, func(string)) {
	mock := httpmock.NewMockTransport()
	mock.RegisterResponder("GET", "=~/fail", httpmock.NewStringResponder(500, ""))
	mock.RegisterNoResponder(httpmock.NewStringResponder(200, ""))
	transport := fusebox.MustNew(fusebox.Config{
		Base:      mock,
		Policy:    fusebox.Policy{MaxAttempts: 1, Breaker: &breaker.Config{FailureThreshold: 2, ResetTimeout: time.Hour}},
		Partition: func(req *http.Request) string { return req.URL.Query().Get("p") },
	})
	return statuspage.New(transport, options), transport, func(url string) {
		if resp, err := (&http.Client{Transport: transport}).Get(url); err == nil {
			_ = resp.Body.Close()
		}
	}
}

func sendRequest(page http.Handler, method, target, form string, header ...string) *httptest.ResponseRecorder {
	req := httptest.NewRequest(method, target, strings.NewReader(form))
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if header != nil {
		req.Header.Set(header[0], header[1])
	}
	w := httptest.NewRecorder()
	page.ServeHTTP(w, req)
	return w
}

func TestTheWorstComeFirstAndTheFilterNarrows(t *testing.T) {
	page, _, call := newPage(statuspage.Options{})
	for _, u := range []string{"a.test/", "b.test/fail", "b.test/", "c.test/fail?p=Acme", "c.test/fail?p=Acme"} {
		call("https://" + u)
	}
	for filter, expected := range map[string]string{
		"": "c.test:443 open, b.test:443 closed, a.test:443 closed, 1 transitions", "OPEN": "c.test:443 open, 1 transitions",
		"acme": "c.test:443 open, 1 transitions", "https://B.test/x": "b.test:443 closed, 0 transitions", "none": "0 transitions",
	} {
		var view struct {
			Circuits    []struct{ Host, State string }
			Transitions []struct{}
		}
		require.NoError(t, json.Unmarshal(sendRequest(page, "GET", "/?format=json&q="+url.QueryEscape(" "+filter), "").Body.Bytes(), &view))
		got := ""
		for _, c := range view.Circuits {
			got += c.Host + " " + c.State + ", "
		}
		assert.Equal(t, expected, fmt.Sprint(got, len(view.Transitions), " transitions"), filter)
	}
}

func TestNamesStayText(t *testing.T) {
	page, _, call := newPage(statuspage.Options{Controls: true})
	const hostile = `"><img src=x>`
	for range 2 {
		call("https://a<img>.test/fail?p=" + url.QueryEscape(hostile))
	}
	for _, w := range []*httptest.ResponseRecorder{
		sendRequest(page, "GET", "/?q="+url.QueryEscape(hostile), ""),
		sendRequest(page, "POST", "/", "action=reset&host="+url.QueryEscape(hostile), "Accept", "text/html"),
	} {
		assert.Contains(t, w.Body.String(), "a&lt;img&gt;.test")
		assert.NotContains(t, w.Body.String(), "<img")
	}
}

func TestControls(t *testing.T) {
	const force = "action=open&host=+API.test&for=10+M"
	readOnly, transport, _ := newPage(statuspage.Options{})
	assert.Equal(t, 405, sendRequest(readOnly, "POST", "/", force).Code)
	assert.NotContains(t, sendRequest(readOnly, "GET", "/", "").Body.String(), "Force open")
	assert.Empty(t, transport.Status())

	page, transport, _ := newPage(statuspage.Options{Controls: true})
	assert.Equal(t, 200, sendRequest(page, "GET", "/?"+force, "").Code)
	assert.Equal(t, 403, sendRequest(page, "POST", "/", force, "Sec-Fetch-Site", "cross-site").Code)
	for form, expected := range map[string]string{
		"action=open&host=a.test&for=10": "with a unit", "action=open&host=a/b&for=1m": "path", "action=melt": "action must be",
	} {
		w := sendRequest(page, "POST", "/", form)
		assert.Equal(t, 400, w.Code)
		assert.Contains(t, w.Body.String(), expected)
		assert.Equal(t, "text/plain; charset=utf-8", w.Header().Get("Content-Type"))
	}
	assert.Empty(t, transport.Status())

	w := sendRequest(http.StripPrefix("/ops", page), "POST", "/ops/x?q=api", force)
	assert.Equal(t, 303, w.Code)
	assert.Equal(t, "?q=api", w.Header().Get("Location"))
	assert.Equal(t, breaker.Open, transport.Status()[0].State)
	sendRequest(page, "POST", "/", "action=closed&host=api.test&for=1h")
	assert.Equal(t, breaker.Closed, transport.Status()[0].State)
	sendRequest(page, "POST", "/", "action=reset&host=api.test")
	assert.Empty(t, transport.Status())
}

func TestEachControlSaysWhatItDid(t *testing.T) {
	page, _, call := newPage(statuspage.Options{Controls: true})
	call("https://a.cdn.test/?p=1")
	call("https://a.cdn.test/?p=2")
	for _, step := range [][2]string{
		{"action=open&for=2h&host=https://A.cdn.test/", "Forced a.cdn.test:443 open for 2h: 2 circuits."},
		{"action=closed&for=90s&host=a.cdn.tset", "Forced a.cdn.tset closed for 1m 30s, but nothing by that name has been called here. Check the spelling."},
		{"action=closed&for=90s&host=a.cdn.tset", "Forced a.cdn.tset closed for 1m 30s, but nothing by that name has been called here. Check the spelling."},
		{"action=reset&host=a.cdn.tset", "Ended the force on a.cdn.tset."},
		{"action=reset&host=a.cdn.tset", "Nothing here matches a.cdn.tset. Check the spelling."},
		{"action=open&for=1h&host=*.cdn.test", "Forced *.cdn.test open for 1h: 2 circuits."},
		{"action=reset&host=b.cdn.test", "Ended the force on b.cdn.test."},
		{"action=reset&host=a.cdn.test", "Reset a.cdn.test: 2 circuits."},
	} {
		assert.Equal(t, step[1]+"\n", sendRequest(page, "POST", "/", step[0]).Body.String())
	}
	assert.Contains(t, sendRequest(page, "GET", "/?q=open", "").Body.String(), "*.cdn.test", "the override still applies for the others")
}

func TestWithoutScriptsTheFieldsAreKeptToo(t *testing.T) {
	page, _, _ := newPage(statuspage.Options{Controls: true})
	for host, answer := range map[string]string{"a/b": "must not have a path", "a.test": "Forced a.test open for 2h"} {
		body := sendRequest(page, "POST", "/", "action=open&for=2h&host="+host, "Accept", "text/html").Body.String()
		for _, expected := range []string{answer, `value="` + host + `"`, `value="2h"`} {
			assert.Contains(t, body, expected)
		}
	}
}

func BenchmarkAHealthyCall(b *testing.B) {
	for _, mounted := range []bool{false, true} {
		b.Run(fmt.Sprint("mounted=", mounted), func(b *testing.B) {
			ok := &http.Response{StatusCode: 200, Body: http.NoBody}
			transport := fusebox.MustNew(fusebox.Config{Base: base(func(*http.Request) (*http.Response, error) { return ok, nil })})
			if mounted {
				statuspage.New(transport, statuspage.Options{})
			}
			ctx, cancel := context.WithTimeout(b.Context(), time.Hour)
			defer cancel()
			req, _ := http.NewRequestWithContext(ctx, "GET", "https://api.test/", nil)
			b.ReportAllocs()
			for b.Loop() {
				ok.Body = http.NoBody
				resp, _ := transport.RoundTrip(req)
				_ = resp.Body.Close()
			}
		})
	}
}

func BenchmarkTenThousandCircuits(b *testing.B) {
	page, _, call := newPage(statuspage.Options{Controls: true})
	for i := range 10_000 {
		call(fmt.Sprintf("https://host%d.test/%s", i, []string{"", "fail"}[i%2]))
	}
	for _, format := range []string{"html", "json"} {
		b.Run(format, func(b *testing.B) {
			for b.Loop() {
				_, _ = io.Copy(io.Discard, sendRequest(page, "GET", "/?format="+format, "").Body)
			}
		})
	}
}

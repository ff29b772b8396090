package browser

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var screenshotDirectory = flag.String("shots", "", "save screenshots into this directory; docs/statuspage.png is light-1280.png")

func TestEachFaultIsLegibleAtBothWidthsInBothColorSchemes(t *testing.T) {
	t.Parallel()
	page := simulateIncidents(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Security-Policy", page.Header().Get("Content-Security-Policy"))
		_, _ = w.Write(page.Body.Bytes())
	}))
	t.Cleanup(server.Close)
	b := openTab(t, server.URL)
	eval[bool](b, selectCell("orders.example.com", "summary")+`.focus(), true`)
	b.do(chromedp.KeyEvent("\r"))
	assert.Regexp(t, `10.0.0.1:80 avoided.*\n10.0.0.2:80 · \d connection.* in flight · 4\d\dms`, eval[string](b, selectCell("orders.example.com", ".endpoints")+".innerText"))
	eval[bool](b, `document.activeElement.blur(), scrollTo(0, 0), true`)
	backgrounds := map[string]bool{}
	for _, width := range []int64{390, 1280} {
		for _, scheme := range []string{"light", "dark"} {
			b.do(chromedp.EmulateViewport(width, 720))
			_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
			})
			require.NoError(t, err)
			backgrounds[eval[string](b, `getComputedStyle(document.body).backgroundColor`)] = true
			assert.True(t, eval[bool](b, `document.documentElement.scrollWidth <= innerWidth`), "nothing scrolls sideways")
			for _, part := range []string{".pick", ".state", ".problems b", ".problems time", "svg"} {
				assert.True(t, eval[bool](b, isInView(selectCell("pay.example.com", part))), "%s at %d px", part, width)
			}
			if *screenshotDirectory != "" {
				shot, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
				require.NoError(t, err)
				require.NoError(t, os.WriteFile(filepath.Join(*screenshotDirectory, fmt.Sprintf("%s-%d.png", scheme, width)), shot, 0o600))
			}
		}
	}
	assert.Len(t, backgrounds, 2, "the style is applied, and follows the color scheme")
	assert.Equal(t, "HTTP 503", eval[string](b, selectCell("pay.example.com", ".problems b")+".innerText"))
	assert.NotContains(t, eval[string](b, `document.body.innerText`), "probe in 0s")
	assert.Equal(t, 1, strings.Count(eval[string](b, selectCell("mail.example.com", ".problems")+".innerText"), "in flight"))
	assert.Equal(t, 1, strings.Count(eval[string](b, selectCell("llm.example.com", ".problems")+".innerText"), "waiting"))
	for host, expected := range map[string]string{
		"pay": "open", "geo": "open", "shop": "partly open", "mail": "not responding", "db": "overloaded",
		"llm": "throttled", "orders": "bad address", "search": "closed", "cdn": "closed",
	} {
		assert.Equal(t, expected, eval[string](b, selectCell(host+".example.com", ".state")+".innerText"), host)
	}
}

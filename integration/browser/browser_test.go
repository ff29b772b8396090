package browser

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

// tab is a page in a browser of its own.
type tab struct {
	*testing.T
	ctx context.Context
}

func openTab(t *testing.T, url string) tab {
	path, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	require.NoError(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.WindowSize(1280, 720),
		chromedp.WSURLReadTimeout(time.Minute), chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	b := tab{t, ctx}
	b.do(chromedp.Navigate(url))
	return b
}

func (b tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	require.NoError(b, chromedp.Do(b.ctx, actions...))
}

func eval[T any](b tab, expression string) T {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	require.NoError(b, err, expression)
	return value
}

// waitUntil polls from outside, since the page's policy forbids evaluating text.
func (b tab) waitUntil(expression string) {
	b.Helper()
	require.Eventually(b, func() bool {
		ok, _ := chromedp.Run(b.ctx, chromedp.Evaluate[bool](expression))
		return ok
	}, 30*time.Second, 50*time.Millisecond, expression)
}

func (b tab) waitForText(text string) {
	b.Helper()
	b.waitUntil(fmt.Sprintf("document.body.innerText.includes(%q)", text))
}

// selectCell returns an expression for what selector finds in the row of host.
func selectCell(host, selector string) string {
	return fmt.Sprintf(`document.querySelector('#circuits tr[data-key^=%q] %s')`, host, selector)
}

// isInView returns an expression for whether all of element is on the screen.
func isInView(element string) string {
	return `(r => r.width > 0 && r.left >= 0 && r.top >= 0 && r.right <= innerWidth && r.bottom <= innerHeight + 1)(` + element + `.getBoundingClientRect())`
}

func (b tab) selectText(element string) {
	b.Helper()
	eval[bool](b, `getSelection().selectAllChildren(`+element+`), true`)
}

// dispatchMouse presses or releases the left button over a point.
func (b tab) dispatchMouse(action input.DispatchMouseEventType, at [2]float64) {
	b.Helper()
	_, err := chromedp.Call(b.ctx, input.DispatchMouseEvent, input.DispatchMouseEventParams{Type: action, X: at[0], Y: at[1], Button: "left", ClickCount: 1})
	require.NoError(b, err)
}

func (b tab) findCenter(element string) [2]float64 {
	b.Helper()
	return eval[[2]float64](b, `(r => [r.x + r.width / 2, r.y + r.height / 2])(`+element+`.getBoundingClientRect())`)
}

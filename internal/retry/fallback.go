package retry

import (
	"cmp"
	"net/http"

	"github.com/fusebox/fusebox/internal/event"
)

// callFallback offers the call's final error to Config.Fallback.
func (c *call) callFallback(finalErr error) (*http.Response, error) {
	c.next.Release()
	req := c.req
	if c.body != nil {
		c.body.End(false)
		req = req.WithContext(c.ctx)
		req.Body = closedBody{}
	}
	resp, err := c.client.Fallback(req, finalErr)
	if err != nil || resp == nil {
		(&outcome{resp: resp}).discard()
		return nil, cmp.Or(err, finalErr)
	}
	c.origins.currentIndex = 0
	c.emit(&event.Event{Kind: event.Fallback, StatusCode: resp.StatusCode})
	// A cache may hand the same response to many calls, so it is not written to.
	complete := *resp
	complete.Request = cmp.Or(resp.Request, c.req)
	if complete.Body == nil {
		complete.Body = http.NoBody
	}
	if complete.Header == nil {
		complete.Header = make(http.Header)
	}
	return &complete, nil
}

// closedBody stands for a body that has been closed, so that a Fallback can
// neither close it again nor send on what is left of it.
type closedBody struct{}

func (closedBody) Read([]byte) (int, error) { return 0, http.ErrBodyReadAfterClose }
func (closedBody) Close() error             { return nil }

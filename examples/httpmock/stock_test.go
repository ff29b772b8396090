package stock

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fuseboxtest"
)

func TestCountRetriesA503(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // the waits between attempts take no real time
		mock := httpmock.NewMockTransport()
		mock.RegisterResponder("GET", "https://stock.example.com/items/fuse",
			httpmock.NewStringResponder(503, "").Then(httpmock.NewStringResponder(200, "12")))
		client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: mock})}

		count, err := Count(client, "fuse")
		require.NoError(t, err)
		require.Equal(t, 12, count)
	})
}

func TestAnOrderIsRetriedAfterARefusedConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := httpmock.NewMockTransport()
		refused := httpmock.Responder(fuseboxtest.NewRefusedResponder())
		mock.RegisterResponder("POST", "https://stock.example.com/orders", refused.Then(httpmock.NewStringResponder(201, "")))
		client := &http.Client{Transport: fusebox.MustNew(fusebox.Config{Base: mock})}

		resp, err := client.Post("https://stock.example.com/orders", "text/plain", strings.NewReader("fuse"))
		require.NoError(t, err)
		defer resp.Body.Close()
		require.Equal(t, 201, resp.StatusCode)
	})
}

// transport stands for one that a package shares between its tests.
var transport = fusebox.MustNew(fusebox.Config{})

func TestCountReportsAnOpenCircuit(t *testing.T) {
	httpmock.Activate(t)
	t.Cleanup(func() { _ = transport.Reset("*") })
	require.NoError(t, transport.ForceOpen("stock.example.com", time.Minute))

	_, err := Count(&http.Client{Transport: transport}, "fuse")
	require.ErrorIs(t, err, fusebox.ErrCircuitOpen)
}

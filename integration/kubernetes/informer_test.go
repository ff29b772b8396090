package kubernetes

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testutil/memnet"
)

const (
	address       = "10.0.0.1:80"
	informerCount = 10
)

// apiServer has one ConfigMap, whose resource version is version.
type apiServer struct {
	version   int
	listCount atomic.Int32
}

func (s *apiServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	object := fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"settings","resourceVersion":"%d"}}`, s.version)
	switch query := r.URL.Query(); {
	case query.Get("sendInitialEvents") == "true": // a list, as a stream
		s.listCount.Add(1)
		_, _ = fmt.Fprintf(w, `{"type":"ADDED","object":%s}{"type":"BOOKMARK","object":{"apiVersion":"v1","kind":"ConfigMap",
			"metadata":{"resourceVersion":"%d","annotations":{"k8s.io/initial-events-end":"true"}}}}`, object, s.version)
	case query.Get("watch") == "true":
		_, _ = fmt.Fprintf(w, `{"type":"MODIFIED","object":%s}`, object)
	default:
		s.listCount.Add(1)
		_, _ = fmt.Fprintf(w, `{"apiVersion":"v1","kind":"ConfigMapList","metadata":{"resourceVersion":"%d"},"items":[%s]}`, s.version, object)
		return
	}
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

func TestInformersDoNotListAgainAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := new(memnet.Network)
		server := network.Serve(address, &http.Server{Handler: &apiServer{version: 1}})

		config := &rest.Config{Host: "http://" + address, Dial: network.DialContext, QPS: -1}
		var transport *fusebox.Transport
		config.Wrap(func(base http.RoundTripper) http.RoundTripper {
			transport = fusebox.MustNew(fusebox.Config{Base: base})
			return transport
		})
		client, err := dynamic.NewForConfig(config)
		require.NoError(t, err)

		configMaps, stop := client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}), make(chan struct{})
		var running sync.WaitGroup
		informers := make([]cache.SharedInformer, informerCount)
		for i := range informers {
			informers[i] = cache.NewSharedInformer(&cache.ListWatch{
				ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
					return configMaps.List(ctx, options)
				},
				WatchFuncWithContext: configMaps.Watch,
			}, new(unstructured.Unstructured), 0)
			running.Go(func() { informers[i].Run(stop) })
		}
		time.Sleep(time.Minute)

		require.NoError(t, server.Close())
		time.Sleep(40 * time.Second)
		restarted := &apiServer{version: 2}
		server = network.Serve(address, &http.Server{Handler: restarted})
		time.Sleep(2 * time.Minute)

		assert.Positive(t, transport.Status()[0].Rejections, "the informers met an open circuit")
		assert.Zero(t, restarted.listCount.Load())
		for _, informer := range informers {
			assert.Equal(t, "2", informer.LastSyncResourceVersion())
		}
		close(stop)
		require.NoError(t, server.Close())
		running.Wait()
		time.Sleep(time.Hour)
	})
}

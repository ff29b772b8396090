package balancer

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestFailuresOnOneRouteCostOtherRoutesLess(t *testing.T) {
	var host Host
	var endpoint Endpoint
	now := time.Now()
	newQuery := func(path string) *Query {
		return &Query{Host: &host, Now: now, Request: httptest.NewRequestWithContext(t.Context(), http.MethodPost, path, nil)}
	}
	for _, path := range []string{"/reports/1", "/reports/2"} {
		q := newQuery(path)
		q.RecordStart(true, &endpoint)
		q.RecordEnd(Result{Failure: 1, HasResponse: true}, &endpoint)
	}
	computeCost := func(path string) float64 { return newQuery(path).Estimate(&endpoint).Cost(0, 0) }
	assert.Greater(t, computeCost("/reports/3"), 5*computeCost("/items/3"))
}

package test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

// BenchmarkOverrides forces hosts open, and resets them and as many others. The time per host
// should not grow with their number.
func BenchmarkOverrides(b *testing.B) {
	for _, hostCount := range []int{1000, 4000, 16_000} {
		b.Run(fmt.Sprint("hosts=", hostCount), func(b *testing.B) {
			for b.Loop() {
				transport := fusebox.MustNew(fusebox.Config{})
				for i := range hostCount {
					require.NoError(b, transport.ForceOpen(fmt.Sprint(i, ".test"), time.Hour))
				}
				for i := range 2 * hostCount {
					require.NoError(b, transport.Reset(fmt.Sprint(i, ".test")))
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*hostCount), "ns/host")
		})
	}
}

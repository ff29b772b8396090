package cost

import (
	"io"
	"net/http"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/bench/library"
	"github.com/fusebox/fusebox/internal/testutil/filehost"
)

const (
	downloadSize = 1 << 30
	// period is a prime, so that a part from the wrong offset has the wrong bytes.
	period = 65_521
)

// patternFile is a file of any size, and counts the bytes that are sent of it.
type patternFile struct {
	pattern []byte
	sent    atomic.Int64
}

func (c *patternFile) ReadAt(p []byte, offset int64) (int, error) {
	for n := 0; n < len(p); {
		n += copy(p[n:], c.pattern[(offset+int64(n))%period:])
	}
	return len(p), nil
}

func (c *patternFile) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("ETag", `"v1"`)
	w.Header().Set("Content-Type", "application/octet-stream") // or the table of types is loaded, and measured
	http.ServeContent(w, r, "", time.Time{}, io.NewSectionReader(c, 0, downloadSize))
}

type countingWriter struct {
	http.ResponseWriter
	sent *atomic.Int64
}

func (c countingWriter) Flush() { c.ResponseWriter.(http.Flusher).Flush() }

func (c countingWriter) Write(p []byte) (int, error) {
	c.sent.Add(int64(len(p)))
	return c.ResponseWriter.Write(p)
}

func getLiveHeapBytes() int64 {
	runtime.GC()
	runtime.GC() // empties the pools
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

func runOverEachProtocol(b *testing.B, run func(b *testing.B, http2 bool)) {
	b.Run("http1", func(b *testing.B) { run(b, false) })
	b.Run("http2", func(b *testing.B) { run(b, true) })
}

// BenchmarkCutDownload checks every byte of 1 GiB that is cut every 8 MiB. It reports
// the maximum growth of the live heap, the server's share included. The bare base's
// uncut download shows how much of that is net/http's.
func BenchmarkCutDownload(b *testing.B) {
	const cutEvery = 8 << 20
	runOverEachProtocol(b, func(b *testing.B, http2 bool) {
		for _, tt := range []struct {
			by  library.Library
			cut int
		}{{newFusebox(fusebox.Policy{}), cutEvery}, {library.Bare(), downloadSize + 1}} {
			b.Run("by="+tt.by.Name, func(b *testing.B) {
				file := &patternFile{pattern: filehost.RandomBytes(1, period)}
				var requests atomic.Int64
				base, url := filehost.ServeOnLoopback(b, http2, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					requests.Add(1)
					filehost.CutAfter(tt.cut, file.serve)(countingWriter{w, &file.sent}, r)
				}))
				client, before, maxHeapBytes := &http.Client{Transport: tt.by.Wrap(base)}, getLiveHeapBytes(), int64(0)
				b.SetBytes(downloadSize)
				for b.Loop() {
					maxHeapBytes = max(maxHeapBytes, file.verifyDownload(b, client, url)-before)
				}
				b.ReportMetric(float64(maxHeapBytes)/1024, "live-KiB")
				b.ReportMetric(float64(file.sent.Load())/float64(b.N)-downloadSize, "B-sent-twice/op")
				b.ReportMetric(float64(requests.Load())/float64(b.N), "requests/op")
			})
		}
	})
}

// verifyDownload checks a download of the file, and returns the largest live heap during it.
func (c *patternFile) verifyDownload(b *testing.B, client *http.Client, url string) (maxHeapBytes int64) {
	const sampleEvery = 61 << 20
	actual, expected := make([]byte, 32<<10), make([]byte, 32<<10)
	resp, err := client.Get(url)
	for offset := int64(0); err == nil && offset < downloadSize; offset += int64(len(actual)) {
		_, _ = c.ReadAt(expected, offset)
		if _, err = io.ReadFull(resp.Body, actual); err == nil && string(actual) != string(expected) {
			b.Fatalf("wrong bytes at %d", offset)
		}
		if offset%sampleEvery == 0 {
			maxHeapBytes = max(maxHeapBytes, getLiveHeapBytes())
		}
	}
	if extra := finish(b, resp, err); extra > 0 {
		b.Fatalf("%d bytes too many", extra)
	}
	return maxHeapBytes
}

// BenchmarkDownloadOverBare gives the time of an uncut download, as a
// multiple of the bare base's. The two alternate, and the median ratio is reported.
func BenchmarkDownloadOverBare(b *testing.B) {
	file := &patternFile{pattern: filehost.RandomBytes(1, period)}
	for _, tt := range []struct {
		name string
		host http.HandlerFunc
	}{
		{"1GiB", file.serve},
		{"16MiB", filehost.ServeFile(make([]byte, 16<<20), `"v1"`)},
		{"100B", filehost.ServeFile(file.pattern[:100], `"v1"`)},
		{"100B-no-validator", filehost.ServeDatedFile(file.pattern[:100], "", time.Time{})},
	} {
		b.Run(tt.name, func(b *testing.B) {
			runOverEachProtocol(b, func(b *testing.B, http2 bool) {
				base, url := filehost.ServeOnLoopback(b, http2, tt.host)
				req, _ := http.NewRequestWithContext(withDeadline(b), "GET", url, nil)
				clients := [2]http.Client{{Transport: library.Bare().Wrap(base)}, {Transport: newFusebox(fusebox.Policy{}).Wrap(base)}}
				var ratios []float64
				for b.Loop() {
					var durations [2]time.Duration
					for _, i := range [...]int{0, 1, 1, 0} {
						start := time.Now()
						resp, err := clients[i].Do(req)
						finish(b, resp, err)
						durations[i] += time.Since(start)
					}
					ratios = append(ratios, float64(durations[1])/float64(durations[0]))
				}
				slices.Sort(ratios)
				b.ReportMetric(ratios[len(ratios)/2], "x-bare")
			})
		})
	}
}

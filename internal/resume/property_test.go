package resume_test

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/resume"
	. "github.com/fusebox/fusebox/internal/testutil/filehost"
)

var seedCount = flag.Uint64("seeds", 150, "the number of downloads that the property test generates")

// generator draws a download and the hosts that serve it.
type generator struct {
	*rand.Rand
	etag string
}

func pick[T any](w generator, choices ...T) T { return choices[w.IntN(len(choices))] }

// newHonestHost serves the file, if not always all that was asked for.
func (w generator) newHonestHost() http.HandlerFunc {
	file, most := ServeFile(content, w.etag), minOverlap+w.IntN(size)
	return pick(w, file, file, SetResponseHeaders(file, "Content-Length", ""), func(rw http.ResponseWriter, r *http.Request) {
		from, to := parseRequestedRange(r)
		SetRequestHeaders(file, "Range", fmt.Sprintf("bytes=%d-%d", from, min(to, from+most)))(rw, r)
	})
}

func (w generator) newDishonestHost() http.HandlerFunc {
	file, shift := ServeFile(content, w.etag), pick(w, -1, 1, 1000)
	changed := ServeDatedFile(other, pick(w, `"v2"`, `W/"v1"`, ""), OldDate.Add(time.Second))
	return pick(w,
		changed, SetRequestHeaders(changed, "If-Range", ""), SetRequestHeaders(file, "Range", ""),
		ServeFile(other[:size-1], w.etag), SetResponseHeaders(ServeFile(other, w.etag), "Content-Encoding", "br"),
		ServeFile(other, w.etag), SetRequestHeaders(ServeFile(other, w.etag), "Range", ""), // validators that lie
		ServeErrorPage(pick(w, 200, 206, 304, 404, 416, 503)),
		func(rw http.ResponseWriter, r *http.Request) {
			from, _ := parseRequestedRange(r)
			SetRequestHeaders(file, "Range", fmt.Sprintf("bytes=%d-", max(from+shift, 0)))(rw, r)
		},
	)
}

func parseRequestedRange(r *http.Request) (from, to int) {
	to = size
	_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &from, &to)
	return from, to
}

// addFault cuts or pauses h, after at least least bytes. Its pauses meet those
// of the body to the nanosecond, so that each race is run.
func (w generator) addFault(h http.HandlerFunc, least int) http.HandlerFunc {
	at := least + pick(w, 0, w.IntN(100), w.IntN(size/3))
	silent := pick(w, time.Second, resume.DefaultStallLimit, resume.DefaultStallLimit+time.Second, 2*resume.DefaultStallLimit, time.Hour)
	return pick(w, CutAfter(at, h), CutAfter(at, h), PauseAfter(at, silent, h), CutAfter(at, PauseAfter(at, silent, h)))
}

func TestWhatIsReadIsAlwaysAPrefixAndEOFMeansAll(t *testing.T) {
	for seed := range *seedCount {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			runWithFakeClock(t, func(t *testing.T, serve serveFunc) {
				w := generator{Rand: rand.New(rand.NewPCG(seed, 0))}
				w.etag = pick(w, `"v1"`, `"v1"`, "")
				isHonest, least := w.IntN(2) == 0, 0 // a download from honest hosts must finish
				if isHonest {
					least = minOverlap + 1
				}
				hosts := []http.HandlerFunc{w.addFault(ServeFile(content, w.etag), least)}
				for range w.IntN(10) {
					h := w.newHonestHost()
					if !isHonest && w.IntN(4) == 0 {
						h = w.newDishonestHost()
					}
					hosts = append(hosts, DelayResponse(pick(w, 0, time.Second), w.addFault(h, least)))
				}
				s := serve(t, append(hosts, ServeFile(content, w.etag))...)
				s.stall = pick(w, 0, 0, time.Second, resume.DefaultStallLimit+time.Second)

				from := w.IntN(size)
				to := from + 1 + w.IntN(size-from)
				req, expected := s.request(), content
				switch w.IntN(5) {
				case 0:
					req, expected = s.request("Range", fmt.Sprintf("bytes=%d-%d", from, to-1)), content[from:to]
				case 1:
					req, expected = s.request("Range", fmt.Sprintf("bytes=%d-", from)), content[from:]
				case 2:
					req, expected = s.request("Range", fmt.Sprintf("bytes=-%d", to)), content[size-to:]
				}

				body, buffer := s.open(req).Body, make([]byte, size)
				// A version may be replaced whole before the first byte, but never in part.
				start := cap(content) - cap(expected)
				replacement, isFirstRead := other[start:start+len(expected)], true
				var err error
				for err == nil {
					var n int
					n, err = body.Read(buffer[:1+w.IntN(size/5)])
					if isFirstRead && !bytes.HasPrefix(expected, buffer[:n]) {
						expected = replacement
					}
					isFirstRead = isFirstRead && n == 0
					require.True(t, bytes.HasPrefix(expected, buffer[:n]), "a wrong byte, with %d to go", len(expected))
					expected = expected[n:]
					time.Sleep(pick(w, 0, 0, 0, time.Minute))
				}
				if isHonest || errors.Is(err, io.EOF) {
					require.Equal(t, io.EOF, err)
					require.Empty(t, len(expected))
				}
			})
		})
	}
}

// Two versions have the same headers, and the host switches between them after random cuts.
func TestVersionsWithTheSameValidatorsAreNeverSpliced(t *testing.T) {
	for seed := range *seedCount {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			runWithFakeClock(t, func(t *testing.T, serve serveFunc) {
				w := generator{Rand: rand.New(rand.NewPCG(seed, 1))}
				etag, date := pick(w, `"v1"`, ""), pick(w, OldDate, time.Unix(1, 0))
				first, second := ServeDatedFile(content, etag, date), ServeDatedFile(other, etag, date)
				hosts := []http.HandlerFunc{CutAfter(minOverlap+w.IntN(size/4), first)}
				for range w.IntN(4) {
					cutOffset := pick(w, w.IntN(4), w.IntN(100), w.IntN(size/4))
					hosts = append(hosts, CutAfter(cutOffset, pick(w, first, first, second)))
				}
				got, err := serve(t, append(hosts, second)...).get()
				require.Error(t, err)
				require.True(t, bytes.HasPrefix(content, got), "the %d bytes are not a prefix of the first version", len(got))
			})
		})
	}
}

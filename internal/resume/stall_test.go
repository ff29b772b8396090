package resume_test

import (
	"context"
	"io"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/resume"
	. "github.com/fusebox/fusebox/internal/testutil/filehost"
)

var plain = ServeDatedFile(content, "", time.Time{})

func TestSilence(t *testing.T) {
	const silence, second, hour = resume.DefaultStallLimit, time.Second, time.Hour
	type hosts = []http.HandlerFunc
	changed := ServeFile(other, `"v2"`)
	for name, tt := range map[string]struct {
		hosts                 hosts
		stall, duration       time.Duration
		requestCount, resumed int
		stalls                bool
	}{
		"is resumed":                     {hosts: hosts{PauseAfter(100, Forever, whole), whole}, duration: silence, requestCount: 1, resumed: 1},
		"is resumed again and again":     {hosts: hosts{PauseAfter(15_000, Forever, whole)}, duration: 8 * silence, requestCount: 8, resumed: 8},
		"that is short is left alone":    {hosts: hosts{PauseAfter(100, silence-second, PauseAfter(50, silence-second, whole))}, duration: 2 * (silence - second)},
		"is waited out if no resume can": {hosts: hosts{PauseAfter(100, hour, plain)}, duration: hour},
		"outlasts a refusal":             {hosts: hosts{PauseAfter(100, hour, PauseAfter(50, hour, whole)), changed}, duration: 2 * hour, requestCount: 1},
		"outlasts an error":              {hosts: hosts{PauseAfter(100, hour, whole), ServeErrorPage(503)}, duration: hour, requestCount: 1},
		"may end before the answer":      {hosts: hosts{PauseAfter(100, time.Minute, whole), DelayResponse(hour, whole)}, duration: time.Minute, requestCount: 1},
		"may end in a break": {
			hosts: hosts{CutAfter(101, PauseAfter(100, time.Minute, whole)), DelayResponse(hour, whole), whole}, duration: time.Minute, requestCount: 2, resumed: 1,
		},
		"of every part is waited out at last": {
			hosts: hosts{PauseAfter(100, hour, whole), PauseAfter(0, Forever, whole)}, duration: hour, requestCount: maxAttempts,
		},
		"after the last byte is the end": {
			hosts: hosts{CutAfter(100, whole), SetResponseHeaders(PauseAfter(size, Forever, whole), "Content-Length", "")}, duration: silence, requestCount: 1, resumed: 1,
		},

		"is cut by StallTimeout":         {hosts: hosts{PauseAfter(100, Forever, plain)}, stall: second, duration: second, stalls: true},
		"is cut by a long StallTimeout":  {hosts: hosts{PauseAfter(100, Forever, plain)}, stall: hour, duration: hour, stalls: true},
		"is cut and then resumed":        {hosts: hosts{PauseAfter(100, Forever, whole), whole}, stall: second, duration: second, requestCount: 1, resumed: 1},
		"is cut and then refused":        {hosts: hosts{PauseAfter(100, Forever, whole), changed}, stall: second, duration: second, requestCount: 1, stalls: true},
		"is refused and then cut":        {hosts: hosts{PauseAfter(100, Forever, whole), changed}, stall: hour, duration: hour, requestCount: 1, stalls: true},
		"is resumed before a long limit": {hosts: hosts{PauseAfter(40_000, Forever, whole)}, stall: hour, duration: 2 * silence, requestCount: 2, resumed: 2},
	} {
		t.Run(name, func(t *testing.T) {
			runWithFakeClock(t, func(t *testing.T, serve serveFunc) {
				s, began := serve(t, tt.hosts...), time.Now()
				s.stall = tt.stall
				if tt.stalls {
					got, err := s.get()
					require.ErrorContains(t, err, "Policy.StallTimeout")
					require.ErrorIs(t, err, context.DeadlineExceeded)
					assert.True(t, os.IsTimeout(err))
					assert.Equal(t, content[:100], got)
				} else {
					s.requireDownload(content)
				}
				assert.Equal(t, tt.duration, time.Since(began))
				assert.Len(t, s.ranges(), tt.requestCount)
				assert.Len(t, s.resumed, tt.resumed)
			})
		})
	}
}

func TestASlowCallerIsNoSilence(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, serve serveFunc) {
		s := serve(t, PauseAfter(100, time.Hour+time.Second, whole))
		s.stall = 2 * time.Second
		body := s.open(s.request()).Body
		_, err := io.ReadFull(body, make([]byte, 100))
		require.NoError(t, err)
		time.Sleep(time.Hour)
		rest, err := io.ReadAll(body)
		require.NoError(t, err)
		assert.Equal(t, content[100:], rest)
		assert.Empty(t, s.ranges())
	})
}

func TestALongChunkThatKeepsComingIsNoSilence(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, serve serveFunc) {
		s := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.ProtoMajor == 2 {
				plain(w, r) // it has no chunks
				return
			}
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n186a0\r\n")
			for piece := range slices.Chunk(content, 20_000) {
				time.Sleep(time.Second)
				_, _ = conn.Write(piece)
			}
			_, _ = io.WriteString(conn, "\r\n0\r\n\r\n")
		})
		s.stall = 3 * time.Second
		_, err := io.ReadFull(s.open(s.request()).Body, make([]byte, size))
		require.NoError(t, err)
	})
}

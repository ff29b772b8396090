package resume_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/resume"
	. "github.com/fusebox/fusebox/internal/testutil/filehost"
)

func TestABrokenBodyGoesOnWhereItBroke(t *testing.T) {
	byDate := ServeFile(content, "")
	for name, tt := range map[string]struct {
		host     http.HandlerFunc
		header   []string
		expected []byte
		ranges   []string
	}{
		"by its tag":       {whole, nil, content, []string{"bytes=35904-", "bytes=71808-"}},
		"by its date":      {byDate, nil, content, []string{"bytes=35904-", "bytes=71808-"}},
		"with a bare tag":  {ServeFile(content, "0x8D"), nil, content, []string{"bytes=35904-", "bytes=71808-"}},
		"closed range":     {whole, []string{"Range", "bytes=10-50009"}, content[10:50010], []string{"bytes=35914-50009"}},
		"open range":       {whole, []string{"Range", "bytes=30000-"}, content[30000:], []string{"bytes=65904-"}},
		"suffix range":     {whole, []string{"Range", "bytes=-50000"}, content[50000:], []string{"bytes=85904-"}},
		"lower-case range": {whole, []string{"range", "bytes=30000-"}, content[30000:], []string{"bytes=65904-"}},
		"cut at its end":   {whole, []string{"Range", "bytes=0-79999"}, content[:80000], []string{"bytes=35904-79999", "bytes=71808-79999"}},
		"stale If-Range":   {whole, []string{"Range", "bytes=5-9", "If-Range", `"v0"`}, content, []string{"bytes=35904-", "bytes=71808-"}},
		"stored encoded": {
			SetResponseHeaders(whole, "Content-Encoding", "gzip"), []string{"Accept-Encoding", "gzip"}, content, []string{"bytes=35904-", "bytes=71808-"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			runOnLoopback(t, func(t *testing.T, serve serveFunc) {
				s := serve(t, CutAfter(40_000, tt.host))
				s.requireDownload(tt.expected, tt.header...)
				assert.Equal(t, tt.ranges, s.ranges())
				assert.Len(t, s.resumed, len(tt.ranges))
			})
		})
	}
}

func TestAPartShorterThanAskedForIsFollowedByTheNext(t *testing.T) {
	runOnLoopback(t, func(t *testing.T, serve serveFunc) {
		s := serve(t, CutAfter(100, whole), SetRequestHeaders(whole, "Range", "bytes=0-199"), whole)
		s.requireDownload(content)
		assert.Equal(t, []string{"bytes=0-", "bytes=0-"}, s.ranges())
	})
}

func TestAPartThatEndsEarlyWithoutAnErrorIsNotTheEnd(t *testing.T) {
	runOnLoopback(t, func(t *testing.T, serve serveFunc) {
		short := SetResponseHeaders(SetRequestHeaders(whole, "Range", "bytes=0-199"), "Content-Length", "", "Content-Range", "bytes 0-99999/100000")
		serve(t, CutAfter(100, whole), short, whole).requireDownload(content)
	})
}

// requireFailureAfter requires a download to give n bytes of content, and the error of a cut.
func (s testClient) requireFailureAfter(n int, header ...string) error {
	s.Helper()
	got, err := s.get(header...)
	require.Error(s, err)
	assert.Regexp(s, "unexpected EOF|INTERNAL_ERROR", err.Error())
	assert.Equal(s, content[:n], got)
	return err
}

func TestAnAnswerThatDoesNotFitEndsInTheFirstError(t *testing.T) {
	byDate, ignoreIfRange := ServeFile(content, ""), func(h http.HandlerFunc) http.HandlerFunc { return SetRequestHeaders(h, "If-Range", "") }
	for name, hosts := range map[string][2]http.HandlerFunc{
		"the file changed":         {whole, ServeFile(other, `"v2"`)},
		"If-Range ignored":         {whole, ignoreIfRange(ServeFile(other, `"v2"`))},
		"If-Range ignored, dates":  {byDate, ignoreIfRange(ServeDatedFile(other, "", OldDate.Add(time.Hour)))},
		"no date in the answer":    {byDate, ignoreIfRange(ServeDatedFile(other, "", time.Time{}))},
		"no tag in the answer":     {whole, ignoreIfRange(ServeFile(other, ""))},
		"a tag in the answer only": {byDate, ignoreIfRange(ServeFile(other, `"v2"`))},
		"a bare tag changed":       {ServeFile(content, "a"), ServeFile(other, "b")},
		"the tag turned weak":      {whole, ignoreIfRange(ServeFile(other, `W/"v1"`))},
		"the same tag":             {whole, ServeFile(other, `"v1"`)},
		"the same date":            {byDate, ServeFile(other, "")},
		"Range ignored":            {whole, SetRequestHeaders(ServeFile(other, `"v1"`), "Range", "")},
		"another date":             {whole, ServeDatedFile(content, `"v1"`, OldDate.Add(time.Hour))},
		"another digest":           {SetResponseHeaders(whole, "Repr-Digest", "sha-256=:YQ==:"), SetResponseHeaders(whole, "Repr-Digest", "sha-256=:Yg==:")},
		"a later offset":           {whole, SetRequestHeaders(whole, "Range", "bytes=1-")},
		"several ranges":           {whole, SetRequestHeaders(whole, "Range", "bytes=100-199,300-")},
		"another total":            {whole, ServeFile(other[:size-1], `"v1"`)},
		"no total":                 {whole, SetResponseHeaders(whole, "Content-Range", "bytes 0-99999/*")},
		"no total, ever":           {SetResponseHeaders(whole, "Content-Length", ""), SetResponseHeaders(whole, "Content-Range", "bytes 0-99999/*")},
		"no range":                 {whole, SetResponseHeaders(whole, "Content-Range", "")},
		"another unit":             {whole, SetResponseHeaders(whole, "Content-Range", "items 0-99999/100000")},
		"a range of another size":  {whole, SetResponseHeaders(SetRequestHeaders(whole, "Range", "bytes=100-"), "Content-Range", "bytes 0-99999/100000")},
		"another encoding":         {whole, SetResponseHeaders(whole, "Content-Encoding", "br")},
		"the file shrank":          {whole, ServeFile(other[:50], `"v1"`)},
		"a page with 200":          {whole, ServeErrorPage(200)},
		"a page with 206":          {whole, ServeErrorPage(206)},
		"a redirect":               {whole, ServeErrorPage(302)},
		"forbidden":                {whole, ServeErrorPage(403)},
		"unavailable":              {whole, ServeErrorPage(503)},
	} {
		t.Run(name, func(t *testing.T) {
			runOnLoopback(t, func(t *testing.T, serve serveFunc) {
				s := serve(t, CutAfter(100, hosts[0]), hosts[1])
				assert.ErrorContains(t, s.requireFailureAfter(100), "cannot resume the download: ")
				assert.Len(t, s.requests, 1)
				assert.Empty(t, s.resumed)
			})
		})
	}
}

func TestARangeIsNeverOverrun(t *testing.T) {
	runOnLoopback(t, func(t *testing.T, serve serveFunc) {
		more := SetRequestHeaders(whole, "Range", "bytes=0-")
		_ = serve(t, CutAfter(100, whole), more).requireFailureAfter(100, "Range", "bytes=0-199")

		got, err := serve(t, CutAfter(100, whole), SetResponseHeaders(more, "Content-Length", "", "Content-Range", "bytes 0-199/100000")).get("Range", "bytes=0-199")
		require.Error(t, err)
		assert.True(t, bytes.HasPrefix(content[:200], got))
	})
}

func TestWhatCannotBeJoinedSafelyIsNotAskedFor(t *testing.T) {
	unsized := SetResponseHeaders(whole, "Content-Length", "")
	for name, tt := range map[string]struct {
		host   http.HandlerFunc
		header []string
	}{
		"no validator":            {host: ServeDatedFile(content, "", time.Time{})},
		"a weak tag":              {host: ServeFile(content, `W/"v1"`)},
		"a recent date":           {host: ServeDatedFile(content, "", time.Now())},
		"a date and no Date":      {host: SetResponseHeaders(ServeFile(content, ""), "Date", "soon")},
		"a date and no length":    {host: SetResponseHeaders(ServeFile(content, ""), "Content-Length", "")},
		"no ranges":               {host: SetResponseHeaders(whole, "Accept-Ranges", "None")},
		"trailers":                {host: SetResponseHeaders(unsized, "Trailer", "Checksum")},
		"an event stream":         {host: SetResponseHeaders(unsized, "Content-Type", "text/event-stream; charset=utf-8")},
		"encoded as it is sent":   {SetResponseHeaders(unsized, "Content-Encoding", "gzip"), []string{"Accept-Encoding", "gzip"}},
		"a 200 that may be a bit": {SetRequestHeaders(unsized, "Range", ""), []string{"Range", "bytes=0-"}},
		"a 200 with a range":      {host: SetResponseHeaders(whole, "Content-Range", "bytes 5-100004/200000")},
	} {
		t.Run(name, func(t *testing.T) {
			runOnLoopback(t, func(t *testing.T, serve serveFunc) {
				s := serve(t, CutAfter(100, tt.host))
				_ = s.requireFailureAfter(100, tt.header...)
				assert.Empty(t, s.requests)
			})
		})
	}
}

func TestOnlyAPlainGetIsResumed(t *testing.T) {
	resp := &http.Response{StatusCode: 200, ContentLength: 5, Header: http.Header{"Etag": {`"v1"`}}}
	assert.True(t, resume.IsResumable(&http.Request{}, resp))
	assert.False(t, resume.IsResumable(&http.Request{Method: "POST"}, resp))
	assert.False(t, resume.IsResumable(&http.Request{Method: "GET", Body: io.NopCloser(strings.NewReader("q"))}, resp))
	resp.StatusCode = 404
	assert.False(t, resume.IsResumable(&http.Request{}, resp))
}

func TestABodyThatNetHTTPDecompressesIsNotResumed(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(content)
	require.NoError(t, w.Close())
	runOnLoopback(t, func(t *testing.T, serve serveFunc) {
		s := serve(t, CutAfter(size/2, SetResponseHeaders(ServeFile(packed.Bytes(), `"v1"`), "Content-Encoding", "gzip")))
		_, err := s.get()
		require.Error(t, err)
		assert.Empty(t, s.requests)
	})
}

func TestOnlyAttemptsWithoutProgressAreCounted(t *testing.T) {
	runOnLoopback(t, func(t *testing.T, serve serveFunc) {
		nothing := CutAfter(0, whole)
		serve(t, nothing, nothing, nothing, CutAfter(2, whole), nothing, nothing, nothing, whole).requireDownload(content)

		s := serve(t, CutAfter(100, whole), nothing)
		_ = s.requireFailureAfter(100)
		assert.Len(t, s.requests, maxAttempts)

		s = serve(t, nothing)
		_ = s.requireFailureAfter(0)
		assert.Len(t, s.requests, maxAttempts-1)
	})
}

func TestTheCallerMayChangeItsRequestAndTheResponse(t *testing.T) {
	runOnLoopback(t, func(t *testing.T, serve serveFunc) {
		s := serve(t, CutAfter(100, whole), func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "virtual.test/?v=1", r.Host+r.RequestURI)
			assert.Equal(t, http.Header{"Token": {"a", "b"}, "Range": {"bytes=0-"}, "If-Range": {`"v1"`}}, r.Header)
			whole(w, r)
		})
		req := s.request()
		req.Host, req.URL.RawQuery, req.Header = "virtual.test", "v=1", http.Header{"Token": {"a", "b"}, "User-Agent": nil}
		resp := s.open(req)
		req.Host, req.URL.RawQuery, req.Header["Token"][0] = "", "v=2", "c"
		resp.Header["Etag"][0], resp.ContentLength = `"v2"`, 1

		got, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, content, got)
	})
}

func TestTheCallerEndsAResumeAtOnce(t *testing.T) {
	for name, first := range map[string]http.HandlerFunc{"after a break": CutAfter(100, whole), "in a silence": PauseAfter(100, Forever, whole)} {
		for how, expected := range map[string]string{
			"Close": "closed Body", "context": "canceled", "Client.Timeout": "Client.Timeout|deadline exceeded",
		} {
			t.Run(name+"/"+how, func(t *testing.T) {
				runWithFakeClock(t, func(t *testing.T, serve serveFunc) {
					s := serve(t, first, DelayResponse(Forever, whole))
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					client, req := http.Client{Transport: s.origin}, s.request().WithContext(ctx)
					if how == "Client.Timeout" {
						client.Timeout = time.Minute
					}
					began := time.Now()
					resp, err := client.Do(req)
					require.NoError(t, err)
					defer resp.Body.Close()
					time.AfterFunc(time.Minute, map[string]func(){
						"Close": func() { _ = resp.Body.Close() }, "context": cancel,
						"Client.Timeout": func() {},
					}[how])

					_, err = io.ReadAll(resp.Body)
					require.Error(t, err)
					assert.Regexp(t, expected, err.Error())
					assert.Equal(t, how == "Client.Timeout", os.IsTimeout(err))
					assert.Equal(t, time.Minute, time.Since(began))
					assert.Len(t, s.ranges(), 1)
				})
			})
		}
	}
}

func TestAMockWhoseLengthIsWrongIsBelieved(t *testing.T) {
	for _, length := range []int64{2, 50} {
		o := new(origin)
		req := testClient{t, o, "http://files.test/"}.request()
		resp := &http.Response{
			StatusCode: 200, ContentLength: length, Header: http.Header{"Etag": {`"v1"`}}, Body: io.NopCloser(strings.NewReader("edited")),
		}
		new(resume.Body).Wrap(req, resp, resume.Options{Origin: o})
		got, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, "edited", string(got))
	}
}

func TestUnusualResponsesContinueTheBody(t *testing.T) {
	byDate, encoded := ServeFile(content, ""), SetResponseHeaders(whole, "Content-Encoding", "br")
	unsized, placeholder := SetResponseHeaders(whole, "Content-Length", ""), ServeDatedFile(content, "", time.Unix(1, 0))
	for name, hosts := range map[string][2]http.HandlerFunc{
		"the whole file":                 {whole, SetRequestHeaders(whole, "Range", "")},
		"the whole file without length":  {whole, SetRequestHeaders(unsized, "Range", "")},
		"an earlier offset":              {whole, SetRequestHeaders(whole, "Range", "bytes=99-")},
		"a range with 200":               {whole, SetStatus(whole, http.StatusOK)},
		"a 206 without Last-Modified":    {byDate, SetResponseHeaders(byDate, "Last-Modified", "")},
		"a 206 without Content-Encoding": {encoded, whole},
		"no length at first":             {unsized, whole},
		"a placeholder date":             {placeholder, placeholder},
	} {
		t.Run(name, func(t *testing.T) {
			runOnLoopback(t, func(t *testing.T, serve serveFunc) {
				serve(t, CutAfter(40_000, hosts[0]), hosts[1]).requireDownload(content)
			})
		})
	}
}

// These versions differ only long before the overlap.
func TestWeakProofRequiresComparingAllThatWasDelivered(t *testing.T) {
	edited := bytes.Clone(content)
	edited[7]++
	zipEpoch := time.Date(1980, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, serveVersion := range map[string]func(data []byte) http.HandlerFunc{
		"the Unix epoch":    func(data []byte) http.HandlerFunc { return ServeDatedFile(data, "", time.Unix(1, 0)) },
		"a tag beside 1980": func(data []byte) http.HandlerFunc { return ServeDatedFile(data, `"v1"`, zipEpoch) },
		"a chunked page": func(data []byte) http.HandlerFunc {
			return SetResponseHeaders(ServeFile(data, `"v1"`), "Content-Length", "")
		},
		"a host without ranges": func(data []byte) http.HandlerFunc { return SetRequestHeaders(ServeFile(data, `"v1"`), "Range", "") },
	} {
		t.Run(name, func(t *testing.T) {
			runOnLoopback(t, func(t *testing.T, serve serveFunc) {
				err := serve(t, CutAfter(40_000, serveVersion(content)), serveVersion(edited)).requireFailureAfter(40_000)
				assert.ErrorContains(t, err, "the file has changed")
			})
		})
	}
}

func TestCutsWithinTheOverlapShrinkIt(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, serve serveFunc) {
		serve(t, CutAfter(10_000, whole), CutAfter(1000, whole)).requireDownload(content)
		serve(t, CutAfter(minOverlap+1, ServeFile(content[:50], `"v1"`))).requireDownload(content[:50])
	})
}

func TestCutsWithinTheMinimumOverlapEndTheDownload(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, serve serveFunc) {
		for _, cutOffset := range []int{1, minOverlap} {
			s := serve(t, CutAfter(cutOffset, whole))
			assert.ErrorContains(t, s.requireFailureAfter(cutOffset), "no attempts left")
			assert.Len(t, s.ranges(), maxAttempts)
		}
	})
}

func TestAzuresRangeHeaderIsMovedToo(t *testing.T) {
	runOnLoopback(t, func(t *testing.T, serve serveFunc) {
		serve(t, CutAfter(40_000, func(w http.ResponseWriter, r *http.Request) {
			SetRequestHeaders(whole, "Range", r.Header.Get("X-Ms-Range"))(w, r)
		})).requireDownload(content[10:], "x-ms-range", "bytes=10-")
	})
}

func TestACorruptTLSRecordIsResumed(t *testing.T) {
	runOnLoopback(t, func(t *testing.T, serve serveFunc) {
		s := serve(t, whole)
		req := s.request()
		resp, err := s.send(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(io.LimitReader(resp.Body, 100), iotest.ErrReader(tls.RecordHeaderError{Msg: "oversized record"})), resp.Body}
		new(resume.Body).Wrap(req, resp, resume.Options{Origin: s.origin})
		got, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, content, got)
	})
}

func TestAnEarlyCutDoesNotDisableTheComparison(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, serve serveFunc) {
		for _, cutOffset := range []int{1, 2, minOverlap + 1, 1000} {
			s := serve(t, CutAfter(40_000, whole), CutAfter(cutOffset, whole), ServeFile(other, `"v1"`))
			assert.ErrorContains(t, s.requireFailureAfter(40_000), "the file has changed")
		}
	})
}

func TestTheOverlapGrowsBackAfterALongResponse(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, serve serveFunc) {
		edited := bytes.Clone(content)
		edited[57_000]++
		s := serve(t, CutAfter(40_000, whole), CutAfter(100, whole), CutAfter(20_050, whole), ServeFile(edited, `"v1"`))
		assert.ErrorContains(t, s.requireFailureAfter(60_000), "the file has changed")
	})
}

package classify

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox/internal/attempt"
)

func TestWhereARequestMayBeSentAgain(t *testing.T) {
	post, put, keyedPut := requestOf("POST"), requestOf("PUT"), requestOf("PUT", "idempotency-key", "k")
	resend := &Resend{Methods: []string{"PUT"}, Statuses: []int{529}}
	for name, tt := range map[string]struct {
		Result
		expected Scope
	}{
		"a read":                 {Result{Request: requestOf("GET"), Err: io.EOF}, Anywhere},
		"a write":                {Result{Request: put, Response: responseOf(503)}, Nowhere},
		"a marked write":         {Result{Request: post.WithContext(WithIdempotent(t.Context())), Err: io.EOF}, Anywhere},
		"a keyed write":          {Result{Request: keyedPut, Response: responseOf(503)}, SameOrigin},
		"a keyed write, unsent":  {Result{Request: keyedPut, Err: io.EOF, Facts: attempt.Facts{Unsent: true}}, Anywhere},
		"421":                    {Result{Request: post, Response: responseOf(421)}, Anywhere},
		"421 to a replay":        {Result{Request: keyedPut, Response: responseOf(421), Facts: attempt.Facts{Replayed: true}}, SameOrigin},
		"429 to a POST":          {Result{Request: post, Response: responseOf(429)}, Nowhere},
		"429 to a PUT":           {Result{Request: put, Response: responseOf(429)}, Anywhere},
		"a listed status":        {Result{Request: post, Response: responseOf(529), Resend: resend}, Anywhere},
		"a listed method":        {Result{Request: put, Err: io.EOF, Resend: resend}, Anywhere},
		"listed, but timed out":  {Result{Request: put, Err: os.ErrDeadlineExceeded, Resend: resend}, Nowhere},
		"listed, keyed, and 524": {Result{Request: keyedPut, Response: responseOf(524), Resend: resend}, SameOrigin},
	} {
		assert.Equal(t, tt.expected, tt.Repeatable(), name)
	}
}

func TestAFailureIsFinalIfNoRetryCouldFollow(t *testing.T) {
	stream, _ := http.NewRequest("GET", "https://api.test/", io.MultiReader(strings.NewReader("x")))
	assert.True(t, Final(stream, nil))
	assert.True(t, Final(requestOf("PUT"), nil))
	assert.True(t, Final(requestOf("GET").WithContext(WithNoRetry(t.Context())), nil))
	assert.False(t, Final(requestOf("GET"), nil))
	assert.False(t, Final(requestOf("POST", "Idempotency-Key", "k"), nil))
	assert.False(t, Final(requestOf("PUT"), &Resend{Methods: []string{"PUT"}}))
}

func TestACloneOfResendIsCleanAndSharesNothing(t *testing.T) {
	typed := &Resend{Methods: []string{" put "}, Statuses: []int{429}}
	assert.NoError(t, typed.Validate())
	clone := typed.Clone()
	typed.Statuses[0] = 0
	assert.Equal(t, &Resend{Methods: []string{"PUT"}, Statuses: []int{429}}, clone)
	assert.Equal(t, " put ", typed.Methods[0])
}

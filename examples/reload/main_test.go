//go:build unix

package main

import (
	"log"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestAHangupLoadsTheFileUnlessItHasAMistake(t *testing.T) {
	mock := httpmock.NewMockTransport()
	mock.RegisterNoResponder(httpmock.NewStringResponder(200, ""))
	transport, err := fusebox.New(fusebox.Config{Base: mock})
	require.NoError(t, err)
	resp, err := (&http.Client{Transport: transport}).Get("https://pay.example.com/")
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	timeout := func() time.Duration { return transport.Status()[0].Policy.AttemptTimeout }

	path, logged := filepath.Join(t.TempDir(), "policies.json"), make(lines, 1)
	sample, err := os.ReadFile("policies.json")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, sample, 0o600))
	go func() {
		if err := watch(t.Context(), transport, path, log.New(logged, "", 0)); err != nil {
			logged <- err.Error()
		}
	}()
	require.Contains(t, <-logged, "kill -HUP")
	assert.Equal(t, 5*time.Second, timeout())

	for _, c := range []struct{ file, expected string }{
		{`{"policy": {"attempt_timeout": "1s"}}`, "reloaded"},
		{`{"hosts": {"pay.example.com": {"attemptTimeout": 2000}}}`, `["pay.example.com"].attemptTimeout is 2000`},
		{`{"policy": {"attemptTimeout": "9s", "maxAttempts": -2}}`, "MaxAttempts is -2"},
		{`{"polcy": {}}`, `"polcy"`},
		{``, "keeping the policies in force"},
	} {
		require.NoError(t, os.WriteFile(path, []byte(c.file), 0o600))
		require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGHUP))
		assert.Contains(t, <-logged, c.expected)
		assert.Equal(t, time.Second, timeout())
	}
}

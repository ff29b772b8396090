package test

import (
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/fuseboxtest"
)

func TestNoWaitReportsAClosedServerWithoutDelay(t *testing.T) {
	for expectedAttemptCount, strategy := range map[int]backoff.Strategy{1: nil, 4: backoff.Decay{}} {
		synctest.Test(t, func(t *testing.T) {
			base := respondInSequence(status(200), fuseboxtest.NewRefusedResponder())
			r := newClientWithPolicy(t, base, fusebox.Policy{MaxWait: fusebox.NoWait, Backoff: strategy})
			require.Equal(t, ok200, r.get(api))
			assert.ErrorIs(t, r.get(api).err, syscall.ECONNREFUSED)
			assert.Zero(t, r.elapsed())
			assert.Len(t, r.sent()[1:], expectedAttemptCount)
		})
	}
}

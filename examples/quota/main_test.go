package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFuseboxFinishesTheBatch(t *testing.T) {
	const jobs = 150
	var out strings.Builder
	bare, paced := run(&out, jobs)
	assert.Equal(t, jobs, bare.countFinished())
	assert.Less(t, int(paced.lost.Load()), workers, out.String())
	assert.Contains(t, out.String(), paced.String())
}

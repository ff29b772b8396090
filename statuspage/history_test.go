package statuspage

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
)

func TestTheChartHoldsTheLastFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := newHistories()
		chart := func() *chart {
			p := all.lookUp(name{Host: "a"}, time.Now())
			return newChart(&p)
		}
		all.add(&fusebox.Event{Host: "a", Kind: fusebox.EventAttempt})
		assert.Nil(t, chart(), "nothing has gone wrong")

		time.Sleep(2 * step)
		for _, e := range []fusebox.Event{
			{Kind: fusebox.EventAttempt, Reason: fusebox.ReasonStatus, Unhealthy: true},
			{Kind: fusebox.EventBodyBroken, Unhealthy: true},
			{Kind: fusebox.EventAttempt, Reason: fusebox.ReasonStatus},
			{Kind: fusebox.EventAttempt, Reason: fusebox.ReasonCanceled},
			{Kind: fusebox.EventRejection, Reason: fusebox.ReasonOpen},
			{Kind: fusebox.EventRejection, Reason: fusebox.ReasonOpen, Shadow: true},
			{Kind: fusebox.EventRetry},
		} {
			e.Host = "a"
			all.add(&e)
		}
		c := chart()
		require.NotNil(t, c)
		assert.Equal(t, [stepCount]uint32{stepCount - 3: 1}, c.Successes)
		assert.Equal(t, []layer{
			{"failures", "M29.5 100v-50", 2}, {"throttled", "M29.5 50v-25", 1}, {"rejections", "M29.5 25v-25", 1}, {"successes", "M27.5 100v-25", 1},
		}, c.Layers())

		time.Sleep((stepCount - 1) * step)
		assert.Equal(t, [stepCount]uint32{2}, chart().Failures)
		time.Sleep(step)
		assert.Nil(t, chart())
	})
}

func TestHistoriesAreBoundedAndPreferCircuitsWithProblems(t *testing.T) {
	all := newHistories()
	followed := func() (n, hasProblem int) {
		for h := range all.table.All() {
			if p := h.read(time.Now()); p.hasNonSuccess() {
				hasProblem++
			}
			n++
		}
		return n, hasProblem
	}
	for i := range 3 * maxHistories {
		all.add(&fusebox.Event{Host: fmt.Sprint(i), Kind: fusebox.EventAttempt, Unhealthy: i%2 == 0})
	}
	n, hasProblem := followed()
	assert.Equal(t, maxHistories, n)
	assert.Greater(t, hasProblem, maxHistories-maxHealthyHistories/2)
}

func TestDurationsAndNumbersReadAtAGlance(t *testing.T) {
	for d, expected := range map[time.Duration]string{
		-time.Second: "0s", 240 * time.Millisecond: "200ms", 61 * time.Second: "1m 1s", 2*time.Hour + time.Second: "2h", 50 * time.Hour: "2d 2h",
	} {
		assert.Equal(t, expected, formatDuration(d))
	}
	assert.Equal(t, []string{"12.5 a second", "30.0 a minute", "36.0 an hour"}, []string{formatRate(12.5), formatRate(0.5), formatRate(0.01)})
	assert.Equal(t, []string{"0", "999", "1,000", "12,345,678"}, []string{formatCount(0), formatCount(999), formatCount(1000), formatCount(12345678)})
}

func TestDurationsAreReadAsPeopleTypeThem(t *testing.T) {
	for text, expected := range map[string]time.Duration{"1d": day, "10 min": 10 * time.Minute, " 1 Hour 30m": 90 * time.Minute, "1.5s": 1500 * time.Millisecond} {
		actual, ok := parseDuration(text)
		assert.True(t, ok, text)
		assert.Equal(t, expected, actual)
	}
	for _, text := range []string{"", "10", "1 month", "-1h", "1h30", "1.2.3s"} {
		_, ok := parseDuration(text)
		assert.False(t, ok, text)
	}
}

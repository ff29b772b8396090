package concurrency

import "time"

const ms = time.Millisecond

var testStart = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// newSample has a standard error of about 0.04.
func newSample(concurrency float64, latency time.Duration) *sample {
	return &sample{concurrency: concurrency, latency: latency, timeout: 4 * time.Second, spread: 0.01, count: 10, hasSuccess: true}
}

// testWindow sends attempts with a timeout of 4 s, for which a latency of 500 ms is harmless.
type testWindow struct {
	window
	now time.Time
}

func newTestWindow() *testWindow {
	w := &testWindow{now: testStart}
	w.runCohort(8, succeeded, 100*ms)
	return w
}

// newLimitedWindow has a confirmed limit of about 20, at a target latency of 500 ms.
func newLimitedWindow() *testWindow {
	w := newTestWindow()
	w.startTrial(newSample(40, time.Second), cutFraction, w.now)
	w.runCohort(20, succeeded, 500*ms)
	return w
}

func (w *testWindow) send(concurrency int) *attempt {
	a := &attempt{sentAt: w.now, concurrency: concurrency, timeout: 4 * time.Second}
	w.recordSend(a, true)
	a.concurrency = concurrency
	return a
}

func (w *testWindow) finish(a *attempt, result outcome, latency time.Duration) {
	a.outcome, a.latency = result, latency
	w.recordResult(a, a.concurrency, w.now)
}

// runCohort sends one cohort at once, all of whose attempts end alike.
func (w *testWindow) runCohort(concurrency int, result outcome, latency time.Duration) {
	attempts := []*attempt{w.send(concurrency)}
	for w.open != nil {
		attempts = append(attempts, w.send(concurrency))
	}
	w.now = w.now.Add(latency + 1)
	for _, a := range attempts {
		w.finish(a, result, latency)
	}
}

// runAtSize runs cohorts that fill the window.
func (w *testWindow) runAtSize(count int, result outcome, latency time.Duration) {
	for range count {
		w.runCohort(int(w.size+0.99), result, latency)
	}
}

// recordUnsampled records count results at a concurrency of 60.
func (w *testWindow) recordUnsampled(count int, result outcome, latency time.Duration) {
	for range count {
		w.finish(&attempt{concurrency: 60, timeout: 4 * time.Second}, result, latency)
	}
}

func (w *testWindow) isLimiting() bool { return w.isActive(w.now) }

package budget

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// runWithFakeClock stops the clock, which would otherwise refill the budget.
func runWithFakeClock(t *testing.T, test func(*testing.T, *Budget)) {
	synctest.Test(t, func(t *testing.T) { test(t, new(Budget)) })
}

func spendAll(b *Budget) (spent int) {
	for spent < 1000 && b.TrySpend() {
		spent++
	}
	return spent
}

func TestConcurrentCallersShareThe30RetriesOfAFullBudget(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, b *Budget) {
		assert.Equal(t, 30, b.Balance())
		var spent atomic.Int32
		var group sync.WaitGroup
		for range 8 {
			group.Go(func() { spent.Add(int32(spendAll(b))) })
		}
		group.Wait()
		assert.EqualValues(t, 30, spent.Load())
		assert.Zero(t, b.Balance())
	})
}

func TestARetryNeedsBothCallsAndSuccesses(t *testing.T) {
	for _, c := range []struct{ calls, successes, failures, expected int }{
		{calls: 8, failures: 8}, {successes: 8}, {calls: 8, successes: 8, expected: 4}, {calls: 8, successes: 3, expected: 3},
	} {
		runWithFakeClock(t, func(t *testing.T, b *Budget) {
			spendAll(b)
			for range c.calls {
				b.RecordCall(0.5)
			}
			for i := range c.successes + c.failures {
				b.RecordAttempt(i >= c.successes, 0.5)
			}
			assert.Equal(t, c.expected, b.Balance(), "%+v", c)
			assert.Equal(t, c.expected, spendAll(b), "%+v", c)
		})
	}
}

func TestTimeAlonePaysForARetryEveryTwoSeconds(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, b *Budget) {
		spendAll(b)
		time.Sleep(10 * time.Second)
		assert.Equal(t, 5, spendAll(b))
	})
}

func TestBesideSuccessesTimePaysForFiveRetriesASecond(t *testing.T) {
	runWithFakeClock(t, func(t *testing.T, b *Budget) {
		spendAll(b)
		for range 8 {
			b.RecordAttempt(false, 0)
		}
		time.Sleep(time.Second)
		assert.Equal(t, 5, spendAll(b))
	})
}

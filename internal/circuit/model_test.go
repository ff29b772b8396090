package circuit_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox/internal/circuit"
)

// model is the classic breaker, written as plainly as possible.
type model struct {
	config          circuit.Config
	state           circuit.State
	streak, passed  int
	openedAt        time.Time
	sinceTransition map[int]time.Time // tickets that still count, and when they were issued
}

func (m *model) move(to circuit.State) {
	*m = model{config: m.config, state: to, openedAt: time.Now(), sinceTransition: map[int]time.Time{}}
}

func (m *model) admit(id int) bool {
	if m.state == circuit.Open && time.Since(m.openedAt) >= m.config.ResetTimeout {
		m.move(circuit.HalfOpen)
	}
	probes := 0
	for _, issued := range m.sinceTransition {
		if time.Since(issued) < time.Minute {
			probes++
		}
	}
	if m.state == circuit.Open || m.state == circuit.HalfOpen && probes >= m.config.MaxProbes {
		return false
	}
	m.sinceTransition[id] = time.Now()
	return true
}

func (m *model) done(id int, outcome circuit.Outcome) {
	_, counts := m.sinceTransition[id]
	delete(m.sinceTransition, id)
	switch {
	case !counts || outcome == circuit.Ignored:
	case outcome == circuit.Success:
		m.streak = 0
		if m.passed++; m.state == circuit.HalfOpen && m.passed == m.config.ProbesToClose {
			m.move(circuit.Closed)
		}
	default:
		if m.streak++; m.state == circuit.HalfOpen || m.streak == m.config.FailureThreshold {
			m.move(circuit.Open)
		}
	}
}

func TestTheFixedScheduleAgreesWithTheModel(t *testing.T) {
	for seed := range uint64(300) {
		rng := rand.New(rand.NewPCG(seed, 0))
		config := circuit.Config{
			FailureThreshold: 1 + rng.IntN(4), ResetTimeout: time.Duration(1+rng.IntN(3)) * time.Second,
			MaxProbes: 1 + rng.IntN(3), ProbesToClose: 1 + rng.IntN(3),
		}
		runWithBreaker(t, config, func(r *testBreaker) {
			m := model{config: config}
			m.move(circuit.Closed)
			var tickets []*testTicket
			for step := range 300 {
				switch n := rng.IntN(10); {
				case n < 4 || len(tickets) == 0:
					ticket := r.tryAcquire(testCall{failureCount: n % 2, isRead: n < 2})
					require.Equal(r, m.admit(len(tickets)), ticket.IsValid(), "seed %d, step %d", seed, step)
					tickets = append(tickets, ticket)
				case n < 9: // any recent ticket: fresh, stale, used or refused
					id, outcome := max(len(tickets)-1-rng.IntN(5), 0), circuit.Outcome(rng.IntN(4))
					tickets[id].finish(r.Context(), outcome)
					m.done(id, outcome)
				default:
					time.Sleep([]time.Duration{1, time.Second - 1, time.Second, 30 * time.Second}[rng.IntN(4)])
				}
				require.Equal(r, m.state, r.state(), "seed %d, step %d", seed, step)
			}
		})
	}
}

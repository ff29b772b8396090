package admission

import "time"

// check is the combined decision of a call's limiters.
type check struct {
	limiters Limiters
	key      laneKey
	// decision is the first rejection, or else the first wait. limiter made it.
	decision Decision
	limiter  Limiter
	// expiry is when the first of the waits expires, or zero.
	expiry time.Time
}

// checkLimiters asks every limiter. If applyExpiry is set, a wait that has expired
// becomes its OnExpiry.
func checkLimiters(request *Request, chain Chain, now time.Time, applyExpiry bool) (c check) {
	c.limiters = chain.Limiters()
	for i, limiter := range c.limiters {
		if limiter == nil {
			continue
		}
		decision := limiter.CheckAdmission(request, now)
		c.key[i] = decision.Scope
		expiry := Earliest(decision.Expiry, request.WaitDeadline)
		if decision.Action == Wait && applyExpiry && !expiry.IsZero() && !expiry.After(now) {
			decision.Action = decision.OnExpiry
		}
		switch decision.Action {
		case Reject:
			c.decision, c.limiter = decision, limiter
			return c
		case Wait:
			c.expiry = Earliest(c.expiry, expiry)
			if c.limiter == nil {
				c.decision, c.limiter = decision, limiter
			}
		}
	}
	return c
}

// commit acquires from all limiters if they admit, or records a rejection.
func (c *check) commit(request *Request, now time.Time) (leases Leases) {
	switch c.decision.Action {
	case Admit:
		for i, limiter := range c.limiters {
			if limiter != nil {
				leases[i] = limiter.Acquire(request, now)
			}
		}
	case Reject:
		if recorder, ok := c.limiter.(RejectionRecorder); ok {
			recorder.RecordRejection(request, now)
		}
	}
	return leases
}

// Check returns the decision that the limiters would make now, and changes no state.
func Check(request *Request, chain Chain) Decision {
	return checkLimiters(request, chain, time.Now(), false).decision
}

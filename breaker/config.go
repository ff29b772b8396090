package breaker

import (
	"cmp"
	"fmt"
	"time"

	"github.com/fusebox/fusebox/internal/check"
)

// Off switches off [Config.Grace] or [SingleUse.Timeout].
const Off = -1

// Config says when a circuit opens and when it closes. The zero Config is
// adaptive; set FailureThreshold and ResetTimeout for fixed numbers.
type Config struct {
	// FailureThreshold is the number of failed attempts in a row that opens
	// the circuit. Zero is adaptive, unless FailureRate is set.
	FailureThreshold int
	// FailureRate, up to 1, opens the circuit when a failure brings the share
	// of failed attempts in the last Window up to it. Zero is off.
	FailureRate float64
	// Window is the time that FailureRate looks back over. It slides in steps
	// of a tenth. Zero means 10 s.
	Window time.Duration
	// MinCalls is how many attempts Window must hold before FailureRate
	// applies. Zero means 20.
	MinCalls int
	// SlowCall makes a success that took longer count as a failure. The caller
	// still gets its result. Zero is off.
	SlowCall time.Duration

	// ResetTimeout is how long the circuit stays open before a probe may pass.
	// Zero is adaptive.
	ResetTimeout time.Duration
	// MaxResetTimeout makes ResetTimeout double after each failed probe, up to
	// this; zero means no growth. Without a ResetTimeout it caps the adaptive
	// time between probes, and zero means 10 s.
	MaxResetTimeout time.Duration
	// ProbesToClose is the number of probes in a row that must succeed.
	// Zero means 1.
	ProbesToClose int
	// MaxProbes is the number of probes that may be in flight at once. Zero means 1.
	MaxProbes int
	// Grace is for how long after opening the transport holds calls instead of
	// rejecting them. Zero means about 3 s, or 15 s for closed-loop callers such as
	// workers. Off never holds, and neither does a circuit with a ResetTimeout.
	Grace time.Duration
}

// Validate reports the first setting that is wrong, starting with its name.
func (c Config) Validate() error {
	return cmp.Or(
		check.NotNegative("FailureThreshold", c.FailureThreshold),
		check.Share("FailureRate", c.FailureRate),
		check.NotNegative("Window", c.Window),
		check.NotNegative("MinCalls", c.MinCalls),
		check.NotNegative("SlowCall", c.SlowCall),
		check.NotNegative("ResetTimeout", c.ResetTimeout),
		check.NotNegative("MaxResetTimeout", c.MaxResetTimeout),
		check.NotNegative("ProbesToClose", c.ProbesToClose),
		check.NotNegative("MaxProbes", c.MaxProbes),
		check.OffOrNotNegative("Grace", c.Grace),
		check.That(c.FailureRate > 0 || c.Window == 0 && c.MinCalls == 0,
			"FailureRate", c.FailureRate, "Window and MinCalls have no effect without it"),
		check.That(c.MaxResetTimeout == 0 || c.MaxResetTimeout >= c.ResetTimeout,
			"MaxResetTimeout", c.MaxResetTimeout, fmt.Sprintf("must be at least ResetTimeout (%v)", c.ResetTimeout)),
		check.That(c.Grace <= 0 || c.ResetTimeout == 0, "Grace", c.Grace, "a circuit with a ResetTimeout holds no calls"),
	)
}

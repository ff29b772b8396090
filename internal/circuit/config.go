package circuit

import "time"

// Config has the fields of breaker.Config, which documents and validates them.
type Config struct {
	FailureThreshold int
	FailureRate      float64
	Window           time.Duration
	MinCalls         int
	SlowCall         time.Duration

	ResetTimeout    time.Duration
	MaxResetTimeout time.Duration
	ProbesToClose   int
	MaxProbes       int
	Grace           time.Duration
}

func (c *Config) hasAdaptiveThreshold() bool { return c.FailureThreshold == 0 && c.FailureRate == 0 }
func (c *Config) hasAdaptiveProbes() bool    { return c.ResetTimeout == 0 }

// IsFixed reports whether the user has set both when to open and when to probe.
func (c *Config) IsFixed() bool { return !c.hasAdaptiveThreshold() && !c.hasAdaptiveProbes() }

// HasDefaultWaits reports whether the breaker decides how long calls wait for it.
func (c *Config) HasDefaultWaits() bool { return c.hasAdaptiveProbes() && c.Grace == 0 }

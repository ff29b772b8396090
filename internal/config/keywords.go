package config

import (
	"github.com/fusebox/fusebox/internal/check"
	"github.com/fusebox/fusebox/internal/upstream"
)

// The words that [node.keyword] returns for all spellings of a boolean.
const (
	on  = "on"
	off = "off"
)

// numberRule says what "off" and an explicit zero mean for a number or a duration.
// The zero numberRule rejects both.
type numberRule struct {
	// offValue and zeroValue are the Go values to store, or nil to reject the input.
	offValue, zeroValue *int64
	// advice says what to write instead of a rejected input.
	advice string
}

const (
	noRetriesAdvice = "maxAttempts: 1 for no retries"
	noBreakerAdvice = "mode: shadow for a circuit that never rejects"
)

// numberRules has the rule of each setting that needs one, by its path in a Policy.
var numberRules = map[string]numberRule{
	"MaxAttempts":    {advice: "1 for no retries"},
	"AttemptTimeout": {offValue: new(int64(check.Off)), advice: "off for no timeout"},
	"StallTimeout":   {offValue: new(int64(check.Off)), advice: "off for no timeout"},
	"MaxWait":        {zeroValue: new(int64(upstream.NoWait)), advice: "0s to never wait, or a long duration for no bound"},
	"MaxRetryAfter":  {offValue: new(int64(check.Off)), advice: "1ms to never wait for Retry-After, or off for no cap"},
	"WaitOut":        {offValue: new(int64(check.Off)), zeroValue: new(int64(check.Off))},
	"RetryBudget":    {offValue: new(int64(check.Off)), advice: noRetriesAdvice + ", or off for no budget"},

	"Backoff.Base":   {offValue: new(int64), zeroValue: new(int64)},
	"Backoff.Rate":   {advice: "1 for a constant delay"},
	"Backoff.Max":    {offValue: new(int64), advice: "off for no cap, or backoff: off for no delay"},
	"Backoff.Jitter": {offValue: new(int64), zeroValue: new(int64)},

	"Breaker.FailureThreshold": {advice: noBreakerAdvice},
	"Breaker.FailureRate":      {offValue: new(int64), zeroValue: new(int64)},
	"Breaker.MinCalls":         {advice: "1 for no minimum"},
	"Breaker.SlowCall":         {offValue: new(int64), zeroValue: new(int64)},
	"Breaker.ResetTimeout":     {advice: "1ms to probe without delay"},
	"Breaker.Grace":            {offValue: new(int64(check.Off)), zeroValue: new(int64(check.Off))},

	"Hedge.After": {offValue: new(int64(check.Off)), advice: "1ms to hedge without delay, or hedge: off for no hedging"},

	"Limit.Max":       {offValue: new(int64), advice: "off for no cap"},
	"Limit.PerSecond": {offValue: new(int64), advice: "off for any rate"},
	"Limit.Queue":     {advice: "maxWait: 0s beside limit to reject calls instead of queueing them"},
}

// formatAdvice returns what to write instead of a rejected zero or "off".
func (r numberRule) formatAdvice() string {
	const inherit = "omit the key to keep the default"
	if r.advice == "" {
		return "write a positive value, or " + inherit
	}
	return "write " + r.advice + "; " + inherit
}

// sectionKeywords has the keys that "on" or "off" stands for in place of a struct.
var sectionKeywords = map[string]map[string]map[string]string{
	"Backoff": {on: {}, off: {"base": off}},
	"Breaker": {on: {}},
	"Hedge":   {on: {}, off: {"after": off}},
	"Limit":   {on: {"adaptive": on}, off: {}},
	"Resend":  {off: {}},
}

// expandKeyword replaces "on" or "off" in place of a struct by the keys that it stands for.
func (n node) expandKeyword() (node, error) {
	if keys, ok := sectionKeywords[n.setting][n.keyword()]; ok {
		n.value = keys
	} else if n.setting == "Breaker" && n.keyword() == off {
		return n, n.newError("write " + noBreakerAdvice)
	}
	return n, nil
}

package test

import (
	"fmt"
	"math"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
)

func TestWrongSettingsAreNamed(t *testing.T) {
	for expected, policy := range map[string]fusebox.Policy{
		"MaxAttempts is -1":                  {MaxAttempts: -1},
		"AttemptTimeout is -1s":              {AttemptTimeout: -time.Second},
		"MaxRetryAfter is -2ns":              {MaxRetryAfter: -2},
		"RetryBudget is NaN":                 {RetryBudget: math.NaN()},
		"RetryBudget is +Inf":                {RetryBudget: math.Inf(1)},
		"RetryBudget is -0.5":                {RetryBudget: -0.5},
		"Mode is 7":                          {Mode: 7},
		"Backoff.Base is -1s":                {Backoff: backoff.Decay{Base: -time.Second}},
		"Backoff.Max is -1s":                 {Backoff: backoff.Decay{Max: -time.Second}},
		"Backoff.Rate is 0.5":                {Backoff: &backoff.Decay{Rate: 0.5}},
		"Backoff.Rate is NaN":                {Backoff: backoff.Decay{Rate: math.NaN()}},
		"Backoff.Jitter is 1.5":              {Backoff: backoff.Decay{Jitter: 1.5}},
		"Backoff is a nil *Decay":            {Backoff: (*backoff.Decay)(nil)},
		"Backoff is a nil Func":              {Backoff: backoff.Func(nil)},
		"Breaker.FailureThreshold is -1":     {Breaker: &breaker.Config{FailureThreshold: -1}},
		"Breaker.ResetTimeout is -1s":        {Breaker: &breaker.Config{ResetTimeout: -time.Second}},
		"Breaker.FailureRate is 50":          {Breaker: &breaker.Config{FailureRate: 50}},
		"Breaker.FailureRate is NaN":         {Breaker: &breaker.Config{FailureRate: math.NaN()}},
		"Breaker.MaxResetTimeout is 1s":      {Breaker: &breaker.Config{ResetTimeout: time.Minute, MaxResetTimeout: time.Second}},
		"Breaker.Grace is 1s":                {Breaker: &breaker.Config{ResetTimeout: time.Minute, Grace: time.Second}},
		"Breaker.FailureRate is 0":           {Breaker: &breaker.Config{Window: time.Minute}},
		"Hedge.Quantile is 95":               {Hedge: &fusebox.Hedge{Quantile: 95}},
		"Hedge.After is -1s":                 {Hedge: &fusebox.Hedge{After: -time.Second}},
		`Resend.Methods[1] is "PUT, DELETE"`: {Resend: &fusebox.Resend{Methods: []string{"PUT", "PUT, DELETE"}}},
		`Resend.Methods[0] is " "`:           {Resend: &fusebox.Resend{Methods: []string{" "}}},
		"Resend.Statuses[0] is 200":          {Resend: &fusebox.Resend{Statuses: []int{200}}},
		"Resend.Statuses[1] is 4290":         {Resend: &fusebox.Resend{Statuses: []int{529, 4290}}},
		"Limit.Max is -3":                    {Limit: &fusebox.Limit{Max: -3}},
		"Limit.Queue is -3":                  {Limit: &fusebox.Limit{Queue: -3}},
	} {
		_, err := fusebox.New(fusebox.Config{Policy: policy})
		assert.ErrorContains(t, err, "Policy."+expected)
		_, err = fusebox.New(fusebox.Config{Hosts: map[string]fusebox.Policy{"api.test": policy}})
		assert.ErrorContains(t, err, `Hosts["api.test"].`+expected)
	}
	assert.PanicsWithError(t, "fusebox: MaxHosts is -1: must not be negative", func() { fusebox.MustNew(fusebox.Config{MaxHosts: -1}) })
}

func TestWrongHostKeysAreRefused(t *testing.T) {
	for _, key := range []string{
		"", " ", "*", "*.", "a.*.test", "*api.test", "api..test", "api test", "api.test:", "api.test:0", "api.test:http",
		"api.test:65536", ":443", "[::1", "api.test/v1", "https://api.test/v1", "api.test?q", "ftp://api.test", "https://",
		"a.test,b.test",
	} {
		_, err := fusebox.New(fusebox.Config{Hosts: map[string]fusebox.Policy{key: {}}})
		assert.ErrorContains(t, err, "Hosts", "%q", key)
	}
	for _, key := range []string{"https://me:hunter2@api.test", "me:hunter2@api.test", "api.test/hunter2", "api.test?key=hunter2", "me:hunter2@api.test/?next=https://b.test"} {
		_, err := fusebox.New(fusebox.Config{Hosts: map[string]fusebox.Policy{key: {}}})
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	for a, b := range map[string]string{
		"api.test": " API.test. ", "api.test:443": "HTTPS://api.test/", "[::1]": "0:0::1", "*.api.test:80": "http://*.api.test",
	} {
		_, err := fusebox.New(fusebox.Config{Hosts: map[string]fusebox.Policy{a: {}, b: {}}})
		assert.ErrorContains(t, err, "mean the same", a)
	}
}

func TestHostKey(t *testing.T) {
	for text, expected := range map[string]string{
		"https://api.test/path?q":         "api.test:443",
		"http://api.test":                 "api.test:80",
		"HTTPS://me:secret@API.Test./":    "api.test:443",
		"https://api.test:/":              "api.test:443",
		"https://api.test:08443":          "api.test:8443",
		"wss://api.test":                  "api.test:443",
		"http://127.0.0.1:8080":           "127.0.0.1:8080",
		"https://[2001:DB8:0::1]":         "[2001:db8::1]:443",
		"http://[fe80::1%25eth0]:8080/":   "[fe80::1%eth0]:8080",
		"https://BÜCHER.test":             "bücher.test:443",
		"gopher://api.test":               "api.test:0",
		"https://under_score.svc:1/x?y#z": "under_score.svc:1",
	} {
		u, err := url.Parse(text)
		require.NoError(t, err)
		assert.Equal(t, expected, fusebox.HostKey(u))
	}
	assert.Empty(t, fusebox.HostKey(nil))
}

func TestTheMostSpecificKeyWins(t *testing.T) {
	keys := []string{"*.test", "*.api.test", "*.api.test:8443", " EU.api.test ", "https://eu.api.test/", "[::1]:8080", "::1"}
	hosts := map[string]fusebox.Policy{}
	for i, key := range keys {
		hosts[key] = fusebox.Policy{MaxAttempts: 10 + i}
	}
	for url, expected := range map[string]int{
		"https://other.example": 4, "https://test": 4, "https://api.test": 10, "https://xapi.test": 10,
		"https://a.b.api.test": 11, "https://us.api.test:8443": 12, "https://eu.api.test:8443": 13,
		"http://eu.api.test": 13, "https://eu.API.test": 14, "http://[::1]:8080": 15, "http://[::1]": 16,
	} {
		r := newTestClient(t, status(200), fusebox.Config{Hosts: hosts})
		r.get(url)
		assert.Equal(t, expected, r.host().Policy.MaxAttempts, url)
	}
}

func TestPoliciesInheritAndAreCopied(t *testing.T) {
	decay, own := &backoff.Decay{Base: ms}, &breaker.Config{FailureThreshold: 9}
	config := fusebox.Config{
		Policy: fusebox.Policy{MaxAttempts: 7, AttemptTimeout: time.Second, Backoff: decay, Breaker: newFixedBreaker(2, time.Hour)},
		Hosts:  map[string]fusebox.Policy{"api.test": {AttemptTimeout: fusebox.Off, Breaker: own}},
	}
	r := newTestClient(t, status(200), config)
	decay.Base, own.FailureThreshold = time.Hour, 1
	clear(config.Hosts)
	r.get(api)
	r.host().Policy.Breaker.FailureThreshold = 1

	got := r.host().Policy
	assert.Equal(t, fusebox.Policy{
		MaxAttempts: 7, AttemptTimeout: fusebox.Off, Backoff: backoff.Decay{Base: ms}, MaxRetryAfter: 10 * time.Second,
		RetryBudget: got.RetryBudget, Breaker: &breaker.Config{FailureThreshold: 9}, Mode: fusebox.Enforce, Limit: &fusebox.Limit{Adaptive: true},
	}, got)
}

func TestCircuitsAreBoundedAndTheImportantOnesStay(t *testing.T) {
	for _, threshold := range []int{1, 2} { // so that the one-off hosts end open, or closed
		r := newTestClient(t, status(500), fusebox.Config{MaxHosts: 100, Policy: fusebox.Policy{MaxAttempts: 1, Breaker: newFixedBreaker(threshold, time.Hour)}})
		require.NoError(t, r.ForceClosed("forced.test:443", time.Hour))
		for range 3 {
			r.get(api)
		}
		for i := range 5000 {
			require.Equal(t, 500, r.get(fmt.Sprintf("https://host%d.test", i)).code)
		}
		all := r.Status()
		assert.Len(t, all, 100)
		assert.Len(t, r.eventsOf(fusebox.EventEviction), 4902)
		assert.Equal(t, "forced.test:443", all[1].Host)
		assert.ErrorIs(t, r.get(api).err, fusebox.ErrCircuitOpen)
	}
}

func TestIdleCircuitsGoBeforeBusyOnesAndAFullTableStillServes(t *testing.T) {
	r := newTestClient(t, status(200), fusebox.Config{MaxHosts: 10})
	for i := range 100 {
		r.get(api)
		r.get(fmt.Sprintf("https://host%d.test", i))
	}
	assert.EqualValues(t, 100, r.host().Successes)

	require.NoError(t, r.ForceOpen("*.test", time.Hour))
	assert.Equal(t, ok200, r.get("https://new.example"))
	assert.ErrorIs(t, r.get("https://new.test").err, fusebox.ErrCircuitOpen)
	assert.Len(t, r.Status(), 10+1, "the circuits, and the force")
}

package config_test

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
	"github.com/fusebox/fusebox/internal/config"
)

type (
	policy = fusebox.Policy
	limit  = fusebox.Limit
	resend = fusebox.Resend
)

func TestEncodedPoliciesRoundTrip(t *testing.T) {
	for text, expected := range map[string]policy{
		`{}`:                                                          {},
		`{"failover":[],"limit":{},"routes":{}}`:                      {Limit: &limit{}, Failover: []string{}, Routes: map[string]policy{}},
		`{"backoff":{"base":"0s","max":"1s"}}`:                        {Backoff: backoff.Decay{Max: time.Second}},
		`{"hedge":{"after":"off"},"maxWait":"0s"}`:                    {Hedge: &fusebox.Hedge{After: fusebox.Off}, MaxWait: fusebox.NoWait},
		`{"backoff":{"base":"0s"}}`:                                   {Backoff: backoff.Decay{}},
		`{"backoff":{"base":"1ms","rate":1.5}}`:                       {Backoff: backoff.Decay{Base: time.Millisecond, Rate: 1.5}},
		`{"attemptTimeout":"off","pacing":"off","retryBudget":"off"}`: {RetryBudget: -1, Pacing: -1, AttemptTimeout: -1},
		`{"attemptTimeout":"1.5µs","breaker":{"slowCall":"-1ns"}}`:    {Breaker: &breaker.Config{SlowCall: -1}, AttemptTimeout: 1500},
		`{"attemptTimeout":"2562047h47m16.854775807s"}`:               {AttemptTimeout: math.MaxInt64},
		`{"limit":{"adaptive":true,"max":2147483647}}`:                {Limit: &limit{Max: math.MaxInt32, Adaptive: true}},
		`{"resend":{"methods":["PUT","NO"],"statuses":[429,529]}}`:    {Resend: &resend{Methods: []string{"PUT", "NO"}, Statuses: []int{429, 529}}},
		`{"routes":{"/A.b":{},"GET /a/{id}":{"pacing":"on"}}}`:        {Routes: map[string]policy{"/A.b": {}, "GET /a/{id}": {Pacing: 1}}},
	} {
		encoded, err := json.Marshal(config.Encode(expected))
		require.NoError(t, err)
		assert.Equal(t, text, string(encoded))
		var actual policy
		require.NoError(t, config.DecodeJSON(encoded, &actual))
		assert.Equal(t, expected, actual)
	}
}

func TestACustomBackoffEncodesButDoesNotDecode(t *testing.T) {
	for _, code := range []backoff.Strategy{backoff.Func(func(int) time.Duration { return 0 }), backoff.Func(nil), (*backoff.Decay)(nil)} {
		tree := config.Encode(policy{Backoff: code})
		assert.Equal(t, map[string]any{"backoff": "custom"}, tree)
		assert.ErrorContains(t, config.Decode(tree, new(policy)), "set it in Go")
	}
	assert.Equal(t, config.Encode(policy{Backoff: backoff.Decay{Rate: 2}}), config.Encode(policy{Backoff: &backoff.Decay{Rate: 2}}))
}

func TestAnUnnamedEnumValueDoesNotDecode(t *testing.T) {
	assert.ErrorContains(t, config.Decode(config.Encode(policy{Pacing: 7}), new(policy)), "pacing is 7")
}

func TestEquivalentSpellingsDecodeToTheSameValue(t *testing.T) {
	for _, c := range []struct {
		expected  policy
		spellings []string
	}{
		{policy{MaxAttempts: 3}, []string{`"MaxAttempts":3`, `"max_attempts":"3"`, `"MAX-ATTEMPTS":3.0`, `" max attempts\t":" 3\r\n"`, `"maxattempts":0.3e1`}},
		{policy{AttemptTimeout: 90 * time.Second}, []string{`"attemptTimeout":"1.5m"`, `"attemptTimeout":" 90 S "`, `"attemptTimeout":"1m 30s"`, `"attemptTimeout":"1 m 30 s"`, `"attemptTimeout":"90\u00a0s"`}},
		{policy{AttemptTimeout: -1}, []string{`"attemptTimeout":"OFF"`, `"attemptTimeout":false`, `"attemptTimeout":"no"`}},
		{policy{RetryBudget: -1}, []string{`"retryBudget":" Off"`, `"retryBudget":false`, `"retryBudget":-1`}},
		{policy{RetryBudget: 0.5}, []string{`"retryBudget":".5"`, `"retryBudget":5e-1`}},
		{policy{Pacing: 1}, []string{`"pacing":"On"`, `"pacing":true`, `"pacing":"yes"`, `"pacing":"TRUE"`}},
		{policy{Pacing: -1}, []string{`"pacing":false`, `"pacing":"No"`}},
		{policy{Limit: &limit{Adaptive: true}}, []string{`"limit":"on"`, `"limit":{"adaptive":"yes","max":"off"}`, `"Limit":{"ADAPTIVE":"true","max":null}`}},
		{policy{Limit: &limit{}}, []string{`"limit":{"adaptive":"off"}`, `"limit":"off"`}},
		{policy{Resend: &resend{Statuses: []int{429}}}, []string{`"resend":{"statuses":429}`, `"resend":{"statuses":["429",null,""]}`}},
		{policy{Endpoints: []string{"a:1", "[::1]:2"}}, []string{`"endpoints":"a:1, [::1]:2,"`, `"endpoints":[" a:1","[::1]:2 "]`}},
		{policy{MaxAttempts: math.MaxInt}, []string{`"maxAttempts":` + strconv.Itoa(math.MaxInt)}},
		{policy{MaxWait: fusebox.NoWait}, []string{`"maxWait":0`, `"maxWait":"0s"`, `"max_wait":"0 ms"`, `"maxWait":"NoWait"`, `"maxWait":"no-wait"`}},
		{policy{WaitOut: fusebox.Off}, []string{`"waitOut":"0s"`, `"waitOut":"off"`}},
		{policy{Breaker: &breaker.Config{Grace: fusebox.Off}}, []string{`"breaker":{"grace":"0s"}`, `"breaker":{"grace":false}`}},
		{policy{Breaker: &breaker.Config{}}, []string{`"breaker":true`, `"breaker":{"slowCall":"off","failureRate":0}`, `"breaker":{"slowCall":0,"failureRate":"off"}`}},
		{policy{Hedge: &fusebox.Hedge{After: fusebox.Off}}, []string{`"hedge":"Off"`, `"hedge":false`, `"hedge":{"after":"off"}`}},
		{policy{Hedge: &fusebox.Hedge{}}, []string{`"hedge":"on"`, `"hedge":{}`}},
		{policy{Resend: &resend{}, Failover: []string{}, Routes: map[string]policy{}}, []string{`"resend":"off","failover":"off","routes":false`}},
		{policy{Backoff: backoff.Decay{}}, []string{`"backoff":"off"`, `"backoff":{"base":0}`, `"backoff":{"BASE":"0s","jitter":0}`}},
		{policy{Backoff: config.DefaultBackoff}, []string{`"backoff":{}`, `"backoff":"on"`, `"backoff":{"base":null,"max":""}`}},
		{policy{Backoff: backoff.Decay{Base: 50 * time.Millisecond, Rate: 3, Max: 10 * time.Second, Jitter: 0.5}}, []string{`"backoff":{"max":"10s"}`}},
		{policy{Backoff: backoff.Decay{Base: 50 * time.Millisecond, Rate: 3}}, []string{`"backoff":{"max":"off","jitter":0}`, `"backoff":{"base":"50ms","rate":3}`}},
		{policy{Routes: map[string]policy{"/a": {}}}, []string{`"routes":{"/a":null}`, `"routes":{"/a":""}`, `"routes":[{"pattern":"/a"},null]`}},
		{policy{Routes: map[string]policy{"/A": {Pacing: 1}}}, []string{`"routes":[{"Pattern":" /A","pacing":"on"}]`}},
		{policy{}, []string{`"limit":null`, `"limit":""`, `"attemptTimeout":" "`, `"backoff":null`, `"pacing":"inherit"`, `"routes":null`}},
	} {
		for _, text := range c.spellings {
			var actual policy
			require.NoError(t, config.DecodeJSON([]byte("{"+text+"}"), &actual), text)
			assert.Equal(t, c.expected, actual, text)
		}
	}
}

func TestTheTypesOfOtherParsersDecode(t *testing.T) {
	var actual policy
	require.NoError(t, config.Decode(map[any]any{
		"maxAttempts": float64(1e6), "attemptTimeout": time.Second, "resend": map[string][]uint64{"statuses": {429}}, "limit": map[string]string{"max": "2"},
	}, &actual))
	assert.Equal(t, policy{MaxAttempts: 1e6, AttemptTimeout: time.Second, Resend: &resend{Statuses: []int{429}}, Limit: &limit{Max: 2}}, actual)
}

func TestAnErrorNamesThePathAndValueAndChangesNothing(t *testing.T) {
	for text, expected := range map[string]string{
		`"attemptTimeout":2000`:                          `attemptTimeout is 2000: must be a duration with a unit`,
		`"attemptTimeout":"2000"`:                        `attemptTimeout is "2000": must be a duration`,
		`"attemptTimeout":0`:                             `attemptTimeout is 0: zero is ambiguous or invalid here; write off for no timeout`,
		`"attemptTimeout":"1 5s"`:                        `attemptTimeout is "1 5s"`,
		`"attemptTimeout":"1m s"`:                        `attemptTimeout is "1m s"`,
		`"attemptTimeout":"1,5s"`:                        `attemptTimeout is "1,5s"`,
		`"attemptTimeout":true`:                          `attemptTimeout is true`,
		`"attemptTimeout":["1s"]`:                        `attemptTimeout is a list`,
		`"maxAttempts":2.5`:                              `maxAttempts is 2.5: must be an integer`,
		`"maxAttempts":1e30`:                             `maxAttempts is 1e30`,
		`"maxAttempts":"off"`:                            `maxAttempts is "off": it cannot be switched off; write 1 for no retries`,
		`"maxAttempts":0`:                                `maxAttempts is 0: zero is ambiguous or invalid here; write 1 for no retries; omit the key`,
		`"retryBudget":-0.0`:                             `write maxAttempts: 1 for no retries, or off for no budget`,
		`"limit":{"max":5,"queue":0}`:                    `limit.queue is 0: zero is ambiguous or invalid here; write maxWait: 0s`,
		`"breaker":{"window":"0s"}`:                      `breaker.window is "0s": zero is ambiguous or invalid here; write a positive value`,
		`"breaker":"off"`:                                `breaker is "off": write mode: shadow`,
		`"maxWait":"off"`:                                `write 0s to never wait`,
		`"endpoints":[{"a":80}]`:                         `endpoints[0] is a map: must be text`,
		`"routes":{"h?k=secret":{},"h?k=secret":{}}`:     `duplicate key "h?…"`,
		`"retryBudget":"NaN"`:                            `retryBudget is "NaN"`,
		`"retryBudget":"inf"`:                            `retryBudget is "inf"`,
		`"retryBudget":"50%"`:                            `retryBudget is "50%"`,
		`"pacing":1`:                                     `pacing is 1: must be one of inherit, off, on`,
		`"resend":{"statuses":[429,"5xx"]}`:              `statuses[1] is "5xx"`,
		`"failover":{"PUT":true}`:                        `failover is a map: must be a list`,
		`"failover":[["PUT"]]`:                           `failover[0] is a list: must be text`,
		`"limit":5`:                                      `limit is 5: must be a map with any of the keys max, adaptive`,
		`"limit":{"max":1,"adaptive":"maybe"}`:           `limit.adaptive is "maybe"`,
		`"limit":{"mx":1}`:                               `unknown key "mx" in limit: the keys are max, adaptive`,
		`"limit":"https://u:secret@h/?key=secret"`:       `limit is "…@h/?…"`,
		`"timeuot":null`:                                 `unknown key "timeuot": the keys are maxAttempts, attemptTimeout,`,
		`"maxAttempts":1,"max_attempts":2`:               `keys "maxAttempts" and "max_attempts" mean the same`,
		`"routes":{"/a":{},"/a":{}}`:                     `duplicate key "/a"`,
		`"failover":[{"a":1,"a":2}]`:                     `duplicate key "a"`,
		`"routes":["/a"]`:                                `routes[0] is "/a": must be a map with the key "pattern"`,
		`"routes":"/a"`:                                  `routes is "/a": must be a map of policies`,
		`"routes":[{"pattern":"/a"},{"pattern":"/a"}]`:   `duplicate pattern "/a" in routes`,
		`"routes":[{"pattern":"/a","attemptTimeout":1}]`: `routes["/a"].attemptTimeout is 1`,
		`"Routes":{"GET /a":{"backoff":{"max":5}}}`:      `Routes["GET /a"].backoff.max is 5`,
		`"limit":`:                                       `at byte 22: `,
	} {
		before := func() policy {
			return policy{Limit: &limit{Max: 9}, Failover: []string{"a", "b"}, Routes: map[string]policy{"/old": {}}}
		}
		actual := before()
		assert.ErrorContains(t, config.DecodeJSON([]byte(`{"Backoff":{},`+text+"}"), &actual), expected)
		assert.Equal(t, before(), actual, text)
	}
	assert.ErrorContains(t, config.DecodeJSON([]byte(`7`), new(policy)), "the value is 7: must be a map")
	assert.ErrorContains(t, config.DecodeJSON([]byte(`{"c":1}`), new(struct{ C chan int })), "chan int cannot come from a file")
	assert.Error(t, config.DecodeJSON([]byte(strings.Repeat("[", 1e6)), new(policy)))
}

func TestAKeyReplacesItsFieldWholeAndTheOthersStay(t *testing.T) {
	shared := &limit{Max: 9}
	actual := policy{MaxAttempts: 2, AttemptTimeout: 1, Limit: shared, Routes: map[string]policy{"/old": {}}}
	require.NoError(t, config.DecodeJSON([]byte(`{"attemptTimeout":null,"limit":{"adaptive":true},"routes":{"/new":{}}}`), &actual))
	require.NoError(t, config.DecodeJSON([]byte(`null`), &actual))
	assert.Equal(t, policy{MaxAttempts: 2, Limit: &limit{Adaptive: true}, Routes: map[string]policy{"/new": {}}}, actual)
	assert.Equal(t, limit{Max: 9}, *shared)
}

func FuzzDecodedPoliciesRoundTrip(f *testing.F) {
	f.Add(`{"attemptTimeout":"1 s","retryBudget":"off","maxWait":0,"hedge":"off","endpoints":"a,b","routes":{"/":{"limit":{"max":1e3},"backoff":{"jitter":false}}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var first, second policy
		if config.DecodeJSON([]byte(text), &first) != nil {
			return
		}
		encoded, err := json.Marshal(config.Encode(first))
		require.NoError(t, err)
		require.NoError(t, config.DecodeJSON(encoded, &second))
		require.Equal(t, first, second)
	})
}

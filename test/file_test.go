package test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
)

// fillFields sets every field under v to something other than zero. It fails on a
// type that it does not know, which is one that a file cannot hold either.
func fillFields(t *testing.T, v reflect.Value, path string, inRoute bool) {
	switch v.Kind() {
	case reflect.Int:
		v.SetInt(1) // which every enum has
	case reflect.Int64:
		v.SetInt(int64(len(path)) * int64(time.Second+time.Nanosecond))
	case reflect.Float64:
		v.SetFloat(1 / float64(len(path)))
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString(path)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fillFields(t, v.Elem(), path, inRoute)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fillFields(t, v.Index(0), path, inRoute)
	case reflect.Struct:
		for i := range v.NumField() {
			fillFields(t, v.Field(i), path+"."+v.Type().Field(i).Name, inRoute)
		}
	case reflect.Map:
		if !inRoute {
			route := reflect.New(v.Type().Elem()).Elem()
			fillFields(t, route, path, true)
			v.Set(reflect.MakeMap(v.Type()))
			v.SetMapIndex(reflect.ValueOf("GET /A.b/{id}"), route)
		}
	default:
		require.Equal(t, reflect.TypeFor[backoff.Strategy](), v.Type(), "%s has no form in a file", path)
		decay := reflect.ValueOf(new(backoff.Decay)).Elem()
		fillFields(t, decay, path, inRoute)
		v.Set(decay)
	}
}

func TestEveryFieldOfAPolicyRoundTrips(t *testing.T) {
	var expected, fromJSON, fromYAML fusebox.Policy
	fillFields(t, reflect.ValueOf(&expected).Elem(), "Policy", false)

	data, err := json.Marshal(expected)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &fromJSON))
	assert.Equal(t, expected, fromJSON)

	tree, err := expected.MarshalYAML()
	require.NoError(t, err)
	require.NoError(t, fromYAML.UnmarshalYAML(func(into any) error {
		*into.(*any) = tree
		return nil
	}))
	assert.Equal(t, expected, fromYAML)
}

func TestOffInAFileIsValidForEachDocumentedSetting(t *testing.T) {
	for _, setting := range []string{
		`"attemptTimeout":%s`, `"maxRetryAfter":%s`, `"retryBudget":%s`, `"waitOut":%s`, `"stallTimeout":%s`,
		`"blame":%s`, `"pacing":%s`, `"steering":%s`, `"resuming":%s`, `"longPoll":%s`,
		`"breaker":{"grace":%s}`, `"breaker":{"slowCall":%s}`, `"breaker":{"failureRate":%s}`,
		`"limit":{"max":%s}`, `"limit":{"perSecond":%s}`, `"backoff":{"max":%s}`, `"backoff":{"jitter":%s}`,
		`"backoff":%s`, `"hedge":%s`, `"limit":%s`, `"resend":%s`, `"failover":%s`, `"endpoints":%s`, `"routes":%s`,
	} {
		var policy fusebox.Policy
		require.NoError(t, json.Unmarshal(fmt.Appendf(nil, "{"+setting+"}", `"off"`), &policy))
		_, err := fusebox.New(fusebox.Config{Policy: policy})
		assert.NoError(t, err, setting)
	}
}

func TestThePolicyInStatusRoundTrips(t *testing.T) {
	getEffectivePolicy := func(policy fusebox.Policy) fusebox.Policy {
		r := newClientWithPolicy(t, status(200), policy)
		require.Equal(t, ok200, r.get(api))
		return r.host().Policy
	}
	expected := getEffectivePolicy(fusebox.Policy{Hedge: &fusebox.Hedge{}, Routes: map[string]fusebox.Policy{"/a": {MaxAttempts: 1}}})
	data, err := json.Marshal(expected)
	require.NoError(t, err)
	var read fusebox.Policy
	require.NoError(t, json.Unmarshal(data, &read))
	assert.Equal(t, expected, getEffectivePolicy(read))
}

func TestAStatusWithABackoffFuncMarshals(t *testing.T) {
	r := newClientWithPolicy(t, status(200), fusebox.Policy{Backoff: backoff.Func(func(int) time.Duration { return 0 })})
	require.Equal(t, ok200, r.get(api))
	data, err := json.Marshal(r.Status())
	require.NoError(t, err)
	assert.Contains(t, string(data), `"backoff":"custom"`)
}

func decodePolicy(t *testing.T, text string) (policy fusebox.Policy) {
	require.NoError(t, json.Unmarshal([]byte(text), &policy))
	return policy
}

// Every number in a Policy is tried, so that a new setting cannot inherit silently.
func TestAZeroInAFileIsLiteralOrAnErrorWithAdvice(t *testing.T) {
	var full fusebox.Policy
	fillFields(t, reflect.ValueOf(&full).Elem(), "Policy", true)
	tree, err := full.MarshalYAML()
	require.NoError(t, err)

	var accepted []string
	var tryZeros func(keys map[string]any, format string)
	tryZeros = func(keys map[string]any, format string) {
		for key, value := range keys {
			keyFormat := fmt.Sprintf(format, `{"`+key+`":%s}`)
			if section, isSection := value.(map[string]any); isSection {
				tryZeros(section, keyFormat)
			} else if _, isList := value.([]any); !isList {
				err := json.Unmarshal(fmt.Appendf(nil, keyFormat, "0"), new(fusebox.Policy))
				if err == nil {
					accepted = append(accepted, key)
				} else {
					assert.Regexp(t, key+" is 0: (must be|.*; write )", err.Error())
				}
			}
		}
	}
	tryZeros(tree.(map[string]any), "%s")
	assert.ElementsMatch(t, []string{"maxWait", "waitOut", "base", "jitter", "failureRate", "slowCall", "grace"}, accepted)
}

func TestAHostInAFileCanDisableInheritedHedging(t *testing.T) {
	for host, expectedHedgeCount := range map[string]int{`{}`: 1, `{"hedge":"off"}`: 0} {
		runWithFakeClock(t, host, func(t *testing.T) {
			r := newTestClient(t, status(200).after(time.Second), fusebox.Config{
				Policy: decodePolicy(t, `{"hedge":{"after":"10ms"}}`),
				Hosts:  fusebox.Policies{"api.test": decodePolicy(t, host)},
			})
			require.Equal(t, ok200, r.get("http://api.test/"))
			assert.Len(t, r.eventsOf(fusebox.EventHedge), expectedHedgeCount)
		})
	}
	_, err := fusebox.New(fusebox.Config{Policy: decodePolicy(t, `{"hedge":{"after":"off","quantile":0.9}}`)})
	assert.ErrorContains(t, err, "Hedge.Quantile is 0.9")
}

func TestABackoffWithoutABaseStillDelaysRetries(t *testing.T) {
	runWithFakeClock(t, "max only", func(t *testing.T) {
		r := newClientWithPolicy(t, respondInSequence(status(503), status(200)), decodePolicy(t, `{"backoff":{"max":"10s"}}`))
		require.Equal(t, ok200, r.get(api))
		assert.GreaterOrEqual(t, r.elapsed(), 75*ms)
	})
}

// The advice for "queue": 0 must have the effect that it promises.
func TestAZeroMaxWaitInAFileRejectsInsteadOfQueueing(t *testing.T) {
	runWithFakeClock(t, "limit", func(t *testing.T) {
		r := newClientWithPolicy(t, status(200).after(time.Second), decodePolicy(t, `{"limit":{"max":1},"maxWait":"0s"}`))
		assert.Equal(t, 2, runOpenLoop(3, ms, func(int) result { return r.get(api) }))
		assert.Equal(t, time.Second, r.elapsed())
	})
}

func TestEndpointsFromAFileAreReloaded(t *testing.T) {
	r := newTestClient(t, nil, fusebox.Config{})
	r.Base().(*http.Transport).Proxy = nil
	var home string
	for _, name := range []string{"first", "second"} {
		s := newTestServer(t, func(_ int, w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, name) })
		s.Start()
		home = cmp.Or(home, s.URL)
		var hosts fusebox.Policies
		require.NoError(t, json.Unmarshal(fmt.Appendf(nil, `{%q:{"Endpoints":" %s, "}}`, home, s.URL), &hosts))
		require.NoError(t, r.Update(fusebox.Policy{}, hosts))
		assert.Equal(t, result{code: 200, body: name}, r.get(home))
	}
}

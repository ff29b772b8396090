package files

import (
	"bytes"
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	koanfyaml "github.com/knadh/koanf/parsers/yaml"
	"github.com/knadh/koanf/providers/rawbytes"
	"github.com/knadh/koanf/v2"
	"github.com/spf13/viper"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	yamlv2 "go.yaml.in/yaml/v2"
	"go.yaml.in/yaml/v3"
	oldyaml "gopkg.in/yaml.v3"
	k8syaml "sigs.k8s.io/yaml"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/backoff"
	"github.com/fusebox/fusebox/breaker"
)

type settings struct {
	Policy fusebox.Policy   `json:"policy" yaml:"policy"`
	Hosts  fusebox.Policies `json:"hosts" yaml:"hosts"`
}

var parsers = map[string]func([]byte, *settings) error{
	"yaml.v3":          func(data []byte, s *settings) error { return yaml.Unmarshal(data, s) },
	"gopkg.in/yaml.v3": func(data []byte, s *settings) error { return oldyaml.Unmarshal(data, s) },
	"yaml.v2":          func(data []byte, s *settings) error { return yamlv2.UnmarshalStrict(data, s) },
	"sigs.k8s.io/yaml": func(data []byte, s *settings) error { return k8syaml.UnmarshalStrict(data, s) },
	"koanf": func(data []byte, s *settings) error {
		k := koanf.New(".")
		if err := k.Load(rawbytes.Provider(data), koanfyaml.Parser()); err != nil {
			return err
		}
		return k.Unmarshal("", s)
	},
	"viper": func(data []byte, s *settings) error {
		v := viper.New()
		v.SetConfigType("yaml")
		if err := v.ReadConfig(bytes.NewReader(data)); err != nil {
			return err
		}
		if err := v.UnmarshalKey("policy", &s.Policy); err != nil {
			return err
		}
		return v.UnmarshalKey("hosts", &s.Hosts)
	},
}

func runWithEachParser(t *testing.T, file string, check func(*testing.T, settings, error)) {
	for name, parse := range parsers {
		t.Run(name, func(t *testing.T) {
			var s settings
			err := parse([]byte(file), &s)
			check(t, s, err)
		})
	}
}

const typedFile = `
policy:
  Attempt_Timeout: 1.5 s
  max-attempts: "3"
  maxRetryAfter: off
  retryBudget: Off
  mode: Shadow
  pacing: no
  blame: on
  hedge:
  backoff: &gentle {base: 50ms, rate: 2, jitter: .5}
  resend: {methods: PUT, statuses: [429, "529"]}
hosts:
  search.example.com:
    hedge: {}
    limit: {max: 1000000, adaptive: yes, perSecond: 0.5}
    failover:
      - https://eu.example.com
    routes:
      GET /v1.2/kv/: {longPoll: on, attemptTimeout: 6m}
      /reports/{id}:
  "*.cdn.example.com":
    backoff: {<<: *gentle, max: 1s}
    breaker: {failureThreshold: 5, resetTimeout: 30s, slowCall: off}
    routes:
      - pattern: POST /acme.v1.Users/Get
        maxAttempts: 1
  optional.example.com:
    maxWait: 0
    hedge: off
    limit: no
    failover: off
    backoff: {max: 10s}
    endpoints:
      - replica.example.com:8443
      - "[::1]:8443"
  empty.example.com:
`

var expectedSettings = settings{
	Policy: fusebox.Policy{
		AttemptTimeout: 1500 * time.Millisecond, MaxAttempts: 3, MaxRetryAfter: fusebox.Off, RetryBudget: fusebox.Off,
		Mode: fusebox.Shadow, Pacing: fusebox.Off, Blame: fusebox.On,
		Backoff: backoff.Decay{Base: 50 * time.Millisecond, Rate: 2, Jitter: 0.5},
		Resend:  &fusebox.Resend{Methods: []string{"PUT"}, Statuses: []int{429, 529}},
	},
	Hosts: fusebox.Policies{
		"search.example.com": {
			Hedge: &fusebox.Hedge{}, Limit: &fusebox.Limit{Max: 1e6, Adaptive: true, PerSecond: 0.5},
			Failover: []string{"https://eu.example.com"},
			Routes: map[string]fusebox.Policy{
				"GET /v1.2/kv/": {LongPoll: fusebox.On, AttemptTimeout: 6 * time.Minute}, "/reports/{id}": {},
			},
		},
		"*.cdn.example.com": {
			Backoff: backoff.Decay{Base: 50 * time.Millisecond, Rate: 2, Max: time.Second, Jitter: 0.5},
			Breaker: &breaker.Config{FailureThreshold: 5, ResetTimeout: 30 * time.Second},
			Routes:  map[string]fusebox.Policy{"POST /acme.v1.Users/Get": {MaxAttempts: 1}},
		},
		"optional.example.com": {
			MaxWait: fusebox.NoWait, Hedge: &fusebox.Hedge{After: fusebox.Off}, Limit: &fusebox.Limit{}, Failover: []string{},
			Backoff:   backoff.Decay{Base: 50 * time.Millisecond, Rate: 3, Max: 10 * time.Second, Jitter: 0.5},
			Endpoints: []string{"replica.example.com:8443", "[::1]:8443"},
		},
		"empty.example.com": {},
	},
}

func TestEveryParserReadsTheSameSettings(t *testing.T) {
	for _, file := range []string{typedFile, "\ufeff" + strings.ReplaceAll(typedFile, "\n", " \r\n")} {
		runWithEachParser(t, file, func(t *testing.T, s settings, err error) {
			require.NoError(t, err)
			_, err = fusebox.New(fusebox.Config{Policy: s.Policy, Hosts: s.Hosts})
			require.NoError(t, err)
			if strings.Contains(t.Name(), "viper") { // a method may have any case
				routes := s.Hosts["search.example.com"].Routes
				routes["GET /v1.2/kv/"] = routes["get /v1.2/kv/"]
				delete(routes, "get /v1.2/kv/")
			}
			assert.Equal(t, expectedSettings, s)
		})
	}
}

func TestWhatOnePackageWritesTheOthersRead(t *testing.T) {
	for _, marshal := range []func(any) ([]byte, error){json.Marshal, yaml.Marshal, yamlv2.Marshal, k8syaml.Marshal} {
		data, err := marshal(expectedSettings)
		require.NoError(t, err)
		for _, name := range []string{"yaml.v3", "yaml.v2", "sigs.k8s.io/yaml", "koanf"} {
			var s settings
			require.NoError(t, parsers[name](data, &s), "%s: %s", name, data)
			assert.Equal(t, expectedSettings, s, name)
		}
	}
}

func TestEveryParserNamesTheHostTheKeyAndTheValueOfAnError(t *testing.T) {
	for setting, expected := range map[string]string{
		"attempt_timeout: 2000":                `attempt_timeout is 2000: must be a duration with a unit`,
		"routes: {/a: {backoff: {base: 1,5}}}": `unknown key "5"`,
		"routes: {/a: {mode: shadwo}}":         `routes["/a"].mode is "shadwo"`,
		"maxAttempts: 0":                       `write 1 for no retries`,
		"breaker: off":                         `write mode: shadow`,
		"retries: 3":                           `unknown key "retries"`,
		"hedge: 50ms":                          `hedge is "50ms": must be a map with any of the keys after, quantile`,
	} {
		runWithEachParser(t, "hosts:\n  api.example.com:\n    "+setting, func(t *testing.T, _ settings, err error) {
			assert.ErrorContains(t, err, "api.example.com")
			assert.ErrorContains(t, err, expected)
		})
	}
}

func TestTheFilesInTheManualLoad(t *testing.T) {
	page, err := os.ReadFile("../../docs/routes-and-files.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllSubmatch(page, -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		runWithEachParser(t, string(block[1]), func(t *testing.T, s settings, err error) {
			require.NoError(t, err)
			require.NotZero(t, s)
			_, err = fusebox.New(fusebox.Config{Policy: s.Policy, Hosts: s.Hosts})
			assert.NoError(t, err)
		})
	}
}

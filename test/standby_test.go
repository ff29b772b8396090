package test

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/fusebox/fusebox"
)

func TestAStandbyNeverMakesThingsWorse(t *testing.T) {
	for name, standby := range map[string]responder{
		"no DNS record":      failure(&net.DNSError{IsNotFound: true}),
		"Retry-After":        status(503, "Retry-After", "3600"),
		"throttled":          status(429, "Retry-After", "3600"),
		"not implemented":    status(501),
		"refuses connection": closedPort,
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			r := newTestClient(t, respondByHost(map[string]responder{"api.test": respondInSequence(status(503), respondWithHostName), "": standby}), newFailoverConfig("eu.test"))
			assert.Equal(t, "https://api.test", r.get(api).body)
			assert.Less(t, r.elapsed(), time.Second)
		})
	}
}

func TestAStandbyAtItsLimitIsPassedOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config := newFailoverConfig("eu.test", "us.test")
		config.Hosts["eu.test"] = newLimitPolicy(fusebox.Limit{Max: 1})
		r := newTestClient(t, respondByHost(map[string]responder{"api.test": status(503), "eu.test": hang, "": respondWithHostName}), config)
		go r.do(r.request("POST", "https://eu.test/", nil))
		synctest.Wait()
		assert.Equal(t, "https://us.test", r.doWithTimeout(time.Minute, r.request("GET", api, nil)).body)
		assert.Zero(t, r.elapsed())
	})
}

func TestALongRetryAfterSendsWhatMayBeRepeatedToTheStandby(t *testing.T) {
	for method, expected := range map[string]int{"GET": 200, "PUT": 200, "POST": 429} {
		runWithFakeClock(t, method, func(t *testing.T) {
			r := newTestClient(t, respondByHost(map[string]responder{"api.test": status(429, "Retry-After", "300"), "": respondWithHostName}), newFailoverConfig("eu.test"))
			assert.Equal(t, expected, r.do(r.request(method, api, strings.NewReader("x"))).code)
			assert.Zero(t, r.elapsed())
		})
	}
}

func TestABrokenStandbyDoesNotCostACallItsWaitForTheHost(t *testing.T) {
	for name, standby := range map[string]responder{
		"no DNS record":      failure(&net.DNSError{IsNotFound: true}),
		"refuses connection": closedPort,
		"bad certificate":    failure(&tls.CertificateVerificationError{Err: x509.UnknownAuthorityError{}}),
	} {
		runWithFakeClock(t, name, func(t *testing.T) {
			for _, calls := range []int{1, 20} { // too few to open the standby's circuit, and enough
				r := newTestClient(t, respondByHost(map[string]responder{"api.test": status(503).until(2500*ms, respondWithHostName), "": standby}), newFailoverConfig("eu.test"))
				r.openCircuit()
				assert.Zero(t, runOpenLoop(calls, ms, func(int) result { return r.get(api) }), "of %d", calls)
			}
		})
	}
}

func TestAStandbysErrorDoesNotHideTheHostsAnswer(t *testing.T) {
	runWithFakeClock(t, "a read gets the answer", func(t *testing.T) {
		r := newTestClient(t, respondByHost(map[string]responder{"api.test": status(429, "Retry-After", "300"), "": closedPort}), newFailoverConfig("eu.test"))
		assert.Equal(t, result{code: 429, body: "Too Many Requests"}, r.get(api))
	})
	runWithFakeClock(t, "a write that may have reached the standby gets the error", func(t *testing.T) {
		r := newTestClient(t, respondByHost(map[string]responder{"api.test": status(421), "": failure(errReset)}), newFailoverConfig("eu.test"))
		assert.ErrorIs(t, r.do(r.request("POST", api, strings.NewReader("x"))).err, errReset)
	})
	for name, standby := range map[string]responder{"answers": respondWithHostName, "panics": func(*http.Request) (*http.Response, error) { panic("in the base") }} {
		runWithFakeClock(t, "the answer is closed if the standby "+name, func(t *testing.T) {
			body := &closeCountingBody{Reader: strings.NewReader(strings.Repeat("x", 1<<20))}
			host := func(*http.Request) (*http.Response, error) { return &http.Response{StatusCode: 503, Body: body}, nil }
			r := newTestClient(t, respondByHost(map[string]responder{"api.test": host, "": standby}), newFailoverConfig("eu.test"))
			func() {
				defer func() { _ = recover() }()
				r.get(api)
			}()
			body.requireClosedOnce(t)
		})
	}
}

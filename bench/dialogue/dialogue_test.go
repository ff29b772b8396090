package dialogue

import (
	"flag"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/bench/report"
)

var (
	isFull = flag.Bool("full", false, "run all scenarios, also with the zero policy, instead of a sample")
	match  = flag.String("match", "", "run only the scenarios whose name contains this")
)

// Dialogue queues without a time limit, and resends after 429 and 503.
var comparablePolicy = fusebox.Policy{WaitOut: time.Hour, Resend: &fusebox.Resend{Statuses: []int{http.StatusTooManyRequests, http.StatusServiceUnavailable}}}

func TestFuseboxLosesHalfAsManyCallsAsDialogue(t *testing.T) {
	scenarios := slices.DeleteFunc(listScenarios(), func(s scenario) bool {
		isInSample := s.name == "short outage" || s.name == "one route dies on each"
		return !strings.Contains(s.name, *match) || !*isFull && *match == "" && !isInSample
	})
	columns := []string{"dialogue", "fusebox with WaitOut and Resend"}
	if *isFull {
		columns = append(columns, "fusebox with the zero policy")
	}
	var rows []string
	for _, s := range scenarios {
		rows = append(rows, s.name)
	}
	meanLost, logSpeedups := make([]float64, len(columns)), make([][]float64, len(columns))
	report.PrintTable("Calls lost; mean latency in s", append(rows, "**mean; times faster**"), columns, func(i, j int) string {
		if i == len(scenarios) {
			var mean float64
			for _, speedup := range logSpeedups[j] {
				mean += speedup / float64(len(logSpeedups[j]))
			}
			return fmt.Sprintf("%s; %.2f", report.FormatPercent(meanLost[j]), math.Exp(mean))
		}
		s := &scenarios[i]
		r := s.published
		if j > 0 {
			r = s.run(t, []fusebox.Policy{comparablePolicy, {}}[j-1])
		}
		meanLost[j] += r.lost / float64(len(scenarios))
		if s.published.meanLatency > 0 {
			logSpeedups[j] = append(logSpeedups[j], math.Log(s.published.meanLatency/r.meanLatency))
		}
		return fmt.Sprintf("%s; %.3f", report.FormatPercent(r.lost), r.meanLatency)
	})
	if *match == "" && meanLost[1] > meanLost[0]/2 {
		t.Errorf("fusebox lost %.4f of the calls, expected at most half of dialogue's %.4f", meanLost[1], meanLost[0])
	}
}

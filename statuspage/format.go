package statuspage

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/stats"
)

const (
	day               = 24 * time.Hour
	durationPrecision = 100 * time.Millisecond
)

// formatDuration gives the two largest units of d, such as "4m 12s".
func formatDuration(d time.Duration) string {
	if d < time.Second {
		return max(d, 0).Round(durationPrecision).String()
	}
	units := durationUnits[:len(durationUnits)-1]
	for d < units[0].size {
		units = units[1:]
	}
	text := fmt.Sprintf("%d%s", d/units[0].size, units[0].names[0])
	if rest := d % units[0].size; len(units) > 1 && rest >= units[1].size {
		text += fmt.Sprintf(" %d%s", rest/units[1].size, units[1].names[0])
	}
	return text
}

func formatLatency(d time.Duration) string {
	if d < 10*time.Millisecond {
		return d.Round(100 * time.Microsecond).String()
	}
	return d.Round(time.Millisecond).String()
}

// parseDuration accepts a sum of numbers with units, abbreviated or not, as in "1d" and "1 hour 10 min".
func parseDuration(text string) (total time.Duration, ok bool) {
	text = strings.ToLower(strings.Join(strings.Fields(text), ""))
	for _, term := range durationTerm.FindAllStringSubmatch(text, -1) {
		count, err := strconv.ParseFloat(term[1], 64)
		unit := slices.IndexFunc(durationUnits, func(u durationUnit) bool { return slices.Contains(u.names, term[2]) })
		if err != nil || unit < 0 {
			return 0, false
		}
		total += stats.Seconds(count * durationUnits[unit].size.Seconds())
	}
	return total, text != "" && durationTerm.ReplaceAllString(text, "") == ""
}

type durationUnit struct {
	size  time.Duration
	names []string // the shortest first
}

var (
	durationTerm  = regexp.MustCompile(`([0-9.]+)([a-z]+)`)
	durationUnits = []durationUnit{
		{day, []string{"d", "day", "days"}},
		{time.Hour, []string{"h", "hr", "hrs", "hour", "hours"}},
		{time.Minute, []string{"m", "min", "mins", "minute", "minutes"}},
		{time.Second, []string{"s", "sec", "secs", "second", "seconds"}},
		{time.Millisecond, []string{"ms"}},
	}
)

// formatTime gives t in UTC, to match against logs and deploys.
func formatTime(t time.Time) string {
	if time.Since(t).Abs() > day/2 {
		return t.UTC().Format("Jan 2 15:04 UTC")
	}
	return t.UTC().Format("15:04:05 UTC")
}

// formatCount groups the digits of n.
func formatCount(n uint64) string {
	text := strconv.FormatUint(n, 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func formatPlural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// formatList names the first few of some items.
func formatList(items []string) string {
	const maxListed = 3
	if len(items) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
	}
	return strings.Join(items, ", ")
}

// formatRate picks a unit in which the number is at least 1, if it can.
func formatRate(perSecond float64) string {
	switch {
	case perSecond >= 1:
		return fmt.Sprintf("%.1f a second", perSecond)
	case perSecond*time.Minute.Seconds() >= 1:
		return fmt.Sprintf("%.1f a minute", perSecond*time.Minute.Seconds())
	}
	return fmt.Sprintf("%.1f an hour", perSecond*time.Hour.Seconds())
}

// joinPhrases leaves out the empty phrases.
func joinPhrases(phrases ...string) string {
	return strings.Join(slices.DeleteFunc(phrases, func(p string) bool { return p == "" }), " · ")
}

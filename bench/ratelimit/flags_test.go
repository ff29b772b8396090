package ratelimit

import (
	"flag"
	"math"
	"math/rand/v2"
	"regexp"
	"time"
)

var (
	isFull        = flag.Bool("full", false, "run every scenario, and all libraries, instead of a sample")
	libraryFilter = flag.String("libraries", "", "run only the libraries whose name contains one of these words, as in fusebox,bare")
	firstSeed     = flag.Uint64("seed", 52000, "the first seed")
	rateFactor    = flag.Float64("rate-factor", 1.1, "multiply every rate by this")
	hostCount     = flag.Int("hosts", 0, "the generated hosts of each kind, if not the default")
	rowPattern    = flag.String("rows", "", "run only the rows that match this regular expression")
)

func isRowSelected(name string) bool { return regexp.MustCompile(*rowPattern).MatchString(name) }

// chooseCount returns the size of a sample, or with -full of the whole.
func chooseCount(sample, full int) int {
	if *isFull {
		return full
	}
	return sample
}

func toDuration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }

func drawLogUniform(random *rand.Rand, low, high float64) float64 {
	return low * math.Pow(high/low, random.Float64())
}

func drawOne[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

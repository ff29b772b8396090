package ratelimit

import "time"

const (
	// A run of attempts is evidence of a limit if more than limitRejectionRate of it is rejected.
	limitRejectionRate = 0.55
	// Its excess of rejections must be above minExcess, which takes six in a row, and more where
	// rejections also come at random.
	minExcess      = 2.5
	excessPerNoise = 10
	maxNoise       = 0.4

	// A lower rate may be a limit too. That is worth an experiment after experimentRejectionCount
	// rejections, and again after four times as many.
	experimentRejectionCount = 50
	minExperimentNoise       = 0.1
)

// limitDetector tells a rate limit from random rejections, by a CUSUM test over the attempts that
// are not paced.
type limitDetector struct {
	// recent has a bit for each attempt up to the newest that was rejected. They are in the order
	// of sending, since rejections overtake slower responses.
	recent         uint64
	newestSequence int64
	unscopedCount  int

	sentCount, rejectionCount float64
	busyTime                  time.Duration // over which they were sent, without long gaps
	noise                     float64       // the rejection rate outside the worst recent run
	experimentCount           int
}

func (d *limitDetector) recordSend(gap time.Duration) {
	d.sentCount++
	d.busyTime += min(gap, time.Second)
}

// recordRejection takes a sequence number of zero for an attempt that had no scope.
func (d *limitDetector) recordRejection(sequence int64) (isDetected bool) {
	switch {
	case sequence == 0:
		// Accepted attempts may lie between such rejections, so only every third counts.
		d.unscopedCount++
		if d.unscopedCount%3 == 0 {
			d.recent = d.recent<<1 | 1
		}
	case sequence > d.newestSequence:
		d.recent, d.newestSequence = d.recent<<(sequence-d.newestSequence)|1, sequence
	default:
		d.recent |= 1 << (d.newestSequence - sequence)
	}
	d.rejectionCount++
	excess, runRejectionCount := d.findWorstRun()
	d.noise = min(max(d.rejectionCount-runRejectionCount-float64(d.unscopedCount), 0)/(d.sentCount+1), maxNoise)
	switch {
	case excess > minExcess+excessPerNoise*d.noise:
		d.rejectionCount, d.recent, d.experimentCount = d.rejectionCount-runRejectionCount, 0, max(d.experimentCount, 1)
		return true
	case d.rejectionCount >= float64(int64(experimentRejectionCount)<<(2*d.experimentCount)) && d.noise > minExperimentNoise:
		d.experimentCount++
		return true
	}
	return false
}

func (d *limitDetector) acceptedRate() float64 {
	return max(d.sentCount-d.rejectionCount, 1) / max(d.busyTime, minProbeDelay).Seconds()
}

// findWorstRun finds the recent attempts whose rejections exceed limitRejectionRate by the most.
func (d *limitDetector) findWorstRun() (excess, rejectionCount float64) {
	var sum, count float64
	for bits := d.recent; bits != 0; bits >>= 1 {
		bit := float64(bits & 1)
		sum, count = sum+bit-limitRejectionRate, count+bit
		if sum <= 0 {
			sum, count = 0, 0
		} else if sum > excess {
			excess, rejectionCount = sum, count
		}
	}
	return excess, rejectionCount
}

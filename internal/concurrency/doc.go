// Package concurrency limits the load that one transport puts on one host.
//
// [Fixed] enforces a configured number of concurrency slots. [Adaptive] infers a limit, and has
// none until a host shows one of the two symptoms of overload:
//
//   - Latency grows with the attempts in flight (detector.go). A window then caps them, and is
//     steered by the ratio of a target to the measured latency, as in FAST TCP (window.go).
//   - Failures are mixed with successes. A rejection takes no time and so occupies no slot, so a
//     pacer caps the send rate instead, at a little above the rate of successes, as in the
//     adaptive throttling of Google's SRE book (pacer.go).
//
// A host that is merely slow or flaky has the same symptoms. So each limit begins as a trial, which
// lowers the load. Wald's sequential probability ratio test confirms it only if the symptom
// recedes. A limit ends when it stops having that effect, or stops delaying calls.
package concurrency

// Package breaker is a circuit breaker that knows nothing of HTTP. It runs on the
// same state machine as the fusebox transport, and has three entry points:
//
//   - [SyncCircuitBreaker] guards any function for the life of a program.
//   - [Breaker] does so in two steps, with every setting of [Config], a listener
//     and an operator's controls.
//   - [Execute] retries one operation until it succeeds or its own circuit opens.
//
// With [Config.FailureThreshold] and [Config.ResetTimeout] set, a circuit follows
// exactly those numbers. Left zero, each is adaptive: the circuit opens after five failures
// in a row, or more if the service is flaky, and probes soon at first and less often
// as the outage gets longer.
package breaker

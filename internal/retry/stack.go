package retry

// callStackSize is a little more than the stack that a call needs beneath RoundTrip, with net/http's frames.
const callStackSize = 5 << 10

// reserveStack grows a new goroutine's stack once, while it has few frames to copy. Otherwise it
// would grow twice, deep in a call, which takes a tenth of the time of a request on loopback.
// The runtime provides for the whole frame, even if index is negative and it is not used.
//
//go:noinline
func reserveStack(index int) byte {
	if index < 0 {
		return 0
	}
	var frame [callStackSize]byte
	frame[index] = 1
	return frame[index/2]
}

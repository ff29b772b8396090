package main

import (
	"bytes"
	"io"
	"net/http"
	"path"
	"strconv"
	"sync/atomic"
)

// writeLog holds what the servers saw of each call, by the ID at the end of its path.
type writeLog []writeRecord

type writeRecord struct {
	arrivalCount atomic.Int32
	truncated    atomic.Bool // its body ended without an error, but differed from what was sent
}

// getBody returns the body of the write with an ID. The sizes are below and above those at
// which fusebox and net/http change how they send a body.
func getBody(id int) []byte {
	sizes := [...]int{0, 5, 5, 5, 200, 5000, len(fileContent)}
	return fileContent[:sizes[id%len(sizes)]]
}

func parseWriteID(r *http.Request) (id int, ok bool) {
	id, err := strconv.Atoi(path.Base(r.URL.Path))
	return id, err == nil && r.Method != http.MethodGet
}

func (l writeLog) recordArrival(r *http.Request) { l.addArrivals(r, 1) }

func (l writeLog) addArrivals(r *http.Request, delta int32) {
	if id, ok := parseWriteID(r); ok {
		l[id].arrivalCount.Add(delta)
	}
}

// verifyBody reads the body of r, and reports whether it arrived whole.
func (l writeLog) verifyBody(r *http.Request) bool {
	body, err := io.ReadAll(r.Body)
	if id, ok := parseWriteID(r); ok && err == nil && !bytes.Equal(body, getBody(id)) {
		l[id].truncated.Store(true)
		return false
	}
	return err == nil
}

type writeAudit struct{ arrived, duplicated, truncated int }

func (l writeLog) audit() (audit writeAudit) {
	for i := range l {
		count := int(l[i].arrivalCount.Load())
		audit.arrived += min(count, 1)
		audit.duplicated += min(count/2, 1)
		if l[i].truncated.Load() {
			audit.truncated++
		}
	}
	return audit
}

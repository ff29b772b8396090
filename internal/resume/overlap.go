package resume

import (
	"bytes"
	"hash/crc32"
	"io"
)

// A resume requests delivered bytes again, to compare them: maxOverlap of them, or fewer while
// responses break off sooner than that. Below minOverlap, two versions could agree by chance.
const (
	maxOverlap = 4 << 10
	minOverlap = 32
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// shrinkOverlap follows a response that ended after count bytes of overlap, and gave nothing new. The
// next then gets further. That counts as progress, which it can be only a few times.
func (b *Body) shrinkOverlap(count int64) {
	if minOverlap < count && count <= int64(b.overlap) {
		b.overlap, b.attemptCount = max(int(count/2), minOverlap), 0
	}
}

// growOverlap restores the overlap once a response has carried count bytes.
func (b *Body) growOverlap(count int64) {
	b.overlap = max(b.overlap, int(min(count/2, maxOverlap)))
}

// delivered is what is kept of the bytes that the caller has read.
type delivered struct {
	start, offset int64  // in the file, of the first byte and of the next
	checksum      uint32 // of all of them
	tail          []byte // the last maxOverlap of them, or all
}

// add takes the next bytes, of a body that ends at end.
func (d *delivered) add(p []byte, end int64) {
	d.checksum = crc32.Update(d.checksum, castagnoli, p)
	if d.tail == nil {
		size := int64(maxOverlap)
		if end != unknown {
			size = min(size, end-d.start)
		}
		d.tail = make([]byte, 0, size)
	}
	p = p[max(len(p)-maxOverlap, 0):]
	if excess := len(d.tail) + len(p) - maxOverlap; excess > 0 {
		d.tail = d.tail[:copy(d.tail, d.tail[excess:])]
	}
	d.tail = append(d.tail, p...)
}

// skipOverlap reads body, which begins at the offset from, up to d.offset. It returns errChanged if
// those bytes differ from the delivered ones. It also returns how many bytes it has read.
func (d *delivered) skipOverlap(body io.Reader, from int64) (int64, error) {
	tailStart := max(d.offset-int64(len(d.tail)), from)
	compareFrom, coversAll := tailStart, from <= d.start
	if coversAll {
		compareFrom = d.start
	}
	hash, tail := crc32.New(castagnoli), make([]byte, d.offset-tailStart)
	count, err := io.CopyN(io.Discard, body, compareFrom-from)
	if err == nil {
		var n int64
		n, err = io.CopyN(hash, body, tailStart-compareFrom)
		count += n
	}
	if err == nil {
		var n int
		n, err = io.ReadFull(body, tail)
		count += int64(n)
	}
	if err != nil {
		return count, err
	}
	if !bytes.HasSuffix(d.tail, tail) || coversAll && crc32.Update(hash.Sum32(), castagnoli, tail) != d.checksum {
		return count, errChanged
	}
	return count, nil
}

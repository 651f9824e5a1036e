package limiter

import (
	"math"
	"slices"
	"time"
)

// Among many keys, a decision costs mostly cache misses and work for the garbage
// collector. So a bucket that holds nothing but a few admissions is stored packed,
// as a first or a few, and unpacked for the moment that it is needed.
const (
	maxPacked = 64 // entries

	// A bucket that is asked again this soon stays unpacked until a sweep finds
	// it at rest.
	restTime = Instant(10 * time.Millisecond / time.Microsecond)
)

// A first is a bucket that holds a single admission, as most do in a flood of
// new keys. It needs no allocation.
type first struct {
	at    Instant
	asker uint32
	cost  uint16
	count uint16 // stops at its maximum, which is above any cost here
}

func (b *bucket) fitsFirst() bool {
	e := b.admitted.entries()
	return len(e) == 1 && e[0].at == b.askedAt && !b.shared(b.askedAt) && b.admitted.sum() < math.MaxUint16
}

func (b *bucket) asFirst() first {
	return first{b.askedAt, b.asker, uint16(b.admitted.sum()), uint16(min(b.count, math.MaxUint16))}
}

// unpack fills in b, which is empty.
func (f first) unpack(b *bucket) {
	b.count, b.asker, b.askedAt = int64(f.count), f.asker, f.at
	b.admitted.buf = append(b.admitted.buf, entry{f.at, int64(f.cost)})
}

// A few is a bucket that holds up to maxPacked entries, at half their usual size.
type few struct {
	askedAt, otherAt Instant
	asker, count     uint32
	marks            []mark
}

// A mark is an entry's own cost and, in the bits above, its time from askedAt.
type mark int64

const costBits = 18 // which leaves enough for MaxWindow either way

func (m mark) cost() int64 { return int64(m & (1<<costBits - 1)) }

func (m mark) offset() Instant { return Instant(m >> costBits) }

// asFew returns b packed into room, or into more if it needs that. It reports
// false, perhaps having written to room, if b does not fit this form.
func (b *bucket) asFew(room []mark) (few, bool) {
	entries := b.admitted.entries()
	if len(entries) > maxPacked || b.count > math.MaxUint32 {
		return few{}, false
	}
	if cap(room) > 4*len(entries) {
		room = nil
	}
	marks, total := slices.Grow(room[:0], len(entries))[:len(entries)], b.admitted.before(0)
	for i, e := range entries {
		offset, cost := e.at-b.askedAt, e.total-total
		m := mark(offset)<<costBits | mark(cost)
		if m.offset() != offset || m.cost() != cost {
			return few{}, false
		}
		marks[i], total = m, e.total
	}
	return few{b.askedAt, b.otherAt, b.asker, uint32(b.count), marks}, true
}

// unpack fills in b, which is empty.
func (f *few) unpack(b *bucket) {
	b.count, b.asker, b.askedAt, b.otherAt = int64(f.count), f.asker, f.askedAt, f.otherAt
	entries, total := b.admitted.buf, int64(0)
	for _, m := range f.marks {
		total += m.cost()
		entries = append(entries, entry{f.askedAt + m.offset(), total})
	}
	b.admitted.buf = entries
}

// latest returns the time of the last admission.
func (f *few) latest() Instant { return f.askedAt + f.marks[len(f.marks)-1].offset() }

package limiter

import "sync"

// shardCount is such that a shardID names every shard.
const shardCount = 256

type shardID = uint8

// A shard is a part of a Memory with a lock of its own.
type shard struct {
	mu    sync.Mutex
	clock Instant // the latest time seen; it never runs backwards here

	// A bucket is in one of these three.
	buckets map[Key]*bucket
	fews    map[Key]few
	firsts  map[Key]first

	callers  map[Key]*caller
	bookings map[uint64]*booking // by serial, whose low byte names the shard
	limits   map[Tag]*tally

	peaks      [5]int // of the first five maps; see shrunk
	lastCaller callerMemo

	_ [64]byte // keeps the next shard's lock off this one's cache lines
}

// A tally is what a shard knows of one limit.
type tally struct {
	keys    int     // buckets in any form
	packed  int     // fews and firsts,
	window  Instant // which all have this window
	dryRun  bool    // its buckets are the first to be evicted
	expired int64   // places
}

func (s *shard) init() {
	s.buckets, s.fews, s.firsts = map[Key]*bucket{}, map[Key]few{}, map[Key]first{}
	s.callers, s.bookings, s.limits = map[Key]*caller{}, map[uint64]*booking{}, map[Tag]*tally{}
}

// lock locks the shard and returns now, or the shard's clock if that is later.
func (s *shard) lock(now Instant) Instant {
	s.mu.Lock()
	s.clock = max(s.clock, now)
	return s.clock
}

func (s *shard) len() int {
	return len(s.buckets) + len(s.fews) + len(s.firsts) + len(s.callers) + len(s.bookings)
}

func (s *shard) tally(key Key) *tally {
	t := s.limits[key.Tag()]
	if t == nil {
		t = new(tally)
		s.limits[key.Tag()] = t
	}
	return t
}

// A form says which of a shard's maps holds a bucket.
type form uint8

const (
	absent form = iota
	whole
	packedFew
	packedFirst
)

// unpack fills in b, which is empty, if the bucket is there in a packed form.
func (s *shard) unpack(key Key, b *bucket) (found form) {
	if f, ok := s.fews[key]; ok {
		f.unpack(b)
		found = packedFew
	} else if f, ok := s.firsts[key]; ok {
		f.unpack(b)
		found = packedFirst
	} else {
		return absent
	}
	b.window = s.tally(key).window
	return found
}

// find returns a bucket and its form. Unless that is whole, the bucket is a copy,
// and empty if it is absent.
func (s *shard) find(key Key) (*bucket, form) {
	if b := s.buckets[key]; b != nil {
		return b, whole
	}
	b := new(bucket)
	return b, s.unpack(key, b)
}

// put stores b in place of the form that it was in, packed if it may and can be.
// It keeps no reference to b that it did not have, and returns its limit's tally.
func (s *shard) put(key Key, b *bucket, was form, mayPack bool) *tally {
	t, is := s.tally(key), whole
	if t.packed == 0 {
		t.window = b.window
	}
	if mayPack && b.window == t.window && b.line == nil && !b.admitted.empty() {
		is = s.pack(key, b)
	}
	if is == whole && was != whole {
		s.buckets[key] = b.clone()
	}
	if is != was {
		s.drop(key, was)
		t.count(is, +1)
	}
	return t
}

// pack stores b in the smallest form that holds it, unless that is whole.
func (s *shard) pack(key Key, b *bucket) form {
	if b.fitsFirst() {
		s.firsts[key] = b.asFirst()
		return packedFirst
	}
	f, ok := b.asFew(s.fews[key].marks)
	if !ok {
		return whole
	}
	s.fews[key] = f
	return packedFew
}

// drop removes a bucket that is in the given form.
func (s *shard) drop(key Key, f form) {
	switch f {
	case absent:
		return
	case whole:
		delete(s.buckets, key)
	case packedFew:
		delete(s.fews, key)
	case packedFirst:
		delete(s.firsts, key)
	}
	s.tally(key).count(f, -1)
}

func (t *tally) count(f form, change int) {
	t.keys += change
	if f != whole {
		t.packed += change
	}
}

// each yields up to limit buckets of each form. Those that were packed are copies,
// which are good only until the next.
func (s *shard) each(limit int, yield func(Key, *bucket)) {
	var scratch bucket
	blank := func(key Key) *bucket {
		scratch.reset()
		scratch.window = s.tally(key).window
		return &scratch
	}
	sample(s.buckets, limit, yield)
	sample(s.fews, limit, func(key Key, f few) { f.unpack(blank(key)); yield(key, &scratch) })
	sample(s.firsts, limit, func(key Key, f first) { f.unpack(blank(key)); yield(key, &scratch) })
}

// sample yields up to limit entries, starting from a random one.
func sample[V any](m map[Key]V, limit int, yield func(Key, V)) {
	for key, value := range m {
		if limit--; limit < 0 {
			return
		}
		yield(key, value)
	}
}

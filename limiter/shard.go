package limiter

import (
	"math"
	"sync"
)

// shardCount is such that a shardID names every shard.
const shardCount = 256

type shardID = uint8

// A shard is a part of a Memory with a lock of its own.
type shard struct {
	mu    sync.Mutex
	clock Instant // the latest time seen; it never runs backwards here

	// A bucket is in one of these two.
	buckets map[Key]*bucket
	firsts  map[Key]first

	callers  map[Key]*caller
	bookings map[uint64]*booking // by serial, whose low byte names the shard
	limits   map[Tag]*tally

	peak int // the most entries since the maps were made

	_ [64]byte // keeps the next shard's lock off this one's cache line
}

// A first is a bucket that holds a single admission, as most do in a flood of
// new keys. It needs no allocation, and nothing from the garbage collector.
type first struct {
	at    Instant
	asker uint32
	cost  uint16
	count uint16 // stops at its maximum, which is above any cost here
}

// A tally is what a shard knows of one limit.
type tally struct {
	window  Instant // of all its firsts, so it changes only while there are no keys
	dryRun  bool    // its buckets are the first to be evicted
	keys    int
	expired int64 // places
}

func (s *shard) init() {
	s.buckets, s.firsts = map[Key]*bucket{}, map[Key]first{}
	s.callers, s.bookings, s.limits = map[Key]*caller{}, map[uint64]*booking{}, map[Tag]*tally{}
}

// lock locks the shard and returns now, or the shard's clock if that is later.
func (s *shard) lock(now Instant) Instant {
	s.mu.Lock()
	s.clock = max(s.clock, now)
	return s.clock
}

func (s *shard) len() int { return len(s.buckets) + len(s.firsts) + len(s.callers) + len(s.bookings) }

func (s *shard) tally(key Key) *tally {
	t := s.limits[key.Tag()]
	if t == nil {
		t = new(tally)
		s.limits[key.Tag()] = t
	}
	return t
}

// put stores b, which is not in the shard, in the smallest form that holds it.
// It returns the tally of its limit.
func (s *shard) put(key Key, b *bucket) *tally {
	t := s.tally(key)
	if t.keys++; t.keys == 1 {
		t.window = b.window
	}

	e := b.admitted.entries()
	if len(e) == 1 && b.window == t.window && b.line == nil && e[0].at == b.askedAt && !b.shared(b.askedAt) && b.admitted.sum() < math.MaxUint16 {
		s.firsts[key] = first{e[0].at, b.asker, uint16(b.admitted.sum()), uint16(min(b.count, math.MaxUint16))}
	} else {
		s.buckets[key] = b
	}
	return t
}

// drop removes a bucket in either form, and reports whether there was one.
func (s *shard) drop(key Key) bool {
	before := len(s.buckets) + len(s.firsts)
	delete(s.buckets, key)
	delete(s.firsts, key)
	if len(s.buckets)+len(s.firsts) == before {
		return false
	}
	s.tally(key).keys--
	return true
}

// find returns a bucket, or a copy in full form of a first, or nil.
func (s *shard) find(key Key) (b *bucket, copied bool) {
	if b := s.buckets[key]; b != nil {
		return b, false
	}
	f, ok := s.firsts[key]
	if !ok {
		return nil, false
	}
	b = newBucket()
	b.count, b.window, b.asker, b.askedAt = int64(f.count), s.tally(key).window, f.asker, f.at
	b.admitted.add(f.at, int64(f.cost))
	return b, true
}

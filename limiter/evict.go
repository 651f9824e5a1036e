package limiter

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// sweepBatch is roughly the most entries that one Sweep looks at.
	sweepBatch = 100_000

	// An eviction drops the least-used of evictSample buckets, taking
	// shardSample from each shard it visits. While all it finds are exhausted
	// it looks on, up to evictSearch buckets.
	shardSample = 16
	evictSample = 64
	evictSearch = 2048
)

// Sweep forgets what has expired. It locks one shard at a time and, in a large
// store, leaves some to the next call. Once a second is a good pace.
func (m *Memory) Sweep(now time.Time) {
	for n, seen := 0, 0; n < shardCount && seen < sweepBatch; n++ {
		seen += m.sweepShard(&m.shards[shardID(m.swept.Add(1))], m.instant(now))
	}
}

// sweepShard returns how many entries it looked at.
func (m *Memory) sweepShard(s *shard, now Instant) int {
	now = s.lock(now)
	defer s.mu.Unlock()

	before := s.len()
	maps.DeleteFunc(s.buckets, func(_ Key, b *bucket) bool {
		b.advance(now)
		return b.idle()
	})
	maps.DeleteFunc(s.callers, func(_ Key, c *caller) bool { return !c.advance(now) })
	bookings := len(s.bookings)
	maps.DeleteFunc(s.bookings, func(_ uint64, b *booking) bool { return b.expires < now })
	m.booked.Add(int64(len(s.bookings) - bookings))
	m.size.Add(int64(s.len() - before))

	// A map never shrinks, so replace those that a flood has left mostly empty.
	if s.peak = max(s.peak, before); s.peak > 64 && s.len() < s.peak/4 {
		s.buckets = maps.Collect(maps.All(s.buckets))
		s.callers = maps.Collect(maps.All(s.callers))
		s.bookings = maps.Collect(maps.All(s.bookings))
		s.peak = s.len()
	}
	return before
}

// evict drops one entry that req does not need, and reports whether it found one.
func (m *Memory) evict(now Instant, req *Request) bool {
	var victim Key
	least, seen := 1.0, 0
	first := rand.N(shardCount)
	for n := 0; n < shardCount && seen < evictSearch && (least == 1 || seen < evictSample); n++ {
		s := &m.shards[shardID(first+n)]
		now := s.lock(now)
		if s.dropCaller(now) {
			s.mu.Unlock()
			m.size.Add(-1)
			return true
		}
		key, use, looked := s.leastUsed(now, req)
		s.mu.Unlock()
		if seen += looked; use < least {
			victim, least = key, use
		}
	}
	if least == 1 {
		return false
	}

	// The victim may have been used since; the caller then simply tries again.
	s := &m.shards[m.shardOf(victim.word())]
	now = s.lock(now)
	defer s.mu.Unlock()
	if b := s.buckets[victim]; b != nil && b.use(now) <= least {
		delete(s.buckets, victim)
		m.size.Add(-1)
	}
	return true
}

// forgetBooking drops a booking whose shard is locked.
func (m *Memory) forgetBooking(serial uint64) {
	delete(m.shards[shardID(serial)].bookings, serial)
	m.booked.Add(-1)
	m.size.Add(-1)
}

// lock locks the shard and returns now, or the shard's clock if that is later.
func (s *shard) lock(now Instant) Instant {
	s.mu.Lock()
	s.clock = max(s.clock, now)
	return s.clock
}

func (s *shard) len() int { return len(s.buckets) + len(s.callers) + len(s.bookings) }

// dropCaller drops a caller that no booking refers to, if a sample has one.
// All that is lost is a ticket that would have been offered again.
func (s *shard) dropCaller(now Instant) bool {
	looked := 0
	for key, c := range s.callers {
		if c.bookedUntil < now {
			delete(s.callers, key)
			return true
		}
		if looked++; looked == shardSample {
			break
		}
	}
	return false
}

// leastUsed samples the shard's buckets, passing over those of req.
func (s *shard) leastUsed(now Instant, req *Request) (key Key, least float64, looked int) {
	least = math.Inf(1)
	for k, b := range s.buckets {
		use := b.use(now)
		if use < least && !slices.ContainsFunc(req.Charges, func(c Charge) bool { return c.Bucket == k }) {
			key, least = k, use
		}
		if looked++; looked == shardSample {
			break
		}
	}
	return key, least, looked
}

// use returns the share of its count that the bucket has used. From 1 up it
// must not be evicted, nor must one with places or slots taken.
func (b *bucket) use(now Instant) float64 {
	b.advance(now)
	if b.running > 0 || b.line != nil && len(b.line.places) > 0 {
		return 1
	}
	return float64(b.plan().sum()) / float64(max(b.count, 1))
}

package limiter

import (
	"math"
	"math/rand/v2"
	"slices"
)

const (
	// An eviction drops the least-used of evictSample buckets, taking
	// shardSample from each shard it visits. While all it finds are exhausted
	// it looks on, up to evictSearch buckets.
	shardSample = 16
	evictSample = 64
	evictSearch = 2048
)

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
	s := m.shardFor(victim)
	now = s.lock(now)
	defer s.mu.Unlock()
	if b, form := s.find(victim); form != absent && (s.tally(victim).dryRun || b.use(now) <= least) {
		s.drop(victim, form)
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
	s.each(shardSample, func(k Key, b *bucket) {
		use := b.use(now)
		if s.tally(k).dryRun {
			use = 0
		}
		if looked++; use < least && !slices.ContainsFunc(req.WithPayment(), func(c Charge) bool { return c.Bucket == k }) {
			key, least = k, use
		}
	})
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

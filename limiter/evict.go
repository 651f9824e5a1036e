package limiter

import (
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

	// Where several are as little used, it drops up to evictBatch, though no more
	// than a thousandth of the store. A flood of new keys then shares one sample.
	evictBatch = 8
)

// victims are the least-used buckets seen so far, of those that may be evicted.
type victims struct {
	keys []Key
	use  float64
	seen int
}

// evict drops something that req does not need, and reports whether it found any.
func (m *Memory) evict(now Instant, req *Request) bool {
	found := victims{keys: make([]Key, 0, min(1+m.maxKeys/1000, evictBatch)), use: 1}
	first := rand.N(shardCount)
	for n := 0; n < shardCount && found.seen < evictSearch && (len(found.keys) == 0 || found.seen < evictSample); n++ {
		s := &m.shards[shardID(first+n)]
		now := s.lock(now)
		if s.dropCaller(now) {
			s.mu.Unlock()
			m.size.Add(-1)
			return true
		}
		found.sample(s, now, req)
		s.mu.Unlock()
	}

	// A victim may have been used since; the caller then simply tries again.
	for _, key := range found.keys {
		s := m.shardFor(key)
		now := s.lock(now)
		if b, form := s.find(key); form != absent && (s.tally(key).dryRun || b.use(now) <= found.use) {
			s.drop(key, form)
			m.size.Add(-1)
		}
		s.mu.Unlock()
	}
	return len(found.keys) > 0
}

// sample looks at some of the shard's buckets, passing over those of req.
func (v *victims) sample(s *shard, now Instant, req *Request) {
	s.each(shardSample, func(key Key, b *bucket) {
		v.seen++
		use := b.use(now)
		if s.tally(key).dryRun {
			use = 0
		}
		if use >= 1 || use > v.use || slices.ContainsFunc(req.WithPayment(), func(c Charge) bool { return c.Bucket == key }) {
			return
		}
		if use < v.use {
			v.keys, v.use = v.keys[:0], use
		}
		if len(v.keys) < cap(v.keys) {
			v.keys = append(v.keys, key)
		}
	})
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

// use returns the share of its count that the bucket has used. From 1 up it
// must not be evicted, nor must one with places or slots taken.
func (b *bucket) use(now Instant) float64 {
	b.advance(now)
	if b.running > 0 || b.line != nil && len(b.line.places) > 0 {
		return 1
	}
	return float64(b.plan().sum()) / float64(max(b.count, 1))
}

package limiter

import (
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// sweepBatch is roughly the most entries that one Sweep looks at.
	sweepBatch = 10_000

	// An eviction drops the least-used of evictSample buckets, taking
	// shardSample from each shard it visits. While all it finds are exhausted
	// it looks on, up to evictSearch buckets.
	shardSample = 16
	evictSample = 64
	evictSearch = 2048
)

// Sweep forgets what has expired. It locks one shard at a time and, in a large
// store, leaves some to the next call.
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
	for key, b := range s.buckets {
		if b.advance(now); b.idle() {
			delete(s.buckets, key)
			s.tally(key).keys--
		}
	}
	for key, f := range s.firsts {
		if t := s.tally(key); f.at <= now-t.window {
			delete(s.firsts, key)
			t.keys--
		}
	}
	maps.DeleteFunc(s.callers, func(_ Key, c *caller) bool { return !c.advance(now) })
	bookings := len(s.bookings)
	maps.DeleteFunc(s.bookings, func(_ uint64, b *booking) bool {
		if b.expires < now && !b.used {
			for _, share := range b.shares {
				s.tally(share.Bucket).expired++
			}
		}
		return b.expires < now
	})
	m.booked.Add(int64(len(s.bookings) - bookings))
	m.size.Add(int64(s.len() - before))

	// A map never shrinks, so replace those that a flood has left mostly empty.
	if s.peak = max(s.peak, before); s.peak > 64 && s.len() < s.peak/4 {
		s.buckets = maps.Collect(maps.All(s.buckets))
		s.firsts = maps.Collect(maps.All(s.firsts))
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
	s := m.shardFor(victim)
	now = s.lock(now)
	defer s.mu.Unlock()
	if b, _ := s.find(victim); b != nil && b.use(now) <= least {
		s.drop(victim)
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
	consider := func(k Key, use float64) (more bool) {
		if use < least && !slices.ContainsFunc(req.WithPayment(), func(c Charge) bool { return c.Bucket == k }) {
			key, least = k, use
		}
		looked++
		return looked%shardSample != 0
	}
	for k, f := range s.firsts {
		use := float64(f.cost) / float64(max(f.count, 1))
		if f.at <= now-s.tally(k).window {
			use = 0
		}
		if !consider(k, use) {
			break
		}
	}
	for k, b := range s.buckets {
		if !consider(k, b.use(now)) {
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

// SweepUntil calls Sweep at a good pace until ctx is done.
func (m *Memory) SweepUntil(ctx context.Context) {
	for tick := time.Tick(time.Second / 10); ; {
		select {
		case now := <-tick:
			m.Sweep(now)
		case <-ctx.Done():
			return
		}
	}
}

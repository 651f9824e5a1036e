package limiter

import (
	"context"
	"maps"
	"time"
)

const (
	// sweepBatch is roughly the most entries that one Sweep looks at.
	sweepBatch = 10_000

	// packBatch is the most buckets that it packs while it holds one lock.
	packBatch = 512
)

// Sweep forgets what has expired, and returns how many entries that was. It locks
// one shard at a time and, in a large store, leaves some to the next call.
func (m *Memory) Sweep(now time.Time) (forgotten int) {
	for n, seen := 0, 0; n < shardCount && seen < sweepBatch; n++ {
		before, after := m.sweepShard(&m.shards[shardID(m.swept.Add(1))], m.instant(now))
		seen, forgotten = seen+before, forgotten+before-after
	}
	return forgotten
}

// sweepShard returns how many entries the shard had, and has.
func (m *Memory) sweepShard(s *shard, now Instant) (before, after int) {
	now = s.lock(now)
	defer s.mu.Unlock()

	// This follows up the last sweep, so that no request waits for both.
	s.buckets, s.fews, s.firsts = shrunk(s.buckets, &s.peaks[0]), shrunk(s.fews, &s.peaks[1]), shrunk(s.firsts, &s.peaks[2])
	s.callers, s.bookings = shrunk(s.callers, &s.peaks[3]), shrunk(s.bookings, &s.peaks[4])

	before, bookings := s.len(), len(s.bookings)
	s.sweepBuckets(now)
	maps.DeleteFunc(s.callers, func(_ Key, c *caller) bool { return !c.advance(now) })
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
	return before, s.len()
}

// sweepBuckets drops those that are idle, and packs some that are at rest.
func (s *shard) sweepBuckets(now Instant) {
	for key, f := range s.fews {
		if f.latest() <= now-s.tally(key).window {
			s.drop(key, packedFew)
		}
	}
	for key, f := range s.firsts {
		if f.at <= now-s.tally(key).window {
			s.drop(key, packedFirst)
		}
	}
	tried := 0
	for key, b := range s.buckets {
		if b.advance(now); b.idle() {
			s.drop(key, whole)
		} else if tried < packBatch && now-b.askedAt >= restTime {
			s.put(key, b, whole, true)
			tried++
		}
	}
}

// shrunk returns m, or a copy if it is mostly empty, since a map never shrinks.
// peak holds the most entries that m was seen to have.
func shrunk[K comparable, V any](m map[K]V, peak *int) map[K]V {
	if *peak = max(*peak, len(m)); *peak <= 64 || len(m) >= *peak/4 {
		return m
	}
	*peak = len(m)
	return maps.Collect(maps.All(m))
}

// SweepUntil calls Sweep until ctx is done. It goes through a store of any size in
// about ten seconds, and hurries while it finds much to forget.
func (m *Memory) SweepUntil(ctx context.Context) {
	for forgotten := 0; ; {
		pause := min(10*time.Second/time.Duration(1+m.Len()/sweepBatch), 2*time.Second)
		if forgotten > sweepBatch/20 {
			pause = min(pause, time.Second/10)
		}
		select {
		case now := <-time.After(pause):
			forgotten = m.Sweep(now)
		case <-ctx.Done():
			return
		}
	}
}

package limiter

import (
	"context"
	"maps"
	"time"
)

// sweepBatch is roughly the most entries that one Sweep looks at.
const sweepBatch = 10_000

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
			s.drop(key, whole)
		} else if now-b.askedAt >= restTime {
			s.put(key, b, whole, true)
		}
	}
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
		s.fews = maps.Collect(maps.All(s.fews))
		s.firsts = maps.Collect(maps.All(s.firsts))
		s.callers = maps.Collect(maps.All(s.callers))
		s.bookings = maps.Collect(maps.All(s.bookings))
		s.peak = s.len()
	}
	return before
}

// SweepUntil calls Sweep until ctx is done, at a pace that goes through a store
// of any size in about ten seconds, and a small one sooner.
func (m *Memory) SweepUntil(ctx context.Context) {
	for {
		pause := min(10*time.Second/time.Duration(1+m.Len()/sweepBatch), 2*time.Second)
		select {
		case now := <-time.After(pause):
			m.Sweep(now)
		case <-ctx.Done():
			return
		}
	}
}

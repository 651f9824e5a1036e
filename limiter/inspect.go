package limiter

import (
	"context"
	"math"
	"time"
)

// An Inspector is the operator's view of a Store.
type Inspector interface {
	// Survey returns the activity of each limit, given by the key that its
	// buckets derive from.
	Survey(ctx context.Context, now time.Time, limits []Key) ([]Activity, error)

	// Usage describes the bucket of c, and changes nothing.
	Usage(ctx context.Context, now time.Time, c Charge) (Usage, error)

	// Reset empties the bucket of c, of its places too. Their holders get in if
	// there is room when they come.
	Reset(ctx context.Context, now time.Time, c Charge) error
}

// Activity is what goes on in the buckets of one limit.
type Activity struct {
	Keys        int           // buckets in use; one that expired lately may still count
	Waiting     int           // places neither claimed nor expired
	LongestWait time.Duration // until the last of those is due
	Expired     int64         // places that were never claimed, so far
}

// Usage is the state of one bucket.
type Usage struct {
	Count     int64 // as of its latest request, since plans and quotas vary it
	Used      int64 // admitted within the window, or slots taken
	Waiting   int   // places
	Remaining int64
	Reset     time.Duration
}

// Survey implements Inspector. It never fails.
func (m *Memory) Survey(_ context.Context, wall time.Time, limits []Key) ([]Activity, error) {
	byTag := make(map[Tag]*Activity, len(limits))
	for _, limit := range limits {
		byTag[limit.Tag()] = new(Activity)
	}
	for i := range m.shards {
		s := &m.shards[i]
		now := s.lock(m.instant(wall))
		for tag, t := range s.limits {
			if a := byTag[tag]; a != nil {
				a.Keys += t.keys
				a.Expired += t.expired
			}
		}
		for _, b := range s.bookings {
			for _, share := range b.shares {
				if a := byTag[share.Bucket.Tag()]; a != nil && b.placed && b.expires >= now {
					a.Waiting++
					a.LongestWait = max(a.LongestWait, (b.ID.Due - now).duration())
				}
			}
		}
		s.mu.Unlock()
	}
	activities := make([]Activity, len(limits))
	for i, limit := range limits {
		activities[i] = *byTag[limit.Tag()]
	}
	return activities, nil
}

// Usage implements Inspector. It never fails.
func (m *Memory) Usage(_ context.Context, wall time.Time, c Charge) (Usage, error) {
	s := m.shardFor(c.Bucket)
	now := s.lock(m.instant(wall))
	defer s.mu.Unlock()

	b, form := s.find(c.Bucket)
	if form == absent {
		return Usage{Count: c.Count, Remaining: c.Count}, nil
	}
	if form == packedFirst && b.count == math.MaxUint16 {
		b.count = max(b.count, c.Count)
	}
	b.advance(now)
	remaining, reset := b.budget(now)
	u := Usage{Count: b.count, Used: b.admitted.sum() + int64(b.running), Remaining: remaining, Reset: reset.duration()}
	if b.line != nil {
		u.Waiting = len(b.line.places)
	}
	return u, nil
}

// Reset implements Inspector. It never fails.
func (m *Memory) Reset(_ context.Context, wall time.Time, c Charge) error {
	s := m.shardFor(c.Bucket)
	s.lock(m.instant(wall))
	defer s.mu.Unlock()
	if _, form := s.find(c.Bucket); form != absent {
		s.drop(c.Bucket, form)
		m.size.Add(-1)
	}
	return nil
}

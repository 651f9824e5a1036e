package limiter

import (
	"context"
	"math/bits"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

// Memory is a Store in the memory of one process. Call Sweep regularly.
//
// It holds at most maxKeys entries, an entry being a bucket, a remembered
// caller or a ticket. When full it books nothing, and makes room for a new
// bucket by dropping a little-used one, never one that is exhausted.
type Memory struct {
	*tables
	maxKeys int64
}

type tables struct {
	start time.Time
	epoch uint64
	salt  uint64 // keeps clients from choosing their shard

	size   atomic.Int64 // entries of all kinds
	booked atomic.Int64 // entries that are bookings
	swept  atomic.Uint32

	shards [shardCount]shard
}

// shardCount is such that a shardID names every shard.
const shardCount = 256

type shardID = uint8

type shard struct {
	mu       sync.Mutex
	clock    Instant // the latest time seen; it never runs backwards here
	buckets  map[Key]*bucket
	callers  map[Key]*caller
	bookings map[uint64]*booking // by serial, whose low byte names the shard
	peak     int                 // the most entries since the maps were made
	_        [16]byte            // fills the cache line
}

// NewMemory returns an empty store. Its clock starts at now, and from then on
// follows the monotonic readings of the times that it is given.
func NewMemory(now time.Time, maxKeys int) *Memory {
	t := &tables{start: now, epoch: rand.Uint64() | 1, salt: rand.Uint64() | 1}
	for i := range t.shards {
		s := &t.shards[i]
		s.buckets, s.callers, s.bookings = map[Key]*bucket{}, map[Key]*caller{}, map[uint64]*booking{}
	}
	return &Memory{t, int64(maxKeys)}
}

// WithMaxKeys returns a store that shares all of m's state but has another
// bound. It leaves m as it is.
func (m *Memory) WithMaxKeys(maxKeys int) *Memory { return &Memory{m.tables, int64(maxKeys)} }

// Len returns the number of entries, expired ones not yet swept included.
func (m *Memory) Len() int { return int(m.size.Load()) }

// Decide implements Store. The only error is ErrFull.
func (m *Memory) Decide(_ context.Context, now time.Time, req *Request) (Decision, error) {
	for {
		tx := transaction{store: m, req: req, wall: now}
		if d, ok := tx.decideLocking(); ok {
			return d, nil
		}
		if !m.evict(tx.now, req) {
			return Decision{}, ErrFull
		}
	}
}

// Settle implements Store. It never fails.
func (m *Memory) Settle(_ context.Context, now time.Time, req *Request, d Decision, changes []int64) (Budget, error) {
	tx := transaction{store: m, req: req, wall: now}
	tx.begin()
	defer tx.end()
	return tx.settle(d, changes), nil
}

// Cancel implements Store. It never fails.
func (m *Memory) Cancel(_ context.Context, now time.Time, req *Request, d Decision) error {
	tx := transaction{store: m, req: req, wall: now}
	tx.begin()
	defer tx.end()
	tx.cancel(d)
	return nil
}

// instant converts to the store's clock. Its zero lies long enough ago that no
// window reaches back to it.
func (t *tables) instant(now time.Time) Instant {
	return micros(10*MaxWindow + now.Sub(t.start))
}

func (t *tables) shardOf(word uint64) shardID { return shardID(word * t.salt >> 56) }

// allot makes room for n more entries, if the store has it.
func (m *Memory) allot(n int) bool {
	if n > 0 && m.size.Add(int64(n)) > m.maxKeys {
		m.size.Add(int64(-n))
		return false
	}
	return true
}

// mayBook reports whether another place may be booked. Places cannot be
// evicted, and each pins a caller and buckets, so they get a quarter of the
// store: a flood of bookings must leave room for newcomers.
func (m *Memory) mayBook() bool { return 4*m.booked.Load() < m.maxKeys }

// A shardSet yields its shards in ascending order, which is the locking order.
type shardSet [shardCount / 64]uint64

func (s *shardSet) add(id shardID) { s[id/64] |= 1 << (id % 64) }

func (s *shardSet) all(yield func(shardID) bool) {
	for i, word := range s {
		for ; word != 0; word &= word - 1 {
			if !yield(shardID(i*64 + bits.TrailingZeros64(word))) {
				return
			}
		}
	}
}

var _ Store = (*Memory)(nil)

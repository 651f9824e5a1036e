package limiter

import (
	"context"
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// DefaultMaxKeys bounds a Memory for which nobody has chosen a bound.
const DefaultMaxKeys = 2_000_000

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
	start   time.Time
	started Instant // start, on the store's clock
	epoch   uint64
	salt    uint64 // keeps clients from choosing their shard

	size   atomic.Int64 // entries of all kinds
	booked atomic.Int64 // entries that are bookings
	swept  atomic.Uint32
	closed atomic.Bool

	shards [shardCount]shard
}

// NewMemory returns an empty store. Its clock starts at now, and from then on
// follows the monotonic readings of the times that it is given.
func NewMemory(now time.Time, maxKeys int) *Memory {
	t := new(tables)
	t.init(now)
	return &Memory{t, int64(maxKeys)}
}

func (t *tables) init(now time.Time) {
	// The clock starts as Unix time, unless a window could reach back to its zero.
	t.start, t.started = now, max(Instant(now.UnixMicro()), micros(10*MaxWindow))
	t.epoch, t.salt = rand.Uint64()|1, rand.Uint64()|1
	t.size.Store(0)
	t.booked.Store(0)
	for i := range t.shards {
		t.shards[i].clock = 0
		t.shards[i].init()
	}
}

// Close makes every later decision fail, so that a snapshot is the last word.
func (m *Memory) Close() { m.closed.Store(true) }

// WithMaxKeys returns a store that shares all of m's state but has another
// bound. It leaves m as it is.
func (m *Memory) WithMaxKeys(maxKeys int) *Memory { return &Memory{m.tables, int64(maxKeys)} }

// Issued reports whether the ticket is from this store, as it is now.
func (m *Memory) Issued(id TicketID) bool { return id.Epoch == m.epoch }

// Len returns the number of entries, expired ones not yet swept included.
func (m *Memory) Len() int { return int(m.size.Load()) }

// Decide implements Store. An error is ErrFull or ErrClosed.
func (m *Memory) Decide(_ context.Context, now time.Time, req *Request) (d Decision, err error) {
	err = m.decide(now, req, &d)
	for err == ErrFull && m.evict(m.instant(now), req) { //nolint:errorlint // decide does not wrap it
		err = m.decide(now, req, &d)
	}
	if len(req.Upgrades) > 0 && d.Offers() {
		d.Upgrades = m.upgrades(now, req, &d)
	}
	return d, err
}

// Settle implements Store. It never fails.
func (m *Memory) Settle(_ context.Context, now time.Time, req *Request, d Decision, changes []int64) (Budget, error) {
	tx := transaction{store: m, req: req, wall: now}
	tx.begin(d.Ticket.ID.Reserved)
	defer tx.end()
	return tx.settle(d, changes), nil
}

// Cancel implements Store. It never fails.
func (m *Memory) Cancel(_ context.Context, now time.Time, req *Request, d Decision) error {
	tx := transaction{store: m, req: req, wall: now}
	tx.begin(d.Ticket.ID.Reserved)
	defer tx.end()
	tx.cancel(d)
	return nil
}

// instant converts to the store's clock.
func (t *tables) instant(now time.Time) Instant { return t.started + micros(now.Sub(t.start)) }

func (t *tables) shardFor(bucket Key) *shard { return &t.shards[t.shardOf(bucket.word())] }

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

func (s *shardSet) has(id shardID) bool { return s[id/64]&(1<<(id%64)) != 0 }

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

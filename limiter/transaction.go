package limiter

import (
	"math/rand/v2"
	"time"
)

// A transaction is one request's exclusive hold on all that it may touch in a
// Memory: its buckets, its caller and its ticket.
type transaction struct {
	store *Memory
	req   *Request
	wall  time.Time
	now   Instant

	locked shardSet
	home   shardID // where the caller and its new bookings live

	charges []Charge            // those of req that are enforced
	buckets [MaxCharges]*bucket // in the order of req.Charges
	fresh   ChargeSet           // buckets that are not in the store yet

	callerKey  Key
	caller     *caller
	callerRead bool
}

// begin takes the locks and brings the request's buckets up to date.
func (tx *transaction) begin() {
	m, charges := tx.store, tx.req.Charges
	tx.charges = tx.req.enforced()
	tx.home = m.shardOf(tx.req.Caller.word() + charges[0].Bucket.word())
	tx.locked.add(tx.home)
	if t := tx.req.Ticket; t != nil {
		tx.locked.add(shardID(t.ID.Serial))
	}
	for i := range charges {
		tx.locked.add(m.shardOf(charges[i].Bucket.word()))
	}

	// Requests read the clock before they queue for a lock, so they may get it
	// out of order. A calendar must never see time go back.
	tx.now = m.instant(tx.wall)
	for id := range tx.locked.all {
		m.shards[id].mu.Lock()
		tx.now = max(tx.now, m.shards[id].clock)
	}

	for i := range charges {
		c := &charges[i]
		b := tx.shardFor(c).buckets[c.Bucket]
		if b == nil {
			b = new(bucket)
			tx.fresh = tx.fresh.With(i)
		}
		b.count, b.window = c.Count, micros(c.Window)
		b.advance(tx.now)
		tx.buckets[i] = b
	}
}

func (tx *transaction) end() {
	for id := range tx.locked.all {
		s := &tx.store.shards[id]
		s.clock = tx.now
		s.mu.Unlock()
	}
}

func (tx *transaction) shardFor(c *Charge) *shard {
	return &tx.store.shards[tx.store.shardOf(c.Bucket.word())]
}

// enforced returns the buckets of tx.charges.
func (tx *transaction) enforced() []*bucket { return tx.buckets[:len(tx.charges)] }

// allot stores the enforced buckets and makes room for extra entries more, or
// does neither.
func (tx *transaction) allot(extra int) bool {
	return tx.keep(ChargeSet(uint64(1)<<len(tx.charges)-1), extra)
}

// keep is like allot, for any of the request's buckets.
func (tx *transaction) keep(buckets ChargeSet, extra int) bool {
	buckets &= tx.fresh
	if !tx.store.allot(buckets.len() + extra) {
		return false
	}
	for i := 0; buckets>>i != 0; i++ {
		if c := &tx.req.Charges[i]; buckets.Has(i) {
			tx.shardFor(c).buckets[c.Bucket] = tx.buckets[i]
		}
	}
	tx.fresh &^= buckets
	return true
}

// knownCaller returns the request's caller, or nil if it is not remembered.
// Most admissions never ask.
func (tx *transaction) knownCaller() *caller {
	if !tx.callerRead {
		tx.callerKey, tx.callerRead = tx.req.callerKey(), true
		if tx.caller = tx.store.shards[tx.home].callers[tx.callerKey]; tx.caller != nil {
			tx.caller.advance(tx.now)
		}
	}
	return tx.caller
}

// rememberCaller stores the request's caller, in room already allotted.
func (tx *transaction) rememberCaller() {
	tx.caller = new(caller)
	tx.store.shards[tx.home].callers[tx.callerKey] = tx.caller
}

// booking returns what is remembered of a ticket whose shard is locked, or nil.
func (tx *transaction) booking(id TicketID) *booking {
	if b := tx.store.shards[shardID(id.Serial)].bookings[id.Serial]; b != nil && b.ID == id {
		return b
	}
	return nil
}

// rememberBooking stores b, in room already allotted.
func (tx *transaction) rememberBooking(b *booking) {
	tx.store.shards[shardID(b.ID.Serial)].bookings[b.ID.Serial] = b
	tx.store.booked.Add(1)
}

// newTicket returns a ticket that is due at the given time.
func (tx *transaction) newTicket(at Instant, ttl time.Duration) Ticket {
	notBefore := tx.wall.Add((at - tx.now).duration()).Truncate(time.Millisecond)
	return Ticket{
		ID:        TicketID{Epoch: tx.store.epoch, Serial: rand.Uint64()<<8 | uint64(tx.home), Due: at},
		NotBefore: notBefore,
		NotAfter:  notBefore.Add(ttl.Truncate(time.Millisecond)),
	}
}

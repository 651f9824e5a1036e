package limiter

import (
	"math/rand/v2"
	"sync"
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

	all     []Charge                // req.WithPayment()
	charges []Charge                // those that are enforced, which come first
	buckets [MaxCharges + 2]*bucket // in the order of all
	forms   [MaxCharges + 2]form    // in which they were found
	drafts  ChargeSet               // buckets that were not found whole, and are borrowed
	fresh   ChargeSet               // drafts that have no room in the store
	lively  ChargeSet               // drafts that had no time to rest

	callerKey  Key
	caller     *caller
	callerRead bool
}

// decide makes one decision, into d. After an error d is still zero.
func (m *Memory) decide(now time.Time, req *Request, d *Decision) error {
	var tx transaction // a literal would double the frame, and outgrow a new goroutine's stack
	tx.store, tx.req, tx.wall = m, req, now

	// Most requests simply fit, and need no lock but their buckets'.
	tx.begin(req.Ticket != nil)
	if req.Ticket == nil && !tx.simplyFits() && !tx.tryLockHome() {
		tx.end()
		tx.begin(true)
	}
	defer tx.end()
	if m.closed.Load() {
		return ErrClosed
	}
	if !tx.decide(d) {
		return ErrFull
	}
	return nil
}

// simplyFits reports whether the request goes now, whoever its caller is.
func (tx *transaction) simplyFits() bool {
	for i, b := range tx.enforced() {
		if cost := tx.charges[i].Cost; b.line != nil || b.busy() || b.admitted.sum()+cost > b.count {
			return false
		}
	}
	return true
}

// begin takes the locks, the caller's too if withCaller is set, and brings the
// request's buckets up to date.
func (tx *transaction) begin(withCaller bool) {
	m, charges := tx.store, tx.req.WithPayment()
	tx.all, tx.charges = charges, tx.req.Enforced()
	if withCaller {
		tx.locked.add(tx.findHome())
	}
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
		s := m.shardFor(c.Bucket)
		b := s.buckets[c.Bucket]
		if b == nil {
			b = tx.draft(i, s)
		}
		b.count, b.window = c.Count, micros(c.Window)
		b.advance(tx.now)
		tx.buckets[i] = b
	}
}

func (tx *transaction) findHome() shardID {
	tx.home = tx.store.shardOf(tx.req.Caller.word() + tx.all[0].Bucket.word())
	return tx.home
}

// tryLockHome adds the caller's lock to those that begin took. It fails if it would
// have to wait, being out of order, or if that shard has seen a later time than
// the buckets have. The transaction then has to end and begin again.
func (tx *transaction) tryLockHome() bool {
	home := &tx.store.shards[tx.findHome()]
	if !tx.locked.has(tx.home) && !home.mu.TryLock() {
		return false
	}
	tx.locked.add(tx.home)
	return home.clock <= tx.now
}

// drafts are buckets on loan to a transaction.
var drafts = sync.Pool{New: func() any { return new(bucket) }}

// draft returns the i'th bucket, which is packed in s or else new.
func (tx *transaction) draft(i int, s *shard) *bucket {
	b := drafts.Get().(*bucket)
	tx.drafts, tx.forms[i] = tx.drafts.With(i), s.unpack(tx.all[i].Bucket, b)
	if tx.forms[i] == absent {
		tx.fresh = tx.fresh.With(i)
	} else if tx.now-b.askedAt < restTime {
		tx.lively = tx.lively.With(i)
	}
	return b
}

// returnDrafts stores those that have room, and gives them all back.
func (tx *transaction) returnDrafts() {
	for i := range tx.drafts.all {
		b, c := tx.buckets[i], &tx.all[i]
		if !tx.fresh.Has(i) {
			tally := tx.store.shardFor(c.Bucket).put(c.Bucket, b, tx.forms[i], !tx.lively.Has(i))
			tally.dryRun = c.DryRun
		}
		b.reset()
		drafts.Put(b)
	}
	tx.drafts, tx.fresh, tx.lively = 0, 0, 0
}

func (tx *transaction) end() {
	if tx.drafts != 0 {
		tx.returnDrafts()
	}
	for id := range tx.locked.all {
		s := &tx.store.shards[id]
		s.clock = max(s.clock, tx.now)
		s.mu.Unlock()
	}
}

// enforced returns the buckets of tx.charges.
func (tx *transaction) enforced() []*bucket { return tx.buckets[:len(tx.charges)] }

// allot stores the enforced buckets and makes room for extra entries more, or
// does neither.
func (tx *transaction) allot(extra int) bool {
	return tx.keep(firstCharges(len(tx.charges)), extra)
}

// keep is like allot, for any of the request's buckets.
func (tx *transaction) keep(buckets ChargeSet, extra int) bool {
	buckets &= tx.fresh
	if !tx.store.allot(buckets.len() + extra) {
		return false
	}
	tx.fresh &^= buckets
	return true
}

// knownCaller returns the request's caller, or nil if it is not remembered.
// Most admissions never ask.
func (tx *transaction) knownCaller() *caller {
	if !tx.callerRead {
		home := &tx.store.shards[tx.home]
		tx.callerKey, tx.callerRead = home.lastCaller.keyOf(tx.req), true
		if tx.caller = home.callers[tx.callerKey]; tx.caller != nil {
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
		ID:        TicketID{Epoch: tx.store.epoch, Serial: rand.Uint64()<<8 | uint64(tx.home), Due: at, Issued: tx.now},
		NotBefore: notBefore,
		NotAfter:  notBefore.Add(ttl.Truncate(time.Millisecond)),
	}
}

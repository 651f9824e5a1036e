package limiter

import "slices"

// rejectTicket reports whether the ticket presented rules the request out.
func (tx *transaction) rejectTicket(d *Decision) bool {
	t := tx.req.Ticket
	ours := tx.store.Issued(t.ID)
	b := tx.booking(t.ID)

	if c := tx.knownCaller(); c != nil {
		c.lapsed = false
	}

	// The wall clock has the say on what the ticket states, and the store's
	// clock on what it meant; they differ after the wall clock has stepped.
	early := tx.wall.Before(t.NotBefore) || ours && !t.ID.due(tx.now)
	if p := tx.req.Payment; p != nil && (!ours || tx.now >= t.ID.Issued+micros(p.Wait)) {
		early = false
	}
	switch {
	case tx.wall.After(t.NotAfter), ours && tx.now > t.ID.Due+t.ttl():
		d.Outcome, d.Budget = Expired, tx.tightest()
	case early:
		tx.offerAgain(d, Early, b)
	case !ours, b == nil && t.ID.Reserved, b != nil && b.used:
		d.Outcome, d.Budget = Spent, tx.tightest()
	default:
		return false
	}
	return true
}

// offerAgain offers the ticket presented again. Its booking b may be nil.
func (tx *transaction) offerAgain(d *Decision, outcome Outcome, b *booking) {
	t := tx.req.Ticket
	wait := t.NotBefore.Sub(tx.wall)
	if tx.store.Issued(t.ID) {
		wait = max(wait, (t.ID.Due - tx.now).duration())
	}
	d.Outcome, d.Ticket, d.Wait, d.Reserved = outcome, *t, wait, b != nil && !b.used

	sameBuckets := b != nil && slices.EqualFunc(b.shares, tx.charges,
		func(s share, c Charge) bool { return s.Bucket == c.Bucket })
	if sameBuckets {
		d.Budget, d.Violated = tx.budget(b.longest), b.violated
	} else {
		d.Budget = tx.tightest()
		d.Violated = d.Violated.With(d.Budget.Charge)
	}
	d.Budget.Reset = min(d.Budget.Reset, wait)
}

// duePlace returns the place that the request claims, if any: that of its
// ticket, or the one that its caller was told to come back for.
func (tx *transaction) duePlace() *booking {
	if t := tx.req.Ticket; t != nil && t.ID.Reserved {
		return tx.booking(t.ID)
	}
	if !slices.ContainsFunc(tx.enforced(), func(b *bucket) bool { return b.line != nil }) {
		return nil
	}
	c := tx.knownCaller()
	if c == nil || tx.keyed(c) || c.standing == nil || !c.standing.placed || c.standing.used || !c.standing.ID.due(tx.now) {
		return nil
	}
	return c.standing
}

// keyed reports whether the request counts as having a client key. Its caller
// c may be nil.
func (tx *transaction) keyed(c *caller) bool { return tx.req.Keyed && (c == nil || !c.lapsed) }

// covered returns the buckets in which held pays for the request. In any other,
// such as that of a limit added since, the request waits its turn.
func (tx *transaction) covered(held *booking) (covered ChargeSet) {
	for i := range tx.charges {
		c := &tx.charges[i]
		if p, ok := held.placeFor(c); ok && c.Cost <= p.cost {
			covered = covered.With(i)
		}
	}
	return covered
}

// longestHold returns how long the holder of a place may be kept waiting. A
// holder is late by at most one ticket lifetime, and an heir by two.
func (tx *transaction) longestHold(held *booking) Instant {
	ttl := held.ttl()
	for _, b := range tx.enforced() {
		if b.line != nil {
			ttl = max(ttl, b.line.longestTTL)
		}
	}
	return 2 * ttl
}

// reserve books the place of b in the request's buckets, and with its owner.
func (tx *transaction) reserve(b *booking) {
	b.used, b.placed = false, true
	b.owner.take(b)
	for i := range tx.charges {
		if p, ok := b.placeFor(&tx.charges[i]); ok {
			tx.buckets[i].book(p)
		}
	}
}

// release undoes reserve, which uses the ticket up.
func (tx *transaction) release(b *booking) {
	b.used, b.placed = true, false
	b.owner.drop(b)
	for i, bucket := range tx.enforced() {
		if p, ok := b.placeFor(&tx.charges[i]); ok && bucket.line != nil {
			bucket.line.release(p, bucket.window)
		}
	}
}

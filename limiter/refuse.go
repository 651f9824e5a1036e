package limiter

// refusal returns, for a request that cannot go now, when it can, the buckets
// that have no room, and the one among them that has none for longest.
func (tx *transaction) refusal() (at Instant, longest int, violated ChargeSet) {
	at = tx.now
	for i, b := range tx.enforced() {
		free := b.earliest(tx.now, tx.charges[i].Cost)
		if free > tx.now {
			violated = violated.With(i)
		}
		if free > at {
			at, longest = free, i
		}
	}
	return tx.earliest(at, 0), longest, violated
}

// refuse offers a ticket for the given time, with a place if the caller may
// have one.
func (tx *transaction) refuse(d *Decision, at Instant, longest int, violated ChargeSet) {
	if tx.req.Ticketless {
		d.Ticket.ID.Due = at
		tx.turnAway(d, longest, violated)
		return
	}
	c := tx.knownCaller()
	keyed, shared := tx.keyed(c), tx.shared()
	var standing *booking
	if !keyed && c != nil {
		standing = c.standing
	}
	// A request that costs more than the caller's one place gets none.
	waiting := standing != nil && standing.placed && !standing.used
	if waiting && tx.covered(standing) == firstCharges(len(tx.charges)) {
		tx.offer(d, standing)
		return
	}

	horizon := StockWait
	if keyed {
		horizon = tx.charges[longest].MaxWait
		if shared && c != nil && len(c.places) > 0 {
			horizon = min(horizon, SharedHorizon)
		}
	} else if shared {
		at = tx.earliest(max(at, tx.now+micros(sharedMinWait)), 0)
	}

	newCallers := 0
	if c == nil {
		newCallers = 1
	}
	reserved := at-tx.now <= micros(horizon) && !waiting &&
		(!keyed || c == nil || len(c.places) < MaxPlaces) &&
		tx.store.mayBook() && tx.allot(newCallers+1)
	if !reserved && standing != nil && !standing.ID.Reserved && standing.ID.Due == at {
		tx.offer(d, standing)
		return
	}
	tx.offer(d, tx.issue(at, reserved, longest, violated))
	d.Fresh = true
}

// postpone refuses a request that lacks only a slot. If it has a place, held,
// it keeps that and its ticket.
func (tx *transaction) postpone(d *Decision, busy ChargeSet, held *booking) {
	b := held
	if c := tx.knownCaller(); b == nil && c != nil && !tx.keyed(c) {
		if s := c.standing; s != nil && !s.ID.Reserved && s.ID.Due > tx.now && s.ID.Due <= tx.now+micros(slotWait) {
			b = s
		}
	}
	if d.Fresh = b == nil; d.Fresh {
		b = tx.issue(tx.now+micros(slotWait), false, busy.first(), busy)
	}
	d.Outcome, d.Wait, d.Ticket, d.Reserved = Refused, slotWait, b.Ticket, b.ID.Reserved
	d.Budget, d.Violated = Budget{Charge: busy.first(), Reset: slotWait}, busy
}

// issue makes a ticket for the given time. If it is reserved, room for it and
// its caller has been allotted.
func (tx *transaction) issue(at Instant, reserved bool, longest int, violated ChargeSet) *booking {
	b := &booking{
		Ticket:   tx.newTicket(at, tx.charges[longest].TicketTTL),
		keyless:  !tx.keyed(tx.caller),
		longest:  longest,
		violated: violated,
	}
	b.ID.Reserved, b.expires = reserved, at+b.ttl()

	// An unreserved ticket is remembered only to be offered again.
	if tx.caller == nil && (reserved || b.keyless && tx.store.allot(1)) {
		tx.rememberCaller()
	}
	b.owner = tx.caller
	switch {
	case reserved:
		tx.book(b)
	case b.keyless && b.owner != nil:
		b.owner.take(b)
	}
	return b
}

// shared reports whether another caller has lately asked for one of the buckets.
func (tx *transaction) shared() bool {
	for _, b := range tx.enforced() {
		if b.shared(tx.now) {
			return true
		}
	}
	return false
}

// book gives the new booking b its place.
func (tx *transaction) book(b *booking) {
	b.shares = make([]share, len(tx.charges))
	for i, bucket := range tx.enforced() {
		c := &tx.charges[i]
		b.shares[i] = share{c.Bucket, c.Cost}
		if bucket.line != nil {
			bucket.line.fillGaps(b.ID.Due, bucket.window, c.Cost)
		}
	}
	tx.rememberBooking(b)
	tx.reserve(b)
}

func (tx *transaction) offer(d *Decision, b *booking) {
	d.Ticket, d.Reserved = b.Ticket, b.ID.Reserved
	tx.turnAway(d, b.longest, b.violated)
}

// turnAway refuses the request until d.Ticket is due.
func (tx *transaction) turnAway(d *Decision, longest int, violated ChargeSet) {
	d.Outcome, d.Wait = Refused, max(d.Ticket.ID.Due-tx.now, 0).duration()
	d.Budget, d.Violated = tx.budget(longest), violated
	// The bucket may be full for longer, but not to the holder of this ticket.
	d.Budget.Reset = min(d.Budget.Reset, d.Wait)
}

package limiter

// refusal returns, for a request that cannot go now, when it can, the buckets
// that have no room, and the one among them that has none for longest.
func (tx *transaction) refusal() (at Instant, longest int, violated ChargeSet) {
	at = tx.now
	for i, b := range tx.charged() {
		free := b.earliest(tx.now, tx.req.Charges[i].Cost)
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
func (tx *transaction) refuse(at Instant, longest int, violated ChargeSet) Decision {
	c := tx.knownCaller()
	keyed, shared := tx.keyed(c), tx.shared()
	var standing *booking
	if !keyed && c != nil {
		standing = c.standing
	}
	if standing != nil && standing.ID.Reserved {
		return tx.offer(standing)
	}

	horizon := StockWait
	if keyed {
		horizon = tx.req.Charges[longest].MaxWait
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
	reserved := at-tx.now <= micros(horizon) &&
		(!keyed || c == nil || len(c.places) < MaxPlaces) &&
		tx.store.mayBook() && tx.allot(newCallers+1)
	if !reserved && standing != nil && standing.ID.Due == at && tx.booking(standing.ID) == nil {
		return tx.offer(standing)
	}

	b := &booking{
		Ticket:   tx.newTicket(at, tx.req.Charges[longest].TicketTTL),
		keyless:  !keyed,
		longest:  longest,
		violated: violated,
	}
	b.ID.Reserved, b.expires = reserved, at+b.ttl()

	// An unreserved ticket is remembered only to be offered again.
	if c == nil && (reserved || !keyed && tx.store.allot(1)) {
		tx.rememberCaller()
	}
	b.owner = tx.caller
	switch {
	case reserved:
		tx.book(b)
	case !keyed && b.owner != nil:
		b.owner.take(b)
	}
	return tx.offer(b)
}

// shared reports whether another caller has lately asked for one of the buckets.
func (tx *transaction) shared() bool {
	for _, b := range tx.charged() {
		if b.shared(tx.now) {
			return true
		}
	}
	return false
}

// book gives the new booking b its place.
func (tx *transaction) book(b *booking) {
	b.shares = make([]share, len(tx.req.Charges))
	for i, bucket := range tx.charged() {
		c := &tx.req.Charges[i]
		b.shares[i] = share{c.Bucket, c.Cost}
		if bucket.line != nil {
			bucket.line.fillGaps(b.ID.Due, bucket.window, c.Cost)
		}
	}
	tx.rememberBooking(b)
	tx.reserve(b)
}

func (tx *transaction) offer(b *booking) Decision {
	d := Decision{
		Outcome:  Refused,
		Wait:     max(b.ID.Due-tx.now, 0).duration(),
		Ticket:   b.Ticket,
		Reserved: b.ID.Reserved,
		Budget:   tx.budget(b.longest),
		Violated: b.violated,
	}
	// The bucket may be full for longer, but not to the holder of this ticket.
	d.Budget.Reset = min(d.Budget.Reset, d.Wait)
	return d
}

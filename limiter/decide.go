package limiter

// decide fills in d, which is zero, as do all methods that take one. It reports
// false, having charged nothing, if the request should be admitted but the store
// has no room to record that.
func (tx *transaction) decide(d *Decision) bool {
	for _, b := range tx.enforced() {
		b.askedBy(uint32(tx.req.Caller.word()), tx.now)
	}
	if tx.req.Ticket != nil && tx.rejectTicket(d) {
		return true
	}
	if beyond := tx.beyondCount(); beyond != 0 {
		d.Outcome, d.Violated, d.Budget = Impossible, beyond, tx.budget(beyond.first())
		return true
	}

	paying := tx.req.Payment != nil
	if paying && !tx.req.Ticket.ID.due(tx.now) {
		return tx.pay(d)
	}
	if held := tx.duePlace(); held != nil {
		covered := tx.covered(held)
		if at := tx.earliest(max(tx.now, held.ID.Due), covered); at-tx.now <= tx.longestHold(held) {
			return tx.admit(d, at, held, covered)
		}
		// The place cannot be honoured, as after a cut in the count. Its
		// holder gets a new ticket with the true time.
		tx.release(held)
	}

	heir, room := tx.roomNow()
	if paying && !tx.req.Ticket.ID.Reserved && (!room || tx.busy() != 0) {
		// If paying is no use either, the ticket's time is past: it needs a new one.
		if ok := tx.pay(d); !d.Offers() {
			return ok
		}
		*d = Decision{}
	}
	if room {
		return tx.admit(d, tx.now, nil, heir)
	}
	at, longest, violated := tx.refusal()
	// A punctual holder may be a fraction of a millisecond early.
	if t := tx.req.Ticket; at-tx.now <= micros(tx.req.Patience) || t != nil && at <= t.ID.Due {
		return tx.admit(d, at, nil, 0)
	}
	tx.refuse(d, at, longest, violated)
	return true
}

// earliest returns the first time from t on at which the request fits in all
// of its buckets. In those covered it has a place, so other places do not count.
func (tx *transaction) earliest(t Instant, covered ChargeSet) Instant {
	n := len(tx.charges)
	for i, agreed := 0, 0; agreed < n; i = (i + 1) % n {
		b, cost := tx.buckets[i], tx.charges[i].Cost
		var next Instant
		if covered.Has(i) {
			next = b.earliestLegal(t, cost)
		} else {
			next = b.earliest(t, cost)
		}
		if next > t {
			t, agreed = next, 0
		}
		agreed++
	}
	return t
}

// beyondCount returns the charges that no wait makes room for.
func (tx *transaction) beyondCount() (beyond ChargeSet) {
	for i := range tx.charges {
		if c := &tx.charges[i]; c.Cost > c.Count {
			beyond = beyond.With(i)
		}
	}
	return beyond
}

// roomNow reports whether the request can go now, and in which buckets it must
// inherit from no-shows to do so.
func (tx *transaction) roomNow() (heir ChargeSet, ok bool) {
	for i, b := range tx.enforced() {
		switch cost := tx.charges[i].Cost; {
		case b.fits(tx.now, cost):
		case b.canInherit(tx.now, cost):
			heir = heir.With(i)
		default:
			return 0, false
		}
	}
	return heir, true
}

// busy returns the charges that find no free slot.
func (tx *transaction) busy() (busy ChargeSet) {
	for i, b := range tx.enforced() {
		if b.busy() {
			busy = busy.With(i)
		}
	}
	return busy
}

// admit charges the request at the given time, if it finds its slots free. In
// the buckets covered it takes the place held or, if that is nil, inherits one.
func (tx *transaction) admit(d *Decision, at Instant, held *booking, covered ChargeSet) bool {
	if busy := tx.busy(); busy != 0 {
		tx.postpone(d, busy, held)
		return true
	}

	if tx.req.Peek {
		d.Outcome = Admitted
		return true
	}
	if !tx.spend(firstCharges(len(tx.charges))) {
		return false
	}

	d.Outcome, d.Wait, d.At, d.Uncharged = Admitted, (at - tx.now).duration(), at, tx.paymentCharges()
	if held != nil {
		tx.release(held)
		d.Ticket = held.Ticket
	}
	for i, b := range tx.enforced() {
		cost := tx.charges[i].Cost
		switch {
		case b.line == nil:
		case !covered.Has(i):
			b.line.fillGaps(at, b.window, cost)
		case held == nil:
			b.line.inherit(cost)
		}
		b.admit(tx.now, at, cost)
	}
	tx.finish(d)
	return true
}

// spend makes room in the store for an admission to the given buckets, and uses
// up an unreserved ticket, or does neither.
func (tx *transaction) spend(buckets ChargeSet) bool {
	t := tx.req.Ticket
	if t == nil || t.ID.Reserved {
		return tx.keep(buckets, 0)
	}
	if !tx.keep(buckets, 1) {
		return false
	}
	tx.rememberBooking(&booking{Ticket: *t, expires: t.ID.Due + t.ttl(), used: true})
	if c := tx.knownCaller(); c != nil && c.standing != nil && c.standing.ID == t.ID {
		c.standing = nil
	}
	return true
}

// finish completes an admission whose enforced buckets have been charged.
func (tx *transaction) finish(d *Decision) {
	d.Violated = tx.dryRun(d.At)
	d.Uncharged |= d.Violated
	d.Budget = tx.tightest()
	d.Budget.Reset = max(d.Budget.Reset-d.Wait, 0)
}

// dryRun charges the dry runs that have room, and returns those that have none.
// They get no new buckets once the store is half full, so as to crowd out nothing.
func (tx *transaction) dryRun(at Instant) (violated ChargeSet) {
	for i := len(tx.charges); i < len(tx.req.Charges); i++ {
		b, cost := tx.buckets[i], tx.req.Charges[i].Cost
		if cost > b.count || b.busy() || !b.fits(at, cost) {
			violated = violated.With(i)
		} else if (!tx.fresh.Has(i) || 2*tx.store.size.Load() < tx.store.maxKeys) && tx.keep(1<<i, 0) {
			b.admit(tx.now, at, cost)
		}
	}
	return violated
}

// budget returns what is left in the i'th bucket.
func (tx *transaction) budget(i int) Budget {
	remaining, reset := tx.buckets[i].budget(tx.now)
	return Budget{i, remaining, reset.duration()}
}

// tightest returns the budget of the bucket closest to refusing.
func (tx *transaction) tightest() (best Budget) {
	for i := range tx.charges {
		if b := tx.budget(i); i == 0 || Tighter(&tx.charges[i], b, &tx.charges[best.Charge], best) {
			best = b
		}
	}
	return best
}

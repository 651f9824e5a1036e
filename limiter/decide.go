package limiter

// decideLocking makes one decision. It reports false, having charged nothing,
// if the request should be admitted but the store has no room to record that.
func (tx *transaction) decideLocking() (Decision, bool) {
	tx.begin()
	defer tx.end()

	for _, b := range tx.charged() {
		b.askedBy(tx.req.Caller.word(), tx.now)
	}
	if tx.req.Ticket != nil {
		if d, rejected := tx.checkTicket(); rejected {
			return d, true
		}
	}
	if beyond := tx.beyondCount(); beyond != 0 {
		return Decision{Outcome: Impossible, Violated: beyond, Budget: tx.budget(beyond.first())}, true
	}

	if held := tx.duePlace(); held != nil {
		covered := tx.covered(held)
		if at := tx.earliest(max(tx.now, held.ID.Due), covered); at-tx.now <= tx.longestHold(held) {
			return tx.admit(at, held, covered)
		}
		// The place cannot be honoured, as after a cut in the count. Its
		// holder gets a new ticket with the true time.
		tx.release(held)
	}

	if heir, ok := tx.roomNow(); ok {
		return tx.admit(tx.now, nil, heir)
	}
	at, longest, violated := tx.refusal()
	if at-tx.now <= micros(tx.req.Patience) {
		return tx.admit(at, nil, 0)
	}
	return tx.refuse(at, longest, violated), true
}

func (tx *transaction) charged() []*bucket { return tx.buckets[:len(tx.req.Charges)] }

// earliest returns the first time from t on at which the request fits in all
// of its buckets. In those covered it has a place, so other places do not count.
func (tx *transaction) earliest(t Instant, covered ChargeSet) Instant {
	n := len(tx.req.Charges)
	for i, agreed := 0, 0; agreed < n; i = (i + 1) % n {
		b, cost := tx.buckets[i], tx.req.Charges[i].Cost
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
	for i := range tx.req.Charges {
		if c := &tx.req.Charges[i]; c.Cost > c.Count {
			beyond = beyond.With(i)
		}
	}
	return beyond
}

// roomNow reports whether the request can go now, and in which buckets it must
// inherit from no-shows to do so.
func (tx *transaction) roomNow() (heir ChargeSet, ok bool) {
	for i, b := range tx.charged() {
		switch cost := tx.req.Charges[i].Cost; {
		case b.fits(tx.now, cost):
		case b.canInherit(tx.now, cost):
			heir = heir.With(i)
		default:
			return 0, false
		}
	}
	return heir, true
}

// admit charges the request at the given time. In the buckets covered it takes
// the place held or, if that is nil, inherits one.
func (tx *transaction) admit(at Instant, held *booking, covered ChargeSet) (Decision, bool) {
	// A reserved ticket has its booking already; an unreserved one needs one
	// to be remembered as used.
	t, extra := tx.req.Ticket, 0
	if t != nil && !t.ID.Reserved {
		extra = 1
	}
	if !tx.allot(extra) {
		return Decision{}, false
	}
	if extra > 0 {
		tx.rememberBooking(&booking{Ticket: *t, expires: t.ID.Due + t.ttl(), used: true})
	}

	d := Decision{Outcome: Admitted, Wait: (at - tx.now).duration(), At: at}
	if held != nil {
		tx.release(held)
		d.Ticket = held.Ticket
	}
	for i, b := range tx.charged() {
		cost := tx.req.Charges[i].Cost
		switch {
		case b.line == nil:
		case !covered.Has(i):
			b.line.fillGaps(at, b.window, cost)
		case held == nil:
			b.line.inherit(cost)
		}
		b.admit(tx.now, at, cost)
	}
	d.Budget = tx.tightest()
	d.Budget.Reset = max(d.Budget.Reset-d.Wait, 0)
	return d, true
}

// cancel undoes admit.
func (tx *transaction) cancel(d Decision) {
	for i, b := range tx.charged() {
		b.refund(d.At, tx.req.Charges[i].Cost)
	}
	if t := tx.req.Ticket; t != nil && !t.ID.Reserved && tx.booking(t.ID) != nil {
		tx.store.forgetBooking(t.ID.Serial)
	}
	if d.Ticket.ID.Reserved {
		if held := tx.booking(d.Ticket.ID); held != nil && held.used && held.expires >= tx.now && tx.allot(0) {
			tx.reserve(held)
		}
	}
}

// budget returns what is left in the i'th bucket.
func (tx *transaction) budget(i int) Budget {
	b := tx.buckets[i]
	remaining := b.remaining(tx.now)
	return Budget{i, remaining, b.reset(tx.now, remaining).duration()}
}

// tightest returns the budget of the bucket closest to refusing: the one with
// room for the fewest requests like this one, and then the slowest to recover.
func (tx *transaction) tightest() Budget {
	charges := tx.req.Charges
	best := tx.budget(0)
	for i := 1; i < len(charges); i++ {
		b := tx.budget(i)
		fits, bestFits := b.Remaining/charges[i].Cost, best.Remaining/charges[best.Charge].Cost
		if fits < bestFits || fits == bestFits && b.Reset > best.Reset {
			best = b
		}
	}
	return best
}

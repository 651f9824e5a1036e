package limiter

// settle applies changes to the costs of the admission d.
func (tx *transaction) settle(d Decision, changes []int64) Budget {
	for i, change := range changes {
		tx.amend(i, d, change)
	}
	if held := tx.claimed(d); held != nil && held.placed {
		tx.release(held)
	}
	return tx.tightest()
}

// cancel undoes the admission d.
func (tx *transaction) cancel(d Decision) {
	for i := range tx.all {
		tx.amend(i, d, -tx.all[i].Cost)
	}
	if t := tx.req.Ticket; t != nil && !t.ID.Reserved && tx.booking(t.ID) != nil {
		tx.store.forgetBooking(t.ID.Serial)
	}
	switch held := tx.claimed(d); {
	case held == nil:
	case held.placed:
		held.used = false
	case tx.allot(0):
		tx.reserve(held)
	}
}

// claimed returns the booking that the admission d used, unless it has expired.
func (tx *transaction) claimed(d Decision) *booking {
	if !d.Ticket.ID.Reserved {
		return nil
	}
	if held := tx.booking(d.Ticket.ID); held != nil && held.used && held.expires >= tx.now {
		return held
	}
	return nil
}

// amend changes the cost of the i'th charge, if that was charged. A debt can
// come after its bucket has gone, as when a stream outlasts the window.
func (tx *transaction) amend(i int, d Decision, change int64) {
	if change == 0 || d.Uncharged.Has(i) || change > 0 && !tx.keep(1<<i, 0) {
		return
	}
	tx.buckets[i].settle(tx.now, d.At, change)
}

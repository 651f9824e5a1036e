package limiter

import (
	"slices"
	"time"
)

// An Upgrade is a paid way past some of a request's limits.
type Upgrade struct {
	// Capacity caps the paid admissions, over all callers.
	Capacity Charge

	// Skips holds the charges that a paid admission passes, and does not count in.
	Skips ChargeSet

	// Wait is the least time from the issue of a ticket to a paid admission.
	Wait time.Duration
}

// A Payment has been checked, and buys an upgrade for the ticket presented. It
// is used only if the request cannot go for free.
type Payment struct {
	Upgrade

	// Once, if not nil, is a bucket with a count of 1 that stands for the
	// payment itself. It is for payments that are not tied to one ticket.
	Once *Charge
}

// WithPayment returns the request's charges followed by those of its payment:
// the capacity, and then Once.
func (r *Request) WithPayment() []Charge {
	if r.Payment == nil {
		return r.Charges
	}
	all := append(slices.Clip(r.Charges), r.Payment.Capacity)
	if r.Payment.Once != nil {
		all = append(all, *r.Payment.Once)
	}
	return all
}

// paymentCharges returns the set of the charges that WithPayment adds.
func (tx *transaction) paymentCharges() ChargeSet {
	return firstCharges(len(tx.all)) &^ firstCharges(len(tx.req.Charges))
}

// pay admits the request on its payment, or says why not. Its results are those of decide.
func (tx *transaction) pay(d *Decision) bool {
	t, skips := tx.req.Ticket, tx.req.Payment.Skips
	held := tx.booking(t.ID)
	charged := firstCharges(len(tx.charges))&^skips | tx.paymentCharges()

	var blocked ChargeSet
	for i := range charged.all {
		if !tx.fitsInsteadOf(held, i) {
			blocked = blocked.With(i)
		}
	}
	switch capacity := len(tx.req.Charges); {
	case blocked.Has(capacity + 1):
		d.Outcome, d.Budget = Replayed, tx.tightest()
	case blocked.Has(capacity):
		tx.offerAgain(d, SoldOut, held)
	case blocked != 0:
		tx.offerAgain(d, Refused, held)
	case tx.req.Peek:
		d.Outcome, d.Paid = Admitted, true
	case !tx.spend(charged):
		return false
	default:
		d.Outcome, d.At, d.Paid, d.Uncharged = Admitted, tx.now, true, skips
		if held != nil {
			// The place stays until Settle, in case the payment falls through.
			held.used, d.Ticket = true, held.Ticket
		}
		for i := range charged.all {
			tx.buckets[i].admit(tx.now, tx.now, tx.all[i].Cost)
		}
		tx.finish(d)
	}
	return true
}

// fitsInsteadOf reports whether the i'th charge fits now, once the place held,
// which may be nil, is given back. It crowds no other place.
func (tx *transaction) fitsInsteadOf(held *booking, i int) bool {
	b, c := tx.buckets[i], &tx.all[i]
	if c.Cost > b.count || b.busy() {
		return false
	}
	if held != nil && b.line != nil {
		if p, ok := held.placeFor(c); ok && b.line.find(p) >= 0 {
			b.line.plan.remove(p.at, p.cost)
			defer b.line.plan.add(p.at, p.cost)
		}
	}
	return b.fits(tx.now, c.Cost)
}

// upgrades returns those of the request's upgrades that would get it in before
// the ticket of the refusal d does.
func (m *Memory) upgrades(now time.Time, req *Request, d *Decision) (available ChargeSet) {
	for i, u := range req.Upgrades {
		if d.Ticket.ID.Issued+micros(u.Wait) >= d.Ticket.ID.Due {
			continue
		}
		u.Wait = 0
		paid := Request{Charges: req.Charges, Caller: req.Caller, Ticket: new(d.Ticket), Payment: &Payment{Upgrade: u}, Peek: true}
		tx := transaction{store: m, req: &paid, wall: now}
		tx.begin(false)
		if held := tx.booking(d.Ticket.ID); held == nil || !held.used {
			if trial := new(Decision); tx.pay(trial) && trial.Outcome == Admitted {
				available = available.With(i)
			}
		}
		tx.end()
	}
	return available
}

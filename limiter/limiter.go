// Package limiter decides when a request may go: now, or at a time that it
// then keeps free.
//
// A limit is a count and a window. A bucket is one limit for one key, and keeps
// a calendar of past admissions and booked places. A request fits at time t if
// no window containing t would then hold more than the count, in any of its
// buckets. A [Store] finds the earliest such t and, in the same atomic step,
// admits the request or books its place.
//
// A store holds counts and bookings but no configuration: every [Request]
// brings its own rates, so these can change while the counts live on.
package limiter

import (
	"context"
	"errors"
	"time"
)

const (
	// MaxCharges is the most buckets that one request can be charged to.
	MaxCharges = 32

	// MaxPlaces is the most places one caller can hold on one set of buckets.
	MaxPlaces = 1024

	// StockWait is the longest wait that stock clients sit through, and so the
	// furthest ahead a place is booked for a caller without a client key.
	StockWait = time.Minute

	// SharedHorizon is the furthest ahead a caller's places beyond its first
	// may be, in a bucket that others use too. It bounds what a greedy caller
	// costs them.
	SharedHorizon = 10 * time.Second

	// sharedMinWait is the nearest a keyless place may be in a bucket that
	// others use too. Retry-After cannot bring its holder back sooner, so an
	// earlier place would only waste a short window.
	sharedMinWait = time.Second

	// slotWait is when to try again for a slot, whose release nobody can foresee.
	slotWait = time.Second

	// lapseMemory is how long after its last ticket a caller is remembered
	// for having let a place expire.
	lapseMemory = 10 * time.Minute
)

// ErrFull reports that a request needs a new bucket, and that the store could
// make room for it only by forgetting one that is exhausted.
var ErrFull = errors.New("limiter: the store is full of exhausted buckets")

// ErrUnreachable reports that a shared store is out of reach.
var ErrUnreachable = errors.New("limiter: the store is out of reach")

// ErrClosed reports that the store has been closed.
var ErrClosed = errors.New("limiter: the store is closed")

// A Store keeps the calendars. Its methods are safe for concurrent use.
// A refusal is a Decision; an error means that the store could not decide.
// Nothing was charged then, unless a shared store's answer was lost on the way.
type Store interface {
	Inspector

	// Decide charges req to all of its buckets, or to none of them.
	Decide(ctx context.Context, now time.Time, req *Request) (Decision, error)

	// Settle corrects the admission d once the request's true costs are known.
	// It adds changes[i] to the cost of req.Charges[i]; -1 frees a slot. A
	// debt delays later requests, but not those that have a place already.
	// It returns the budget that is then closest to refusing.
	//
	// Settling a paid admission, even without changes, makes it final and gives
	// its ticket's place back.
	Settle(ctx context.Context, now time.Time, req *Request, d Decision, changes []int64) (Budget, error)

	// Cancel takes back the admission d of a request that was not served after
	// all. A ticket or place that it used is good again until it expires.
	Cancel(ctx context.Context, now time.Time, req *Request, d Decision) error
}

// A Request asks for one admission.
type Request struct {
	// Charges holds from 1 to MaxCharges distinct buckets, dry runs last.
	Charges []Charge

	// Caller is who asks. Places are rationed per caller and set of buckets.
	Caller Key

	// Keyed says that the client tells its tickets apart, so each of its
	// requests may have a place of its own. Without it a caller has one ticket
	// at a time, and claims its place just by coming back.
	Keyed bool

	// Ticket is the ticket presented, if any. The caller has checked that it
	// is authentic and belongs to this request.
	Ticket *Ticket

	// Patience is how long the request would rather be held than refused.
	// It is for a request whose turn at some other limit has already come.
	Patience time.Duration

	// Ticketless asks for a plain refusal: a wait, with no ticket or place.
	Ticketless bool

	// Upgrades are on sale. A refusal says which would get the request in.
	Upgrades []Upgrade

	// Payment, if not nil, comes with Ticket.
	Payment *Payment

	// Peek asks what the answer would be. It charges nothing and uses up no
	// ticket, and is for requests that are Ticketless or have a Payment.
	Peek bool
}

// Enforced returns the charges that are not dry runs.
func (r *Request) Enforced() []Charge {
	n := len(r.Charges)
	for n > 0 && r.Charges[n-1].DryRun {
		n--
	}
	return r.Charges[:n]
}

// A Charge is what a request costs in one bucket.
type Charge struct {
	Bucket Key
	Cost   int64 // at least 1

	// A Rate without a Window caps concurrency: an admission takes one of Count
	// slots, until Settle frees it. Slots cannot be booked.
	Rate

	// DryRun makes the bucket count what it would admit, and never refuse.
	DryRun bool

	// When this bucket refuses longest, the ticket is good for TicketTTL, and
	// a keyed place is booked no more than MaxWait ahead.
	TicketTTL time.Duration
	MaxWait   time.Duration
}

// An Outcome is the kind of answer that a request gets.
type Outcome uint8

// The outcomes. Only Admitted charges anything or uses up a ticket.
const (
	Admitted   Outcome = iota + 1 // go, after Decision.Wait
	Refused                       // come back with Decision.Ticket
	Early                         // the ticket presented is not due yet
	Expired                       // the ticket presented is past its time
	Spent                         // the ticket presented was used, or is unknown
	Impossible                    // a cost exceeds its count, so waiting cannot help
	SoldOut                       // the upgrade paid for has no capacity left
	Replayed                      // the payment has been used
)

// A Decision is a store's answer to a Request.
type Decision struct {
	Outcome Outcome

	// Wait is, for Refused, Early and SoldOut, the time until Ticket is due.
	//
	// For Admitted it is how long the request must be held before it goes on,
	// normally zero. A holder who came late can leave the next one no legal
	// room at its booked time; that one then waits for it here.
	Wait time.Duration

	// Ticket is, for Refused, Early and SoldOut, the ticket to offer. For Admitted it
	// is that of the place claimed, if any.
	Ticket Ticket

	// Reserved says that a place stands behind the ticket offered.
	Reserved bool

	// Fresh says that the ticket offered is new, not one offered before.
	Fresh bool

	// Upgrades holds the indexes of those that would get the request in sooner.
	Upgrades ChargeSet

	// Paid says that an admission used the request's Payment.
	Paid bool

	// Budget describes the bucket that refused longest or, if none refused,
	// the one closest to refusing. It is zero if all charges are dry runs.
	Budget Budget

	// Violated holds the charges that had no room. For Admitted, dry runs.
	Violated ChargeSet

	// Degraded says that a shared store was out of reach, and this is its
	// fallback's decision. If that is to admit regardless, it is also Unmetered,
	// and has no Budget.
	Degraded, Unmetered bool

	// These let the store find an admission again, in Settle and Cancel.
	At        Instant
	Uncharged ChargeSet // of Request.WithPayment
	Lease     uint64    // names its slots in a store that processes share
}

// Offers reports whether the decision comes with a ticket to offer.
func (d *Decision) Offers() bool {
	return d.Outcome == Refused || d.Outcome == Early || d.Outcome == SoldOut
}

// A Budget is what is left in one bucket.
type Budget struct {
	Charge    int           // index into Request.Charges
	Remaining int64         // what may still be spent now
	Reset     time.Duration // until Remaining next rises
}

// Tighter reports whether charge a with budget ab is closer to refusing than b
// with bb: it has room for fewer such requests or else is slower to recover.
// A rate comes before any slots, which tell a client nothing about its pace.
func Tighter(a *Charge, ab Budget, b *Charge, bb Budget) bool {
	if (a.Window == 0) != (b.Window == 0) {
		return b.Window == 0
	}
	if fitsA, fitsB := ab.Remaining/a.Cost, bb.Remaining/b.Cost; fitsA != fitsB {
		return fitsA < fitsB
	}
	return ab.Reset > bb.Reset
}

// An Instant is a time on a store's own clock, in microseconds. The difference
// of two is an Instant too.
type Instant int64

func micros(d time.Duration) Instant { return Instant(d / time.Microsecond) }

func (i Instant) duration() time.Duration { return time.Duration(i) * time.Microsecond }

package limiter

import (
	"slices"
	"sort"
)

// A booking is what the store remembers of a ticket: one that has a place, the
// one a keyless caller is offered again, or one that was used.
type booking struct {
	Ticket
	expires Instant
	used    bool
	placed  bool // its place is booked; it is also used while a payment settles
	keyless bool // it is, or was, its owner's standing ticket

	owner    *caller // nil for an unreserved ticket that was used
	shares   []share // the buckets asked for, in the request's order
	longest  int     // the share that refused longest
	violated ChargeSet
}

type share struct {
	Bucket Key
	Cost   int64
}

// placeFor returns the booking's place in the bucket of c, if it has one.
func (b *booking) placeFor(c *Charge) (place, bool) {
	for _, s := range b.shares {
		if s.Bucket == c.Bucket {
			return place{b.ID.Due, b.expires, s.Cost}, true
		}
	}
	return place{}, false
}

// A caller is the state of one caller on one set of buckets. It shares a shard,
// and so a lock, with its bookings.
type caller struct {
	places   []*booking // reserved and unclaimed, in order of expiry
	standing *booking   // the one ticket that its keyless requests share

	until       Instant // when its last ticket expires
	bookedUntil Instant // when its last reserved one does

	// lapsed says that it let a place expire and has presented no ticket
	// since. It is then treated as keyless, which serves a client that sends a
	// client key but drops its tickets.
	lapsed bool
}

// advance brings the caller up to now, and reports whether it is still worth
// remembering.
func (c *caller) advance(now Instant) bool {
	for len(c.places) > 0 && c.places[0].expires < now {
		c.lapsed = c.lapsed || !c.places[0].used
		c.places[0] = nil
		c.places = c.places[1:]
	}
	if c.standing != nil && c.standing.expires < now {
		c.standing = nil
	}
	if now > c.until+micros(lapseMemory) {
		c.lapsed = false
	}
	return now <= c.until || c.lapsed
}

// take gives the caller b.
func (c *caller) take(b *booking) {
	c.until = max(c.until, b.expires)
	if b.keyless && (c.standing == nil || !c.standing.placed || c.standing.used) {
		c.standing = b
	}
	if b.ID.Reserved {
		c.bookedUntil = max(c.bookedUntil, b.expires)
		i := sort.Search(len(c.places), func(i int) bool { return c.places[i].expires > b.expires })
		c.places = slices.Insert(c.places, i, b)
	}
}

// drop takes b from the caller without holding it against it.
func (c *caller) drop(b *booking) {
	if c.standing == b {
		c.standing = nil
	}
	if i := slices.Index(c.places, b); i >= 0 {
		// Places are claimed near the front, so close the gap from there.
		copy(c.places[1:], c.places[:i])
		c.places[0] = nil
		c.places = c.places[1:]
	}
}

package limiter

import (
	"slices"
	"sort"
)

// A line is the part of a bucket that exists only while requests wait for it.
type line struct {
	plan   calendar // the bucket's admissions plus its places
	places []place  // booked and unclaimed, in order of expiry

	// An expired place leaves the plan, but later bookings usually fence the
	// gap in. So it stays on offer, as a vacancy, for as long again.
	vacancies []place // in order of expiry
	vacant    int64   // their total cost

	missed calendar // recent no-shows, by when they are forgotten; see overbookable

	longestTTL Instant
	debtUntil  Instant // when the last debt leaves the plan
	ends       Instant // when the last place, and all trace of it, will be gone

	full stretch
}

// A place is one booking's share of one bucket.
type place struct {
	at, expires Instant
	cost        int64
}

func (p place) ttl() Instant { return p.expires - p.at }

// A stretch is a span of time that is known to have no more than room to
// spare. Remembering one spares each new arrival a walk along the whole line.
type stretch struct {
	from, until Instant
	window      Instant
	room        int64
}

// advance expires places and vacancies, and reports whether the line is still
// needed.
func (l *line) advance(now, window Instant) bool {
	l.plan.prune(now - window)
	for len(l.places) > 0 && l.places[0].expires < now {
		p := l.places[0]
		l.places = l.places[1:]
		l.unplan(p.at, p.cost, window)
		if window <= 2*p.ttl() {
			forgotten := p.expires + 2*max(window, p.ttl())
			l.missed.add(forgotten, p.cost)
			l.ends = max(l.ends, forgotten)
		}
		p.expires += p.ttl()
		l.vacancies = insertPlace(l.vacancies, p)
		l.vacant += p.cost
	}
	for len(l.vacancies) > 0 && l.vacancies[0].expires < now {
		l.vacant -= l.vacancies[0].cost
		l.vacancies = l.vacancies[1:]
	}
	l.missed.prune(now)
	l.full.from = max(l.full.from, now)
	return now <= l.ends
}

// earliest is plan.earliest, leaping over the stretch known to be full.
func (l *line) earliest(start, window Instant, room int64) Instant {
	known := l.full.window == window && room <= l.full.room && l.full.from < l.full.until
	t := start
	for {
		if known && l.full.from <= t && t < l.full.until {
			t = l.full.until
		}
		next := l.plan.blockedUntil(t, window, room)
		if next == t {
			break
		}
		t = next
	}
	if t > start && (!known || room == l.full.room && t-start >= l.full.until-l.full.from) {
		l.full = stretch{start, t, window, room}
	}
	return t
}

// overbookable reports whether a newcomer may go now on the bet that as many
// holders will stay away as did lately. Vacancies come a ticket lifetime late;
// without the bet, each burst would idle the limit for that long.
//
// If every holder comes after all, none may be held for more than two ticket
// lifetimes. Put off by that much, a place can share a window with the newcomer
// only if it is overdue, the window is longer than one lifetime, and the last
// lifetime is full by itself.
func (l *line) overbookable(now, window Instant, room int64) bool {
	if l.missed.empty() || window > 2*l.longestTTL {
		return false
	}
	if window > l.longestTTL && l.plan.cost(l.plan.through(now-l.longestTTL-1), l.plan.through(now)) > room {
		return false
	}
	return l.plan.blockedUntil(now, window, room+l.missed.sum()) == now
}

func (l *line) book(p place) {
	l.plan.add(p.at, p.cost)
	l.places = insertPlace(l.places, p)
	l.longestTTL = max(l.longestTTL, p.ttl())
	l.ends = max(l.ends, p.expires+p.ttl())
}

// owe records a debt in the plan alone. There it delays newcomers, while the
// places already promised stay good.
func (l *line) owe(now, window Instant, cost int64) {
	l.plan.add(now, cost)
	l.debtUntil = now + window
	l.ends = max(l.ends, l.debtUntil)
}

// find returns the index of a place like p, or -1.
func (l *line) find(p place) int {
	first := sort.Search(len(l.places), func(i int) bool { return l.places[i].expires >= p.expires })
	if i := slices.Index(l.places[first:], p); i >= 0 {
		return first + i
	}
	return -1
}

// release gives up p without leaving a vacancy.
func (l *line) release(p place, window Instant) {
	i := l.find(p)
	if i < 0 {
		return
	}
	// Places are claimed near the front, so close the gap from there.
	copy(l.places[1:], l.places[:i])
	l.places = l.places[1:]
	l.unplan(p.at, p.cost, window)
}

// unplan takes cost out of the plan, which may open room within a window of it.
func (l *line) unplan(at Instant, cost int64, window Instant) {
	l.plan.remove(at, cost)
	l.full.from = max(l.full.from, at+max(window, l.full.window))
}

// inherit uses up vacancies worth cost, oldest first.
func (l *line) inherit(cost int64) { l.fill(0, cost) }

// fillGaps uses up the vacancies in whose gap something new at t may sit. If
// they stayed on offer, one no-show would make room twice, and holders would
// fall further behind with each.
func (l *line) fillGaps(t, window Instant, cost int64) {
	if i := slices.IndexFunc(l.vacancies, func(v place) bool { return v.at+window > t }); i >= 0 {
		l.fill(i, cost)
	}
}

// fill uses up vacancies worth at most cost, from the i'th on.
func (l *line) fill(i int, cost int64) {
	for cost > 0 && i < len(l.vacancies) {
		v := &l.vacancies[i]
		taken := min(cost, v.cost)
		v.cost -= taken
		l.vacant -= taken
		cost -= taken
		if v.cost == 0 {
			copy(l.vacancies[1:], l.vacancies[:i])
			l.vacancies = l.vacancies[1:]
		}
	}
}

// insertPlace adds p to places, which are in order of expiry.
func insertPlace(places []place, p place) []place {
	i := sort.Search(len(places), func(i int) bool { return places[i].expires > p.expires })
	return slices.Insert(places, i, p)
}

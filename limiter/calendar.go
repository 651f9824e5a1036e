package limiter

import "slices"

// A calendar records what is spent when. Entries are in order of time and carry
// running totals, so the cost of any stretch takes two binary searches.
//
// Windows are half open: two entries exactly one window apart never share one.
type calendar struct {
	buf  []entry // buf[head:] is live; the slack in front makes edits there cheap
	head int
	gone entry // stands for all that was pruned
}

type entry struct {
	at    Instant
	total int64 // the cost of this entry and all before it
}

func (c *calendar) entries() []entry { return c.buf[c.head:] }

func (c *calendar) empty() bool { return c.head == len(c.buf) }

func (c *calendar) clone() calendar {
	return calendar{buf: slices.Clone(c.entries()), gone: c.gone}
}

// before returns the running total just ahead of entry i.
func (c *calendar) before(i int) int64 {
	if i == 0 {
		return c.gone.total
	}
	return c.buf[c.head+i-1].total
}

// cost returns the cost of the entries from i up to, but not including, end.
func (c *calendar) cost(i, end int) int64 { return c.before(end) - c.before(i) }

// sum returns the cost of all entries.
func (c *calendar) sum() int64 { return c.cost(0, len(c.entries())) }

// through returns how many entries are at or before t.
func (c *calendar) through(t Instant) int {
	e := c.entries()
	lo, hi := 0, len(e)
	if hi == 0 || e[hi-1].at <= t {
		return hi
	}
	for lo < hi {
		if mid := (lo + hi) / 2; e[mid].at <= t {
			lo = mid + 1
		} else {
			hi = mid
		}
	}
	return lo
}

// runOver returns where the shortest run of entries that ends just before end
// and costs more than room begins, or -1 if there is none.
func (c *calendar) runOver(room int64, end int) int {
	switch {
	case c.cost(0, end) <= room:
		return -1
	case c.cost(1, end) <= room:
		return 0
	}
	lo, hi := 1, end-1
	for lo < hi {
		if mid := (lo + hi + 1) / 2; c.cost(mid, end) > room {
			lo = mid
		} else {
			hi = mid - 1
		}
	}
	return lo
}

// blockedUntil returns t if no window containing t holds more than room, which
// must not be negative. Otherwise it returns a later time before which none is
// free, though that time itself may be blocked too.
func (c *calendar) blockedUntil(t, window Instant, room int64) Instant {
	e := c.entries()
	for end := c.through(t + window - 1); ; {
		i := c.runOver(room, end)
		if i < 0 || e[i].at+window <= t {
			return t
		}
		leaves := e[i].at + window
		if e[end-1].at < leaves {
			return leaves
		}
		// The run is too spread out for one window, and so is every other
		// that ends at or after the time when its first entry leaves.
		end = c.through(leaves - 1)
	}
}

// earliest returns the first time from t on at which no window containing it
// holds more than room.
func (c *calendar) earliest(t, window Instant, room int64) Instant {
	for {
		next := c.blockedUntil(t, window, room)
		if next == t {
			return t
		}
		t = next
	}
}

// peak returns the cost in the fullest window that contains now. The calendar
// must have been pruned through now-window.
func (c *calendar) peak(now, window Instant) int64 {
	e := c.entries()
	first, end := 0, c.through(now)
	peak := c.cost(first, end)
	for ; end < len(e) && e[end].at < now+window; end++ {
		for e[first].at+window <= e[end].at {
			first++
		}
		peak = max(peak, c.cost(first, end+1))
	}
	return peak
}

// prune forgets the entries at or before cutoff.
func (c *calendar) prune(cutoff Instant) {
	if c.empty() || c.buf[c.head].at > cutoff {
		return
	}
	c.head += c.through(cutoff)
	c.gone = c.buf[c.head-1]

	// Memory follows use: give back what a burst took.
	if live := c.entries(); cap(c.buf) > 8 && len(live) < cap(c.buf)/4 {
		c.buf, c.head = append(make([]entry, 0, 2*len(live)), live...), 0
	}
}

// add records cost at the given time, unless that time is already forgotten.
func (c *calendar) add(at Instant, cost int64) {
	if at <= c.gone.at {
		return
	}
	if last := len(c.buf) - 1; last >= c.head && c.buf[last].at == at {
		c.buf[last].total += cost
		return
	}
	i := c.through(at - 1)
	if e := c.entries(); i == len(e) || e[i].at != at {
		c.insert(i, entry{at, c.before(i)})
	}
	c.raise(i, cost)
}

// remove takes back cost that was added at the given time, and that may have
// been postponed since.
func (c *calendar) remove(at Instant, cost int64) {
	i := c.through(at - 1)
	if at <= c.gone.at || i == len(c.entries()) {
		return
	}
	held := c.cost(i, i+1)
	c.raise(i, -min(cost, held))
	if cost >= held {
		c.delete(i)
	}
}

// postponeLast moves the last entry forward to now, so that what is added now
// merges with it, if it is from the same slice of time and costs at most limit.
// That can only delay later requests, and by less than the slice.
func (c *calendar) postponeLast(now, slice Instant, limit int64) {
	e := c.entries()
	n := len(e)
	if n > 0 && c.cost(n-1, n) <= limit && e[n-1].at < now && e[n-1].at >= now-now%slice {
		e[n-1].at = now
	}
}

// The three edits below touch whichever side of i is shorter. Places are
// claimed near the front of a calendar and booked at its end, so the length of
// the line between does not matter.

// raise changes the cost of entry i.
func (c *calendar) raise(i int, by int64) {
	e := c.entries()
	if i < len(e)/2 {
		c.gone.total -= by
		e, by = e[:i], -by
	} else {
		e = e[i:]
	}
	for k := range e {
		e[k].total += by
	}
}

func (c *calendar) insert(i int, fresh entry) {
	e := c.entries()
	if c.head > 0 && i < len(e)/2 {
		c.head--
		copy(c.buf[c.head:], e[:i])
		c.buf[c.head+i] = fresh
		return
	}
	if len(c.buf) == cap(c.buf) && c.head > 0 && c.head >= len(e) {
		c.buf, c.head = c.buf[:copy(c.buf, e)], 0
	}
	c.buf = slices.Insert(c.buf, c.head+i, fresh)
}

func (c *calendar) delete(i int) {
	if e := c.entries(); i < len(e)/2 {
		copy(e[1:], e[:i])
		c.head++
	} else {
		c.buf = slices.Delete(c.buf, c.head+i, c.head+i+1)
	}
}

package limiter

// Neighbouring admissions share a calendar entry while they fall in the same
// 128th of the window and add up to at most a 64th of the count. That bounds a
// calendar at a few hundred entries, errs towards refusing by under 2% of the
// limit, and leaves counts below 128 exact.
const (
	mergeSlices = 128
	mergeShare  = 64
)

// A bucket is one limit for one key. The lock of its shard guards it.
type bucket struct {
	count  int64   // as of the latest request
	window Instant // zero if the bucket counts slots

	// admitted alone decides what is legal. It reaches into the future while
	// requests are held.
	admitted calendar

	line *line // nil unless places were booked lately

	running int32 // slots taken

	asker   uint32  // the caller who asked last,
	askedAt Instant // when,
	otherAt Instant // and when any other last did
}

// clone returns a copy of b with a calendar of its own. The two share a line.
func (b *bucket) clone() *bucket {
	c := *b
	c.admitted = b.admitted.clone()
	return &c
}

// reset empties b, which keeps only its memory.
func (b *bucket) reset() { *b = bucket{admitted: calendar{buf: b.admitted.buf[:0]}} }

// advance brings the bucket up to now. The other methods expect it to be.
func (b *bucket) advance(now Instant) {
	b.admitted.prune(now - b.window)
	if b.line != nil && !b.line.advance(now, b.window) {
		b.line = nil
	}
}

// idle reports whether the bucket holds nothing worth keeping.
func (b *bucket) idle() bool { return b.line == nil && b.admitted.empty() && b.running == 0 }

// busy reports whether the bucket counts slots and has none free.
func (b *bucket) busy() bool { return b.window == 0 && int64(b.running) >= b.count }

// askedBy notes who asks. An idle bucket has no memory of earlier callers.
func (b *bucket) askedBy(caller uint32, now Instant) {
	switch {
	case b.idle():
		b.otherAt = 0
	case caller != b.asker:
		b.otherAt = b.askedAt
	}
	b.asker, b.askedAt = caller, now
}

// shared reports whether someone besides the last caller asked within the window.
func (b *bucket) shared(now Instant) bool { return b.otherAt > now-b.window }

// plan returns the calendar of admissions and booked places together.
func (b *bucket) plan() *calendar {
	if b.line != nil {
		return &b.line.plan
	}
	return &b.admitted
}

// fits reports whether cost can go at t without crowding a booked place.
func (b *bucket) fits(t Instant, cost int64) bool {
	plan := b.plan()
	return plan.sum() <= b.count-cost || plan.blockedUntil(t, b.window, b.count-cost) == t
}

// earliest returns the first time from t on at which cost fits.
func (b *bucket) earliest(t Instant, cost int64) Instant {
	if b.line != nil {
		return b.line.earliest(t, b.window, b.count-cost)
	}
	return b.earliestLegal(t, cost)
}

// earliestLegal is like earliest but ignores booked places. It is for a
// request that has one, or inherits one.
func (b *bucket) earliestLegal(t Instant, cost int64) Instant {
	return b.admitted.earliest(t, b.window, b.count-cost)
}

// canInherit reports whether cost can go now in the stead of no-shows.
func (b *bucket) canInherit(now Instant, cost int64) bool {
	return b.line != nil && b.line.debtUntil <= now &&
		b.admitted.blockedUntil(now, b.window, b.count-cost) == now &&
		(b.line.vacant >= cost || b.line.overbookable(now, b.window, b.count-cost))
}

// admit records an admission at the given time, which is now or later.
func (b *bucket) admit(now, at Instant, cost int64) {
	switch {
	case b.window == 0:
		b.running++
		return
	case b.line != nil:
		// No merging here: places are booked against the exact times.
		b.line.plan.add(at, cost)
	case at == now && b.count >= 2*mergeShare:
		b.admitted.postponeLast(now, max(b.window/mergeSlices, 1), b.count/mergeShare-cost)
	}
	b.admitted.add(at, cost)
}

// settle changes the cost of the admission at the given time.
func (b *bucket) settle(now, at Instant, change int64) {
	switch {
	case b.window == 0:
		b.running = max(b.running+int32(change), 0)
	case change < 0 && at <= now-b.window: // it has left the window, and perhaps this bucket is a later one
	case change < 0:
		b.admitted.remove(at, -change)
		if b.line != nil {
			b.line.unplan(at, -change, b.window)
		}
	case b.line != nil && len(b.line.places) > 0:
		b.line.owe(now, b.window, change)
	default:
		b.admit(now, now, change)
	}
}

// book keeps p free.
func (b *bucket) book(p place) {
	if b.window == 0 {
		return
	}
	if b.line == nil {
		b.line = &line{plan: b.admitted.clone()}
	}
	b.line.book(p)
}

// budget returns the most that fits now, and the time until more does.
func (b *bucket) budget(now Instant) (remaining int64, reset Instant) {
	if b.window == 0 {
		return max(b.count-int64(b.running), 0), 0
	}
	if e := b.admitted.entries(); b.line == nil && len(e) > 0 && e[len(e)-1].at <= now && b.admitted.sum() <= b.count {
		return b.count - b.admitted.sum(), e[0].at + b.window - now // with nothing ahead, as is usual
	}
	if b.count > 0 && b.fits(now, 1) {
		remaining = b.count - b.plan().peak(now, b.window)
	}
	if remaining == b.count {
		return remaining, 0
	}
	return remaining, b.earliest(now, remaining+1) - now
}

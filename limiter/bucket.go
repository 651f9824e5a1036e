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
	count  int64 // as of the latest request
	window Instant

	// admitted alone decides what is legal. It reaches into the future while
	// requests are held.
	admitted calendar

	line *line // nil unless places were booked lately

	asker   uint64  // the caller who asked last,
	askedAt Instant // when,
	otherAt Instant // and when any other last did
}

// advance brings the bucket up to now. The other methods expect it to be.
func (b *bucket) advance(now Instant) {
	b.admitted.prune(now - b.window)
	if b.line != nil && !b.line.advance(now, b.window) {
		b.line = nil
	}
}

// idle reports whether the bucket holds nothing worth keeping.
func (b *bucket) idle() bool { return b.line == nil && b.admitted.empty() }

// askedBy notes who asks. An idle bucket has no memory of earlier callers.
func (b *bucket) askedBy(caller uint64, now Instant) {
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

// fits reports whether cost can go now without crowding a booked place.
func (b *bucket) fits(now Instant, cost int64) bool {
	return b.plan().blockedUntil(now, b.window, b.count-cost) == now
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
	return b.line != nil &&
		b.admitted.blockedUntil(now, b.window, b.count-cost) == now &&
		(b.line.vacant >= cost || b.line.overbookable(now, b.window, b.count-cost))
}

// admit records an admission at the given time, which is now or later.
func (b *bucket) admit(now, at Instant, cost int64) {
	switch {
	case b.line != nil:
		// No merging here: places are booked against the exact times.
		b.line.plan.add(at, cost)
	case at == now && b.count >= 2*mergeShare:
		b.admitted.postponeLast(now, max(b.window/mergeSlices, 1), b.count/mergeShare-cost)
	}
	b.admitted.add(at, cost)
}

// refund takes back an admission.
func (b *bucket) refund(at Instant, cost int64) {
	b.admitted.remove(at, cost)
	if b.line != nil {
		b.line.unplan(at, cost, b.window)
	}
}

// book keeps p free.
func (b *bucket) book(p place) {
	if b.line == nil {
		b.line = &line{plan: b.admitted.clone()}
	}
	b.line.book(p)
}

// remaining returns the most that fits now.
func (b *bucket) remaining(now Instant) int64 {
	if b.count == 0 || !b.fits(now, 1) {
		return 0
	}
	return b.count - b.plan().peak(now, b.window)
}

// reset returns the time until more than remaining fits.
func (b *bucket) reset(now Instant, remaining int64) Instant {
	if remaining == b.count {
		return 0
	}
	return b.earliest(now, remaining+1) - now
}

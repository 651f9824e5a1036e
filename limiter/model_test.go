package limiter

import (
	"fmt"
	"slices"
	"time"
)

// model is the limiter written the slow and obvious way: flat lists, a count
// for every window, and no care for memory. It shares no logic with Memory.
// Its times are durations since the start of a run.
type model struct {
	buckets map[Key]*modelBucket
	callers map[string]*modelCaller
	tickets map[TicketID]*modelTicket
}

type modelBucket struct {
	rate      Rate
	admitted  []spend
	places    []*modelTicket
	vacancies []vacancy
	missed    []spend // by when they are forgotten
	longest   time.Duration
	asked     map[Key]time.Duration
	linedTill time.Duration
}

type spend struct {
	at   time.Duration
	cost int64
}

type vacancy struct {
	spend
	lapses time.Duration
}

type modelCaller struct {
	tickets  []*modelTicket
	standing *modelTicket
	lapsed   bool
}

type modelTicket struct {
	at, ttl        time.Duration
	costs          map[Key]int64
	reserved, used bool
	missed         bool
}

// verdict is what the model and a store must agree on.
type verdict struct {
	outcome  Outcome
	wait     time.Duration
	reserved bool
}

func newModel() *model {
	return &model{map[Key]*modelBucket{}, map[string]*modelCaller{}, map[TicketID]*modelTicket{}}
}

// fullest returns the cost in the fullest window that contains t.
func fullest(spends []spend, t, window time.Duration) (peak int64) {
	var near []spend
	for _, s := range spends {
		if s.at > t-window && s.at < t+window {
			near = append(near, s)
		}
	}
	for _, end := range append(slices.Clip(near), spend{at: t}) {
		var sum int64
		for _, s := range near {
			if end.at >= t && s.at > end.at-window && s.at <= end.at {
				sum += s.cost
			}
		}
		peak = max(peak, sum)
	}
	return peak
}

func (b *modelBucket) spends(key Key, withPlaces bool) []spend {
	spends := slices.Clone(b.admitted)
	for _, p := range b.places {
		if withPlaces {
			spends = append(spends, spend{p.at, p.costs[key]})
		}
	}
	return spends
}

// earliest tries t, and then every time at which something leaves a window.
func (m *model) earliest(t time.Duration, charges []Charge, withPlaces bool) time.Duration {
	times := []time.Duration{t}
	spends := make([][]spend, len(charges))
	for i, c := range charges {
		spends[i] = m.buckets[c.Bucket].spends(c.Bucket, withPlaces)
		for _, s := range spends[i] {
			times = append(times, max(t, s.at+c.Window))
		}
	}
	slices.Sort(times)
next:
	for _, t := range slices.Compact(times) {
		for i, c := range charges {
			if fullest(spends[i], t, c.Window)+c.Cost > c.Count {
				continue next
			}
		}
		return t
	}
	panic("an empty calendar has no room")
}

// advance expires what is over, and notes who asks.
func (b *modelBucket) advance(now time.Duration, key, caller Key) {
	b.admitted = slices.DeleteFunc(b.admitted, func(s spend) bool { return s.at <= now-b.rate.Window })
	slices.SortStableFunc(b.places, func(p, q *modelTicket) int { return int(p.at + p.ttl - q.at - q.ttl) })
	b.places = slices.DeleteFunc(b.places, func(p *modelTicket) bool {
		if !p.used && p.at+p.ttl < now {
			b.vacancies = append(b.vacancies, vacancy{spend{p.at, p.costs[key]}, p.at + 2*p.ttl})
			if forgotten := p.at + p.ttl + 2*max(b.rate.Window, p.ttl); b.rate.Window <= 2*p.ttl {
				b.missed = append(b.missed, spend{forgotten, p.costs[key]})
				b.linedTill = max(b.linedTill, forgotten)
			}
		}
		return p.used || p.at+p.ttl < now
	})
	slices.SortStableFunc(b.vacancies, func(v, w vacancy) int { return int(v.lapses - w.lapses) })
	b.vacancies = slices.DeleteFunc(b.vacancies, func(v vacancy) bool { return v.lapses < now || v.cost == 0 })
	b.missed = slices.DeleteFunc(b.missed, func(s spend) bool { return s.at <= now })
	if b.linedTill < now {
		if b.longest = 0; len(b.admitted) == 0 {
			clear(b.asked)
		}
	}
	b.asked[caller] = now
}

// overbookable reports whether c fits if recent no-shows are repeated, and
// would keep no holder waiting too long if they are not.
func (b *modelBucket) overbookable(now time.Duration, c Charge) bool {
	var missed, lately int64
	for _, s := range b.missed {
		missed += s.cost
	}
	spends := b.spends(c.Bucket, true)
	for _, s := range spends {
		if s.at >= now-b.longest && s.at <= now {
			lately += s.cost
		}
	}
	return fullest(spends, now, c.Window)+c.Cost <= c.Count+missed && (c.Window <= b.longest || lately+c.Cost <= c.Count)
}

// fill uses up vacancies, from the first whose place was after the given time.
func (b *modelBucket) fill(after time.Duration, cost int64) {
	first := slices.IndexFunc(b.vacancies, func(v vacancy) bool { return v.at > after })
	for i := first; i >= 0 && i < len(b.vacancies); i++ {
		taken := min(cost, b.vacancies[i].cost)
		b.vacancies[i].cost -= taken
		cost -= taken
	}
}

// decide answers req. For Refused it also returns the ticket, which the test
// files under the ID that the store gave it.
func (m *model) decide(now time.Duration, req *Request) (verdict, *modelTicket) {
	name := fmt.Sprint(req.Caller)
	for _, c := range req.Charges {
		name += fmt.Sprint(c.Bucket)
		if m.buckets[c.Bucket] == nil {
			m.buckets[c.Bucket] = &modelBucket{rate: c.Rate, asked: map[Key]time.Duration{}, linedTill: -1}
		}
		m.buckets[c.Bucket].advance(now, c.Bucket, req.Caller)
	}
	if m.callers[name] == nil {
		m.callers[name] = new(modelCaller)
	}
	caller := m.callers[name]
	caller.tickets = slices.DeleteFunc(caller.tickets, func(t *modelTicket) bool {
		t.missed = !t.used && t.at+t.ttl < now
		caller.lapsed = caller.lapsed || t.missed
		return t.used || t.missed
	})
	if s := caller.standing; s != nil && (s.used || s.missed) {
		caller.standing = nil
	}

	var presented, held *modelTicket
	if req.Ticket != nil {
		caller.lapsed = false
		switch presented = m.tickets[req.Ticket.ID]; {
		case now > presented.at+presented.ttl:
			return verdict{outcome: Expired}, nil
		case now <= presented.at-time.Millisecond:
			return verdict{Early, presented.at - now, presented.reserved && !presented.used}, nil
		case presented.used:
			return verdict{outcome: Spent}, nil
		case presented.reserved:
			held = presented
		}
	}
	keyed := req.Keyed && !caller.lapsed
	if s := caller.standing; held == nil && !keyed && s != nil && now > s.at-time.Millisecond {
		held = s
	}

	if at, ok := m.admit(now, req, held); ok {
		for _, t := range []*modelTicket{presented, held} {
			if t != nil {
				t.used = true
			}
		}
		return verdict{outcome: Admitted, wait: at - now}, nil
	}
	t := caller.standing
	if keyed || t == nil {
		t = m.issue(now, req, caller, keyed)
	}
	return verdict{Refused, t.at - now, t.reserved}, t
}

func (m *model) admit(now time.Duration, req *Request, held *modelTicket) (at time.Duration, ok bool) {
	at = now
	if held != nil {
		at = m.earliest(max(now, held.at), req.Charges, false)
	}
	after := make([]time.Duration, len(req.Charges)) // which vacancies each bucket uses up
	for i, c := range req.Charges {
		var vacant int64
		for _, v := range m.buckets[c.Bucket].vacancies {
			vacant += v.cost
		}
		switch alone := req.Charges[i : i+1]; {
		case held != nil:
			after[i] = MaxWindow
		case m.earliest(now, alone, true) == now:
			after[i] = now - c.Window
		case (vacant >= c.Cost || m.buckets[c.Bucket].overbookable(now, c)) && m.earliest(now, alone, false) == now:
			after[i] = -1
		default:
			return 0, false
		}
	}
	for i, c := range req.Charges {
		b := m.buckets[c.Bucket]
		b.fill(after[i], c.Cost)
		b.admitted = append(b.admitted, spend{at, c.Cost})
	}
	return at, true
}

func (m *model) issue(now time.Duration, req *Request, caller *modelCaller, keyed bool) *modelTicket {
	var longest Charge
	var shared bool
	last := now
	for i, c := range req.Charges {
		if free := m.earliest(now, req.Charges[i:i+1], true); free > last {
			longest, last = c, free
		}
		for who, at := range m.buckets[c.Bucket].asked {
			shared = shared || who != req.Caller && at > now-c.Window
		}
	}
	from := now
	if shared && !keyed {
		from += time.Second
	}
	t := &modelTicket{at: m.earliest(from, req.Charges, true), ttl: longest.TicketTTL, costs: map[Key]int64{}}
	switch wait := t.at - now; {
	case !keyed:
		t.reserved = wait <= time.Minute
	case shared && len(caller.tickets) > 0 && wait > 10*time.Second:
	default:
		t.reserved = wait <= longest.MaxWait && len(caller.tickets) < 1024
	}
	if !t.reserved {
		return t
	}

	caller.tickets = append(caller.tickets, t)
	if !keyed {
		caller.standing = t
	}
	for _, c := range req.Charges {
		b := m.buckets[c.Bucket]
		t.costs[c.Bucket] = c.Cost
		b.fill(t.at-c.Window, c.Cost)
		b.places = append(b.places, t)
		b.linedTill, b.longest = max(b.linedTill, t.at+2*t.ttl), max(b.longest, t.ttl)
	}
	return t
}

// budget returns what is left in a bucket now, and when that next rises.
func (m *model) budget(now time.Duration, c Charge) (remaining int64, reset time.Duration) {
	b := m.buckets[c.Bucket]
	b.places = slices.DeleteFunc(b.places, func(p *modelTicket) bool { return p.used })
	remaining = max(0, c.Count-fullest(b.spends(c.Bucket, true), now, c.Window))
	if remaining == c.Count {
		return remaining, 0
	}
	c.Cost = remaining + 1
	return remaining, m.earliest(now, []Charge{c}, true) - now
}

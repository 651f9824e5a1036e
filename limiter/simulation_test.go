package limiter

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"
	"time"
)

// A habit is what a client does when it is refused.
type habit int

const (
	prompt    habit = iota // redeems its ticket at notBefore
	late                   // redeems it at some time before notAfter
	blind                  // has no client key, and obeys Retry-After
	dropping               // sends a client key, but never its ticket
	gone                   // never returns
	goneKeyed              // never returns, and sent a client key
	erratic                // presents its ticket at any time, again and again
	habits
)

func (h habit) keyed() bool { return h != blind && h != gone }

// A simulation runs clients against a store on a made-up clock, and checks the
// promises that concern single requests as it goes.
type simulation struct {
	*testing.T
	rng   *rand.Rand
	store Store
	model *model // if set, it must agree with every decision

	now      time.Duration
	events   []event
	admitted map[Key][]spend
	rates    map[Key]Rate
	outcomes map[Outcome]int
	holds    []spend // when a request was held; the cost is for how long
}

type event struct {
	at time.Duration
	do func()
}

// A visitor is one request, through all of its attempts.
type visitor struct {
	habit
	caller  Key
	charges []Charge
	retries int
	alone   bool // its caller has no other request
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	return &simulation{
		T:        t,
		rng:      rand.New(rand.NewPCG(seed, 429)),
		store:    NewMemory(start, 1_000_000),
		admitted: map[Key][]spend{},
		rates:    map[Key]Rate{},
		outcomes: map[Outcome]int{},
	}
}

func (s *simulation) schedule(at time.Duration, do func()) {
	at = max(at, s.now).Truncate(time.Millisecond)
	i := sort.Search(len(s.events), func(i int) bool { return s.events[i].at > at })
	s.events = slices.Insert(s.events, i, event{at, do})
}

// arrivals schedules new visitors at random, perSecond on average, and returns
// the times.
func (s *simulation) arrivals(perSecond float64, length time.Duration, next func() visitor) (times []time.Duration) {
	for at := time.Duration(0); at < length; at += time.Duration(s.rng.ExpFloat64() / perSecond * float64(time.Second)) {
		times = append(times, at)
	}
	var arrive func(i int)
	arrive = func(i int) {
		if i < len(times) {
			s.schedule(times[i], func() { s.attempt(next(), nil, false); arrive(i + 1) })
		}
	}
	arrive(0)
	return times
}

func (s *simulation) run() {
	for len(s.events) > 0 {
		e := s.events[0]
		s.events, s.now = s.events[1:], e.at
		e.do()
	}
	for key, spends := range s.admitted {
		rate := s.rates[key]
		slices.SortFunc(spends, func(a, b spend) int { return cmp.Compare(a.at, b.at) })
		var sum int64
		first := 0
		for _, sp := range spends {
			for sum += sp.cost; spends[first].at <= sp.at-rate.Window; first++ {
				sum -= spends[first].cost
			}
			if sum > rate.Count {
				s.Fatalf("%v admitted %d in the window ending at %v", rate, sum, sp.at)
			}
		}
	}
}

// attempt sends one request. If it was promised, it must get in.
func (s *simulation) attempt(v visitor, ticket *Ticket, promised bool) {
	req := &Request{Charges: v.charges, Caller: v.caller, Keyed: v.keyed(), Ticket: ticket}
	d, err := s.store.Decide(s.Context(), start.Add(s.now), req)
	if err != nil {
		s.Fatal(err)
	}
	s.outcomes[d.Outcome]++
	if s.model != nil {
		s.compare(req, d)
	}
	if promised && d.Outcome != Admitted {
		s.Fatalf("at %v, a client of habit %d with a reserved ticket got %+v", s.now, v.habit, d)
	}
	if d.Outcome == Admitted {
		for _, c := range v.charges {
			s.rates[c.Bucket] = c.Rate
			s.admitted[c.Bucket] = append(s.admitted[c.Bucket], spend{s.now + d.Wait, c.Cost})
		}
		if d.Wait > 0 {
			s.holds = append(s.holds, spend{s.now, int64(d.Wait)})
		}
	}
	if v.retries--; v.retries >= 0 && d.Outcome == Refused {
		s.comeBack(v, d)
	}
}

func (s *simulation) comeBack(v visitor, d Decision) {
	t := d.Ticket
	due, ttl := t.NotBefore.Sub(start), t.NotAfter.Sub(t.NotBefore)
	retryAfter := (d.Wait + time.Second - 1).Truncate(time.Second)
	within := func(span time.Duration) time.Duration { return time.Duration(s.rng.Int64N(int64(span))) }
	promised := d.Reserved && v.alone

	switch v.habit {
	case prompt:
		s.schedule(due, func() { s.attempt(v, &t, promised) })
	case late:
		s.schedule(due+within(ttl), func() { s.attempt(v, &t, promised) })
	case blind:
		s.schedule(s.now+retryAfter, func() { s.attempt(v, nil, v.alone && retryAfter <= StockWait) })
	case dropping:
		s.schedule(s.now+retryAfter, func() { s.attempt(v, nil, false) })
	case erratic:
		v.retries = 0
		for range 3 {
			s.schedule(due-ttl+within(3*ttl), func() { s.attempt(v, &t, false) })
		}
	default:
	}
}

func (s *simulation) compare(req *Request, d Decision) {
	want, ticket := s.model.decide(s.now, req)
	if got := (verdict{d.Outcome, d.Wait, d.Reserved}); got != want {
		s.Fatalf("at %v the store says %+v and the model %+v", s.now, got, want)
	}
	if ticket != nil {
		switch known := s.model.tickets[d.Ticket.ID]; {
		case known == nil:
			s.model.tickets[d.Ticket.ID] = ticket
		case known != ticket && (known.reserved || known.used || known.at != ticket.at):
			s.Fatalf("at %v the store repeats a ticket that the model does not", s.now)
		}
	}
	if d.Outcome == Admitted && d.Wait == 0 {
		remaining, reset := s.model.budget(s.now, req.Charges[d.Budget.Charge])
		if d.Budget.Remaining != remaining || d.Budget.Reset != reset {
			s.Fatalf("at %v the store's budget is %+v and the model's %d, %v", s.now, d.Budget, remaining, reset)
		}
	}
}

func TestMemoryAgreesWithNaiveModel(t *testing.T) {
	total := map[Outcome]int{}
	held := 0
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s := newSimulation(t, seed)
			s.model = newModel()
			windows := []time.Duration{500 * time.Millisecond, time.Second, 3 * time.Second, 10 * time.Second, 70 * time.Second}
			limits := make([]Charge, 1+s.rng.IntN(3))
			for i := range limits {
				limits[i] = Charge{
					Rate:      Rate{2 + s.rng.Int64N(6), windows[s.rng.IntN(len(windows))]},
					TicketTTL: time.Duration(1+s.rng.IntN(6)) * time.Second,
					MaxWait:   time.Duration(5+s.rng.IntN(60)) * time.Second,
				}
			}
			visitors := 0
			perSecond := float64(limits[0].Count) / limits[0].Window.Seconds() * (0.5 + 2*s.rng.Float64())
			length := min(time.Duration(150/perSecond)*time.Second, 4*time.Minute)
			s.arrivals(perSecond, length, func() visitor {
				// Some callers are regulars, with several requests waiting.
				v := visitor{habit: habit(s.rng.IntN(int(habits))), retries: 3, alone: s.rng.IntN(2) == 0}
				v.caller = key("regular", s.rng.IntN(3))
				cost := int64(1)
				if visitors++; v.alone {
					v.caller, cost = key("visitor", visitors), 1+s.rng.Int64N(2)
				}
				// The first limit is for everyone; the others have a few keys,
				// and do not apply to every request.
				for i, c := range limits {
					c.Bucket, c.Cost = key("limit", i, s.rng.IntN(2*i+1)), cost
					if i == 0 || s.rng.IntN(4) > 0 {
						v.charges = append(v.charges, c)
					}
				}
				return v
			})
			for at := time.Duration(0); at < length; at += 7 * time.Second {
				s.schedule(at, func() { s.store.(*Memory).Sweep(start.Add(s.now)) })
			}
			s.run()
			for outcome, n := range s.outcomes {
				total[outcome] += n
			}
			held += len(s.holds)
		})
	}
	t.Logf("outcomes %v, of which held %d", total, held)
	for _, outcome := range []Outcome{Admitted, Refused, Early, Expired, Spent} {
		if total[outcome] < 100 || held < 100 {
			t.Errorf("the runs are too tame to test outcome %d, or holds", outcome)
		}
	}
}

// plainLimiter returns how many arrivals a sliding window without
// tickets admits.
func plainLimiter(rate Rate, arrivals []time.Duration) int {
	var admitted []time.Duration
	for _, at := range arrivals {
		if i := len(admitted) - int(rate.Count); i < 0 || admitted[i] <= at-rate.Window {
			admitted = append(admitted, at)
		}
	}
	return len(admitted)
}

// delivered runs lone visitors against one shared limit, and returns what was
// admitted as a share of what a plain limiter admits.
func (s *simulation) delivered(limit Charge, load float64, retries int, mix []habit) float64 {
	length := max(40*limit.Window, 5*time.Minute)
	visitors := 0
	arrivals := s.arrivals(load*float64(limit.Count)/limit.Window.Seconds(), length, func() visitor {
		visitors++
		return visitor{mix[s.rng.IntN(len(mix))], key(visitors), []Charge{limit}, retries, true}
	})
	s.run()
	n := 0
	for _, sp := range s.admitted[limit.Bucket] {
		if sp.at < length {
			n++
		}
	}
	return float64(n) / float64(plainLimiter(limit.Rate, arrivals))
}

var mixes = map[string][]habit{
	"never return":        {gone},
	"keyed, never return": {goneKeyed},
	"half return":         {gone, blind},
	"stock":               {blind},
	"drop tickets":        {dropping},
	"late":                {late},
	"all sorts":           {prompt, late, blind, dropping, gone, goneKeyed},
}

func TestOverloadedLimitDeliversWhatAPlainOneWould(t *testing.T) {
	for _, rate := range []string{"10/s", "100/1m", "5/10s", "100/10m"} {
		for name, mix := range mixes {
			for _, load := range []float64{0.9, 1.2, 3} {
				t.Run(fmt.Sprintf("%s/%s/load %v", rate, name, load), func(t *testing.T) {
					share := newSimulation(t, 1).delivered(charge(rate, "everyone"), load, 2, mix)
					t.Logf("delivered %.1f%%", 100*share)
					if share < 0.9 {
						t.Error("that is under 90%")
					}
				})
			}
		}
	}
}

// Late holders and heirs make others wait inside the server. That wait must not
// build up, however long the overload lasts and however the limits overlap.
func TestLagDoesNotGrow(t *testing.T) {
	for seed := range uint64(2) {
		s := newSimulation(t, seed)
		const length = 10 * time.Minute
		visitors := 0
		s.arrivals(25, length, func() visitor {
			visitors++
			charges := []Charge{charge("10/s", "everyone"), charge("8/3s", "team", s.rng.IntN(4))}
			mix := []habit{prompt, late, late, blind, gone}
			return visitor{mix[s.rng.IntN(len(mix))], key(visitors), charges[:1+s.rng.IntN(2)], 2, true}
		})
		s.run()
		var worst [2]time.Duration
		for _, hold := range s.holds {
			half := min(2*hold.at/length, 1)
			worst[half] = max(worst[half], time.Duration(hold.cost))
		}
		t.Logf("seed %d: longest hold %v in the first half, %v in the second", seed, worst[0], worst[1])
		if ttl := charge("10/s").TicketTTL; worst[0] == 0 || worst[1] > worst[0]+ttl/2 || worst[1] > 2*ttl {
			t.Error("the lag grew")
		}
	}
}

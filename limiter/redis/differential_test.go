package redis

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
	"github.com/caddyx429/caddy-x429/limiter"
)

// twins are a memory store and a Redis store that get the same calls at the same
// made-up times, and must give the same answers.
type twins struct {
	*testing.T
	rng    *rand.Rand
	stores [2]limiter.Store
	now    time.Time
	calls  int
	events []event
	seen   map[string]int

	limits  []limiter.Charge
	upgrade limiter.Upgrade
}

type event struct {
	at time.Time
	do func()
}

func (w *twins) within(span time.Duration) time.Duration {
	return time.Duration(w.rng.Int64N(int64(span))).Truncate(time.Microsecond)
}

func (w *twins) chance(percent int) bool { return w.rng.IntN(100) < percent }

func (w *twins) after(wait time.Duration, do func()) {
	at := w.now.Add(max(wait, 0))
	i := sort.Search(len(w.events), func(i int) bool { return w.events[i].at.After(at) })
	w.events = slices.Insert(w.events, i, event{at, do})
}

// clock returns the time to pass to a store. The Redis store takes its time from
// the server, and its node's runs so fast here that it never repeats a refusal.
func (w *twins) clock(store int) time.Time {
	w.calls++
	return w.now.Add(time.Duration(store*w.calls) * time.Hour)
}

func agree[T comparable](w *twins, what string, ask func(store int) (T, error)) {
	w.Helper()
	memory, err := ask(0)
	script, scriptErr := ask(1)
	if err != nil || scriptErr != nil || memory != script {
		w.Fatalf("%s, at %s:\nmemory %+v (%v)\nscript %+v (%v)", what, w.now.Format("04:05.000000"), memory, err, script, scriptErr)
	}
}

// portable strips a decision of what is a store's own.
func portable(d limiter.Decision) limiter.Decision {
	id := d.Ticket.ID
	d.Ticket.ID = limiter.TicketID{Reserved: id.Reserved, Due: id.Due - id.Issued}
	d.Ticket.NotBefore, d.Ticket.NotAfter = d.Ticket.NotBefore.UTC(), d.Ticket.NotAfter.UTC()
	d.At, d.Lease = 0, 0
	return d
}

func (w *twins) arrive() {
	req := limiter.Request{Caller: limiter.NewKey(fmt.Sprint("caller", w.rng.IntN(1+w.rng.IntN(30)))), Keyed: w.chance(50)}
	for i, c := range w.limits {
		c.Bucket = c.Bucket.With(fmt.Sprint(w.rng.IntN(i + 1)))
		if c.Window > 0 && w.chance(20) {
			c.Cost += w.rng.Int64N(3)
		}
		if i == 0 || w.chance(75) {
			req.Charges = append(req.Charges, c)
		}
	}
	switch {
	case w.chance(3):
		req.Ticketless = true
	case w.chance(5):
		req.Patience = w.within(3 * time.Second)
	case w.chance(50):
		req.Upgrades = []limiter.Upgrade{w.upgrade}
	}
	w.attempt([2]limiter.Request{req, req}, 3)
}

func (w *twins) attempt(reqs [2]limiter.Request, retries int) {
	var ds [2]limiter.Decision
	agree(w, fmt.Sprintf("deciding %+v", reqs[0]), func(i int) (_ limiter.Decision, err error) {
		ds[i], err = w.stores[i].Decide(w.Context(), w.clock(i), &reqs[i])
		if reqs[i].Ticketless {
			ds[i].Ticket = limiter.Ticket{}
		}
		return portable(ds[i]), err
	})
	d := ds[0]
	w.seen[fmt.Sprintf("outcome %d", d.Outcome)]++
	for what, so := range map[string]bool{"paid": d.Paid, "held": d.Outcome == limiter.Admitted && d.Wait > 0, "for sale": d.Upgrades != 0} {
		if so {
			w.seen[what]++
		}
	}
	switch {
	case reqs[0].Peek:
	case d.Outcome == limiter.Admitted:
		w.after(w.within(2*time.Second), func() { w.finish(reqs, ds) })
	case d.Offers() && retries > 0 && !reqs[0].Ticketless:
		for range w.rng.IntN(3) {
			w.comeBack(reqs, ds, retries-1)
		}
	}
}

func (w *twins) comeBack(reqs [2]limiter.Request, ds [2]limiter.Decision, retries int) {
	ttl := ds[0].Ticket.NotAfter.Sub(ds[0].Ticket.NotBefore)
	waits := []time.Duration{ds[0].Ticket.NotBefore.Sub(w.now), ds[0].Wait + w.within(ttl), w.within(ds[0].Wait + 2*ttl)}
	wait := waits[w.rng.IntN(len(waits))]
	presents, pays, once, peek, moves := w.chance(70), w.chance(25), w.rng.IntN(12), w.chance(20), w.chance(5)
	for i := range reqs {
		r := &reqs[i]
		r.Ticket, r.Payment = nil, nil
		if presents {
			r.Ticket = &ds[i].Ticket
		}
		if presents && pays {
			r.Payment, r.Peek = &limiter.Payment{Upgrade: w.upgrade}, peek
			if once < 6 {
				r.Payment.Once = &limiter.Charge{Bucket: limiter.NewKey(fmt.Sprint("once", once)), Cost: 1, Rate: limiter.Rate{Count: 1, Window: time.Minute}}
			}
		}
		if presents && moves {
			r.Caller = limiter.NewKey("elsewhere")
		}
	}
	w.after(wait, func() { w.attempt(reqs, retries) })
}

func (w *twins) finish(reqs [2]limiter.Request, ds [2]limiter.Decision) {
	if w.chance(15) {
		agree(w, "cancelling", func(i int) (bool, error) { return true, w.stores[i].Cancel(w.Context(), w.clock(i), &reqs[i], ds[i]) })
		return
	}
	changes := make([]int64, len(reqs[0].Charges))
	for i, c := range reqs[0].Charges {
		if c.Window == 0 {
			changes[i] = -1
		} else if w.chance(10) {
			changes[i] = w.rng.Int64N(2*c.Cost+1) - c.Cost
		}
	}
	agree(w, fmt.Sprint("settling ", changes), func(i int) (limiter.Budget, error) {
		return w.stores[i].Settle(w.Context(), w.clock(i), &reqs[i], ds[i], changes)
	})
	c := reqs[0].Charges[w.rng.IntN(len(changes))]
	agree(w, "usage", func(i int) (limiter.Usage, error) { return w.stores[i].Usage(w.Context(), w.clock(i), c) })
}

func (w *twins) configure() (perSecond float64) {
	windows := []time.Duration{300 * time.Millisecond, time.Second, 3 * time.Second, 10 * time.Second, 70 * time.Second}
	ttl := time.Duration(1+w.rng.IntN(5)) * time.Second
	for i := range 1 + w.rng.IntN(4) {
		c := limiter.Charge{
			Bucket: limiter.NewKey(fmt.Sprint("limit", i)), Cost: 1,
			Rate:      limiter.Rate{Count: []int64{2, 3, 7, 40, 200}[w.rng.IntN(5)], Window: windows[w.rng.IntN(len(windows))]},
			TicketTTL: ttl * time.Duration(1+w.rng.IntN(2)), MaxWait: time.Duration(5+w.rng.IntN(60)) * time.Second,
		}
		if i > 0 && w.chance(25) {
			c.Rate = limiter.Rate{Count: 2}
		}
		c.DryRun = i > 0 && (w.limits[i-1].DryRun || w.chance(15))
		w.limits = append(w.limits, c)
	}
	w.upgrade = limiter.Upgrade{
		Capacity: limiter.Charge{Bucket: limiter.NewKey("capacity"), Cost: 1, Rate: limiter.Rate{Count: 2, Window: 20 * time.Second}},
		Skips:    1, Wait: 200 * time.Millisecond,
	}
	return float64(w.limits[0].Count) / w.limits[0].Window.Seconds() * (0.5 + 2*w.rng.Float64())
}

func TestScriptAgreesWithTheMemoryStore(t *testing.T) {
	server := rig.NewRedis(t.TempDir()).Start(t)
	seen := map[string]int{}
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &twins{T: t, rng: rand.New(rand.NewPCG(seed, 429)), now: time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC), seen: seen}
			w.stores = [2]limiter.Store{limiter.NewMemory(w.now, 1_000_000), onClock(t, server, fmt.Sprint("seed", seed), &w.now)}

			perSecond := w.configure()
			var wait time.Duration
			for range 100 + 2*w.limits[0].Count {
				wait += time.Duration(w.rng.ExpFloat64() / perSecond * float64(time.Second)).Truncate(time.Microsecond)
				w.after(wait, w.arrive)
			}
			for len(w.events) > 0 {
				e := w.events[0]
				w.events, w.now = w.events[1:], e.at
				e.do()
			}
		})
	}
	t.Log(seen)
	if len(seen) != int(limiter.Replayed)+3 {
		t.Errorf("the runs are too tame: they saw only %v", seen)
	}
}

// onClock returns a store for which the server's clock reads *now.
func onClock(t *testing.T, server *rig.Redis, prefix string, now *time.Time) limiter.Store {
	client := NewClient(server.URL(), prefix, func(Event, error) {})
	client.clock = func() time.Time { return *now }
	client.latestTimeout.Store(int64(time.Minute))
	conn, err := client.connect()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	client.conn.Store(conn)
	return client.Store(time.Minute, Deny)
}

func TestServerClockSteppingBackFreesNothing(t *testing.T) {
	now := time.Now()
	store := onClock(t, rig.NewRedis(t.TempDir()).Start(t), "test", &now)
	req := &limiter.Request{Keyed: true, Charges: []limiter.Charge{{
		Bucket: limiter.NewKey("limit"), Cost: 1, Rate: limiter.Rate{Count: 1, Window: time.Minute}, TicketTTL: time.Minute, MaxWait: time.Hour,
	}}}
	expect := func(want limiter.Outcome) *limiter.Ticket {
		t.Helper()
		d, err := store.Decide(t.Context(), time.Now(), req)
		if d.Outcome != want {
			t.Fatalf("got %+v, %v; want outcome %d", d, err, want)
		}
		return &d.Ticket
	}
	expect(limiter.Admitted)
	req.Ticket = expect(limiter.Refused)
	now = now.Add(time.Minute)
	expect(limiter.Admitted)

	now = now.Add(-time.Hour)
	expect(limiter.Spent)
	req.Ticket = nil
	expect(limiter.Refused)
}

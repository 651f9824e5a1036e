package limiter

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const (
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
)

func TestWindowSlides(t *testing.T) {
	s, ann := newStory(t), stock("ann", charge("2/1h"))
	s.admitted(ann)
	s.sleep(59 * minute)
	if got, want := s.admitted(ann).Budget, (Budget{Remaining: 0, Reset: minute}); got != want {
		t.Errorf("budget is %+v, want %+v", got, want)
	}
	s.sleep(minute - time.Microsecond)
	s.booked(ann, time.Microsecond)
	s.sleep(time.Microsecond)
	s.admitted(ann)
	s.unbooked(ann, 59*minute)
}

func TestRefusalChargesNoBucket(t *testing.T) {
	s, slow, fast := newStory(t), charge("1/1h"), charge("3/1m")
	s.admitted(stock("ann", fast, slow))
	for range 10 {
		if d := s.unbooked(stock("ann", fast, slow), hour); d.Budget.Charge != 1 || d.Violated != ChargeSet(0).With(1) {
			t.Fatalf("the refusal blames %+v", d)
		}
	}
	s.admitted(stock("ann", fast))
	s.admitted(stock("ann", fast))
}

func TestFarPlaceDoesNotHoldUpASharedLimit(t *testing.T) {
	s, slow, all := newStory(t), charge("1/1h"), charge("1/s")
	s.admitted(keyed("ann", slow, all))
	ticket := s.booked(keyed("ann", slow, all), hour)
	s.sleep(second)
	s.admitted(stock("bob", all))

	s.sleep(hour - second - time.Millisecond)
	s.booked(stock("bob", all), second+time.Millisecond)
	s.sleep(time.Millisecond)
	s.admitted(with(keyed("ann", slow, all), ticket))
}

func TestTicketIsGoodOnceAndOnlyInItsWindow(t *testing.T) {
	s, ann := newStory(t), keyed("ann", charge("1/10s"))
	s.admitted(ann)
	first, next := s.booked(ann, 10*second), s.booked(ann, 20*second)
	s.expect(with(ann, first), verdict{Early, 10 * second, true})
	s.sleep(10 * second)
	s.admitted(with(ann, first))
	s.rejected(with(ann, first), Spent)
	s.sleep(15*second + time.Microsecond)
	s.rejected(with(ann, next), Expired)
}

func TestUnreservedTicketIsAnOrdinaryAttemptOnce(t *testing.T) {
	s, limit := newStory(t), charge("2/1h")
	ann := stock("ann", limit)
	s.admitted(ann)
	s.admitted(ann)
	ticket := s.unbooked(ann, hour)
	s.sleep(hour)
	d := s.admitted(with(ann, ticket))
	s.rejected(with(ann, ticket), Spent)

	s.cancel(with(ann, ticket), d)
	s.admitted(stock("bob", limit))
	s.admitted(stock("bob", limit))
	s.unbooked(with(ann, ticket), hour)
}

func TestPunctualHolderIsHeldForWhatNotBeforeRoundsOff(t *testing.T) {
	s, ann := newStory(t), stock("ann", charge("1/1h"))
	s.sleep(300 * time.Microsecond)
	s.admitted(ann)
	ticket := s.unbooked(ann, hour)
	s.now = ticket.Ticket.NotBefore
	s.held(with(ann, ticket), 300*time.Microsecond)
}

func TestKeylessCallerHasOneTicketAtATime(t *testing.T) {
	s, ann := newStory(t), stock("ann", charge("1/90s"))
	s.admitted(ann)
	far := s.unbooked(ann, 90*second)
	s.sleep(29 * second)
	if again := s.unbooked(ann, 61*second); again.Ticket != far.Ticket {
		t.Error("an unreserved ticket was not repeated")
	}
	s.sleep(second)
	near := s.booked(ann, minute)
	s.sleep(second)
	if again := s.booked(ann, 59*second); again.Ticket != near.Ticket {
		t.Error("a reserved ticket was not repeated")
	}
	s.sleep(59 * second)
	s.admitted(ann)
	s.rejected(with(ann, near), Spent)
}

func TestPlacesAreRationed(t *testing.T) {
	t.Run("by max wait", func(t *testing.T) {
		s, ann := newStory(t), keyed("ann", charge("1/1m"))
		s.admitted(ann)
		s.booked(ann, minute)
		s.booked(ann, 2*minute)
		s.unbooked(ann, 3*minute)
	})
	t.Run("by number", func(t *testing.T) {
		s, ann := newStory(t), keyed("ann", charge("100/s"))
		for range 100 {
			s.admitted(ann)
		}
		for i := range MaxPlaces {
			s.booked(ann, time.Duration(1+i/100)*second)
		}
		s.unbooked(ann, 11*second)
	})
	t.Run("where others wait too", func(t *testing.T) {
		s, all := newStory(t), charge("1/4s")
		s.admitted(stock("bob", all))
		s.booked(keyed("ann", all), 4*second)
		s.booked(keyed("ann", all), 8*second)
		s.unbooked(keyed("ann", all), 12*second)
		s.booked(keyed("cat", all), 12*second)
	})
	t.Run("a second ahead if keyless where others wait too", func(t *testing.T) {
		s, all := newStory(t), charge("1/100ms")
		s.admitted(stock("ann", all))
		s.booked(stock("ann", all), 100*time.Millisecond)
		s.booked(stock("bob", all), second)
	})
}

func TestCallerThatDropsTicketsIsTreatedAsKeyless(t *testing.T) {
	s, ann := newStory(t), keyed("ann", charge("1/10s"))
	s.admitted(ann)
	s.booked(ann, 10*second)
	s.sleep(16 * second)
	s.admitted(ann)
	ticket := s.booked(ann, 10*second)
	s.booked(ann, 10*second)
	s.sleep(10 * second)
	s.admitted(ann)

	s.rejected(with(ann, ticket), Spent)
	s.booked(ann, 10*second)
	s.booked(ann, 20*second)
}

func TestNoShowIsInherited(t *testing.T) {
	s, all := newStory(t), charge("1/20s")
	all.TicketTTL = 5 * second
	s.admitted(stock("ann", all))
	s.booked(stock("gone", all), 20*second)
	s.booked(stock("cat", all), 40*second)
	s.sleep(26 * second)
	s.admitted(stock("heir", all))
	s.booked(stock("dan", all), 34*second)
	s.sleep(14 * second)
	s.held(stock("cat", all), 6*second)
}

func TestCancelGivesBackTheChargeAndThePlace(t *testing.T) {
	s, all := newStory(t), charge("1/10s")
	ann, bob := keyed("ann", all), keyed("bob", all)
	s.cancel(ann, s.admitted(ann))
	s.admitted(ann)
	anns, bobs := s.booked(ann, 10*second), s.booked(bob, 20*second)
	s.sleep(13 * second)
	s.admitted(with(ann, anns))
	s.sleep(7 * second)
	s.cancel(with(bob, bobs), s.held(with(bob, bobs), 3*second))

	s.sleep(3 * second)
	s.booked(keyed("cat", all), 7*second)
	s.admitted(with(bob, bobs))
}

func TestChangedRates(t *testing.T) {
	recount := func(c Charge, count int64) Charge { c.Count = count; return c }

	t.Run("a higher count keeps what was used", func(t *testing.T) {
		s, limit := newStory(t), charge("1/1m")
		s.admitted(stock("ann", limit))
		s.admitted(stock("ann", recount(limit, 2)))
		s.booked(stock("ann", recount(limit, 2)), minute)
	})
	t.Run("a place that a lower count rules out is booked anew", func(t *testing.T) {
		s, limit := newStory(t), charge("2/1h")
		s.admitted(keyed("ann", limit))
		s.sleep(30 * minute)
		s.admitted(keyed("ann", limit))
		ticket := s.booked(keyed("ann", limit), 30*minute)
		s.sleep(30 * minute)
		s.booked(with(keyed("ann", recount(limit, 1)), ticket), 30*minute)
	})
	t.Run("a place does not jump the line of a limit added since", func(t *testing.T) {
		s, old, added := newStory(t), charge("1/10s"), charge("1/6s")
		s.admitted(keyed("ann", old))
		ticket := s.booked(keyed("ann", old), 10*second)
		s.sleep(4 * second)
		s.admitted(keyed("bob", added))
		s.booked(keyed("bob", added), 6*second)
		s.sleep(6 * second)
		s.held(with(keyed("ann", old, added), ticket), 6*second)
	})
	t.Run("a count of zero", func(t *testing.T) {
		newStory(t).rejected(stock("ann", charge("5/s"), charge("0/s")), Impossible)
	})
}

func TestPatientRequestIsHeldInItsTurn(t *testing.T) {
	s, ann := newStory(t), stock("ann", charge("1/10s"))
	s.admitted(ann)
	ann.Patience = 15 * second
	s.held(ann, 10*second)
	s.booked(ann, 20*second)
}

func TestAnotherStoreRefusesTheTicket(t *testing.T) {
	for rate, wait := range map[string]time.Duration{"1/10s": 10 * second, "1/1h": hour} {
		s, ann := newStory(t), stock("ann", charge(rate))
		s.admitted(ann)
		ticket := s.ask(ann)
		s.sleep(wait)
		s.store = NewMemory(s.now, 100)
		s.rejected(with(ann, ticket), Spent)
	}
}

func TestTimeGoingBackFreesNothing(t *testing.T) {
	s, ann := newStory(t), stock("ann", charge("1/10s"))
	s.admitted(ann)
	s.sleep(-hour)
	s.booked(ann, 10*second)
}

// The store's clock follows monotonic time, so to it a step of the wall clock is
// a ticket whose stated times are off.
func TestWallClockStepMovesNoTurn(t *testing.T) {
	stepped := func(d Decision, step time.Duration) Decision {
		d.Ticket.NotBefore, d.Ticket.NotAfter = d.Ticket.NotBefore.Add(-step), d.Ticket.NotAfter.Add(-step)
		return d
	}
	s, ann := newStory(t), keyed("ann", charge("1/1m"))
	s.admitted(ann)
	ticket := s.booked(ann, minute)
	s.expect(with(ann, stepped(ticket, minute)), verdict{Early, minute, true})
	s.sleep(minute)
	s.admitted(with(ann, ticket))
	s.sleep(hour)
	s.store.Sweep(s.now)
	s.rejected(with(ann, stepped(ticket, -hour)), Expired)
}

func TestLargeCountsMergeCheaplyAndSafely(t *testing.T) {
	s := newSimulation(t, 1)
	limit := charge("5000/2m")
	longest := 0
	arrivals := s.arrivals(80, 20*minute, func() visitor {
		if b := s.store.(*Memory).shardFor(limit.Bucket).buckets[limit.Bucket]; b != nil {
			longest = max(longest, len(b.admitted.entries()))
		}
		limit.MaxWait = 0 // books nothing, so that merging never pauses
		return visitor{habit: goneKeyed, charges: []Charge{limit}}
	})
	s.run()
	if got, plain := len(s.admitted[limit.Bucket]), plainLimiter(limit.Rate, arrivals); 100*got < 98*plain {
		t.Errorf("admitted %d where an exact limiter admits %d", got, plain)
	}
	if longest > mergeSlices+2*mergeShare {
		t.Errorf("the calendar grew to %d entries", longest)
	}
}

func TestBucketsUnderOneTagKeepTheirOwnWindows(t *testing.T) {
	s, hourly := newStory(t), stock("ann", charge("1/1h"))
	s.admitted(hourly)
	for i := range 20 * shardCount { // so that some share its shard
		s.admitted(stock("bob", charge("1/1m", i)))
	}
	s.sleep(2 * minute)
	s.store.Sweep(s.now)
	s.unbooked(hourly, 58*minute)
}

func TestFloodOfNewKeysNeverFreesAnExhaustedBucket(t *testing.T) {
	for _, maxKeys := range []int{50, 10_000} {
		s, ann := newStory(t), stock("ann", charge("3/1h", "ann"))
		s.store = s.store.WithMaxKeys(maxKeys)
		for range 3 {
			s.admitted(ann)
		}
		bob := stock("bob", charge("3/1h", "bob"))
		s.admitted(bob)
		s.admitted(bob)
		for i := 0; i < 5000+3*maxKeys || s.store.Len() < maxKeys; i++ {
			s.admitted(stock("flood", charge("3/1h", i)))
			if n := s.store.Len(); n > maxKeys || i > maxKeys && n < maxKeys-maxKeys/1000 {
				t.Fatalf("the store holds %d entries, want %d", n, maxKeys)
			}
		}
		s.admitted(bob)
		s.unbooked(bob, hour)
		s.sleep(hour - second)
		s.unbooked(ann, second) // a full store books nothing
	}
}

func TestStoreFullOfExhaustedBucketsTurnsNewcomersAway(t *testing.T) {
	s := newStory(t)
	s.store = s.store.WithMaxKeys(10)
	for i := range 10 {
		s.admitted(stock("ann", charge("1/1h", i)))
	}
	newcomer := stock("ann", charge("1/1h", "new"))
	if _, err := s.store.Decide(t.Context(), s.now, newcomer); !errors.Is(err, ErrFull) {
		t.Fatalf("got %v, want ErrFull", err)
	}
	s.sleep(hour)
	s.admitted(newcomer)
}

func TestFloodOfBookingsLeavesRoomForNewcomers(t *testing.T) {
	s, all := newStory(t), charge("100/s")
	s.store = s.store.WithMaxKeys(100)
	for i := range 1000 {
		s.ask(keyed(fmt.Sprint(i), all))
	}
	for i := range 200 {
		s.admitted(stock("ann", charge("2/1h", i)))
	}
}

func TestParallelRequestsKeepTheLimitAndLeaveNothingBehind(t *testing.T) {
	s, all := newStory(t), charge("40/1m")
	s.store = s.store.WithMaxKeys(200)
	for range 20 { // well used, so that it is never the one evicted
		s.admitted(stock("ann", all))
	}
	var admitted atomic.Int64
	var wg sync.WaitGroup
	for worker := range 8 {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(uint64(worker), 0))
			for i := range 500 {
				req := &Request{Charges: []Charge{charge("99/1m", rng.IntN(300))}, Caller: key(rng.IntN(50)), Keyed: i%2 == 0}
				if i%3 == 0 {
					req.Charges = append(req.Charges, all)
				}
				d, err := s.store.Decide(t.Context(), start, req)
				if err != nil {
					t.Error(err)
				}
				if d.Outcome == Admitted && i%3 == 0 {
					admitted.Add(1)
				}
				if i%100 == 0 {
					s.store.Sweep(start)
				}
			}
		})
	}
	wg.Wait()
	if n := admitted.Load(); n != 20 {
		t.Errorf("admitted %d with room for 20", n)
	}
	s.store.Sweep(start.Add(hour))
	if a, _ := s.store.Survey(t.Context(), start, []Key{all.Bucket}); a[0].Keys != 0 {
		t.Errorf("the survey still counts %+v", a)
	}
	if n, booked := s.store.Len(), s.store.booked.Load(); n != 0 || booked != 0 {
		t.Errorf("%d entries and %d bookings outlive their time", n, booked)
	}
}

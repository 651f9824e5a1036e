package limiter

import (
	"fmt"
	"testing"
	"time"
)

func costing(c Charge, cost int64) Charge { c.Cost = cost; return c }

func dry(c Charge) Charge { c.DryRun = true; return c }

func slots(count int64) Charge {
	return Charge{Bucket: key("slots"), Rate: Rate{Count: count}, Cost: 1, TicketTTL: 5 * time.Second}
}

func (s *story) settle(req *Request, d Decision, changes ...int64) Budget {
	s.Helper()
	budget, err := s.store.Settle(s.Context(), s.now, req, d, changes)
	if err != nil {
		s.Fatal(err)
	}
	return budget
}

func TestSettlingRefundsOrRunsUpADebt(t *testing.T) {
	s, ann := newStory(t), stock("ann", costing(charge("1000/1m"), 600))
	if left := s.settle(ann, s.admitted(ann), -500).Remaining; left != 900 {
		t.Errorf("%d remain after a refund, want 900", left)
	}
	d := s.admitted(ann)
	s.sleep(2 * minute) // the stream outlasts the window, and the bucket
	s.store.Sweep(s.now)
	s.settle(ann, d, 5000)
	s.booked(ann, minute)
}

func TestDebtDelaysNewcomersButNotHolders(t *testing.T) {
	s, tokens := newStory(t), charge("10/1h")
	ann := keyed("ann", costing(tokens, 10))
	d := s.admitted(ann)
	ticket := s.booked(keyed("ann", tokens), hour)
	s.sleep(50 * minute)
	s.settle(ann, d, 100)
	s.sleep(10 * minute)
	s.admitted(with(keyed("ann", tokens), ticket))
	s.sleep(10 * minute)
	s.unbooked(stock("bob", tokens), 40*minute)
}

func TestSlotIsHeldUntilSettled(t *testing.T) {
	s, ann := newStory(t), stock("ann", charge("3/1h"), slots(1))
	d := s.admitted(ann)
	s.sleep(minute)
	s.store.Sweep(s.now)
	first, again := s.unbooked(ann, second), s.unbooked(ann, second)
	if first.Ticket != again.Ticket || first.Budget.Charge != 1 {
		t.Errorf("refusals %+v and %+v should blame the slots, with one ticket", first, again)
	}
	s.settle(ann, d, 0, -1)
	if left := s.admitted(ann).Budget.Remaining; left != 1 {
		t.Errorf("%d remain, want 1", left)
	}
}

func TestReservedTicketOutlastsABusySlot(t *testing.T) {
	s, ann := newStory(t), keyed("ann", charge("1/10s"), slots(1))
	d := s.admitted(ann)
	ticket := s.booked(ann, 10*second)
	s.sleep(10 * second)
	if again := s.booked(with(ann, ticket), second); again.Ticket != ticket.Ticket {
		t.Error("the holder was offered another ticket")
	}
	s.settle(ann, d, 0, -1)
	s.admitted(with(ann, ticket))
}

func TestDryRunCountsButNeverRefuses(t *testing.T) {
	s, trial := newStory(t), charge("1/1m")
	ann := stock("ann", charge("3/10s"), dry(trial))
	for i, want := range []ChargeSet{0, 1 << 1, 1 << 1} {
		if d := s.admitted(ann); d.Violated != want || d.Budget.Charge != 0 {
			t.Errorf("request %d: got %+v", i, d)
		}
	}
	s.booked(ann, 10*second)
	s.sleep(10 * second)
	s.cancel(ann, s.admitted(ann)) // refunds only what was charged
	s.booked(stock("ann", trial), 50*second)
	s.admitted(stock("bob", dry(charge("0/s"))))
}

func TestTicketlessRefusalBooksNothing(t *testing.T) {
	s, ann := newStory(t), stock("ann", charge("1/10s"))
	ann.Ticketless = true
	s.admitted(ann)
	s.unbooked(ann, 10*second)
	if n := s.store.Len(); n != 1 {
		t.Errorf("the store holds %d entries, want the bucket alone", n)
	}
}

func TestLateRefundTakesNothingFromALaterBucket(t *testing.T) {
	s, ann := newStory(t), stock("ann", charge("1/3s"))
	d := s.admitted(ann)
	s.sleep(5 * second)
	s.store.Sweep(s.now)
	s.admitted(ann)
	s.settle(ann, d, -1)
	s.booked(ann, 3*second)
}

func TestDearerRequestIsNotPromisedTheCheaperOnesPlace(t *testing.T) {
	s, tokens := newStory(t), charge("10/8s")
	s.admitted(stock("ann", tokens))
	s.sleep(6 * second)
	s.admitted(stock("ann", costing(tokens, 9)))
	s.booked(stock("ann", tokens), 2*second)
	s.unbooked(stock("ann", costing(tokens, 9)), 8*second)
	s.booked(stock("ann", tokens), 2*second)
}

func TestDryRunCannotFillTheStore(t *testing.T) {
	s, ann := newStory(t), stock("ann", charge("1/10s"))
	s.store = s.store.WithMaxKeys(20)
	for i := range 100 {
		trial := dry(charge("1/1h"))
		trial.Bucket = NewKey("trial").With(fmt.Sprint(i))
		s.admitted(stock("flood", trial))
	}
	s.admitted(ann)
	s.booked(ann, 10*second)
	for i := range 17 {
		s.admitted(stock("bob", charge("1/1h", i)))
	}
}

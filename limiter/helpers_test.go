package limiter

import (
	"fmt"
	"testing"
	"time"
)

var start = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func key(parts ...any) Key { return NewKey("test").With(fmt.Sprintln(parts...)) }

// charge returns a cost of 1 in the bucket that rate and parts name, with the
// handler's default ticket terms.
func charge(rate string, parts ...any) Charge {
	r, err := ParseRate(rate)
	if err != nil {
		panic(err)
	}
	return Charge{
		Bucket:    key(rate, parts),
		Rate:      r,
		Cost:      1,
		TicketTTL: min(max(r.Window/2, 5*time.Second), 30*time.Second),
		MaxWait:   max(2*r.Window, 2*time.Minute),
	}
}

// A story drives a store on a clock that only it moves.
type story struct {
	*testing.T
	store *Memory
	now   time.Time
}

func newStory(t *testing.T) *story { return &story{t, NewMemory(start, 1_000_000), start} }

func (s *story) sleep(d time.Duration) { s.now = s.now.Add(d) }

func stock(name string, charges ...Charge) *Request {
	return &Request{Charges: charges, Caller: key(name)}
}

func keyed(name string, charges ...Charge) *Request {
	return &Request{Charges: charges, Caller: key(name), Keyed: true}
}

// with returns a copy of the request that presents the ticket of d.
func with(req *Request, d Decision) *Request {
	r := *req
	r.Ticket = &d.Ticket
	return &r
}

func (s *story) ask(req *Request) Decision {
	s.Helper()
	d, err := s.store.Decide(s.Context(), s.now, req)
	if err != nil {
		s.Fatal(err)
	}
	return d
}

func (s *story) expect(req *Request, want verdict) Decision {
	s.Helper()
	d := s.ask(req)
	if got := (verdict{d.Outcome, d.Wait, d.Reserved}); got != want {
		s.Fatalf("at %v: got %+v, want %+v", s.now.Sub(start), got, want)
	}
	return d
}

func (s *story) admitted(req *Request) Decision {
	s.Helper()
	return s.expect(req, verdict{outcome: Admitted})
}

func (s *story) held(req *Request, wait time.Duration) Decision {
	s.Helper()
	return s.expect(req, verdict{outcome: Admitted, wait: wait})
}

func (s *story) booked(req *Request, wait time.Duration) Decision {
	s.Helper()
	return s.expect(req, verdict{Refused, wait, true})
}

func (s *story) unbooked(req *Request, wait time.Duration) Decision {
	s.Helper()
	return s.expect(req, verdict{Refused, wait, false})
}

func (s *story) rejected(req *Request, outcome Outcome) {
	s.Helper()
	s.expect(req, verdict{outcome: outcome})
}

func (s *story) cancel(req *Request, d Decision) {
	s.Helper()
	if err := s.store.Cancel(s.Context(), s.now, req, d); err != nil {
		s.Fatal(err)
	}
}

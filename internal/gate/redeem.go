package gate

import (
	"net/http"
	"slices"
	"time"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/ticket"
)

// takeTicket puts the visit's ticket into req, unless it is for another stage.
func (s *stage) takeTicket(r *http.Request) error {
	v := s.visit
	if s.previous == nil {
		if err := v.readHeaders(r.Header, s.gate); err != nil {
			return err
		}
	}
	t := v.ticket
	if t == nil {
		return nil
	}
	here := func(id ticket.LimitID) bool {
		return slices.ContainsFunc(s.rules[:s.enforced], func(r *rule) bool { return r.id == id })
	}
	elsewhere := func(id ticket.LimitID) bool { return s.gate.layout.belongsElsewhere(id, s.handlers) }
	if s.enforced == 0 || !t.Names(here) && t.Names(elsewhere) {
		return t.CheckResource(s.resource())
	}
	if err := t.Check(s.terms(r)); err != nil {
		return err
	}
	s.presented, v.ticket = t, nil
	s.req.Ticket = new(storeTicket(t))
	return nil
}

// storeTicket returns the part of t that a store knows.
func storeTicket(t *ticket.Signed) limiter.Ticket {
	notBefore, notAfter := t.Times()
	return limiter.Ticket{ID: limiter.ParseTicketID(t.ID), NotBefore: notBefore, NotAfter: notAfter}
}

// patience is how long to hold, rather than refuse, a request whose reserved
// turn at another stage has come. Refusing it would waste that turn.
func (s *stage) patience(now time.Time) time.Duration {
	if s.visit.ticket != nil {
		if t := storeTicket(s.visit.ticket); t.ID.Reserved && !now.Before(t.NotBefore) {
			// It has yet to reach that stage, and must while the ticket is good.
			return max(t.NotAfter.Sub(now)-time.Second/2, 0)
		}
	}
	for earlier := range s.visit.stages {
		if t := &earlier.decision.Ticket; earlier.open && t.ID.Reserved {
			return 2 * t.NotAfter.Sub(t.NotBefore)
		}
	}
	return 0
}

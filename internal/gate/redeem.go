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
	s.req.Ticket = &limiter.Ticket{ID: limiter.ParseTicketID(t.ID), NotBefore: t.NotBefore.Time(), NotAfter: t.NotAfter.Time()}
	return nil
}

// patience is how long to hold, rather than refuse, a request whose reserved
// turn at another stage has come. Refusing it would waste that turn.
func (s *stage) patience(now time.Time) time.Duration {
	if t := s.visit.ticket; t != nil && limiter.ParseTicketID(t.ID).Reserved && !now.Before(t.NotBefore.Time()) {
		// It has yet to reach that stage, and must while the ticket is good.
		return max(t.NotAfter.Time().Sub(now)-time.Second/2, 0)
	}
	for earlier := range s.visit.stages {
		if t := &earlier.decision.Ticket; earlier.open && t.ID.Reserved {
			return 2 * t.NotAfter.Sub(t.NotBefore)
		}
	}
	return 0
}

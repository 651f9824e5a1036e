package gate

import (
	"net/http"
	"slices"
	"strings"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/ticket"
)

// standingOffers is how many tickets a gate keeps to offer again. One that has
// dropped out is signed again, with the same result.
const standingOffers = 4096

// An offer is a signed ticket, and what it was made from.
type offer struct {
	id     limiter.TicketID
	terms  ticket.Terms
	signed *ticket.Signed
}

// ticketToOffer returns the ticket of the stage's refusal, which it signs only if
// it has to.
func (s *stage) ticketToOffer(r *http.Request) *ticket.Signed {
	t := &s.decision.Ticket
	if s.presented != nil && s.req.Ticket.ID == t.ID {
		return s.presented
	}
	terms := s.terms(r)
	if !s.decision.Fresh {
		if o, ok := s.gate.offers.Get(t.ID.Serial); ok && o.id == t.ID && o.terms.Equal(terms) {
			return o.signed
		}
	}
	signed := s.gate.issuer.Issue(t.ID.String(), t.NotBefore, t.NotAfter, terms)

	// A request with a client key seldom gets the same ticket twice, and terms
	// that do not fit a ticket are too large to keep.
	if (!s.req.Keyed || !s.decision.Fresh) && terms.Fit() {
		o := &offer{t.ID, *terms, signed}
		o.terms.Charges = slices.Clone(terms.Charges)
		s.gate.offers.Put(t.ID.Serial, o)
	}
	return signed
}

// terms returns what a ticket from this stage is bound to.
func (s *stage) terms(r *http.Request) *ticket.Terms {
	terms := &s.bound
	if len(terms.Charges) > 0 {
		return terms
	}
	terms.Issuer, terms.Resource = s.handlers[0].discovery.issuerFor(r, terms.Issuer), s.resource()
	terms.ClientKey, terms.Caller = s.visit.clientKey, s.req.Caller
	for i, rule := range s.rules[:s.enforced] {
		c := &s.req.Charges[i]
		terms.Charges = append(terms.Charges, ticket.Charge{Limit: rule.id, Bucket: c.Bucket, Cost: c.Cost})
	}
	return terms
}

// resource is what a ticket for this request is good for.
func (s *stage) resource() string {
	path := s.url.EscapedPath()
	if path == "" {
		path = "/"
	}
	return joinAgain(s.bound.Resource, s.method, " ", path)
}

// joinAgain returns a+b+c, without allocating if that is the same as last.
func joinAgain(last, a, b, c string) string {
	if len(last) == len(a)+len(b)+len(c) && strings.HasPrefix(last, a) && strings.HasPrefix(last[len(a):], b) && strings.HasSuffix(last, c) {
		return last
	}
	return a + b + c
}

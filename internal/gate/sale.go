package gate

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/ticket"
)

// maxQuoteDelay is the longest that a 402 is kept back until its upgrade can be
// bought. Stock x402 clients pay the moment that they get one.
const maxQuoteDelay = 5 * time.Second

// listUpgrades puts the upgrades of the stage's handlers on sale, unless a later
// stage could refuse the request once it has paid.
func (s *stage) listUpgrades(r *http.Request) {
	for _, h := range s.handlers {
		if len(h.Upgrades) > 0 && s.handlers[0].ahead.mayMeet(r, func(later *Handler) bool { return !s.visit.covers(later) }) {
			if s.gate.unsoldLog.first() {
				s.gate.logger.Warn("an upgrade is not for sale where another x429 decides later, behind authentication or the like; " +
					"put the limits side by side, or the upgrade on the last; this is logged once")
			}
			return
		}
		for _, u := range h.Upgrades {
			lane := u.lane
			for i, applies := range s.rules[:s.enforced] {
				if slices.ContainsFunc(u.skips, func(skipped *rule) bool { return skipped.id == applies.id }) {
					lane.Skips = lane.Skips.With(i)
				}
			}
			taken := slices.ContainsFunc(s.upgrades, func(other *Upgrade) bool { return other.Class == u.Class })
			if lane.Skips != 0 && !taken && len(s.upgrades) < maxUpgrades {
				s.upgrades, s.req.Upgrades = append(s.upgrades, u), append(s.req.Upgrades, lane)
			}
		}
	}
}

func (s *stage) sale(r *http.Request, u *Upgrade, t *ticket.Signed) payment.Sale {
	return payment.Sale{Class: u.Class, Price: u.Price, Ticket: &t.Ticket, URL: origin(r, s.bound.Issuer) + s.url.EscapedPath()}
}

// offeredUpgrades returns the upgrades that would get the request in with t.
func (s *stage) offeredUpgrades(r *http.Request, t *ticket.Signed) (offered []ticket.Upgrade) {
	for i, u := range s.upgrades {
		if s.decision.Upgrades.Has(i) {
			offered = append(offered, u.describe(s.sale(r, u, t), s.decision.Fresh))
		}
	}
	return offered
}

// For callers who flood, an upgrade keeps so many descriptions, of URLs so long.
const (
	repeatedSales  = 256
	maxRepeatedURL = 1024
)

// A saleID holds all in which the sales of one upgrade differ.
type saleID struct{ signature, url string }

// describe returns the upgrade as an offer lists it. fresh says that the ticket
// is offered for the first time.
func (u *Upgrade) describe(sale payment.Sale, fresh bool) ticket.Upgrade {
	id := saleID{sale.Ticket.Sig, sale.URL}
	described, ok := u.described.Get(id)
	if !ok {
		described = ticket.Upgrade{
			Class: u.Class, NotBeforeMs: u.lane.Wait.Milliseconds(),
			Amount: u.Price.Amount.String(), Asset: u.Price.Asset, Rail: u.rail.Name(),
		}
		described.Terms, _ = u.rail.Terms(sale)
		if !fresh && len(sale.URL) <= maxRepeatedURL {
			u.described.Put(id, described)
		}
	}
	return described
}

// wantsToBuy reports whether the request has a payment, or asks for a price, that
// could be of use. A ticket that has expired, or is due and reserved, has none.
func (s *stage) wantsToBuy(now time.Time) bool {
	t := s.req.Ticket
	return t != nil && s.visit.purchase != nil && !now.After(t.NotAfter) && (!t.ID.Reserved || now.Before(t.NotBefore))
}

// buy decides a request that wants to. An error may be a *ticket.Rejection.
func (s *stage) buy(r *http.Request) error {
	purchase := s.visit.purchase
	class := purchase.Get(ticket.HeaderUpgrade)
	err := payment.Invalid("No such upgrade is for sale here.")
	for i, u := range s.upgrades {
		proofs := purchase[u.rail.Header()]
		switch {
		case class != "" && class != u.Class:
		case len(proofs) > 1 || len(proofs) == 1 && len(proofs[0]) > payment.MaxProofSize:
			s.buying, err = u, payment.Invalid("A payment comes in one header of at most 8 KiB.")
		case len(proofs) == 1:
			accepted, refusal := u.rail.Accept(proofs[0], s.sale(r, u, s.presented))
			if refusal == nil {
				return s.collect(r, i, accepted)
			}
			if s.buying == nil {
				s.buying, err = u, refusal
			}
		case class != "" && len(purchase) == 1:
			return s.quote(r, i)
		}
	}
	s.demand(r)
	return err
}

func (s *stage) collect(r *http.Request, i int, p payment.Payment) error {
	s.buying, s.req.Payment = s.upgrades[i], &limiter.Payment{Upgrade: s.req.Upgrades[i]}
	d, header, err := p.Collect(r.Context(), s.gate.store, &s.req)
	maps.Copy(s.Header(), header)
	if _, refused := errors.AsType[*ticket.Rejection](err); refused || d.Outcome == limiter.Replayed {
		s.demand(r)
	}
	s.decision = d
	return err
}

// quote answers a request for the price of the i'th upgrade with a 402, if paying
// would get it in and nothing else would.
func (s *stage) quote(r *http.Request, i int) error {
	store, lane := s.gate.store, s.req.Upgrades[i]
	payable := s.req.Ticket.Issued().Add(lane.Wait + time.Millisecond)
	if time.Until(payable) <= maxQuoteDelay {
		lane.Wait = 0
	}
	peek := s.req
	peek.Payment, peek.Peek = &limiter.Payment{Upgrade: lane}, true
	d, err := store.Decide(r.Context(), time.Now(), &peek)
	switch {
	case err != nil || d.Outcome != limiter.Admitted:
		s.decision = d
		return err
	case !d.Paid:
		s.decision, err = store.Decide(r.Context(), time.Now(), &s.req)
		return err
	}
	select {
	case <-time.After(time.Until(payable)):
	case <-r.Context().Done():
	}
	s.buying = s.upgrades[i]
	s.demand(r)
	price := s.buying.Price
	return &ticket.Rejection{
		Code:    ticket.PaymentRequired,
		Message: "Send the ticket again with a payment of " + price.Amount.String() + " " + price.Asset + " on the " + s.buying.rail.Name() + " rail.",
	}
}

// demand sets the headers with which the rail's clients expect a 402.
func (s *stage) demand(r *http.Request) {
	if u := s.buying; u != nil {
		_, header := u.rail.Terms(s.sale(r, u, s.presented))
		maps.Copy(s.Header(), header)
	}
}

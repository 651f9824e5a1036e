package gate

import (
	"crypto/ed25519"
	"net/http/httptest"
	"testing"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/ticket"
)

func TestTicketIsRepeatedWithoutSigning(t *testing.T) {
	g, h := New(nil, nil, false, nil), &Handler{Rate: "1/s"}
	g.issuer = ticket.NewIssuer(ticket.NewSigningKey("", ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
	if err := h.Check(); err != nil {
		t.Fatal(err)
	}
	s := new(stage)
	offer := func(url string, id limiter.TicketID, fresh bool) *ticket.Signed {
		r := httptest.NewRequest("GET", url, nil)
		s.gate, s.handlers, s.method, s.url = g, append(s.handlers, h), r.Method, r.URL
		s.join(new(visit), nil)
		defer s.reset()
		s.charge(h.rules[0], limiter.Key{}, 1, 1)
		s.decision.Ticket.ID, s.decision.Fresh = id, fresh
		return s.ticketToOffer(r)
	}

	id := limiter.TicketID{Serial: 1}
	if first := offer("http://a.test/x", id, true); offer("http://A.test/x?y", id, false) != first {
		t.Error("the same ticket was signed twice")
	}
	for _, url := range [][2]string{{"http://a.test", "/y"}, {"http://b.test", "/y"}, {"https://b.test", "/y"}} {
		if got := offer(url[0]+url[1], id, false); got.Issuer != url[0] || got.Resource != "GET "+url[1] {
			t.Errorf("%s got the ticket for %s at %s", url, got.Resource, got.Issuer)
		}
	}
	if id.Epoch++; offer("https://b.test/y", id, false).ID != id.String() {
		t.Error("a ticket of another epoch was repeated")
	}
}

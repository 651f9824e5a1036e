package tests

import (
	"crypto/ed25519"
	"strings"
	"testing"
	"time"

	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/ticket"
)

var (
	trustedPayer = ed25519.NewKeyFromSeed([]byte("a payer that the servers trust.."))
	strangePayer = ed25519.NewKeyFromSeed([]byte("a payer whom nobody has heard of"))
)

func publicKey(key ed25519.PrivateKey) string {
	return ticket.FormatPublicKey(key.Public().(ed25519.PublicKey))
}

// selling returns an x429 directive with the given limits and an upgrade.
func selling(limits string, options ...string) string {
	if !strings.Contains(strings.Join(options, " "), "rail") {
		options = append(options, "rail mock {", "trust "+publicKey(trustedPayer), "}")
	}
	return "x429 {\n" + limits + "\nupgrade immediate {\n price 0.004 USDC\n" + strings.Join(options, "\n") + "\n}\n}"
}

func (a *answer) receipt(payer ed25519.PrivateKey, class, amount string) string {
	return "X429-Mock-Payment: " + payment.NewReceipt(payer, payment.Sale{
		Class: class, Price: payment.Price{Amount: payment.MustAmount(amount), Asset: "USDC"}, Ticket: &ticket.Ticket{ID: a.ticket().ID},
	})
}

// paid returns the headers that present the answer's ticket and pay for it.
func (a *answer) paid() []string {
	return []string{a.presented(), a.receipt(trustedPayer, "immediate", "0.004")}
}

func (a *answer) wantUpgrades(n int) *answer {
	a.t.Helper()
	if len(a.body.Upgrades) != n {
		a.t.Errorf("want %d upgrades in %s", n, a.raw)
	}
	return a
}

func TestReceiptAdmitsOneRequestEarly(t *testing.T) {
	t.Parallel()
	for name, rate := range map[string]string{"reserved": "1/50s", "unreserved": "1/1h"} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(s *server) {
				config := site(selling("limit api "+rate, "capacity 10/1m", "wait 1s"))
				c := s.start(config).client(0)
				c.get("/").served()
				offer := c.get("/").limited()
				if !strings.Contains(offer.raw, `"upgrades":[{"class":"immediate","notBeforeMs":1000,"price":{"amount":"0.004","asset":"USDC","rail":"mock"}}]`) ||
					!strings.Contains(c.get("/.well-known/x429.json").raw, `"paymentModes":["mock"]`) {
					s.Errorf("the upgrade is not listed: %s", offer.raw)
				}
				paid := offer.paid()
				c.get("/", paid...).want(429, "ticket_too_early").wantUpgrades(1)
				offer.sleep(time.Second)

				for _, bad := range []string{
					"X429-Mock-Payment: ???",
					offer.receipt(strangePayer, "immediate", "0.004"),
					offer.receipt(trustedPayer, "immediate", "0.003"),
					offer.receipt(trustedPayer, "gold", "0.004"),
					c.get("/", clientKey(1)).receipt(trustedPayer, "immediate", "0.004"),
					"X429-Mock-Payment: " + strings.Repeat("A", 9000),
				} {
					c.get("/", offer.presented(), bad).want(402, "payment_invalid")
				}
				if got := together(10, func(int) *answer { return c.get("/", paid...) }); got[200] != 1 || got[410] != 9 {
					s.Errorf("statuses: %v", got)
				}
				s.wantArrivals(2)
				if got := s.arrivals()[1].header; got["X429-Mock-Payment"] != nil {
					s.Errorf("the upstream saw %v", got)
				}
				if next := c.get("/").limited(); next.ticket().ID == offer.ticket().ID {
					s.Error("the spent ticket is offered again")
				}

				for _, restart := range []func(){s.stop, s.crash} {
					restart()
					s.start(config).get("/", paid...).want(410, "ticket_spent")
				}
			})
		})
	}
}

func TestPayingGivesThePlaceBackAndDelaysNobody(t *testing.T) {
	eachStore(t, func(s *server) {
		c := s.start(site(selling("limit all 1/3s", "capacity 1/1h", "wait 0s"))).client(0, clientKey(1))
		c.get("/").served()
		payer, waiter := c.get("/").booked(), c.get("/").booked()
		c.get("/", payer.paid()...).served()
		if next := c.get("/").booked().wantUpgrades(0); !next.ticket().NotBefore.Before(waiter.ticket().NotBefore) {
			s.Errorf("the place was not given back: %s", next.raw)
		}

		if a := c.get("/", waiter.paid()...).want(429, "upgrade_sold_out").wantUpgrades(0); a.presented() != waiter.presented() || !a.body.Reserved {
			s.Errorf("got %s", a.raw)
		}
		waiter.due()
		c.get("/", waiter.paid()...).served() // for free, so the capacity does not matter
	})
}

func TestPayingSkipsOnlyWhatItSays(t *testing.T) {
	eachStore(t, func(s *server) {
		c := s.start(site(selling("limit soft 1/1h\n limit hard 3/1h\n max_wait 1s", "capacity 9/1h", "wait 0s", "skips soft"))).client(0, clientKey(1))
		c.get("/").served()
		offers := []*answer{c.get("/").wantUpgrades(1), c.get("/"), c.get("/")}
		c.get("/", offers[0].paid()...).served()
		c.get("/", offers[1].paid()...).served()
		if a := c.get("/", offers[2].paid()...).limited().wantUpgrades(0); a.presented() != offers[2].presented() {
			s.Errorf("got %s", a.raw)
		}
		c.get("/").limited().wantUpgrades(0)
	})
}

func TestTrustClientMeansTheTicketsOwnKey(t *testing.T) {
	s := serve(t, selling("limit api 1/1h", "capacity 9/1h", "wait 0s", "rail mock {", "trust client", "}"))
	c := s.client(0, "X429-Client-Key: "+publicKey(strangePayer))
	c.get("/").served()
	offer := c.get("/").limited()
	c.get("/", offer.paid()...).want(402, "payment_invalid")
	c.get("/", offer.presented(), offer.receipt(strangePayer, "immediate", "0.0040")).served()
}

func TestNothingIsForSaleUnlessConfigured(t *testing.T) {
	s := serve(t, "x429 1/1m")
	s.get("/").served()
	offer := s.get("/").wantUpgrades(0)
	if a := s.get("/", offer.paid()...).want(402, "payment_invalid"); a.body.Error.Retryable {
		t.Errorf("got %s", a.raw)
	}
}

func TestNothingIsSoldAheadOfALimitThatCouldStillRefuse(t *testing.T) {
	s := serve(t, selling("limit api 1/1m", "capacity 9/1h", "wait 0s")+"\nrequest_header Between yes\nhandle /later {\n x429 1/1h\n}")
	s.get("/later").served()
	s.get("/later", s.get("/later").wantUpgrades(0).paid()...).want(402, "payment_invalid")
	s.get("/", s.get("/").wantUpgrades(1).paid()...).served()
}

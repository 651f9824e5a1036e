package tests

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// arrangements put a limit for /export, INNER, beside one for all, OUTER.
var arrangements = map[string]string{
	"side by side":      "x429 /export INNER\nx429 OUTER",
	"in a route":        "route {\n x429 OUTER\n x429 /export INNER\n}",
	"nested":            "encode gzip\nx429 OUTER\nhandle /export {\n x429 INNER\n}\nhandle {\n}",
	"behind a prefix":   "x429 OUTER\nhandle_path /export* {\n x429 / INNER\n}",
	"in sibling routes": "route {\n x429 OUTER\n}\nroute {\n x429 /export INNER\n}",
	"split by auth":     "x429 OUTER\nhandle /export {\n basic_auth {\n ann " + passwordHash + "\n }\n x429 INNER\n}",
}

func eachArrangement(t *testing.T, outer, inner string, test func(s *server, c *client, split bool)) {
	t.Parallel()
	for name, directives := range arrangements {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(s *server) {
				s.start(site(strings.NewReplacer("OUTER", outer, "INNER", inner).Replace(directives)))
				test(s, s.client(0, as("ann")), name == "split by auth")
			})
		})
	}
}

func TestSeveralDirectivesChargeAllOrNone(t *testing.T) {
	eachArrangement(t, "4/1h", "2/1h", func(s *server, c *client, _ bool) {
		c.get("/export").served().wantHeaders("RateLimit-Limit: 2; window=3600", "RateLimit-Remaining: 1")
		c.wantStatuses("200 429 429 429", "/export")
		c.get("/export").limited().wantHeaders("RateLimit-Limit: 2; window=3600", "RateLimit-Remaining: 0")
		c.wantStatuses("200 200 429", "/")
		s.wantArrivals(4)
	})
}

func TestTicketFromTheInnerDirectivePassesTheOuter(t *testing.T) {
	eachArrangement(t, "2/4s", "1/2s", func(s *server, c *client, _ bool) {
		c.get("/export").served()
		offer := c.get("/export", clientKey(1)).booked()
		c.get("/") // takes what the outer limit has left, unless that is booked
		c.get("/export", clientKey(1), offer.due()).served()
		s.wantWithinLimit(2, 4*time.Second)
	})
}

func TestTicketFromTheOuterDirectivePassesTheInner(t *testing.T) {
	eachArrangement(t, "1/2s", "1/4s", func(s *server, c *client, split bool) {
		c.get("/export").served()
		offer := c.get("/export").booked()
		if both := slices.Equal(slices.Sorted(slices.Values(offer.body.Violated)), []string{"default", "default_2"}); both == split {
			s.Errorf("the refusal names %v", offer.body.Violated)
		}
		offer.obey()
		c.get("/export").served()
		s.wantWithinLimit(1, 4*time.Second)
	})
}

func TestOneNameOnTwoDirectivesIsChargedOnce(t *testing.T) {
	const limit = "{\n limit api 2/1h {\n by everyone\n }\n}"
	eachArrangement(t, limit, limit, func(_ *server, c *client, _ bool) {
		c.wantStatuses("200 200 429", "/export")
	})
}

func TestRefusalAfterTheUpstreamRefundsNothing(t *testing.T) {
	s := serve(t, `x429 3/1h
		reverse_proxy /a UPSTREAM {
			@failed status 5xx
			handle_response @failed {
				x429 1/1h
				respond 502
			}
		}`)
	s.client(0).wantStatuses("502 429 429 429 429", "/a?status=500")
	s.wantArrivals(3)
}

func TestHoldAtALaterDirectiveStillCountsAtTheEarlier(t *testing.T) {
	s := serve(t, "x429 1/2s\nrequest_header Between yes\nhandle /export {\n x429 1/5s\n}")
	s.get("/export").served()
	s.get("/export").booked().obey()
	s.get("/export").served()
	s.get("/other").limited()
}

func TestTicketFromAnotherDirectiveIsStillForItsOwnPath(t *testing.T) {
	s := serve(t, "x429 /a 1/1m {\n issuer https://api.example.com\n}\nx429 /b 1/1m")
	s.get("/a").served()
	s.get("/b", s.get("/a").presented()).want(403, "ticket_wrong_resource")
	s.get("/b").served()
	if got := s.get("/b").limited().body.Issuer; got != "https://api.example.com" {
		t.Errorf("the site's discovery and its tickets disagree: %s", got)
	}
}

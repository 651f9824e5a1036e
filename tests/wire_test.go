package tests

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func members(t *testing.T, object []byte) string {
	t.Helper()
	var m map[string]json.RawMessage
	if err := json.Unmarshal(object, &m); err != nil {
		t.Fatalf("%v in %s", err, object)
	}
	return strings.Join(slices.Sorted(maps.Keys(m)), " ")
}

func wantJSON(t *testing.T, got, want string) {
	t.Helper()
	var g, w any
	if json.Unmarshal([]byte(got), &g) != nil || json.Unmarshal([]byte(want), &w) != nil || !reflect.DeepEqual(g, w) {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAdmittedResponse(t *testing.T) {
	s := serve(t, "x429 {\n limit loose 100/1h\n limit tight 3/1m\n}")
	s.get("/").served().wantHeaders("RateLimit-Limit: 3; window=60", "RateLimit-Remaining: 2", "RateLimit-Reset: 60", "X429-Version: ")
	s.get("/?header=RateLimit-Remaining:999", "X429-Mock-Payment: x").served().wantHeaders("RateLimit-Remaining: 1")
	if got := s.arrivals()[1].header; got["X429-Mock-Payment"] != nil {
		t.Errorf("the upstream saw %v", got)
	}
}

func TestBudgetHeadersOnEveryKindOfResponse(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.write("file.txt", "from disk")
	s.start(`http://SITE {
		x429 9/1m
		root DIR
		file_server /file.txt
		error /error 418
		handle_errors {
			respond "sorry"
		}
	}`)
	for i, path := range []string{"/file.txt", "/error", "/nothing"} {
		s.get(path).wantHeaders(fmt.Sprint("RateLimit-Remaining: ", 8-i))
	}
}

func TestThrottleResponse(t *testing.T) {
	s := serve(t, "rewrite /v1/* /internal\nx429 {\n limit principal 1/1m\n issuer https://api.example.com\n}")
	s.get("/v1/a").served()
	a := s.get("/v1/a%20b?secret=1", clientKey("<é\">")).booked()

	wait := a.number("Retry-After")
	a.wantHeaders("X429-Version: 1", "Content-Type: application/json", "Cache-Control: no-store", "X-Should-Retry: ",
		`Link: </.well-known/x429.json>; rel="service-desc"`, "X-Request-Id: "+a.body.Error.RequestID,
		"RateLimit-Limit: 1; window=60", "RateLimit-Remaining: 0", fmt.Sprint("RateLimit-Reset: ", wait))
	if ms := a.number("Retry-After-Ms"); wait < 55 || wait > 60 || (ms+999)/1000 != wait {
		t.Errorf("Retry-After is %d and Retry-After-Ms %d", wait, ms)
	}
	message := fmt.Sprintf("Too many requests. Your turn is reserved: retry in %d seconds.", wait)
	wantJSON(t, a.raw, fmt.Sprintf(`{
		"x429": 1, "issuer": "https://api.example.com", "resource": "GET /v1/a%%20b", "ticket": %s, "upgrades": [],
		"redeem": {"method": "same-request", "header": "X429-Ticket"}, "reserved": true,
		"type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
		"title": "Too Many Requests", "status": 429, "detail": %q,
		"retryAfterSeconds": %d, "limit": "1; window=60", "violated-policies": ["principal"],
		"error": {"code": "rate_limited", "message": %[2]q, "request_id": %[4]q, "retryable": true}
	}`, a.body.Ticket, message, wait, a.header.Get("X-Request-Id")))

	if got := members(t, a.body.Ticket); got != "bind class id issuer kid nonce notAfter notBefore resource scope sig" {
		t.Errorf("the ticket's members are %s", got)
	}
	ticket := a.ticket()
	landing := a.at.Add(time.Duration(wait) * time.Second)
	if ticket.Class != "free" || ticket.Scope != "GET /v1/a%20b" || ticket.Bind.Type != "client-key" || ticket.Bind.Value != "key-<é\">" ||
		ticket.NotAfter.Sub(ticket.NotBefore) != 30*time.Second || landing.Before(ticket.NotBefore) || landing.After(ticket.NotAfter) {
		t.Errorf("the ticket is %+v", ticket)
	}
}

func TestLongWaitIsNotReservedForAStockClient(t *testing.T) {
	s := serve(t, "x429 {\n limit user 1/1h {\n by {header.X-Api-Key}\n }\n}")
	c := s.client(0, "X-Api-Key: sesame")
	c.get("/").served()
	a := c.get("/").limited().wantHeaders("X-Should-Retry: false")
	ticket := a.ticket()
	if a.body.Reserved || ticket.Bind.Type != "caller" || !strings.HasPrefix(ticket.Bind.Value, "hmac:") || ticket.Issuer != "http://"+s.address {
		t.Errorf("got %s", a.raw)
	}
	if strings.Contains(a.raw, "sesame") || strings.Contains(strings.ReplaceAll(a.raw, s.address, ""), "127.0.0.1") {
		t.Errorf("the offer gives the caller away: %s", a.raw)
	}
	if again := c.get("/").limited(); again.presented() != a.presented() {
		t.Errorf("a second refusal brought another ticket: %s", again.raw)
	}
	if other := c.get("/other").limited().ticket(); other.ID != ticket.ID || other.Resource != "GET /other" {
		t.Errorf("another path got %+v", other)
	}
}

// TestErrorTable goes down the table of rejections with one ticket. That it is
// still good at the end shows that none of them spent it.
func TestErrorTable(t *testing.T) {
	eachStore(t, func(s *server) {
		limits := `x429 {
			limit user 5/3s {
				by {header.User}
				cost {header.Cost}
			}
			ticket_ttl 20s
		}`
		s.start(site(limits) + strings.Replace(site(limits), "SITE", "SITE2", 1))
		c := s.client(0)
		ann, key := "User: ann", clientKey(1)
		c.get("/a", ann, "Cost: 5").served()
		offer := c.get("/a", ann, key, "Cost: 2").booked()
		keyless := c.get("/a", ann).booked()
		good := offer.presented()
		edited := func(old, with string) string {
			return present(bytes.Replace(offer.body.Ticket, []byte(old), []byte(with), 1))
		}

		early := c.get("/a", ann, key, good).want(429, "ticket_too_early").wantHeaders("X429-Version: 1")
		if early.presented() != good || !early.body.Reserved || !early.body.Error.Retryable || early.number("Retry-After") < 1 {
			s.Errorf("too early, got %s", early.raw)
		}
		offer.due()

		for name, row := range map[string]struct {
			status int
			code   string
			answer *answer
		}{
			"not base64":       {400, "ticket_malformed", c.get("/a", ann, key, "X429-Ticket: ???")},
			"empty":            {400, "ticket_malformed", c.get("/a", ann, key, "X429-Ticket: ")},
			"not an object":    {400, "ticket_malformed", c.get("/a", ann, key, present([]byte("[]")))},
			"over 4 KiB":       {400, "ticket_malformed", c.get("/a", ann, key, edited("{", "{"+strings.Repeat(" ", 3000)))},
			"repeated":         {400, "ticket_malformed", c.get("/a", ann, key, good, good)},
			"extra member":     {400, "ticket_malformed", c.get("/a", ann, key, edited("{", `{"vip":true,`))},
			"missing member":   {400, "ticket_malformed", c.get("/a", ann, key, edited(`"class":"free",`, ""))},
			"long client key":  {400, "ticket_malformed", c.get("/a", ann, "X429-Client-Key: "+strings.Repeat("k", 257))},
			"tampered":         {403, "ticket_invalid_signature", c.get("/a", ann, key, edited(`"free"`, `"paid"`))},
			"unknown kid":      {403, "ticket_invalid_signature", c.get("/a", ann, key, edited(`"kid":"`, `"kid":"x`))},
			"other issuer":     {403, "ticket_wrong_resource", c.get("http://"+s.second+"/a", ann, key, good)},
			"other method":     {403, "ticket_wrong_resource", c.send("POST", "/a", "", ann, key, good)},
			"other path":       {403, "ticket_wrong_resource", c.get("/b", ann, key, good)},
			"other client key": {403, "ticket_wrong_binding", c.get("/a", ann, clientKey(2), good)},
			"no client key":    {403, "ticket_wrong_binding", c.get("/a", ann, good)},
			"other caller":     {403, "ticket_wrong_binding", s.client(1).get("/a", ann, keyless.presented())},
			"other bucket":     {403, "ticket_wrong_binding", c.get("/a", "User: bob", key, good)},
			"higher cost":      {403, "ticket_wrong_binding", c.get("/a", ann, key, good, "Cost: 3")},
			"cost over count":  {403, "not_in_plan", c.get("/a", ann, "Cost: 6")},
		} {
			a := row.answer
			if a.status != row.status || a.body.Error.Code != row.code || a.body.Error.Retryable || a.body.Error.Message == "" {
				s.Errorf("%s: got %d %s", name, a.status, a.raw)
			}
			a.wantHeaders("Content-Type: application/problem+json", "X429-Version: ", "X429-Error: "+row.code, "Retry-After: ", "Cache-Control: no-store")
			if got := members(s.T, []byte(a.raw)); got != "detail error limit retryAfterSeconds status title type violated-policies" {
				s.Errorf("%s: the body's members are %s", name, got)
			}
		}
		s.wantArrivals(1)

		// A holder may have moved to another address, and may change the query.
		s.client(1).get("/a?page=2", ann, key, good, "Cost: 2").served()
		if spent := c.get("/a", ann, key, good).want(410, "ticket_spent"); !spent.body.Error.Retryable {
			s.Errorf("got %s", spent.raw)
		}
		s.wantArrivals(2)
		if got := s.arrivals()[1].header; got["X429-Ticket"] != nil {
			s.Errorf("the upstream saw %v", got)
		}
	})
}

func TestExpiredTicketLetsItsHolderStartOver(t *testing.T) {
	eachStore(t, func(s *server) {
		c := s.start(site("x429 1/2s {\n ticket_ttl 1s\n}")).client(0, clientKey(1))
		c.get("/").served()
		offer := c.get("/").booked()
		time.Sleep(time.Until(offer.ticket().NotAfter.Add(10 * time.Millisecond)))
		if a := c.get("/", offer.presented()).want(410, "ticket_expired"); !a.body.Error.Retryable {
			s.Errorf("got %s", a.raw)
		}
		c.get("/").served()
	})
}

func TestUnreservedTicketIsGoodOnce(t *testing.T) {
	eachStore(t, func(s *server) {
		c := s.start(site("x429 2/2s {\n max_wait 1ms\n}")).client(0, clientKey(1))
		c.wantStatuses("200 200", "/")
		offer := c.get("/").limited()
		if offer.body.Reserved {
			s.Fatalf("a place was booked beyond max_wait: %s", offer.raw)
		}
		c.wantStatuses("200 410", "/", offer.due())
	})
}

func TestCountOfZeroIsForbiddenNotThrottled(t *testing.T) {
	serve(t, "x429 0/1m").get("/").want(403, "not_in_plan").wantHeaders("Retry-After: ")
}

func TestFullStore(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.global = "x429 {\n store memory {\n max_keys 20\n }\n}"
	c := s.start(site("x429 {\n limit user 2/1h {\n by {header.User}\n }\n}")).client(0)
	c.wantStatuses("200 200 429", "/", "User: ann")
	for i := range 200 {
		c.wantStatuses("200", "/", fmt.Sprint("User: flood", i))
	}
	c.wantStatuses("429", "/", "User: ann")

	for i := range 19 {
		c.wantStatuses("200 200", "/", fmt.Sprint("User: greedy", i))
	}
	if a := c.get("/", "User: newcomer").want(503, "unavailable").wantHeaders("Retry-After: 1"); !a.body.Error.Retryable {
		t.Errorf("got %s", a.raw)
	}
	c.wantStatuses("429", "/", "User: ann")
}

func TestTicketForAVeryLongPathCanBeRedeemed(t *testing.T) {
	s := serve(t, "x429 {\n limit page 1/2s {\n by {path}\n }\n}")
	c := s.client(0, clientKey(strings.Repeat(`"`, 250)))
	together(3, func(i int) *answer {
		path := "/" + url.PathEscape(strings.Repeat("é", []int{100, 160, 2000}[i]))
		c.get(path)
		a := c.get(path, c.get(path).due())
		if a.status != 200 {
			t.Errorf("a path of %d bytes got %s", len(path), a.raw)
		}
		return a
	})
}

func TestDiscovery(t *testing.T) {
	t.Parallel()
	const options = "{\n issuer https://api.example.com\n docs https://example.com/limits\n}"
	auth := "basic_auth {\n ann " + passwordHash + "\n}\n"
	for name, directives := range map[string]string{
		"at site level":         "x429 1/1h " + options,
		"with a matcher":        "x429 /api/* 1/1h " + options,
		"behind a rewrite":      "rewrite * /index.html\nx429 /index.html 1/1h " + options,
		"from another x429":     "x429 /a/* 1/1h\nx429 1/1h " + options,
		"inside handle":         "x429_discovery\nhandle /api/* {\n x429 1/1h " + options + "\n}",
		"behind authentication": "x429_discovery\n" + auth + "x429 1/1h " + options,
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, directives)
			s.get("/.well-known/x429.json")
			a := s.get("/.well-known/x429.json").served().wantHeaders("Content-Type: application/json")
			var doc struct{ Keys json.RawMessage }
			_ = json.Unmarshal([]byte(a.raw), &doc)
			wantJSON(t, a.raw, fmt.Sprintf(`{"x429": 1, "issuer": "https://api.example.com", "docs": "https://example.com/limits",
				"keys": %s, "paymentModes": [], "headers": {"ticket": "X429-Ticket", "clientKey": "X429-Client-Key"}}`, doc.Keys))
			s.client(0).send("POST", "/.well-known/x429.json", "").want(405, "")
			s.wantArrivals(0)
		})
	}
}

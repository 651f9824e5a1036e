package client

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gowebpki/jcs"

	"github.com/caddyx429/caddy-x429/discovery"
	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/ticket"
)

const origin = "https://api.example.com"

// A script is a server that gives one reply after another, and then 200. Its
// clock is an hour ahead.
type script struct {
	replies []http.HandlerFunc
	key     ed25519.PrivateKey
	kid     string

	began   time.Time
	log     []string // of attempts: "<when> <ticket?> <payment?> <body>"
	fetches int
}

func newScript() *script {
	return &script{key: ed25519.NewKeyFromSeed(make([]byte, 32)), kid: "k1", began: time.Now()}
}

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Date", time.Now().Add(time.Hour).UTC().Format(http.TimeFormat))
	if r.URL.Path == discovery.Path {
		s.fetches++
		err := json.NewEncoder(w).Encode(discovery.New(origin, "", []*ticket.SigningKey{ticket.NewSigningKey(s.kid, s.key)}, nil))
		return w.Result(), err
	}
	line := []string{time.Since(s.began).String()}
	for _, header := range []string{ticket.HeaderTicket, ticket.HeaderMockPayment} {
		if r.Header.Get(header) != "" {
			line = append(line, strings.ToLower(header[strings.LastIndex(header, "-")+1:]))
		}
	}
	if r.Body != nil {
		body, _ := io.ReadAll(r.Body)
		r.Body.Close()
		line = append(line, string(body))
	}
	if s.log = append(s.log, strings.Join(line, " ")); len(s.replies) > 0 {
		s.replies[0](w, r)
		s.replies = s.replies[1:]
	}
	return w.Result(), nil
}

func reply(status int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, line := range headers {
			name, value, _ := strings.Cut(line, ": ")
			w.Header().Set(name, value)
		}
		w.WriteHeader(status)
	}
}

const upgrades = `[{"class": "teleport", "price": 7}, {"class": "gold", "price": {"amount": "0.001", "asset": "USDC", "rail": "barter"}},
	{"class": "immediate", "notBeforeMs": 500, "price": {"amount": "0.004", "asset": "USDC", "rail": "mock"}}]`

// offer replies with a ticket for ten seconds on. Each change is a member and its
// value, signed unless the member starts with "!".
func (s *script) offer(code ticket.Code, changes ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		t := map[string]any{
			"id": "tkt_1", "kid": s.kid, "issuer": origin, "resource": r.Method + " " + r.URL.Path, "new member": 1.5,
			"bind": ticket.Binding{Type: ticket.BindClientKey, Value: r.Header.Get(ticket.HeaderClientKey)},
		}
		for change := range slices.Chunk(changes, 2) {
			t[strings.TrimPrefix(change[0], "!")] = json.RawMessage(change[1])
		}
		unsigned, _ := json.Marshal(t)
		canonical, _ := jcs.Transform(unsigned)
		if t["sig"] = ticket.Signature(s.key, canonical); len(changes) > 0 && changes[0][0] == '!' {
			t["sig"] = ticket.Signature(s.key, nil)
		}
		signed, _ := json.Marshal(t)
		reply(429, "X429-Version: 1", "X429-Error: "+string(code), "Retry-After: 10")(w, r)
		fmt.Fprintf(w, `{"x429": 1, "ticket": %s, "reserved": true, "upgrades": %s, "news": {}}`, signed, upgrades)
	}
}

func (s *script) get(ctx context.Context, transport *Transport, body io.Reader) error {
	transport.Base = s
	req, _ := http.NewRequestWithContext(ctx, "GET", origin+"/a", body)
	resp, err := (&http.Client{Transport: transport}).Do(req)
	if err == nil {
		resp.Body.Close()
	}
	if len(req.Header) > 0 {
		return fmt.Errorf("the caller's request was changed: %v", req.Header)
	}
	return err
}

func policy(budget string) *Policy {
	return &Policy{Payers: []Payer{MockPayer{}}, Asset: "USDC", MaxPerRequest: payment.MustAmount("0.004"), Budget: payment.MustAmount(budget)}
}

func TestAttempts(t *testing.T) {
	rejection := func(code ticket.Code) http.HandlerFunc {
		return reply(code.Status(), "X429-Error: "+string(code))
	}
	type replies = []http.HandlerFunc
	for name, c := range map[string]struct {
		replies func(s *script, offer http.HandlerFunc) replies
		policy  *Policy
		want    string
		spent   string
	}{
		"redeems": {replies: func(_ *script, offer http.HandlerFunc) replies { return replies{offer} }, want: "0s, 10s ticket"},
		"too early": {
			replies: func(s *script, offer http.HandlerFunc) replies { return replies{offer, s.offer(ticket.TooEarly)} },
			want:    "0s, 10s ticket, 20s ticket",
		},
		"expired, then spent": {
			replies: func(_ *script, offer http.HandlerFunc) replies {
				return replies{offer, rejection(ticket.Expired), offer, rejection(ticket.Spent)}
			},
			want: "0s, 10s ticket, 10s, 20s ticket, 20s",
		},
		"pays": {
			replies: func(_ *script, offer http.HandlerFunc) replies { return replies{offer} },
			policy:  policy("0.004"), want: "0s, 500ms ticket payment", spent: "0.004",
		},
		"falls back on the free turn": {
			replies: func(_ *script, offer http.HandlerFunc) replies {
				return replies{offer, rejection(ticket.PaymentInvalid)}
			},
			policy: policy("1"), want: "0s, 500ms ticket payment, 10s ticket", spent: "0",
		},
		"pays once, though the upstream throttles too": {
			replies: func(s *script, offer http.HandlerFunc) replies { return replies{offer, s.offer(""), offer} },
			policy:  policy("1"), want: "0s, 500ms ticket payment, 10.5s ticket, 20.5s ticket", spent: "0.004",
		},
		"over budget": {
			replies: func(_ *script, offer http.HandlerFunc) replies { return replies{offer} },
			policy:  policy("0.0039"), want: "0s, 10s ticket", spent: "0",
		},
		"too dear": {
			replies: func(_ *script, offer http.HandlerFunc) replies { return replies{offer} },
			policy:  &Policy{Payers: []Payer{MockPayer{}}, Asset: "USDC", Budget: payment.MustAmount("1")}, want: "0s, 10s ticket", spent: "0",
		},
		"not worth it": {
			replies: func(_ *script, offer http.HandlerFunc) replies { return replies{offer} },
			policy:  func() *Policy { p := policy("1"); p.MinWait = time.Minute; return p }(), want: "0s, 10s ticket", spent: "0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScript()
				s.replies = c.replies(s, s.offer(ticket.RateLimited))
				err := s.get(t.Context(), &Transport{Pay: c.policy}, nil)
				if got := strings.Join(s.log, ", "); err != nil || got != c.want || s.fetches != 1 {
					t.Errorf("got %s, %v, after %d fetches; want %s", got, err, s.fetches, c.want)
				}
				if c.policy != nil && c.policy.Spent().String() != c.spent {
					t.Errorf("spent %s, want %s", c.policy.Spent(), c.spent)
				}
			})
		})
	}
}

func TestUnverifiedOfferIsAPlain429(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, change := range [][]string{
			{"!id", `"forged"`}, {"kid", `"unknown"`}, {"issuer", `"https://evil.example"`}, {"resource", `"GET /b"`},
			{"bind", `{"type": "client-key", "value": "other"}`}, nil,
		} {
			s := newScript()
			s.replies = []http.HandlerFunc{func(w http.ResponseWriter, r *http.Request) {
				if change == nil {
					reply(429, "X429-Version: 2", "Retry-After: 10")(w, r)
				}
				s.offer(ticket.RateLimited, change...)(w, r)
			}}
			err := s.get(t.Context(), &Transport{Pay: policy("1")}, nil)
			if err != nil || len(s.log) != 2 || strings.Contains(s.log[1], " ") || time.Since(s.began) < 10*time.Second {
				t.Errorf("%v: got %v, %v", change, s.log, err)
			}
		}
	})
}

func TestDiscoveryIsFetchedAgainOnlyForANewKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, transport := newScript(), new(Transport)
		for i, kid := range []string{"k1", "k1", "k2", "k2"} {
			s.kid, s.replies = kid, []http.HandlerFunc{s.offer(ticket.RateLimited)}
			if err := s.get(t.Context(), transport, nil); err != nil || s.fetches != 1+i/2 || !strings.HasSuffix(s.log[len(s.log)-1], "ticket") {
				t.Errorf("request %d: %v after %d fetches: %v", i, s.log, s.fetches, err)
			}
		}
	})
}

func TestPlain429(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript()
		date := func(w http.ResponseWriter, r *http.Request) {
			reply(429, "Retry-After: "+time.Now().Add(time.Hour+time.Minute).UTC().Format(http.TimeFormat))(w, r)
		}
		s.replies = []http.HandlerFunc{reply(429, "Retry-After: 20"), date, reply(429), reply(429, "Retry-After: soon"), reply(429, "Retry-After: 3")}
		var waits []time.Duration
		err := s.get(t.Context(), &Transport{MaxAttempts: 5, OnWait: func(w Wait) { waits = append(waits, w.Duration) }}, nil)

		if e, ok := errors.AsType[*Error](err); !ok || e.Reason != TooManyAttempts || e.Attempts != 5 || e.RetryAfter != 3*time.Second || len(waits) != 4 {
			t.Fatalf("got %v after %v", err, waits)
		}
		for i, least := range []time.Duration{20 * time.Second, time.Minute, time.Second, 2 * time.Second} {
			if jitter := waits[i] - least; jitter <= 0 || jitter > firstBackoff<<i/2 {
				t.Errorf("wait %d is %v, want a little over %v", i, waits[i], least)
			}
		}
	})
}

func TestContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScript()
		s.replies = []http.HandlerFunc{s.offer(ticket.RateLimited), s.offer(ticket.RateLimited)}
		short, cancel := context.WithTimeout(t.Context(), 9*time.Second)
		defer cancel()
		if e, ok := errors.AsType[*Error](s.get(short, new(Transport), nil)); !ok || e.Reason != WaitTooLong || time.Since(s.began) > 0 {
			t.Errorf("got %v after %v", e, time.Since(s.began))
		}

		cancelled, cancel := context.WithCancel(t.Context())
		time.AfterFunc(100*time.Millisecond, cancel)
		paying := policy("1")
		if err := s.get(cancelled, &Transport{Pay: paying}, nil); !errors.Is(err, context.Canceled) || !paying.Spent().IsZero() {
			t.Errorf("got %v, and spent %s", err, paying.Spent())
		}
	})
}

func TestPaymentOutageDoesNotCostTheFreeTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, down := newScript(), reply(503, "X429-Error: unavailable", "Retry-After: 1")
		s.replies = []http.HandlerFunc{s.offer(ticket.RateLimited), down, down}
		if err := s.get(t.Context(), &Transport{Pay: policy("1"), MaxAttempts: 4}, nil); err != nil || !strings.HasPrefix(s.log[3], "10s ticket") {
			t.Errorf("got %v, %v", s.log, err)
		}
	})
}

func TestBodyIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream := func() io.Reader { return io.MultiReader(strings.NewReader("bo"), strings.NewReader("dy")) }
		for _, body := range []io.Reader{strings.NewReader("body"), stream()} {
			s := newScript()
			s.replies = []http.HandlerFunc{s.offer(ticket.RateLimited)}
			if err := s.get(t.Context(), new(Transport), body); err != nil || fmt.Sprint(s.log) != "[0s body 10s ticket body]" {
				t.Errorf("got %v, %v", s.log, err)
			}
		}
		s := newScript()
		s.replies = []http.HandlerFunc{reply(429)}
		if e, ok := errors.AsType[*Error](s.get(t.Context(), &Transport{MaxBuffer: 3}, stream())); !ok || e.Reason != BodyTooLarge || s.log[0] != "0s body" {
			t.Errorf("got %v, %v", s.log, e)
		}
	})
}

// No offer or discovery document that lacks the server's signature gets a ticket
// presented or a payment made.
func FuzzOfferAndDiscovery(f *testing.F) {
	s := newScript()
	w := httptest.NewRecorder()
	s.offer(ticket.RateLimited)(w, httptest.NewRequest("GET", "/a", nil))
	doc, _ := json.Marshal(discovery.New(origin, "", []*ticket.SigningKey{ticket.NewSigningKey("k1", s.key)}, nil))
	f.Add(w.Body.Bytes(), doc)
	f.Add([]byte(`{"x429": 1, "ticket": null}`), []byte(`{"keys": [{"kid": "", "alg": "Ed25519", "publicKey": "ed25519:AAAA"}]}`))
	f.Fuzz(func(t *testing.T, offer, doc []byte) {
		base := roundTripper(func(r *http.Request) *httptest.ResponseRecorder {
			w := httptest.NewRecorder()
			if r.Header.Get(ticket.HeaderTicket) != "" || r.Header.Get(ticket.HeaderMockPayment) != "" {
				t.Errorf("it acted on %s", offer)
			}
			body := doc
			if r.URL.Path != discovery.Path {
				body = offer
				reply(429, "X429-Version: 1", "Retry-After: 10")(w, r)
			}
			_, _ = w.Write(body)
			return w
		})
		synctest.Test(t, func(*testing.T) {
			if resp, err := (&http.Client{Transport: &Transport{Base: base, Pay: policy("1"), MaxAttempts: 2}}).Get(origin + "/a"); err == nil {
				resp.Body.Close()
			}
		})
	})
}

type roundTripper func(*http.Request) *httptest.ResponseRecorder

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r).Result(), nil }

type instant struct{ resp *http.Response }

func (i instant) RoundTrip(*http.Request) (*http.Response, error) { return i.resp, nil }

// BenchmarkUnthrottled is all that the client adds to a request that gets in.
func BenchmarkUnthrottled(b *testing.B) {
	transport := &Transport{Base: instant{&http.Response{StatusCode: 200, Body: http.NoBody}}}
	req, _ := http.NewRequest("POST", origin, strings.NewReader("{}"))
	req.Header = http.Header{"Authorization": {"Bearer key"}, "Content-Type": {"application/json"}, "Accept": {"*/*"}, "User-Agent": {"bench"}}
	for b.Loop() {
		resp, err := transport.RoundTrip(req)
		if err != nil {
			b.Fatal(err)
		}
		resp.Body.Close()
	}
}

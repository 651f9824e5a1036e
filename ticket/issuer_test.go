package ticket

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2027, 1, 2, 12, 0, 0, 0, time.UTC)

func someTerms() *Terms {
	return &Terms{
		Issuer: "https://api.example.com", Resource: "GET /a", Caller: [16]byte{1},
		Charges: []Charge{{LimitID{1}, [16]byte{1}, 5}, {LimitID{2}, [16]byte{2}, 1}},
	}
}

func TestSigningAgainGivesTheSameTicket(t *testing.T) {
	_, key := loadVectors(t)
	first := NewIssuer(key).Issue("id", noon, noon, someTerms())
	if again := NewIssuer(key).Issue("id", noon, noon, someTerms()); again.Ticket != first.Ticket {
		t.Errorf("signing again gives %+v, want %+v", again.Ticket, first.Ticket)
	}
}

func TestOwnTicketIsKnownAtSight(t *testing.T) {
	_, key := loadVectors(t)
	issuer := NewIssuer(key)
	issued := issuer.Issue("id", noon, noon, someTerms())
	indented, _ := json.MarshalIndent(issued.Ticket, "", " ")

	// From here on no signature verifies, so all that passes was recognised.
	issuer.keys[0] = NewSigningKey(key.id, ed25519.NewKeyFromSeed([]byte("another key under the very same ID")[:ed25519.SeedSize]))
	for _, spelling := range [][]byte{issued.JSON(), indented} {
		if got, err := issuer.Verify(base64.URLEncoding.EncodeToString(spelling)); err != nil || got.Ticket != issued.Ticket {
			t.Errorf("%s: got %v, %v", spelling, got, err)
		}
	}
	for i := range issued.JSON() {
		changed := issued.JSON()
		changed[i] ^= 1
		if _, err := issuer.Verify(base64.URLEncoding.EncodeToString(changed)); err == nil {
			t.Errorf("%s passed", changed)
		}
	}
}

func TestCheck(t *testing.T) {
	_, key := loadVectors(t)
	ticket, err := NewIssuer(key).Verify(NewIssuer(key).Issue("id", noon, noon, someTerms()).Encode())
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		change func(*Terms)
		want   Code
	}{
		"the same":        {func(*Terms) {}, ""},
		"a lower cost":    {func(t *Terms) { t.Charges[0].Cost = 4 }, ""},
		"a limit fewer":   {func(t *Terms) { t.Charges = t.Charges[1:] }, ""},
		"a limit more":    {func(t *Terms) { t.Charges = append(t.Charges, Charge{Limit: LimitID{3}}) }, ""},
		"another issuer":  {func(t *Terms) { t.Issuer += "." }, WrongResource},
		"another path":    {func(t *Terms) { t.Resource = "GET /A" }, WrongResource},
		"another caller":  {func(t *Terms) { t.Caller[15]++ }, WrongBinding},
		"another bucket":  {func(t *Terms) { t.Charges[1].Bucket[15]++ }, WrongBinding},
		"a higher cost":   {func(t *Terms) { t.Charges[0].Cost = 6 }, WrongBinding},
		"only new limits": {func(t *Terms) { t.Charges = []Charge{{Limit: LimitID{3}}} }, WrongBinding},
	} {
		terms := someTerms()
		c.change(terms)
		if err := ticket.Check(terms); codeOf(err) != c.want {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestEveryTicketIssuedCanBePresented(t *testing.T) {
	_, key := loadVectors(t)
	issuer := NewIssuer(NewSigningKey(strings.Repeat("k", 64), key.private))
	for _, charges := range []int{1, 32} {
		for _, clientKey := range []string{"", strings.Repeat(`"`, MaxClientKeySize)} {
			for size := 0; size < 1500; size += 37 {
				terms := &Terms{Issuer: strings.Repeat("i", size/4), Resource: strings.Repeat("r", size), ClientKey: clientKey}
				for i := range charges {
					terms.Charges = append(terms.Charges, Charge{LimitID{byte(i)}, [16]byte{byte(i)}, math.MaxInt64 >> 23})
				}
				ticket, err := NewIssuer(issuer.keys[0]).Verify(issuer.Issue(strings.Repeat("t", 48), noon, noon, terms).Encode())
				if err == nil {
					err = ticket.Check(terms)
				}
				if err != nil || terms.Fit() && ticket.Resource != terms.Resource {
					t.Fatalf("%d charges, a path of %d bytes: %v", charges, size, err)
				}
			}
		}
	}
}

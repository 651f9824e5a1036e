package ticket

import (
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

func TestTicketIsRepeatedWithoutSigning(t *testing.T) {
	_, key := loadVectors(t)
	issuer := NewIssuer(key)
	first := issuer.Issue("id", noon, noon, someTerms())
	if issuer.Issue("id", noon, noon, someTerms()) != first {
		t.Error("the same ticket was signed twice")
	}
	if got, _ := issuer.Verify(first.Encode()); got != first {
		t.Error("a ticket just issued was not recognised")
	}
	if again := NewIssuer(key).Issue("id", noon, noon, someTerms()); again.Ticket != first.Ticket {
		t.Errorf("signing again gives %+v, want %+v", again.Ticket, first.Ticket)
	}
	other := someTerms()
	other.Resource = "GET /b"
	if got := issuer.Issue("id", noon, noon, other); got.Resource != "GET /b" {
		t.Errorf("other terms got the ticket for %s", got.Resource)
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

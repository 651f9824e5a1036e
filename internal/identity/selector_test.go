package identity

import (
	"math/rand/v2"
	"net/netip"
	"net/url"
	"strings"
	"testing"
)

func TestQueryIsReadAsUpstreamsReadIt(t *testing.T) {
	rng, found := rand.New(rand.NewPCG(1, 2)), 0
	pieces := []string{"&", "&", "&k=", "k", "%6b", "=", "+", " ", "%20", "%", "%zz", ";", "a", "b"}
	for i := range 20_000 {
		var query string
		if i < 100 {
			query = strings.Repeat("&", 9_998)
		}
		for range rng.IntN(10) {
			query += pieces[rng.IntN(len(pieces))]
		}
		parsed, _ := url.ParseQuery(query)
		for _, name := range []string{"k", "k ", ""} {
			if got, want := queryValues(query, name), ends(parsed[name]); got != want {
				t.Fatalf("%q in %q: got %q, want %q", name, query, got, want)
			} else if got[0] != got[1] {
				found++
			}
		}
	}
	if found < 100 {
		t.Errorf("only %d queries repeated a parameter", found)
	}
}

func TestAnonymousCallersAreClients(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"192.0.2.1", "::ffff:192.0.2.1", true},
		{"2001:db8::1", "2001:db8::ffff:2", true},
		{"192.0.2.1", "192.0.2.2", false},
		{"192.0.2.1", "193.0.2.1", false},
		{"2001:db8:0:1::", "2001:db8:0:2::", false},
		{"2001:db8::", "2a01:db8::", false},
		{"32.1.13.184", "2001:db8::", false},
	} {
		a, b := anonymousCaller(netip.MustParseAddr(c.a)), anonymousCaller(netip.MustParseAddr(c.b))
		// Stores tell who asked last by four bytes alone.
		if (a == b) != c.same || ([4]byte(a[8:]) == [4]byte(b[8:])) != c.same {
			t.Errorf("%s is %x, and %s is %x", c.a, a, c.b, b)
		}
	}
}

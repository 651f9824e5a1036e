package payment

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"testing"

	"github.com/caddyx429/caddy-x429/ticket"
)

func TestAmountsAreExact(t *testing.T) {
	var sum Amount
	for range 1000 {
		sum = sum.Add(MustAmount("0.0010"))
	}
	if sum.String() != "1" || sum.Sub(MustAmount("0.996")).String() != "0.004" || !sum.Sub(MustAmount("2")).IsZero() {
		t.Errorf("a thousand thousandths are %s", sum)
	}
	if units, exact := MustAmount("0.004").Atomic(6); units != "4000" || !exact {
		t.Errorf("0.004 is %s millionths, %v", units, exact)
	}
	if _, exact := MustAmount("0.0000001").Atomic(6); exact {
		t.Error("a ten-millionth is a whole number of millionths")
	}
	for _, text := range []string{"", "-1", "1e3", ".5", "1.", "0,004", "$1", "0.0000000000000000001"} {
		if _, err := ParseAmount(text); err == nil {
			t.Errorf("%q parses", text)
		}
	}
}

// Only the bytes that the payer signed are ever accepted, in whatever spelling.
func FuzzReceipt(f *testing.F) {
	payer := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	rail, err := NewMock([]string{ticket.FormatPublicKey(payer.Public().(ed25519.PublicKey)), TrustClient})
	if err != nil {
		f.Fatal(err)
	}
	sale := Sale{Class: "immediate", Price: Price{MustAmount("0.004"), "USDC"}, Ticket: &ticket.Ticket{ID: "tkt_1"}}
	receipt := Receipt{MockName, "tkt_1", "immediate", "0.0040", "USDC", ticket.FormatPublicKey(payer.Public().(ed25519.PublicKey)), "n", ""}
	f.Add(receipt.canonical())
	signed := string(receipt.canonical())
	receipt.Sig = ticket.Signature(payer, receipt.canonical())
	good := receipt.canonical()
	if _, err := rail.Accept(base64.URLEncoding.EncodeToString(good), sale); err != nil {
		f.Fatal(err)
	}
	f.Add(good)
	f.Add(append([]byte(`{"Class":"other",`), good[1:]...))
	f.Add(append([]byte(`{"class":"other",`), good[1:]...))
	f.Add(Receipt{MockName, "tkt_1", "immediate", "0.004", "USDC", "ed25519:AAAA", "n", receipt.Sig}.canonical())

	f.Fuzz(func(t *testing.T, raw []byte) {
		if _, err := rail.Accept(base64.RawURLEncoding.EncodeToString(raw), sale); err != nil {
			return
		}
		var members map[string]string
		_ = json.Unmarshal(raw, &members)
		delete(members, "sig")
		if unsigned, _ := json.Marshal(members); string(unsigned) != signed {
			t.Errorf("accepted %s", raw)
		}
	})
}

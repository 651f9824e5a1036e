package x402

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/caddyx429/caddy-x429/payment"
)

const payTo = "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"

var sale = payment.Sale{Class: "immediate", Price: payment.Price{Amount: payment.MustAmount("0.004"), Asset: "USDC"}}

func newRail(t testing.TB, token *Token) *Rail {
	rail, err := New(Config{Facilitator: "http://127.0.0.1:1", Network: "eip155:84532", PayTo: payTo, Token: token})
	if err != nil {
		t.Fatal(err)
	}
	return rail
}

func TestMistypedAddressIsRefused(t *testing.T) {
	for address, valid := range map[string]bool{
		payTo: true, strings.ToLower(payTo): true, usdc["eip155:84532"].Address: true,
		strings.Replace(payTo, "833589", "833598", 1): false, payTo[:41]: false, "0x" + strings.Repeat("0", 40): false,
	} {
		if err := checkAddress("pay_to", address); (err == nil) != valid {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestPayerCanCheckTheTermsAgainstThePrice(t *testing.T) {
	other := &Token{Address: payTo, Decimals: 18}
	inUSDC, _ := newRail(t, nil).Terms(sale)
	inOther, _ := newRail(t, other).Terms(sale)
	if !bytes.Equal(Vet(inUSDC, sale.Price, nil), inUSDC) || !bytes.Equal(Vet(inOther, sale.Price, other), inOther) {
		t.Errorf("honest terms fail: %s, %s", inUSDC, inOther)
	}
	asking := func(amount string) []byte { return bytes.Replace(inUSDC, []byte(`"4000"`), []byte(amount), 1) }
	if Vet(asking(`"4000000"`), sale.Price, nil) != nil || Vet(inOther, sale.Price, nil) != nil {
		t.Error("terms for another amount or token pass")
	}
	if got := Vet(asking(`"4000000","Amount":"4000"`), sale.Price, nil); bytes.Contains(got, []byte("4000000")) {
		t.Errorf("a wallet would be shown %s", got)
	}
}

// Whatever is accepted reaches the facilitator as a transfer of the price to the
// payee, on the server's own terms.
func FuzzAccept(f *testing.F) {
	rail := newRail(f, nil)
	terms, _ := rail.requirements(sale.Price)
	accepted, _ := json.Marshal(terms)
	good := fmt.Sprintf(`{"x402Version":2,"accepted":%s,"payload":{"signature":"0x01","authorization":
		{"from":%q,"to":%[2]q,"value":"4000","validAfter":"0","validBefore":"9","nonce":"0x%064d"}}}`, accepted, payTo, 0)
	if _, err := rail.Accept(base64.StdEncoding.EncodeToString([]byte(good)), sale); err != nil {
		f.Fatal(err)
	}
	f.Add(good)
	f.Add(strings.Replace(good, `"value":"4000"`, `"value":"1","Value":"4000"`, 1))
	f.Add(strings.Replace(good, `"amount":"4000"`, `"amount":"1"`, 1))
	f.Fuzz(func(t *testing.T, text string) {
		accepted, err := rail.Accept(base64.StdEncoding.EncodeToString([]byte(text)), sale)
		if err != nil {
			return
		}
		p := accepted.(*offered).payload
		if auth := p.Payload.Authorization; p.Accepted != terms || auth.Value != "4000" || !strings.EqualFold(auth.To, payTo) {
			t.Errorf("accepted %+v", p)
		}
	})
}

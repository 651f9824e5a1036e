package payment

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/gowebpki/jcs"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/ticket"
)

// MockName is the name of the mock rail.
const MockName = "mock"

// TrustClient stands, among the payers trusted, for each ticket's own client key.
// Anyone can make such a receipt, so it is for demos and tests.
const TrustClient = "client"

// A Receipt is a mock payment: a payer's signed word that a ticket is paid for.
type Receipt struct {
	Rail     string `json:"rail"`
	TicketID string `json:"ticketId"`
	Class    string `json:"class"`
	Amount   string `json:"amount"`
	Asset    string `json:"asset"`
	Payer    string `json:"payer"`
	Nonce    string `json:"nonce"`
	Sig      string `json:"sig,omitempty"`
}

// NewReceipt returns the value of ticket.HeaderMockPayment that pays for s.
func NewReceipt(payer ed25519.PrivateKey, s Sale) string {
	r := Receipt{
		Rail: MockName, TicketID: s.Ticket.ID, Class: s.Class, Amount: s.Price.Amount.String(), Asset: s.Price.Asset,
		Payer: ticket.FormatPublicKey(payer.Public().(ed25519.PublicKey)), Nonce: "n_" + rand.Text(),
	}
	r.Sig = ticket.Signature(payer, r.canonical())
	return base64.RawURLEncoding.EncodeToString(r.canonical())
}

func (r Receipt) canonical() []byte {
	plain, _ := json.Marshal(r) // a struct of strings always encodes
	canonical, _ := jcs.Transform(plain)
	return canonical
}

// Mock is the rail that takes receipts from payers it trusts.
type Mock struct {
	payers      []ed25519.PublicKey
	trustClient bool
}

// NewMock returns a rail that trusts the given public keys, or TrustClient.
func NewMock(trust []string) (*Mock, error) {
	const usage = "write trust ed25519:<public key>... or, for a demo in which anyone can pay, trust client"
	if len(trust) == 0 {
		return nil, errors.New("the mock rail trusts nobody; " + usage)
	}
	m := new(Mock)
	for i, payer := range trust {
		if key, ok := ticket.ParsePublicKey(payer); ok {
			m.payers = append(m.payers, key)
		} else if m.trustClient = true; payer != TrustClient {
			return nil, fmt.Errorf("payer %d is not an Ed25519 public key; %s", i+1, usage)
		}
	}
	return m, nil
}

// Name implements Rail.
func (*Mock) Name() string { return MockName }

// Header implements Rail.
func (*Mock) Header() string { return ticket.HeaderMockPayment }

// CheckPrice implements Rail.
func (*Mock) CheckPrice(Price) error { return nil }

// Terms implements Rail.
func (*Mock) Terms(Sale) (json.RawMessage, http.Header) { return nil, nil }

// Accept implements Rail.
func (m *Mock) Accept(proof string, s Sale) (Payment, error) {
	var r Receipt
	raw, err := ticket.DecodeBase64(proof)
	if err == nil {
		raw, err = jcs.Transform(raw)
	}
	if err != nil || json.Unmarshal(raw, &r) != nil || !bytes.Equal(raw, r.canonical()) {
		return nil, Invalid("The receipt is not base64url JSON with exactly the members of a mock receipt.")
	}

	amount, err := ParseAmount(r.Amount)
	payer, _ := ticket.ParsePublicKey(r.Payer)
	is := func(key ed25519.PublicKey) bool { return payer != nil && key.Equal(payer) }
	client, _ := ticket.ParsePublicKey(s.Ticket.Bind.Value)
	sig := r.Sig
	r.Sig = ""
	switch {
	case r.Rail != MockName || r.Class != s.Class:
		return nil, Invalid("The receipt is for an upgrade that is not for sale here.")
	case r.TicketID != s.Ticket.ID:
		return nil, Invalid("The receipt is for another ticket.")
	case err != nil || amount.Cmp(s.Price.Amount) != 0 || r.Asset != s.Price.Asset:
		return nil, Invalid(fmt.Sprintf("The receipt is not for the price, which is %s %s.", s.Price.Amount, s.Price.Asset))
	case !slices.ContainsFunc(m.payers, is) && (!m.trustClient || !is(client)):
		return nil, Invalid("The receipt is from a payer that this server does not trust.")
	case !ticket.VerifySignature(payer, r.canonical(), sig):
		return nil, Invalid("The receipt's signature does not match its contents.")
	}
	return receipted{}, nil
}

// A receipt names its ticket, so spending the ticket spends the receipt.
type receipted struct{}

func (receipted) Collect(ctx context.Context, store limiter.Store, req *limiter.Request) (limiter.Decision, http.Header, error) {
	d, err := store.Decide(ctx, time.Now(), req)
	Confirm(ctx, store, req, d)
	return d, nil, err
}

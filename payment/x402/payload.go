package x402

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/gowebpki/jcs"

	"github.com/caddyx429/caddy-x429/payment"
)

// A payload is the protocol's PaymentPayload.
type payload struct {
	Version  int          `json:"x402Version"`
	Resource Resource     `json:"resource"`
	Accepted Requirements `json:"accepted"`
	Payload  struct {
		Signature     string        `json:"signature"`
		Authorization authorization `json:"authorization"`
	} `json:"payload"`
}

// An authorization is the transfer that the payer signed, as in EIP-3009.
type authorization struct {
	From        string `json:"from"`
	To          string `json:"to"`
	Value       string `json:"value"`
	ValidAfter  string `json:"validAfter"`
	ValidBefore string `json:"validBefore"`
	Nonce       string `json:"nonce"`
}

var (
	nonceSyntax     = regexp.MustCompile(`^0x[0-9a-fA-F]{64}$`)
	signatureSyntax = regexp.MustCompile(`^0x(?:[0-9a-fA-F]{2})+$`)
	secondsSyntax   = regexp.MustCompile(`^\d{1,78}$`)
)

// An offered is a payment that matches the terms, and that the facilitator has
// not seen yet.
type offered struct {
	rail    *Rail
	sale    payment.Sale
	payload payload
}

// Accept implements payment.Rail.
func (r *Rail) Accept(proof string, s payment.Sale) (payment.Payment, error) {
	var p payload
	raw, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(proof, "="))
	if err == nil {
		_, err = jcs.Transform(raw) // refuses repeated members
	}
	if err != nil || json.Unmarshal(raw, &p) != nil {
		return nil, payment.Invalid("PAYMENT-SIGNATURE is not an x402 payment payload in base64.")
	}

	want, _ := r.requirements(s.Price) // CheckPrice has passed
	auth := &p.Payload.Authorization
	switch {
	case p.Version != version || p.Accepted.Scheme != want.Scheme:
		return nil, payment.Invalid("This server takes x402 version 2, scheme exact.")
	case p.Accepted.Network != want.Network || !strings.EqualFold(p.Accepted.Asset, want.Asset):
		return nil, payment.Invalid("The payment is on another network or in another asset than was asked for.")
	case !addressSyntax.MatchString(auth.From) || !nonceSyntax.MatchString(auth.Nonce) || !signatureSyntax.MatchString(p.Payload.Signature) ||
		!secondsSyntax.MatchString(auth.ValidAfter) || !secondsSyntax.MatchString(auth.ValidBefore):
		return nil, payment.Invalid("The payment holds no EIP-3009 authorization.")
	case auth.Value != want.Amount || !strings.EqualFold(auth.To, want.PayTo):
		return nil, payment.Invalid("The payment is for another amount or recipient than was asked for.")
	}

	// The facilitator gets this struct and the server's own terms, never the
	// client's bytes, so it judges just what was checked here.
	p.Accepted, p.Resource = want, resourceOf(s)
	return &offered{r, s, p}, nil
}

// id names the transfer. The chain carries out one per id, and does not care
// about the case of hex digits.
func (o *offered) id() string {
	auth := &o.payload.Payload.Authorization
	return strings.ToLower(o.payload.Accepted.Network + o.payload.Accepted.Asset + auth.From + auth.Nonce)
}

// fingerprint tells apart different payments that claim one id.
func (o *offered) fingerprint() string {
	auth := &o.payload.Payload.Authorization
	return strings.ToLower(strings.Join([]string{o.id(), auth.To, auth.Value, auth.ValidAfter, auth.ValidBefore, o.payload.Payload.Signature}, " "))
}

package client

import (
	"context"
	"crypto/ed25519"
	"encoding/json"

	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/payment/x402"
	"github.com/caddyx429/caddy-x429/ticket"
)

// MockPayer pays on the mock rail, which moves no money.
type MockPayer struct {
	// Key signs the receipts. Nil means the Transport's own.
	Key ed25519.PrivateKey
}

// Rail implements Payer.
func (MockPayer) Rail() string { return payment.MockName }

// Pay implements Payer.
func (m MockPayer) Pay(_ context.Context, order Order) (Proof, error) {
	if m.Key == nil {
		m.Key = order.ClientKey
	}
	return Proof{Header: ticket.HeaderMockPayment, Value: payment.NewReceipt(m.Key, order.Sale)}, nil
}

// X402Payer pays on the x402 rail, with a wallet of yours.
type X402Payer struct {
	// Sign turns an x402 PaymentRequired object into the value of a
	// PAYMENT-SIGNATURE header. It is called only if the object asks for exactly
	// the price that the policy allowed.
	Sign func(ctx context.Context, paymentRequired json.RawMessage) (string, error)

	// Token is the one that the policy's asset names. Nil means USDC on Base or
	// Base Sepolia.
	Token *x402.Token
}

// Rail implements Payer.
func (X402Payer) Rail() string { return x402.Name }

// Pay implements Payer.
func (p X402Payer) Pay(ctx context.Context, order Order) (Proof, error) {
	terms := x402.Vet(order.Terms, order.Price, p.Token)
	if terms == nil {
		return Proof{}, nil
	}
	signature, err := p.Sign(ctx, terms)
	return Proof{Header: x402.HeaderSignature, Value: signature, Bearer: true}, err
}

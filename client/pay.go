package client

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/caddyx429/caddy-x429/payment"
)

// A Policy says when to pay. Its limits are zero until set, and then nothing is
// bought. Transports that share one share its budget.
type Policy struct {
	// Payers holds one for each rail to pay on.
	Payers []Payer

	// Asset is the only one paid in, and the unit of the amounts: "USDC".
	Asset string

	MaxPerRequest payment.Amount
	Budget        payment.Amount // in all

	// MinWait is the shortest free wait that is worth paying to skip.
	MinWait time.Duration

	mu    sync.Mutex
	spent payment.Amount
}

// Spent returns what has been paid, and what may yet be taken for payments sent.
func (p *Policy) Spent() payment.Amount {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.spent
}

func (p *Policy) reserve(amount payment.Amount) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	total := p.spent.Add(amount)
	if total.Cmp(p.Budget) > 0 {
		return false
	}
	p.spent = total
	return true
}

func (p *Policy) giveBack(amount payment.Amount) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spent = p.spent.Sub(amount)
}

// A Payer pays on one rail.
type Payer interface {
	// Rail is the rail's name in offers.
	Rail() string

	// Pay makes a payment of no more than the order's price, which the policy has
	// allowed. It returns the zero Proof to decline.
	Pay(ctx context.Context, order Order) (Proof, error)
}

// An Order is an upgrade to be bought.
type Order struct {
	payment.Sale
	Terms     json.RawMessage    // the upgrade's member named after the rail, if any
	ClientKey ed25519.PrivateKey // the Transport's
}

// A Proof is a payment as a request header.
type Proof struct {
	Header, Value string

	// Bearer says that whoever holds the proof can take the money. Once sent, it
	// counts against the budget even if the server says that it refused it.
	Bearer bool
}

type purchase struct {
	payment.Sale
	wait  time.Duration
	proof Proof
	sent  bool
}

// buy pays for the cheapest upgrade that the policy allows. It returns nil if
// there is none.
func (x *exchange) buy(r *refusal) (*purchase, error) {
	policy := x.transport.Pay
	if policy == nil || r.retryAfter < policy.MinWait {
		return nil, nil
	}
	var best *purchase
	var order Order
	var payer Payer
	for _, raw := range x.offer.Upgrades {
		var u struct {
			Class       string `json:"class"`
			NotBeforeMs uint32 `json:"notBeforeMs"`
			Price       struct {
				payment.Price
				Rail string `json:"rail"`
			} `json:"price"`
		}
		var members map[string]json.RawMessage
		if json.Unmarshal(raw, &u) != nil || json.Unmarshal(raw, &members) != nil || u.Class == "" {
			continue
		}
		price, wait := u.Price.Price, time.Duration(u.NotBeforeMs)*time.Millisecond
		if price.Asset != policy.Asset || price.Amount.IsZero() || price.Amount.Cmp(policy.MaxPerRequest) > 0 ||
			wait >= r.retryAfter || !x.mayWaitUntil(r.received.Add(wait)) || best != nil && price.Amount.Cmp(best.Price.Amount) >= 0 {
			continue
		}
		for _, p := range policy.Payers {
			if p.Rail() == u.Price.Rail {
				best = &purchase{Sale: payment.Sale{Class: u.Class, Price: price, URL: x.req.URL.Redacted(), Ticket: &x.offer.ticket}, wait: wait}
				order, payer = Order{best.Sale, members[p.Rail()], x.transport.key}, p
			}
		}
	}
	if best == nil || !policy.reserve(best.Price.Amount) {
		return nil, nil
	}

	var err error
	if best.proof, err = payer.Pay(x.req.Context(), order); err == nil && best.proof.Header != "" {
		return best, nil
	}
	policy.giveBack(best.Price.Amount)
	if err != nil {
		return nil, fmt.Errorf("paying on the %s rail: %w", payer.Rail(), err)
	}
	return nil, nil
}

// abandonPurchase drops a payment that did not get the request in.
func (x *exchange) abandonPurchase() {
	p := x.purchase
	if x.purchase = nil; p == nil {
		return
	}
	if p.sent && p.proof.Bearer {
		x.declined = true // a second one would take the request past its own limit
	} else {
		x.transport.Pay.giveBack(p.Price.Amount)
	}
}

// closePurchase counts the payment, if any, as spent, and its ticket with it: the
// request got past the limiter, or may have. If something behind that throttles
// it too, it does not pay again.
func (x *exchange) closePurchase() {
	if x.purchase != nil {
		x.purchase, x.offer, x.declined = nil, nil, true
	}
}

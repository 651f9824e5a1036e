// Package payment lets a client buy an earlier turn. A Rail is one way to pay;
// this package has the mock one, which moves no money.
package payment

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/ticket"
)

// MaxProofSize is the longest value of a payment header, in bytes.
const MaxProofSize = 8192

// ErrUnavailable marks a payment that could not be checked or settled for now.
// The client may send the same payment again.
var ErrUnavailable = errors.New("the payment service is unavailable")

// A Price is an amount of an asset such as "USDC".
type Price struct {
	Amount Amount `json:"amount"`
	Asset  string `json:"asset"`
}

// A Sale is one upgrade for one ticket. Class and Price come from the server's
// configuration, never from the client.
type Sale struct {
	Class  string
	Price  Price
	URL    string // of the request
	Ticket *ticket.Ticket
}

// A Rail is a way to pay. It is safe for concurrent use.
type Rail interface {
	// Name is how offers and discovery call the rail.
	Name() string

	// Header is the canonical name of the request header that carries a payment.
	Header() string

	// CheckPrice returns an error if the rail cannot charge p.
	CheckPrice(p Price) error

	// Terms returns what a client needs to pay, beyond the price: JSON for the
	// offer, and headers for a 402. Both may be nil.
	Terms(s Sale) (json.RawMessage, http.Header)

	// Accept checks the value of the header as far as it can without the
	// network. An error is a *ticket.Rejection.
	Accept(proof string, s Sale) (Payment, error)
}

// A Payment has been accepted but not collected.
type Payment interface {
	// Collect asks the store to admit req, whose Payment is set, and takes the
	// money if and only if the decision is a paid admission. The headers are
	// for the response. An error is a *ticket.Rejection, ErrUnavailable or the
	// store's, and leaves the ticket good.
	Collect(ctx context.Context, store limiter.Store, req *limiter.Request) (limiter.Decision, http.Header, error)
}

// Invalid returns the error for a payment that is refused.
func Invalid(message string) error {
	return &ticket.Rejection{Code: ticket.PaymentInvalid, Message: message}
}

// Confirm makes the admission d final, if it is a paid one.
func Confirm(ctx context.Context, store limiter.Store, req *limiter.Request, d limiter.Decision) {
	if d.Outcome == limiter.Admitted && d.Paid {
		// If this fails, the ticket's place expires instead of being given back.
		_, _ = store.Settle(context.WithoutCancel(ctx), time.Now(), req, d, nil)
	}
}

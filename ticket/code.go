package ticket

import "net/http"

// A Code says why a request was turned away. It is the "error.code" of the
// body and the value of HeaderError.
type Code string

// The codes, in the order in which a server checks for them.
const (
	Malformed        Code = "ticket_malformed"
	InvalidSignature Code = "ticket_invalid_signature"
	WrongResource    Code = "ticket_wrong_resource"
	WrongBinding     Code = "ticket_wrong_binding"
	Expired          Code = "ticket_expired"
	PaymentInvalid   Code = "payment_invalid"
	TooEarly         Code = "ticket_too_early"
	Spent            Code = "ticket_spent"
	SoldOut          Code = "upgrade_sold_out"
	PaymentRequired  Code = "payment_required"
	RateLimited      Code = "rate_limited"
	NotInPlan        Code = "not_in_plan"
	Unavailable      Code = "unavailable"
)

// Status returns the HTTP status that goes with c.
func (c Code) Status() int {
	switch c {
	case Malformed:
		return http.StatusBadRequest
	case Expired, Spent:
		return http.StatusGone
	case PaymentInvalid, PaymentRequired:
		return http.StatusPaymentRequired
	case TooEarly, SoldOut, RateLimited:
		return http.StatusTooManyRequests
	case Unavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusForbidden
	}
}

// Retryable reports whether the request may succeed if sent again: later, or
// without its ticket.
func (c Code) Retryable() bool {
	return c.Status() >= http.StatusGone
}

// A Rejection is the error for a ticket or payment that cannot be accepted.
type Rejection struct {
	Code    Code
	Message string // a sentence for the client; it quotes nothing that it sent
}

func (r *Rejection) Error() string { return string(r.Code) + ": " + r.Message }

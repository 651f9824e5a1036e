package gate

import (
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/ticket"
)

const visitVar = "x429.visit"

// A visit is one request on its way through any number of x429 handlers. Its log
// line and placeholders need it after the last has returned, so unlike a stage it
// cannot be recycled, and is kept small.
type visit struct {
	clientKey string
	ticket    *ticket.Signed // authentic, and not yet taken by a stage
	purchase  http.Header    // those of Gate.purchaseHeaders that were sent

	report report

	last     *stage
	response response // of the first stage
	refused  bool
}

// stages yields the visit's stages, the latest first.
func (v *visit) stages(yield func(*stage) bool) {
	for s := v.last; s != nil; s = s.previous {
		if !yield(s) {
			return
		}
	}
}

// covers reports whether a stage has decided for h.
func (v *visit) covers(h *Handler) bool {
	for s := range v.stages {
		if slices.Contains(s.handlers, h) {
			return true
		}
	}
	return false
}

// charged reports whether a stage has the bucket among its charges.
func (v *visit) charged(bucket limiter.Key) bool {
	for s := range v.stages {
		for i := range s.req.Charges {
			if s.req.Charges[i].Bucket == bucket {
				return true
			}
		}
	}
	return false
}

// readHeaders takes in the client key, ticket and payment, and keeps tickets and
// payments from the upstream. An error is a *ticket.Rejection.
func (v *visit) readHeaders(header http.Header, g *Gate) (err error) {
	keys, tickets := header[ticket.HeaderClientKey], header[ticket.HeaderTicket]
	delete(header, ticket.HeaderTicket)
	for _, name := range g.purchaseHeaders {
		if values := header[name]; values != nil {
			if v.purchase == nil {
				v.purchase = http.Header{}
			}
			v.purchase[name] = values
			delete(header, name)
		}
	}

	malformed := func(message string) error { return &ticket.Rejection{Code: ticket.Malformed, Message: message} }
	if len(keys) > 1 || len(tickets) > 1 {
		return malformed("X429-Ticket and X429-Client-Key may each be sent only once.")
	}
	if len(keys) == 1 {
		if len(keys[0]) > ticket.MaxClientKeySize || !utf8.ValidString(keys[0]) {
			return malformed("X429-Client-Key must be text of at most 256 bytes.")
		}
		v.clientKey = keys[0]
	}
	if len(tickets) == 1 {
		v.ticket, err = g.issuer.Verify(tickets[0])
	}
	return err
}

package client

import (
	"cmp"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/caddyx429/caddy-x429/ticket"
)

const (
	maxRefusalSize = 64 << 10

	firstBackoff = 500 * time.Millisecond
	maxBackoff   = 30 * time.Second
)

// An exchange is one request, through all of its attempts.
type exchange struct {
	transport *Transport
	req       *http.Request
	recording *recording // nil if the body can be had again from req

	attempts  int
	clientKey []string // nil once the server's tickets have proved useless
	offer     *offer   // whose ticket is held
	due       time.Time
	purchase  *purchase
	declined  bool // a payment was refused, so no other is made
}

// A refusal is a response that calls for another attempt.
type refusal struct {
	status   int
	header   http.Header
	body     []byte
	received time.Time

	code       ticket.Code
	retryAfter time.Duration
}

func (x *exchange) run() (*http.Response, error) {
	defer x.abandonPurchase()
	for {
		resp, err := x.send()
		if err != nil || resp.Header.Get(ticket.HeaderError) == "" {
			x.closePurchase()
		}
		if err != nil || !x.refused(resp) {
			return resp, err
		}
		r := readRefusal(resp)
		giveUp := func(reason Reason) (*http.Response, error) {
			return nil, &Error{reason, x.attempts, r.retryAfter, r.status, r.header, r.body}
		}
		if x.attempts >= x.maxAttempts() {
			return giveUp(TooManyAttempts)
		}
		if x.recording != nil && !x.recording.replayable() {
			return giveUp(BodyTooLarge)
		}
		next, err := x.plan(r)
		if err != nil {
			return nil, err
		}
		if !x.mayWaitUntil(next) {
			return giveUp(WaitTooLong)
		}
		if err := x.waitUntil(next); err != nil {
			return nil, err
		}
	}
}

func (x *exchange) maxAttempts() int { return cmp.Or(x.transport.MaxAttempts, defaultMaxAttempts) }

func (x *exchange) send() (resp *http.Response, err error) {
	req := withHeader(x.req)
	if req.Header[ticket.HeaderClientKey] = x.clientKey; x.clientKey == nil {
		delete(req.Header, ticket.HeaderClientKey)
	}
	if x.offer != nil {
		req.Header.Set(ticket.HeaderTicket, x.offer.header)
	}
	if p := x.purchase; p != nil {
		p.sent = true
		req.Header.Set(p.proof.Header, p.proof.Value)
		req.Header.Set(ticket.HeaderUpgrade, p.Class)
	}
	switch x.attempts++; {
	case x.recording != nil:
		req.Body = x.recording.replay()
	case x.attempts > 1 && req.GetBody != nil:
		if req.Body, err = req.GetBody(); err != nil {
			return nil, err
		}
	}
	return x.transport.base().RoundTrip(req)
}

// refused reports whether the request was turned away unserved, and may yet get in.
func (x *exchange) refused(resp *http.Response) bool {
	if resp.StatusCode < http.StatusBadRequest {
		return false
	}
	switch code := ticket.Code(resp.Header.Get(ticket.HeaderError)); {
	case resp.StatusCode == http.StatusTooManyRequests, code == ticket.Unavailable:
		return true
	case code == ticket.PaymentInvalid:
		return x.purchase != nil
	default:
		return x.offer != nil && code != "" && code != ticket.NotInPlan
	}
}

func readRefusal(resp *http.Response) *refusal {
	r := &refusal{status: resp.StatusCode, header: resp.Header, received: time.Now(), code: ticket.Code(resp.Header.Get(ticket.HeaderError))}
	r.body, _ = io.ReadAll(io.LimitReader(resp.Body, maxRefusalSize)) // without its body it is a plain refusal
	resp.Body.Close()

	// All of these count from the server's time, so the local clock may be wrong.
	const century = 100 * 365 * 24 * time.Hour
	number := func(header string, unit time.Duration) (time.Duration, bool) {
		n, err := strconv.ParseFloat(resp.Header.Get(header), 64)
		return time.Duration(min(n*float64(unit), float64(century))), err == nil && n >= 0
	}
	if wait, ok := number("Retry-After-Ms", time.Millisecond); ok {
		r.retryAfter = wait
	} else if wait, ok := number("Retry-After", time.Second); ok {
		r.retryAfter = wait
	} else if date, err := http.ParseTime(resp.Header.Get("Retry-After")); err == nil {
		sent, err := http.ParseTime(resp.Header.Get("Date"))
		if err != nil {
			sent = r.received
		}
		r.retryAfter = max(date.Sub(sent), 0)
	}
	return r
}

// plan decides what the next attempt carries, and returns when to make it.
func (x *exchange) plan(r *refusal) (time.Time, error) {
	switch {
	case r.code == ticket.PaymentInvalid:
		x.abandonPurchase()
		x.declined = true
		return x.due, nil
	case r.code == ticket.Unavailable:
		// The same payment goes again, since it may have settled, but not at the
		// price of the free turn.
		next, lastAttempt := x.backOff(r), x.attempts+1 == x.maxAttempts()
		if x.purchase != nil && x.due.After(r.received) && (lastAttempt || next.After(x.due)) {
			return x.due, nil
		}
		return next, nil
	case r.status != http.StatusTooManyRequests:
		x.abandonPurchase()
		x.offer = nil
		return r.received, nil
	case r.header.Get(ticket.HeaderVersion) == "":
		return x.backOff(r), nil // a ticket held is still good
	}

	o, err := x.verifiedOffer(r)
	if err != nil {
		// Places booked under the client key would only be in the way now.
		x.abandonPurchase()
		x.offer, x.clientKey = nil, nil
		return x.backOff(r), nil
	}
	if x.purchase != nil && (r.code != ticket.TooEarly || o.ticket.ID != x.offer.ticket.ID) {
		x.abandonPurchase()
	}
	x.offer, x.due = o, r.received.Add(r.retryAfter)

	if x.purchase == nil && !x.declined {
		if x.purchase, err = x.buy(r); err != nil {
			return time.Time{}, err
		}
	}
	if x.purchase != nil {
		return r.received.Add(x.purchase.wait), nil
	}
	return x.due, nil
}

// backOff waits for Retry-After or an exponential backoff, whichever is longer,
// and then a random while, so that a fleet does not come back in step.
func (x *exchange) backOff(r *refusal) time.Time {
	half := min(firstBackoff<<min(x.attempts-1, 10), maxBackoff) / 2
	return r.received.Add(max(r.retryAfter, half) + rand.N(half))
}

func (x *exchange) mayWaitUntil(next time.Time) bool {
	deadline, ok := x.req.Context().Deadline()
	return (!ok || next.Before(deadline)) && (x.transport.MaxWait == 0 || time.Until(next) <= x.transport.MaxWait)
}

func (x *exchange) waitUntil(next time.Time) error {
	if report := x.transport.OnWait; report != nil && time.Until(next) > 0 {
		w := Wait{Request: x.req, Attempt: x.attempts, Duration: time.Until(next), Reserved: x.offer != nil && x.offer.Reserved}
		if x.purchase != nil {
			w.Price = &x.purchase.Price
		}
		report(w)
	}
	select {
	case <-time.After(time.Until(next)):
		return nil
	case <-x.req.Context().Done():
		return x.req.Context().Err()
	}
}

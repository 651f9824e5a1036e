package ticket

import (
	"net/http"
	"strconv"
)

const quotaExceededType = "https://iana.org/assignments/http-problem-types#quota-exceeded"

// A Refusal is the body of any answer that turns a request away. It is an
// RFC 9457 problem, an {"error": {...}} envelope as API clients expect one
// and, if it has a ticket, an x429 offer, all in one object.
type Refusal struct {
	Code      Code
	Message   string
	RequestID string

	RetryAfter int64    // in seconds
	Limit      string   // as in RateLimit-Limit: "100; window=60"
	Violated   []string // names of limits

	Ticket   *Signed // nil if there is no offer
	Reserved bool    // whether a place stands behind the ticket
	Upgrades []Upgrade
}

// An Upgrade offers an earlier turn at a price.
type Upgrade struct {
	Class       string
	NotBeforeMs int64 // from the issue of the ticket

	Amount, Asset, Rail string

	// Terms, if not nil, is JSON for a member named after the rail.
	Terms []byte
}

func (u *Upgrade) appendJSON(b []byte) []byte {
	b = appendMember(b, `{"class":`, u.Class)
	b = strconv.AppendInt(append(b, `,"notBeforeMs":`...), u.NotBeforeMs, 10)
	b = appendMember(b, `,"price":{"amount":`, u.Amount)
	b = appendMember(b, `,"asset":`, u.Asset)
	b = append(appendMember(b, `,"rail":`, u.Rail), '}')
	if u.Terms != nil {
		b = append(append(appendMember(b, ",", u.Rail), ':'), u.Terms...)
	}
	return append(b, '}')
}

// ContentType returns the media type of the body.
func (r *Refusal) ContentType() string {
	if r.Ticket != nil {
		return "application/json"
	}
	return "application/problem+json"
}

// AppendJSON appends the body to b. Floods are answered with it, so it does
// without reflection.
func (r *Refusal) AppendJSON(b []byte) []byte {
	b = append(b, '{')
	if t := r.Ticket; t != nil {
		b = strconv.AppendInt(append(b, `"x429":`...), Version, 10)
		b = appendMember(b, `,"issuer":`, t.Issuer)
		b = appendMember(b, `,"resource":`, t.Resource)
		b = append(append(b, `,"ticket":`...), t.json...)
		b = append(b, `,"upgrades":[`...)
		for i := range r.Upgrades {
			if i > 0 {
				b = append(b, ',')
			}
			b = r.Upgrades[i].appendJSON(b)
		}
		b = append(b, `],"redeem":{"method":"same-request","header":"`+HeaderTicket+`"}`...)
		b = append(strconv.AppendBool(append(b, `,"reserved":`...), r.Reserved), ',')
	}

	if status := r.Code.Status(); status == http.StatusTooManyRequests {
		b = append(b, `"type":"`+quotaExceededType+`","title":"Too Many Requests","status":429`...)
	} else {
		b = appendMember(b, `"type":"about:blank","title":`, http.StatusText(status))
		b = strconv.AppendInt(append(b, `,"status":`...), int64(status), 10)
	}
	b = append(b, `,"detail":`...)
	start := len(b)
	b = appendString(b, r.Message)
	message := b[start:]

	b = strconv.AppendInt(append(b, `,"retryAfterSeconds":`...), r.RetryAfter, 10)
	b = appendMember(b, `,"limit":`, r.Limit)
	b = append(b, `,"violated-policies":[`...)
	for i, name := range r.Violated {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendString(b, name)
	}

	b = appendMember(b, `],"error":{"code":`, string(r.Code))
	b = append(append(b, `,"message":`...), message...)
	b = appendMember(b, `,"request_id":`, r.RequestID)
	b = strconv.AppendBool(append(b, `,"retryable":`...), r.Code.Retryable())
	return append(b, "}}\n"...)
}

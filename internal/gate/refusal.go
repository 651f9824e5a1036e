package gate

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/discovery"
	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/ticket"
)

// refusal puts into words the store's decision not to admit the request.
func (s *stage) refusal(r *http.Request) *ticket.Refusal {
	d := &s.decision
	f := &s.answer
	f.Reserved = d.Reserved
	for i, rule := range s.rules[:s.enforced] {
		if d.Violated.Has(i) && !slices.Contains(f.Violated, rule.name) {
			f.Violated = append(f.Violated, rule.name)
		}
	}

	switch d.Outcome {
	case limiter.Expired:
		f.Code, f.Message = ticket.Expired, "The ticket has expired. Send the request again without it."
	case limiter.Spent:
		f.Code, f.Message = ticket.Spent, "The ticket has been used, or the server has forgotten it. Send the request again without it."
	case limiter.Impossible:
		c, name := &s.req.Charges[d.Budget.Charge], s.rules[d.Budget.Charge].name
		f.Code, f.Message = ticket.NotInPlan, fmt.Sprintf("The limit %q allows you no such requests. Waiting will not help.", name)
		if c.Count > 0 {
			f.Message = fmt.Sprintf("The request costs more than the %d that the limit %q allows you in a window. Waiting will not help.", c.Count, name)
		}
	case limiter.Early:
		f.Code, f.Message, f.Ticket = ticket.TooEarly, adviceEarly.toWait(d.Wait), s.presented
	case limiter.SoldOut:
		f.Code, f.Message, f.Ticket = ticket.SoldOut, adviceSoldOut.toWait(d.Wait), s.presented
	case limiter.Replayed:
		f.Code, f.Message = ticket.PaymentInvalid, "The payment has been used."
	default:
		advice := adviceLimited
		if d.Reserved {
			advice = adviceReserved
		}
		f.Code, f.Message, f.Ticket = ticket.RateLimited, advice.toWait(d.Wait), s.ticketToOffer(r)
	}
	if f.Ticket != nil {
		f.Upgrades = s.offeredUpgrades(r, f.Ticket)
	}
	return f
}

// refuse answers with f, and refunds what earlier stages charged.
func (s *stage) refuse(r *http.Request, f *ticket.Refusal) error {
	s.cancelAll()
	s.visit.refused = true
	s.reportRefusal(f)

	lines := &headerLines{s.Header(), s.room[:]}
	speaker := s.handlers[0]
	if s.enforced > 0 {
		i := s.decision.Budget.Charge
		speaker, f.Limit = s.rules[i].handler, s.rules[i].describe(s.req.Charges[i].Rate)
	}
	if s.decision.Outcome != 0 {
		s.setBudget(lines)
	}
	setRefusalHeaders(lines, f, s.decision.Wait, &s.visit.report)

	status := f.Code.Status()
	if status == http.StatusTooManyRequests && (speaker.HandleErrors == "all" || speaker.HandleErrors == "browsers" && isNavigation(r)) {
		return caddyhttp.HandlerError{Err: errors.New(f.Message), StatusCode: status, ID: f.RequestID}
	}
	writeRefusal(s.ResponseWriter, r, lines, f)
	return nil
}

// setRefusalHeaders sets those that do not describe the body, and completes f
// and the report. The wait applies if f is a 429 or a 503.
func setRefusalHeaders(lines *headerLines, f *ticket.Refusal, wait time.Duration, p *report) {
	f.RequestID = p.id()
	lines.set("Cache-Control", "no-store")
	lines.set("X-Request-Id", f.RequestID)
	lines.set(ticket.HeaderError, string(f.Code))
	if status := f.Code.Status(); status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		f.RetryAfter, p.retryAfter = retryAfter(wait), retryAfter(wait)
		lines.set("Retry-After", strconv.FormatInt(f.RetryAfter, 10))
		if wait > limiter.StockWait {
			lines.set("X-Should-Retry", "false") // AI SDKs would otherwise retry at once
		}
	}
	if f.Ticket != nil {
		lines.set("Retry-After-Ms", strconv.FormatInt(max((wait+time.Millisecond-1).Milliseconds(), 1), 10))
	}
}

var bodies = sync.Pool{New: func() any { return new([]byte) }}

// writeRefusal sends f, as JSON or to a browser as a page. Errors are ignored: a
// client that has left needs no answer.
func writeRefusal(w http.ResponseWriter, r *http.Request, lines *headerLines, f *ticket.Refusal) {
	if f.Ticket != nil {
		lines.set(ticket.HeaderVersion, strconv.Itoa(ticket.Version))
		if lines.header["Link"] == nil {
			lines.set("Link", discovery.Link)
		} else {
			lines.header.Add("Link", discovery.Link)
		}
	}

	body := bodies.Get().(*[]byte)
	defer bodies.Put(body)
	if isNavigation(r) {
		method, _ := asSent(r)
		*body = appendPage((*body)[:0], method, f)
		lines.set("Content-Type", "text/html; charset=utf-8")
	} else {
		*body = f.AppendJSON((*body)[:0])
		lines.set("Content-Type", f.ContentType())
	}
	w.WriteHeader(f.Code.Status())
	_, _ = w.Write(*body)
}

func retryAfter(wait time.Duration) int64 { return max(seconds(wait), 1) }

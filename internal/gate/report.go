package gate

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/ticket"
)

// The outcomes of a request that was let in. One that was not has its error code.
const (
	outcomeAdmitted = "admitted"
	outcomeRedeemed = "redeemed"
	outcomePaid     = "paid"
)

// A report is what became of a request, for the access log and for placeholders.
// Nothing is formatted unless one of them asks.
type report struct {
	outcome, limit string
	dryRun         string // a dry-run limit that would have refused
	requestID      string
	retryAfter     int64
}

// attach makes the report part of the request's log line and placeholders.
func (p *report) attach(r *http.Request, replacer *caddy.Replacer, server *caddyhttp.Server) {
	replacer.Map(p.placeholder)
	if server == nil || server.Logs != nil {
		r.Context().Value(caddyhttp.ExtraLogFieldsCtxKey).(*caddyhttp.ExtraLogFields).Add(zap.Inline(p))
	}
}

func (p *report) placeholder(name string) (any, bool) {
	switch name {
	case "http.x429.outcome":
		return p.outcome, true
	case "http.x429.limit":
		return p.limit, true
	case "http.x429.dry_run":
		return p.dryRun, true
	case "http.x429.request_id":
		return p.id(), true
	case "http.x429.retry_after":
		return p.retryAfter, true
	}
	return nil, false
}

// MarshalLogObject implements zapcore.ObjectMarshaler.
func (p *report) MarshalLogObject(log zapcore.ObjectEncoder) error {
	if p.outcome != "" {
		log.AddString("x429_outcome", p.outcome)
		log.AddString("x429_limit", p.limit)
		log.AddString("x429_request_id", p.id())
	}
	if p.dryRun != "" {
		log.AddString("x429_dry_run", p.dryRun)
	}
	return nil
}

func (p *report) id() string {
	if p.requestID == "" {
		var random [12]byte
		binary.LittleEndian.PutUint64(random[:], rand.Uint64())
		binary.LittleEndian.PutUint32(random[8:], rand.Uint32())
		p.requestID = string(hex.AppendEncode(append(make([]byte, 0, 32), "req_"...), random[:]))
	}
	return p.requestID
}

// reportFallback counts that the client's address stood in for a placeholder.
func (r *rule) reportFallback(placeholder string) {
	if r.metrics.fallbacks.Inc(); r.fallbackLog.first() {
		r.logger.Warn("a placeholder in a limit's key is empty, so the client address stands in for it; this is logged once",
			zap.String("limit", r.name), zap.String("placeholder", placeholder))
	}
}

// limitName returns the limit that the stage's decision is about, if any.
func (s *stage) limitName() string {
	if len(s.rules) == 0 {
		return s.handlers[0].rules[0].name
	}
	return s.rules[s.decision.Budget.Charge].name
}

// reportLatency notes how long the store took, if it was asked at the given time.
// The memory store is hardly slower than the clock, so it is only sampled.
func (s *stage) reportLatency(asked time.Time) {
	const sampling = 16
	if m := &s.rules[0].metrics; s.gate.sharedStore || m.decisions.Add(1)%sampling == 1 {
		m.store.Observe(time.Since(asked).Seconds())
	}
}

// reportAdmission counts and notes that the stage let the request in.
func (s *stage) reportAdmission() {
	d, p := &s.decision, &s.visit.report
	if p.limit = s.limitName(); p.outcome == "" {
		p.outcome = outcomeAdmitted
	}
	switch {
	case d.Paid:
		p.outcome = outcomePaid
	case s.req.Ticket != nil || d.Ticket.ID.Reserved:
		p.outcome = outcomeRedeemed
		redeemedMetric.WithLabelValues(p.limit).Inc()
	}
	if d.Paid {
		s.countPayment(outcomePaid)
	}
	if d.Wait > 0 {
		holdMetric.WithLabelValues(p.limit).Observe(d.Wait.Seconds())
	}

	for i, r := range s.rules {
		if !d.Violated.Has(i) {
			r.metrics.admitted.Inc()
			continue
		}
		r.metrics.refused.Inc()
		p.dryRun = r.name
		r.dryRunLog.Do(func() {
			r.logger.Info("dry run: the limit would have refused a request; this is logged at most every ten seconds", zap.String("limit", r.name))
		})
	}
}

// reportRefusal counts and notes that the stage turned the request away.
func (s *stage) reportRefusal(f *ticket.Refusal) {
	d, p := &s.decision, &s.visit.report
	p.outcome, p.limit = string(f.Code), s.limitName()
	if s.buying != nil && f.Code != ticket.PaymentRequired {
		s.countPayment(string(f.Code))
	}

	switch f.Code {
	case ticket.RateLimited:
		for i, r := range s.rules[:s.enforced] {
			if d.Violated.Has(i) {
				r.metrics.refused.Inc()
			}
		}
		if d.Outcome == limiter.Refused && d.Fresh {
			issuedMetric.WithLabelValues(p.limit, strconv.FormatBool(d.Reserved)).Inc()
			waitMetric.WithLabelValues(p.limit).Observe(d.Wait.Seconds())
		}
	case ticket.NotInPlan, ticket.Unavailable:
		decisionsMetric.WithLabelValues(p.limit, p.outcome).Inc()
	case ticket.PaymentRequired, ticket.PaymentInvalid, ticket.SoldOut:
	default:
		rejectedMetric.WithLabelValues(p.limit, p.outcome).Inc()
	}
}

func (s *stage) countPayment(outcome string) {
	u := s.buying
	paymentsMetric.WithLabelValues(u.skips[0].name, u.Class, u.rail.Name(), outcome).Inc()
}

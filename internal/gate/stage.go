package gate

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddyx429/caddy-x429/internal/identity"
	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/ticket"
)

// A stage is one decision about a request: that of an x429 handler together
// with those it can see ahead. A visit has a second only if something such as
// authentication stands between two handlers.
type stage struct {
	*response

	gate     *Gate
	visit    *visit
	previous *stage

	in     identity.Request
	method string   // as sent
	url    *url.URL // as sent

	handlers []*Handler
	rules    []*rule // of each of req.Charges
	enforced int     // how many of those are not dry runs
	settles  bool    // whether any can change its cost afterwards
	req      limiter.Request
	decision limiter.Decision

	presented *ticket.Signed // the ticket in req
	upgrades  []*Upgrade     // of each of req.Upgrades
	buying    *Upgrade       // the one that the request tries to buy

	// open is true from admission until the response has ended, or the
	// admission is cancelled.
	open     bool
	ctx      context.Context // of the admitted request
	settled  []int64         // how each cost has changed since
	refunded []*rule         // by the status of the response

	bound  ticket.Terms // see terms
	answer ticket.Refusal
}

// spareStages keeps the bulk of a request's state from the garbage collector.
var spareStages = sync.Pool{New: func() any { return new(stage) }}

// newStage adds a stage to the visit of r, which it starts if h is the first
// handler. It returns nil if an earlier stage has decided for h.
func (h *Handler) newStage(w http.ResponseWriter, r *http.Request, method string, url *url.URL) *stage {
	vars, replacer := varsOf(r), replacerOf(r)
	v, ok := vars[visitVar].(*visit)
	if !ok {
		v = new(visit)
		v.report.attach(r, replacer, h.position.server)
		vars[visitVar] = v
	} else if v.covers(h) {
		return nil
	}
	s := spareStages.Get().(*stage)
	s.gate, s.method, s.url = h.gate, method, url
	s.in = identity.Request{Request: r, Replacer: replacer, Client: h.gate.clientAddress(r, vars)}
	s.join(v, w)
	return s
}

// join makes s the latest stage of v.
func (s *stage) join(v *visit, w http.ResponseWriter) {
	if s.response = &v.response; v.response.ResponseWriter != nil {
		s.response = new(response)
	}
	s.visit, s.previous, v.last = v, v.last, s
	s.ResponseWriter, s.stage = w, s
}

// recycle gives up a stage that was its visit's only one. No reference to it is
// left, not even in a response writer that some handler holds on to.
func (s *stage) recycle() {
	if s.visit.last != s || s.previous != nil {
		return
	}
	s.visit.last, s.stage, s.begun = nil, nil, true
	s.reset()
	spareStages.Put(s)
}

// reset empties s, but for its memory and the strings that are likely to recur.
func (s *stage) reset() {
	handlers, rules, upgrades, violated := s.handlers[:0], s.rules[:0], s.upgrades[:0], s.answer.Violated[:0]
	charges, lanes, bound := s.req.Charges[:0], s.req.Upgrades[:0], s.bound
	*s = stage{}
	s.handlers, s.rules, s.upgrades, s.answer.Violated = handlers, rules, upgrades, violated
	s.req.Charges, s.req.Upgrades = charges, lanes
	s.bound.Issuer, s.bound.Resource, s.bound.Charges = bound.Issuer, bound.Resource, bound.Charges[:0]
}

// decide checks the ticket, if any, and asks the store. It returns nil if the
// request is admitted.
func (s *stage) decide(r *http.Request) *ticket.Refusal {
	now := time.Now()
	err := s.takeTicket(r)
	if err == nil && len(s.rules) > 0 {
		err = s.ask(r, now)
	}
	refusal := s.conclude(r, err)
	if s.open {
		s.reportAdmission()
	}
	return refusal
}

// conclude acts on s.decision, or on the error that came instead.
func (s *stage) conclude(r *http.Request, err error) *ticket.Refusal {
	if rejection, ok := errors.AsType[*ticket.Rejection](err); ok {
		return &ticket.Refusal{Code: rejection.Code, Message: rejection.Message}
	}
	if s.decision.Degraded || err != nil && !errors.Is(err, payment.ErrUnavailable) {
		s.storeFailed(err)
	}
	switch {
	case s.decision.Outcome == limiter.Admitted:
		s.open, s.ctx = true, r.Context()
	case s.enforced == 0:
	case err != nil:
		s.decision = limiter.Decision{Wait: time.Second}
		return &ticket.Refusal{Code: ticket.Unavailable, Message: "The request cannot be checked right now. Retry in 1 second."}
	default:
		return s.refusal(r)
	}
	return nil
}

// ask completes req, and gets the store's decision.
func (s *stage) ask(r *http.Request, now time.Time) (err error) {
	// A client would not recognise an abridged ticket as its own, so it had
	// better get a place that it can claim without one.
	s.req.Keyed = s.visit.clientKey != "" && s.terms(r).Fit()
	s.req.Patience = s.patience(now)
	s.listUpgrades(r)
	if s.wantsToBuy(now) {
		return s.buy(r)
	}
	s.decision, err = s.gate.store.Decide(r.Context(), now, &s.req)
	s.reportLatency(now)
	return err
}

// storeFailed counts a call that the store could not answer. err is nil if its
// fallback did.
func (s *stage) storeFailed(err error) {
	errorsMetric.WithLabelValues(s.rules[0].name).Inc()
	// A shared store reports its own outages, once each.
	if err != nil && !errors.Is(err, limiter.ErrUnreachable) && !errors.Is(err, context.Canceled) {
		s.gate.storeLog.Do(func() { s.gate.logger.Error("the store cannot decide", zap.Error(err)) })
	}
}

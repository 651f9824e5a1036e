package gate

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/ticket"
)

// A stage is one decision about a request: that of an x429 handler together
// with those it can see ahead. A visit has a second only if something such as
// authentication stands between two handlers.
type stage struct {
	*response

	visit    *visit
	previous *stage

	handlers []*Handler
	rules    []*rule // of each of req.Charges
	enforced int     // how many of those are not dry runs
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

func (v *visit) newStage(w http.ResponseWriter) *stage {
	s := spareStages.Get().(*stage)
	if s.response = &v.response; v.response.ResponseWriter != nil {
		s.response = new(response)
	}
	s.visit, s.previous, v.last = v, v.last, s
	s.ResponseWriter, s.stage = w, s
	return s
}

// recycle gives up a stage that was its visit's only one. No reference to it is
// left, not even in a response writer that some handler holds on to.
func (s *stage) recycle() {
	if s.visit.last != s || s.previous != nil {
		return
	}
	s.visit.last, s.stage, s.begun = nil, nil, true
	*s = stage{
		handlers: s.handlers[:0], rules: s.rules[:0], upgrades: s.upgrades[:0],
		req:   limiter.Request{Charges: s.req.Charges[:0], Upgrades: s.req.Upgrades[:0]},
		bound: ticket.Terms{Charges: s.bound.Charges[:0]}, answer: ticket.Refusal{Violated: s.answer.Violated[:0]},
	}
	spareStages.Put(s)
}

// decide checks the ticket, if any, and asks the store. It returns nil if the
// request is admitted.
func (s *stage) decide(r *http.Request) *ticket.Refusal {
	now := time.Now()
	err := s.takeTicket(r)
	if err == nil && len(s.rules) > 0 {
		s.decision, err = s.ask(r, now)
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

// ask completes req and puts it to the store.
func (s *stage) ask(r *http.Request, now time.Time) (limiter.Decision, error) {
	// A client would not recognise an abridged ticket as its own, so it had
	// better get a place that it can claim without one.
	s.req.Keyed = s.visit.clientKey != "" && s.terms(r).Fit()
	s.req.Patience = s.patience(now)
	s.listUpgrades(r)
	if s.wantsToBuy(now) {
		return s.buy(r)
	}
	d, err := s.visit.gate.store.Decide(r.Context(), now, &s.req)
	s.reportLatency(now)
	return d, err
}

// storeFailed counts a call that the store could not answer. err is nil if its
// fallback did.
func (s *stage) storeFailed(err error) {
	errorsMetric.WithLabelValues(s.rules[0].name).Inc()
	// A shared store reports its own outages, once each.
	if gate := s.visit.gate; err != nil && !errors.Is(err, limiter.ErrUnreachable) && !errors.Is(err, context.Canceled) {
		gate.storeLog.Do(func() { gate.logger.Error("the store cannot decide", zap.Error(err)) })
	}
}

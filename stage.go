package x429

import (
	"context"
	"errors"
	"net/http"
	"slices"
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

// callerRoot is the key from which all callers' derive.
var callerRoot = limiter.NewKey("caller")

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

// gather finds the request's buckets in h, and in the handlers ahead of it.
func (s *stage) gather(h *Handler, r *http.Request) error {
	err := s.include(h, r)
	h.ahead.follow(r, func(next *Handler) bool {
		if err != nil || len(s.rules)+2*len(next.rules) > limiter.MaxCharges {
			return false
		}
		err = s.include(next, r)
		return true
	})

	chooser := h
	if i := slices.IndexFunc(s.handlers, func(h *Handler) bool { return h.Caller != "" }); i > 0 {
		chooser = s.handlers[i]
	}
	callers, _ := chooser.caller.keys(callerRoot, r, s.visit.client, defaultPrefixes)
	s.req.Caller = callers[0]
	return err
}

func (s *stage) include(h *Handler, r *http.Request) error {
	s.handlers = append(s.handlers, h)
	for _, rule := range h.rules {
		charges, n, err := rule.charges(r, s.visit.client)
		if err != nil {
			return err
		}
		for _, c := range charges[:n] {
			if s.visit.charged(c.Bucket) {
				continue
			}
			at := len(s.rules)
			if !c.DryRun {
				at = s.enforced
				s.enforced++
			}
			s.rules, s.req.Charges = slices.Insert(s.rules, at, rule), slices.Insert(s.req.Charges, at, c)
		}
	}
	return nil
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
	d, err := s.visit.app.store.Decide(r.Context(), now, &s.req)
	s.reportLatency(now)
	return d, err
}

// storeFailed counts a call that the store could not answer. err is nil if its
// fallback did.
func (s *stage) storeFailed(err error) {
	errorsMetric.WithLabelValues(s.rules[0].name).Inc()
	// A shared store reports its own outages, once each.
	if app := s.visit.app; err != nil && !errors.Is(err, limiter.ErrUnreachable) && !errors.Is(err, context.Canceled) {
		app.storeLog.Do(func() { app.logger.Error("the store cannot decide", zap.Error(err)) })
	}
}

// takeTicket puts the visit's ticket into req, unless it is for another stage.
func (s *stage) takeTicket(r *http.Request) error {
	v := s.visit
	if s.previous == nil {
		if err := v.readHeaders(r.Header); err != nil {
			return err
		}
	}
	t := v.ticket
	if t == nil {
		return nil
	}
	here := func(id ticket.LimitID) bool {
		return slices.ContainsFunc(s.rules[:s.enforced], func(r *rule) bool { return r.id == id })
	}
	elsewhere := func(id ticket.LimitID) bool { return v.app.layout.belongsElsewhere(id, s.handlers) }
	if s.enforced == 0 || !t.Names(here) && t.Names(elsewhere) {
		return t.CheckResource(v.resource())
	}
	if err := t.Check(s.terms(r)); err != nil {
		return err
	}
	s.presented, v.ticket = t, nil
	s.req.Ticket = &limiter.Ticket{ID: limiter.ParseTicketID(t.ID), NotBefore: t.NotBefore.Time(), NotAfter: t.NotAfter.Time()}
	return nil
}

// terms returns what a ticket from this stage is bound to.
func (s *stage) terms(r *http.Request) *ticket.Terms {
	terms := &s.bound
	if terms.Issuer != "" {
		return terms
	}
	terms.Issuer, terms.Resource = s.handlers[0].discovery.issuerFor(r), s.visit.resource()
	terms.ClientKey, terms.Caller = s.visit.clientKey, s.req.Caller
	for i, c := range s.req.Charges[:s.enforced] {
		terms.Charges = append(terms.Charges, ticket.Charge{Limit: s.rules[i].id, Bucket: c.Bucket, Cost: c.Cost})
	}
	return terms
}

// patience is how long to hold, rather than refuse, a request whose reserved
// turn at another stage has come. Refusing it would waste that turn.
func (s *stage) patience(now time.Time) time.Duration {
	if t := s.visit.ticket; t != nil && limiter.ParseTicketID(t.ID).Reserved && !now.Before(t.NotBefore.Time()) {
		// It has yet to reach that stage, and must while the ticket is good.
		return max(t.NotAfter.Time().Sub(now)-time.Second/2, 0)
	}
	for earlier := range s.visit.stages {
		if t := &earlier.decision.Ticket; earlier.open && t.ID.Reserved {
			return 2 * t.NotAfter.Sub(t.NotBefore)
		}
	}
	return 0
}

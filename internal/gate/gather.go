package gate

import (
	"slices"

	"github.com/caddyx429/caddy-x429/limiter"
)

// gather finds the request's buckets in h, and in the handlers ahead of it.
func (s *stage) gather(h *Handler) error {
	if err := s.include(h); err != nil {
		return err
	}
	if err := s.includeAhead(h.ahead); err != nil {
		return err
	}

	chooser := h
	if i := slices.IndexFunc(s.handlers, func(h *Handler) bool { return h.Caller != "" }); i > 0 {
		chooser = s.handlers[i]
	}
	s.req.Caller = chooser.caller.Caller(&s.in)
	return nil
}

func (s *stage) includeAhead(ahead lookahead) (err error) {
	ahead.follow(s.in.Request, func(next *Handler) bool {
		if len(s.rules)+2*len(next.rules) > limiter.MaxCharges {
			return false
		}
		err = s.include(next)
		return err == nil
	})
	return err
}

func (s *stage) include(h *Handler) error {
	s.handlers = append(s.handlers, h)
	for _, rule := range h.rules {
		count, cost, err := rule.priceOf(&s.in)
		if err != nil {
			return err
		}
		if cost == 0 {
			continue
		}
		first, last := rule.buckets(&s.in)
		s.charge(rule, first, count, cost)
		if last != first {
			s.charge(rule, last, count, cost)
		}
	}
	return nil
}

// charge adds one of the rule's buckets to the request, unless the visit has it.
func (s *stage) charge(rule *rule, bucket limiter.Key, count, cost int64) {
	if s.visit.charged(bucket) {
		return
	}
	at := len(s.rules)
	if !rule.charge.DryRun {
		at = s.enforced
		s.enforced++
	}
	s.rules, s.req.Charges = slices.Insert(s.rules, at, rule), slices.Insert(s.req.Charges, at, rule.charge)
	c := &s.req.Charges[at]
	c.Bucket, c.Count, c.Cost = bucket, count, cost
	s.settles = s.settles || rule.settles()
}

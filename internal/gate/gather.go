package gate

import (
	"slices"

	"github.com/caddyx429/caddy-x429/limiter"
)

// gather finds the request's buckets in h, and in the handlers ahead of it.
func (s *stage) gather(h *Handler) error {
	err := s.include(h)
	h.ahead.follow(s.in.Request, func(next *Handler) bool {
		if err != nil || len(s.rules)+2*len(next.rules) > limiter.MaxCharges {
			return false
		}
		err = s.include(next)
		return true
	})

	chooser := h
	if i := slices.IndexFunc(s.handlers, func(h *Handler) bool { return h.Caller != "" }); i > 0 {
		chooser = s.handlers[i]
	}
	s.req.Caller = chooser.caller.Caller(&s.in)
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
		if s.charge(rule, first, count, cost); last != first {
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

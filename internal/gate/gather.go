package gate

import (
	"net/http"
	"slices"

	"github.com/caddyx429/caddy-x429/internal/identity"
	"github.com/caddyx429/caddy-x429/limiter"
)

// callerRoot is the key from which all callers' derive.
var callerRoot = limiter.NewKey("caller")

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
	callers, _ := chooser.caller.Keys(callerRoot, r, s.visit.client, identity.DefaultPrefixes)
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

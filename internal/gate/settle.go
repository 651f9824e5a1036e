package gate

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// cancelAll takes back every admission of a request that will not be served.
// Those of earlier stages stand if the upstream may have seen it already.
func (s *stage) cancelAll() {
	for stage := range s.visit.stages {
		if stage.open {
			stage.open = false
			if err := s.gate.store.Cancel(context.WithoutCancel(stage.ctx), time.Now(), &stage.req, stage.decision); err != nil {
				stage.storeFailed(err)
			}
		}
		if !s.handlers[0].position.beforeUpstream {
			return
		}
	}
}

// settles reports whether what the rule charges can change with the response.
func (r *rule) settles() bool { return r.charge.Window == 0 || r.settle != "" || r.countStatus != nil }

// settleHead applies what the status and headers of the response say of costs.
func (s *stage) settleHead(status int) {
	if !s.settles {
		return
	}
	// A client that hangs up must not get a refund for the error that it causes.
	answered := func() bool { return s.ctx.Err() == nil }
	s.settle(func(r *rule, cost int64) int64 {
		counts := func(code int) bool { return caddyhttp.StatusCodeMatches(status, code) }
		if r.countStatus != nil && !slices.ContainsFunc(r.countStatus, counts) && answered() {
			s.refunded = append(s.refunded, r)
			return 0
		}
		announced := func(names string) bool { return strings.Contains(strings.ToLower(names), strings.ToLower(r.settle)) }
		if r.settle == "" || slices.ContainsFunc(s.Header()["Trailer"], announced) {
			return cost // the trailer has the last word
		}
		return r.trueCost(s.Header(), "", cost)
	})
}

// finish applies the trailers of the response, and frees its slots.
func (s *stage) finish() {
	if !s.settles {
		s.open = false
		return
	}
	s.settle(func(r *rule, cost int64) int64 {
		switch {
		case r.charge.Window == 0:
			return 0
		case slices.Contains(s.refunded, r):
			return cost
		}
		return r.trueCost(s.Header(), http.TrailerPrefix, r.trueCost(s.Header(), "", cost))
	})
	s.open = false
}

// trueCost returns the cost that the response states, or else the one given.
func (r *rule) trueCost(header http.Header, prefix string, cost int64) int64 {
	if r.settle == "" {
		return cost
	}
	if values := header[prefix+r.settle]; len(values) > 0 {
		if n, ok := wholeNumber(values[len(values)-1]); ok {
			return n
		}
	}
	return cost
}

// settle brings each charge to the cost that costOf gives for it. It calls the
// store only if one changes.
func (s *stage) settle(costOf func(r *rule, charged int64) int64) {
	if !s.open {
		return
	}
	var changes []int64
	for i, r := range s.rules {
		charged := s.req.Charges[i].Cost
		if s.settled != nil {
			charged += s.settled[i]
		}
		if change := costOf(r, charged) - charged; change != 0 {
			if changes == nil {
				changes = make([]int64, len(s.rules))
			}
			changes[i] = change
		}
	}
	if changes == nil {
		return
	}
	s.settled = changes // there is no third call to add up for
	budget, err := s.gate.store.Settle(context.WithoutCancel(s.ctx), time.Now(), &s.req, s.decision, changes)
	if err != nil {
		s.storeFailed(err)
		return
	}
	s.decision.Budget = budget
}

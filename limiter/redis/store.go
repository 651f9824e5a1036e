package redis

import (
	"context"
	"slices"
	"time"

	"github.com/caddyx429/caddy-x429/limiter"
)

// A Fallback is what a store does while the server is out of reach. With any of
// them, a payment or a ticket from the server gets limiter.ErrUnreachable.
type Fallback int

// The fallbacks.
const (
	Local Fallback = iota // limit on this node alone
	Allow                 // admit everything
	Deny                  // return limiter.ErrUnreachable
)

// inspectTimeout applies to an operator's calls, which hold up no request.
const inspectTimeout = 5 * time.Second

type store struct {
	*Client
	timeout  time.Duration
	fallback Fallback
}

// Store returns the store on c whose calls wait for at most timeout. The times
// passed to it serve only this node's own bookkeeping.
func (c *Client) Store(timeout time.Duration, fallback Fallback) limiter.Store {
	return &store{c, timeout, fallback}
}

func (s *store) Decide(ctx context.Context, now time.Time, req *limiter.Request) (limiter.Decision, error) {
	flood := s.refusals.of(req)
	if d, ok := flood.recall(now); ok {
		return d, nil
	}
	c := &call{op: opDecide, req: req, serial: newSerial()}
	a, err := s.run(ctx, s.timeout, c)
	if err != nil {
		return s.decideAlone(ctx, now, req, err)
	}
	d := a.Decision
	if d.Offers() && req.Ticket != nil && d.Ticket.ID.Serial == req.Ticket.ID.Serial {
		d.Ticket = *req.Ticket
	}
	if d.Outcome == limiter.Admitted && !req.Peek {
		d.Lease = c.serial
		s.leases.add(req, d)
	}
	flood.note(now, d)
	return d, nil
}

// decideAlone applies the fallback.
func (s *store) decideAlone(ctx context.Context, now time.Time, req *limiter.Request, cause error) (d limiter.Decision, err error) {
	foreignTicket := req.Ticket != nil && (s.fallback != Local || !s.local.Issued(req.Ticket.ID))
	switch {
	case s.fallback == Deny || req.Payment != nil || foreignTicket:
		return d, cause
	case s.fallback == Local || slices.ContainsFunc(req.Enforced(), func(c limiter.Charge) bool { return c.Cost > c.Count }):
		alone := *req
		alone.Upgrades = nil
		d, err = s.local.Decide(ctx, now, &alone)
	default:
		d = limiter.Decision{Outcome: limiter.Admitted, Unmetered: true}
	}
	d.Degraded = true
	return d, err
}

func (s *store) Settle(ctx context.Context, now time.Time, req *limiter.Request, d limiter.Decision, changes []int64) (limiter.Budget, error) {
	switch {
	case d.Unmetered:
		return limiter.Budget{}, nil
	case d.Degraded:
		return s.local.Settle(ctx, now, req, d, changes)
	}
	a, err := s.amend(ctx, &call{op: opSettle, req: req, d: d, changes: changes})
	return a.Budget, err
}

func (s *store) Cancel(ctx context.Context, now time.Time, req *limiter.Request, d limiter.Decision) error {
	switch {
	case d.Unmetered:
		return nil
	case d.Degraded:
		return s.local.Cancel(ctx, now, req, d)
	}
	all := req.WithPayment()
	changes := make([]int64, len(all))
	for i, c := range all {
		changes[i] = -c.Cost
	}
	_, err := s.amend(ctx, &call{op: opCancel, req: req, d: d, changes: changes})
	return err
}

func (s *store) amend(ctx context.Context, c *call) (answer, error) {
	c.serial = c.d.Lease
	for i, change := range c.changes {
		if i < len(c.req.Charges) && c.req.Charges[i].Window == 0 && change != 0 {
			s.leases.remove(c.serial) // if the call fails, the slots free themselves
		}
	}
	defer s.refusals.forget(c.req)
	return s.run(ctx, s.timeout, c)
}

func (s *store) Survey(ctx context.Context, _ time.Time, limits []limiter.Key) (activities []limiter.Activity, err error) {
	const perCall = 50 // so that no call keeps the server from decisions for long
	for batch := range slices.Chunk(limits, perCall) {
		req := new(limiter.Request)
		for _, limit := range batch {
			req.Charges = append(req.Charges, limiter.Charge{Bucket: limit})
		}
		a, err := s.run(ctx, inspectTimeout, &call{op: opSurvey, req: req})
		if err != nil {
			return nil, err
		}
		for i := range batch {
			activities = append(activities, limiter.Activity{
				Keys: int(a.more.get(4 * i)), Waiting: int(a.more.get(4*i + 1)),
				LongestWait: time.Duration(a.more.get(4*i+2)) * time.Microsecond, Expired: a.more.get(4*i + 3),
			})
		}
	}
	return activities, nil
}

func (s *store) Usage(ctx context.Context, _ time.Time, c limiter.Charge) (limiter.Usage, error) {
	a, err := s.run(ctx, inspectTimeout, &call{op: opUsage, req: &limiter.Request{Charges: []limiter.Charge{c}}})
	if err != nil {
		return limiter.Usage{}, err
	}
	return limiter.Usage{
		Count: a.more.get(0), Used: a.more.get(1), Waiting: int(a.more.get(2)), Remaining: a.Budget.Remaining, Reset: a.Budget.Reset,
	}, nil
}

func (s *store) Reset(ctx context.Context, now time.Time, c limiter.Charge) error {
	_ = s.local.Reset(ctx, now, c) // never fails
	defer s.refusals.forgetAll()
	_, err := s.run(ctx, inspectTimeout, &call{op: opReset, req: &limiter.Request{Charges: []limiter.Charge{c}}})
	return err
}

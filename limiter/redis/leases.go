package redis

import (
	"sync"
	"time"

	"github.com/caddyx429/caddy-x429/limiter"
)

// A slot is a lease of 15 seconds, which this node renews while its request
// lasts. So the slots of a node that dies free themselves.
const (
	renewInterval = 4 * time.Second
	renewers      = 16
)

type leases struct {
	mu   sync.Mutex
	held map[uint64][]limiter.Charge
}

func (l *leases) add(req *limiter.Request, d limiter.Decision) {
	var slots []limiter.Charge
	for i, c := range req.Charges {
		if c.Window == 0 && !d.Uncharged.Has(i) {
			slots = append(slots, c)
		}
	}
	if slots == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[uint64][]limiter.Charge{}
	}
	l.held[d.Lease] = slots
}

func (l *leases) remove(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.held, id)
}

// renewals returns a call for each lease.
func (l *leases) renewals() <-chan *call {
	l.mu.Lock()
	defer l.mu.Unlock()
	calls := make(chan *call, len(l.held))
	for id, slots := range l.held {
		calls <- &call{op: opRenew, serial: id, req: &limiter.Request{Charges: slots}}
	}
	close(calls)
	return calls
}

func (c *Client) renewLeases() {
	for tick := time.Tick(renewInterval); ; {
		select {
		case <-c.ctx.Done():
			return
		case <-tick:
		}
		calls := c.leases.renewals()
		var wg sync.WaitGroup
		for range min(renewers, len(calls)) {
			wg.Go(func() {
				for call := range calls {
					_, _ = c.run(c.ctx, probeTimeout, call) // a lease outlasts two failures
				}
			})
		}
		wg.Wait()
	}
}

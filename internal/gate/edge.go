package gate

import (
	"crypto/rand"
	"errors"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/internal/identity"
	"github.com/caddyx429/caddy-x429/internal/mac"
	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/ticket"
)

// Edge is the x429_edge handler.
type Edge struct {
	// The count and the window, such as `600/1m`.
	Rate string `json:"rate"`

	Origin

	gate     *Gate
	rule     *rule
	position *position
	memory   *limiter.Memory // apart from the store, so that a flood cannot fill that
}

// Join checks the configuration and makes the handler one of g's. It counts
// in memory.
func (e *Edge) Join(ctx caddy.Context, g *Gate, memory *limiter.Memory) error {
	if err := e.Check(); err != nil {
		return err
	}
	e.gate = g
	e.position, e.memory, e.rule.edge = e.gate.layout.add(ctx, e), memory, e
	return nil
}

// Check checks all that needs no running Caddy.
func (e *Edge) Check() (err error) {
	if e.rule, err = compileLimit(Limit{Rate: e.Rate}); err == nil && e.rule.charge.Count == 0 {
		return errors.New("the edge needs a count above 0, like x429_edge 600/1m")
	}
	return err
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (e *Edge) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if err := e.gate.Ready(); err != nil {
		return err
	}
	charges := [1]limiter.Charge{e.rule.charge}
	charges[0].Bucket = edgeBucket(e.rule.root, identity.DefaultPrefixes.Mask(e.gate.clientAddress(r, varsOf(r))))
	d, err := e.memory.Decide(r.Context(), time.Now(), &limiter.Request{Charges: charges[:], Ticketless: true})
	if err != nil || d.Outcome == limiter.Admitted {
		e.rule.metrics.admitted.Inc()
		return next.ServeHTTP(w, r) // with its table full, the edge leaves it to the limits behind it
	}
	e.rule.metrics.refused.Inc()
	p := &report{outcome: string(ticket.RateLimited), limit: e.rule.name}
	p.attach(r, replacerOf(r), e.position.server)

	lines := &headerLines{header: w.Header()}
	f := &ticket.Refusal{
		Code:     ticket.RateLimited,
		Message:  adviceEdge.toWait(d.Wait),
		Limit:    e.rule.limitHeader,
		Violated: []string{e.rule.name},
	}
	setRefusalHeaders(lines, f, d.Wait, p)
	writeRefusal(w, r, lines, f)
	return nil
}

// edgeKey lasts as long as the edge's counts can.
var edgeKey = mac.NewKey([]byte(rand.Text()))

func edgeBucket(limit limiter.Key, address [16]byte) limiter.Key {
	sum := edgeKey.Sum(string(limit[:]), address, "")
	copy(limit[len(limiter.Tag{}):], sum[:])
	return limit
}

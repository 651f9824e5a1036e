package gate

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/discovery"
	"github.com/caddyx429/caddy-x429/internal/identity"
	"github.com/caddyx429/caddy-x429/limiter"
)

// maxLimits is the most limits in one handler. Each can charge two buckets.
const maxLimits = limiter.MaxCharges / 2

// Handler is the x429 handler: its configuration, and the way in for requests.
type Handler struct {
	// A limit per client address, such as `100/1m`. It shares its counts with
	// no other handler.
	Rate string `json:"rate,omitempty"`

	// Named rate limits. A request is charged to all that apply, or to none.
	Limits []*Limit `json:"limits,omitempty"`

	// Named caps on the requests in progress.
	Concurrency []*Concurrency `json:"concurrency,omitempty"`

	// Earlier turns for sale.
	Upgrades []*Upgrade `json:"upgrades,omitempty"`

	Publication

	// The placeholder that tells callers apart when places are handed out.
	// Default: the authenticated user, else the client address.
	Caller string `json:"caller,omitempty"`

	// How long a ticket is good once its turn has come. Default: half the
	// longest window, within 5s to 30s.
	TicketTTL caddy.Duration `json:"ticket_ttl,omitempty"`

	// How far ahead a client with a client key can book. Default: twice the
	// window that refused it, and at least 2m.
	MaxWait caddy.Duration `json:"max_wait,omitempty"`

	// The styles of budget header to send: any of `ratelimit`, `draft` and
	// `legacy`, or `off`. Default: `ratelimit`.
	Headers []string `json:"headers,omitempty"`

	// Which 429s to leave to Caddy's error routes, with their headers set:
	// `all`, or those for `browsers`. Default: none.
	HandleErrors string `json:"handle_errors,omitempty"`

	Origin

	gate      *Gate
	rules     []*rule
	caller    identity.Selector
	styles    headerStyles
	position  *position
	ahead     lookahead
	discovery Discovery
}

// Join checks the configuration and makes the handler one of g's.
func (h *Handler) Join(ctx caddy.Context, g *Gate) error {
	if err := h.Check(); err != nil {
		return err
	}
	if err := h.CheckWhole(); err != nil {
		return err
	}
	h.gate = g
	for _, r := range h.rules {
		if err := h.gate.layout.names.define(r); err != nil {
			return err
		}
		if err := r.provision(ctx); err != nil {
			return fmt.Errorf("limit %q: %w", r.name, err)
		}
	}
	for _, u := range h.Upgrades {
		if err := u.provision(ctx); err != nil {
			return fmt.Errorf("upgrade %q: %w", u.Class, err)
		}
		if !slices.Contains(h.gate.purchaseHeaders, u.rail.Header()) {
			h.gate.purchaseHeaders = append(h.gate.purchaseHeaders, u.rail.Header())
		}
	}
	h.discovery = Discovery{Publication: h.Publication, gate: h.gate}
	h.position = h.gate.layout.add(ctx, h)
	return nil
}

// CheckWhole checks, after Check, what only a complete handler can pass.
func (h *Handler) CheckWhole() error {
	if len(h.rules) == 0 {
		return errors.New("there is no limit; write x429 100/1m, or add limit <name> <rate>")
	}
	return h.compileUpgrades()
}

// Check checks all that needs no running Caddy, and builds h.rules. The
// Caddyfile parser calls it after each line, so that errors name the line.
func (h *Handler) Check() (err error) {
	if h.rules, err = compileRules(h.Rate, h.Limits, h.Concurrency); err != nil {
		return err
	}
	if len(h.rules) > maxLimits {
		return fmt.Errorf("one handler can have at most %d limits", maxLimits)
	}
	if err := h.Publication.Check(); err != nil {
		return err
	}
	if h.caller, err = identity.NewSelector("caller", cmp.Or(h.Caller, "{http.auth.user.id}")); err != nil {
		return err
	}
	if h.styles, err = parseHeaderStyles(h.Headers); err != nil {
		return err
	}
	// Retry-After is in whole seconds, and has to land inside the window.
	if ttl := time.Duration(h.TicketTTL); ttl != 0 && (ttl < time.Second || ttl > 24*time.Hour) {
		return errors.New("ticket_ttl must be from 1s to 24h, like ticket_ttl 30s")
	}
	if h.MaxWait < 0 {
		return errors.New("max_wait must be above zero, like max_wait 2m")
	}
	if h.HandleErrors != "" && h.HandleErrors != "all" && h.HandleErrors != "browsers" {
		return errors.New("write handle_errors all or handle_errors browsers")
	}

	var longest time.Duration
	for _, r := range h.rules {
		if !r.charge.DryRun {
			longest = max(longest, r.charge.Window)
		}
	}
	for _, r := range h.rules {
		r.handler = h
		r.charge.TicketTTL = cmp.Or(time.Duration(h.TicketTTL), min(max(longest/2, 5*time.Second), 30*time.Second))
		r.charge.MaxWait = cmp.Or(time.Duration(h.MaxWait), max(2*r.charge.Window, 2*time.Minute))
	}
	return nil
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if err := h.gate.Ready(); err != nil {
		return err
	}
	method, url := asSent(r)
	if url.Path == discovery.Path {
		return h.discovery.serve(w, r)
	}
	s := h.newStage(w, r, method, url)
	if s == nil {
		return next.ServeHTTP(w, r)
	}

	err := s.gather(h)
	if err != nil {
		return err
	}
	if refusal := s.decide(r); refusal != nil {
		err = s.refuse(r, refusal)
	} else {
		err = s.serve(r, next)
	}
	if err == nil { // else the visit goes on in the error routes
		s.recycle()
	}
	return err
}

package x429

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/internal/gate"
)

// Limit is a rate limit in a Handler.
type Limit = gate.Limit

// Concurrency is a cap on the requests in progress in a Handler.
type Concurrency = gate.Concurrency

// Scope says which requests a Limit or Concurrency counts, and under which key.
type Scope = gate.Scope

// Plan picks a Scope's count by the value of a placeholder.
type Plan = gate.Plan

// Count is the count of one plan.
type Count = gate.Count

// Upgrade is an earlier turn that a Handler sells.
type Upgrade = gate.Upgrade

// Handler admits the requests that fit its limits, and answers the others with
// 429 and a signed ticket for their turn. It also serves
// /.well-known/x429.json, if a request for that reaches it.
type Handler struct{ gate.Handler }

// CaddyModule returns the Caddy module information.
func (*Handler) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.x429", New: func() caddy.Module { return new(Handler) }}
}

// Provision implements caddy.Provisioner.
func (h *Handler) Provision(ctx caddy.Context) error {
	g, err := gateOf(ctx)
	if err != nil {
		return err
	}
	return h.Join(ctx, g)
}

// Edge sheds floods before authentication. It counts per client address, in
// this process only, and refuses with a plain 429: no ticket, no signature and
// no call to the store. It is never the authority on a quota.
type Edge struct {
	gate.Edge
	acquired bool
}

const edgePool = "edge"

// CaddyModule returns the Caddy module information.
func (*Edge) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.x429_edge", New: func() caddy.Module { return new(Edge) }}
}

// Provision implements caddy.Provisioner.
func (e *Edge) Provision(ctx caddy.Context) error {
	g, err := gateOf(ctx)
	if err != nil {
		return err
	}
	e.acquired = true
	return e.Join(ctx, g, acquireMemory(edgePool, "", nil).Memory)
}

// Cleanup implements caddy.CleanerUpper.
func (e *Edge) Cleanup() error {
	if !e.acquired {
		return nil
	}
	return release(edgePool)
}

// Discovery serves /.well-known/x429.json, which lists the keys that verify
// tickets, and passes other requests on. It is for sites where a request for
// that path does not reach an x429 handler.
//
// Its issuer and docs default to those of the site's x429 handlers.
type Discovery struct{ gate.Discovery }

// CaddyModule returns the Caddy module information.
func (*Discovery) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.handlers.x429_discovery", New: func() caddy.Module { return new(Discovery) }}
}

// Provision implements caddy.Provisioner.
func (d *Discovery) Provision(ctx caddy.Context) error {
	g, err := gateOf(ctx)
	if err != nil {
		return err
	}
	return d.Join(ctx, g)
}

var (
	_ caddyhttp.MiddlewareHandler = (*Handler)(nil)
	_ caddyhttp.MiddlewareHandler = (*Edge)(nil)
	_ caddyhttp.MiddlewareHandler = (*Discovery)(nil)
	_ caddy.Provisioner           = (*Handler)(nil)
	_ caddy.Provisioner           = (*Edge)(nil)
	_ caddy.Provisioner           = (*Discovery)(nil)
	_ caddy.CleanerUpper          = (*Edge)(nil)
)

// Package x429 is a rate limiter for Caddy that answers "your turn is at
// 14:03:47" instead of "try later", signs that, and keeps the turn free.
//
// This package is the Caddy layer. It registers the modules, reads the Caddyfile
// and looks after keys and stores. ARCHITECTURE.md maps the rest.
package x429

import (
	"encoding/json"
	"fmt"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyx429/caddy-x429/internal/gate"
	"github.com/caddyx429/caddy-x429/ticket"
)

func init() {
	caddy.RegisterModule(new(App))
	caddy.RegisterModule(new(MemoryStore))
	caddy.RegisterModule(new(RedisStore))
	caddy.RegisterModule(new(MockRail))
	caddy.RegisterModule(new(X402Rail))
	caddy.RegisterModule(new(Admin))
	caddy.RegisterModule(new(Handler))
	caddy.RegisterModule(new(Edge))
	caddy.RegisterModule(new(Discovery))
}

// App holds what all x429 handlers share: the signing keys and the store.
// It needs no configuration.
type App struct {
	// The keys for tickets. The first signs; all verify and are published.
	// Default: one key, generated once and kept in Caddy's storage.
	Keys []Key `json:"keys,omitempty"`

	// Where counts and places are kept. Default: in memory.
	StoreRaw json.RawMessage `json:"store,omitempty" caddy:"namespace=x429.stores inline_key=module"`

	gate *gate.Gate
}

// CaddyModule returns the Caddy module information.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "x429", New: func() caddy.Module { return new(App) }}
}

// Provision loads the keys and the store.
func (a *App) Provision(ctx caddy.Context) error {
	if err := gate.RegisterMetrics(ctx.GetMetricsRegistry(), runningGate); err != nil {
		return err
	}
	keys, err := loadKeys(ctx, a.Keys)
	if err != nil {
		return err
	}

	if a.StoreRaw == nil {
		a.StoreRaw = json.RawMessage(`{"module": "memory"}`)
	}
	loaded, err := ctx.LoadModule(a, "StoreRaw")
	if err != nil {
		return fmt.Errorf("store: %w", err)
	}
	module := loaded.(StoreModule)
	if module.Shared() && len(a.Keys) == 0 {
		return fmt.Errorf("all nodes on a shared store must sign with the same key; make one with `caddy x429 keygen x429.pem`, and add %s beside store", keyUsage)
	}

	// These steps wait, so that validating a config writes no file and calls no server.
	a.gate = gate.New(ctx.Logger(), module.Store(), module.Shared(), func() (*ticket.Issuer, error) {
		if len(keys) == 0 {
			key, err := generateStoredKey(ctx)
			if err != nil {
				return nil, err
			}
			keys = append(keys, key)
		}
		module.Open()
		return ticket.NewIssuer(keys[0], keys[1:]...), nil
	})
	return nil
}

// Start implements caddy.App.
func (a *App) Start() error { return a.gate.Ready() }

// Stop implements caddy.App.
func (*App) Stop() error { return nil }

// gateOf returns the gate of the config that is being provisioned.
func gateOf(ctx caddy.Context) (*gate.Gate, error) {
	app, err := ctx.App("x429")
	if err != nil {
		return nil, err
	}
	return app.(*App).gate, nil
}

// runningGate returns that of the running config. The admin server and its
// metrics may belong to another, which failed to load.
func runningGate() (*gate.Gate, error) {
	app, err := caddy.ActiveContext().AppIfConfigured("x429")
	if err != nil {
		return nil, err
	}
	g := app.(*App).gate
	return g, g.Ready()
}

var (
	_ caddy.App         = (*App)(nil)
	_ caddy.Provisioner = (*App)(nil)
)

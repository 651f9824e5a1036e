// Package x429 is a rate limiter for Caddy that answers "your turn is at
// 14:03:47" instead of "try later", signs that, and keeps the turn free.
//
// This package is the Caddy layer. The decisions are made in package limiter,
// and the wire format is in package ticket.
package x429

import (
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/caddyx429/caddy-x429/limiter"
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

	logger      *zap.Logger
	store       limiter.Store
	sharedStore bool
	issuer      *ticket.Issuer
	layout      layout

	// purchaseHeaders are those that ask for or pay for an upgrade.
	purchaseHeaders []string

	proxyLog, noAddressLog, unsoldLog once
	storeLog                          rate.Sometimes

	// ready finishes what has to wait until the whole config is loaded, and is
	// really to run. The http app may start first, so handlers call it too.
	ready func() error
}

// CaddyModule returns the Caddy module information.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "x429", New: func() caddy.Module { return new(App) }}
}

// Provision loads the keys and the store.
func (a *App) Provision(ctx caddy.Context) error {
	a.logger, a.storeLog.Interval = ctx.Logger(), 10*time.Second

	a.purchaseHeaders = []string{ticket.HeaderUpgrade, ticket.HeaderMockPayment}
	if err := registerMetrics(ctx); err != nil {
		return err
	}

	keys, err := loadKeys(ctx, a.Keys)
	if err != nil {
		return err
	}

	if a.StoreRaw == nil {
		a.StoreRaw = json.RawMessage(`{"module": "memory"}`)
	}
	store, err := ctx.LoadModule(a, "StoreRaw")
	if err != nil {
		return fmt.Errorf("store: %w", err)
	}
	module := store.(StoreModule)
	if a.store, a.sharedStore = module.Store(), module.Shared(); a.sharedStore && len(a.Keys) == 0 {
		return fmt.Errorf("all nodes on a shared store must sign with the same key; make one with `caddy x429 keygen x429.pem`, and add %s beside store", keyUsage)
	}

	a.ready = sync.OnceValue(func() error {
		// Not before now, so that validating a config writes no files.
		if len(keys) == 0 {
			key, err := generateStoredKey(ctx)
			if err != nil {
				return err
			}
			keys = append(keys, key)
		}
		a.issuer = ticket.NewIssuer(keys[0], keys[1:]...)
		a.layout.survey()
		module.Open()
		return nil
	})
	return nil
}

// Start implements caddy.App.
func (a *App) Start() error { return a.ready() }

// Stop implements caddy.App.
func (*App) Stop() error { return nil }

// appOf returns the app of the config that is being provisioned.
func appOf(ctx caddy.Context) (*App, error) {
	app, err := ctx.App("x429")
	if err != nil {
		return nil, err
	}
	return app.(*App), nil
}

var (
	_ caddy.App         = (*App)(nil)
	_ caddy.Provisioner = (*App)(nil)
)

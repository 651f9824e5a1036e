package x429

import (
	"github.com/caddyserver/caddy/v2"

	"github.com/caddyx429/caddy-x429/limiter"
)

// A StoreModule is a Caddy module in the namespace x429.stores. Its methods are
// called once it is provisioned.
type StoreModule interface {
	Store() limiter.Store

	// Shared reports whether other processes may use the store too.
	Shared() bool

	// Open is called before the first decision, and not if the config is only
	// being validated.
	Open()
}

// pool holds what outlives any one config. Nothing in it holds limits, so a
// reload that fails leaves no trace there.
var pool = caddy.NewUsagePool()

// release must be called only for what was acquired. Caddy calls Cleanup after a
// failed Provision too, and one release too many would destroy the running
// config's state.
func release(key any) error {
	_, err := pool.Delete(key)
	return err
}

// Package gate takes a request through the x429 handlers. It flows one way: resolve
// its buckets, check its ticket if it has one, ask the store once, and render the
// decision.
package gate

import (
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/caddyx429/caddy-x429/internal/recent"
	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/ticket"
)

// A Gate is what the handlers of one config share.
type Gate struct {
	logger      *zap.Logger
	store       limiter.Store
	sharedStore bool
	issuer      *ticket.Issuer              // set by Ready
	offers      *recent.Map[uint64, *offer] // by serial

	layout   layout
	surveyed sync.Once

	// purchaseHeaders are those that ask for or pay for an upgrade.
	purchaseHeaders []string

	proxyLog, noAddressLog, unsoldLog once
	storeLog                          rate.Sometimes

	ready func() error
}

// New returns a gate on a store, which other processes may share. It calls open
// at most once, when the config is really to run.
func New(logger *zap.Logger, store limiter.Store, shared bool, open func() (*ticket.Issuer, error)) *Gate {
	g := &Gate{
		logger: logger, store: store, sharedStore: shared,
		offers:          recent.New[uint64, *offer](standingOffers),
		purchaseHeaders: []string{ticket.HeaderUpgrade, ticket.HeaderMockPayment},
		storeLog:        rate.Sometimes{Interval: 10 * time.Second},
	}
	g.layout.anyListener = shared
	g.ready = sync.OnceValue(func() (err error) {
		g.surveyed.Do(g.layout.survey)
		g.issuer, err = open()
		return err
	})
	return g
}

// Ready finishes what has to wait until all handlers have joined. Caddy may start
// serving before it starts the x429 app, so the handlers call it too.
func (g *Gate) Ready() error { return g.ready() }

// unwrap returns the handler of this package that a Caddy module embeds, or else
// the module itself.
func unwrap(module caddyhttp.MiddlewareHandler) caddyhttp.MiddlewareHandler {
	if ours, ok := module.(interface {
		inner() caddyhttp.MiddlewareHandler
	}); ok {
		return ours.inner()
	}
	return module
}

func (h *Handler) inner() caddyhttp.MiddlewareHandler   { return h }
func (e *Edge) inner() caddyhttp.MiddlewareHandler      { return e }
func (d *Discovery) inner() caddyhttp.MiddlewareHandler { return d }

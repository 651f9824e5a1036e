package x429

import (
	"fmt"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/net/http/httpguts"

	"github.com/caddyx429/caddy-x429/internal/gate"
	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/payment/x402"
)

// A RailModule is a Caddy module in the namespace x429.rails.
type RailModule = gate.RailModule

// MockRail takes signed receipts in place of money.
type MockRail struct {
	// The public keys whose receipts count, as `ed25519:` and base64url. With
	// `client`, each ticket's own client key counts: anyone can make such a
	// receipt, so that is for demos and tests. Required.
	Trust []string `json:"trust"`

	rail *payment.Mock
}

// CaddyModule returns the Caddy module information.
func (*MockRail) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "x429.rails.mock", New: func() caddy.Module { return new(MockRail) }}
}

// Provision implements caddy.Provisioner.
func (m *MockRail) Provision(caddy.Context) (err error) {
	m.rail, err = payment.NewMock(m.Trust)
	return err
}

// Rail implements RailModule.
func (m *MockRail) Rail() payment.Rail { return m.rail }

// X402Rail takes payments by x402 version 2, scheme `exact` on EVM chains.
type X402Rail struct {
	// The base URL of the facilitator that verifies and settles. It may hold
	// `{env.*}` placeholders. Required.
	Facilitator string `json:"facilitator"`

	// Headers for the facilitator, such as Authorization. Use `{env.*}`
	// placeholders for secrets.
	Headers map[string]string `json:"headers,omitempty"`

	// The chain: `eip155:8453` is Base and `eip155:84532` Base Sepolia. Required.
	Network string `json:"network"`

	// The address that gets the money. Required.
	PayTo string `json:"pay_to"`

	// The token, unless it is USDC on Base or Base Sepolia.
	Token *x402.Token `json:"token,omitempty"`

	// How long a request waits for each call to the facilitator. Default: 10s.
	Timeout caddy.Duration `json:"timeout,omitempty"`

	rail *x402.Rail
}

// CaddyModule returns the Caddy module information.
func (*X402Rail) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "x429.rails.x402", New: func() caddy.Module { return new(X402Rail) }}
}

// Provision implements caddy.Provisioner.
func (x *X402Rail) Provision(ctx caddy.Context) (err error) {
	config := x.config()
	config.Logger, config.Header = ctx.Slogger(), http.Header{}
	if config.Facilitator, err = expandSecret("facilitator", x.Facilitator); err != nil {
		return err
	}
	for name, value := range x.Headers {
		if value, err = expandSecret("header "+name, value); err != nil {
			return err
		}
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf(`header %q is not a valid header; write one like header Authorization "Bearer {env.TOKEN}"`, name)
		}
		config.Header.Set(name, value)
	}
	x.rail, err = x402.New(config)
	return err
}

func (x *X402Rail) config() x402.Config {
	return x402.Config{Facilitator: x.Facilitator, Network: x.Network, PayTo: x.PayTo, Token: x.Token, Timeout: max(time.Duration(x.Timeout), 0)}
}

// Cleanup implements caddy.CleanerUpper.
func (x *X402Rail) Cleanup() error {
	if x.rail != nil {
		x.rail.Close()
	}
	return nil
}

// Rail implements RailModule.
func (x *X402Rail) Rail() payment.Rail { return x.rail }

var (
	_ RailModule         = (*MockRail)(nil)
	_ RailModule         = (*X402Rail)(nil)
	_ caddy.Provisioner  = (*MockRail)(nil)
	_ caddy.Provisioner  = (*X402Rail)(nil)
	_ caddy.CleanerUpper = (*X402Rail)(nil)
)

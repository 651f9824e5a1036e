package gate

import (
	"net/http"
	"net/netip"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
)

// clientAddress returns the address that Caddy found for the client, by way of
// trusted_proxies. It is invalid on a Unix socket with no trusted header.
func (g *Gate) clientAddress(r *http.Request, vars map[string]any) netip.Addr {
	text, _ := vars[caddyhttp.ClientIPVarKey].(string)
	addr, err := netip.ParseAddr(text)
	if err != nil && g.noAddressLog.first() {
		g.logger.Warn("a request has no client address, and all such requests count as one client; " +
			"behind a proxy on a Unix socket set trusted_proxies_unix; this is logged once")
	}
	if !g.proxyLog.done() && r.Header["X-Forwarded-For"] != nil && !fromTrustedProxy(r) && g.proxyLog.first() {
		g.logger.Warn("X-Forwarded-For came from a peer that Caddy does not trust, so limits count that peer as one client; "+
			"if it is your proxy, set trusted_proxies and trusted_proxies_strict; this is logged once", zap.String("peer", text))
	}
	return addr
}

func replacerOf(r *http.Request) *caddy.Replacer {
	return r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
}

func varsOf(r *http.Request) map[string]any {
	return r.Context().Value(caddyhttp.VarsCtxKey).(map[string]any)
}

func fromTrustedProxy(r *http.Request) bool {
	trusted, _ := caddyhttp.GetVar(r.Context(), caddyhttp.TrustedProxyVarKey).(bool)
	return trusted
}

// A once keeps a flood from flooding the log.
type once struct{ happened atomic.Bool }

func (o *once) done() bool { return o.happened.Load() }

// first reports true to exactly one caller.
func (o *once) first() bool { return !o.done() && !o.happened.Swap(true) }

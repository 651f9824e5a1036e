package x429

import (
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyx429/caddy-x429/limiter"
)

// prefixes say how many leading bits of an address make one client.
type prefixes struct{ v4, v6 int }

// An IPv6 client usually has a whole /64 to pick addresses from.
var defaultPrefixes = prefixes{32, 64}

// mask returns the bits of addr that make the client.
func (p prefixes) mask(addr netip.Addr) [16]byte {
	bits := p.v6
	if addr = addr.Unmap(); addr.Is4() {
		bits = p.v4
	}
	prefix, _ := addr.Prefix(bits) // bits was checked; an invalid addr gives zeros
	return prefix.Addr().As16()
}

// key returns the key under root for the client at addr.
func (p prefixes) key(root limiter.Key, addr netip.Addr) limiter.Key {
	masked := p.mask(addr)
	return root.With("@" + string(masked[:]))
}

// with returns the key under root for a value, which may be an address.
func (p prefixes) with(root limiter.Key, value string) limiter.Key {
	if addr, ok := parseAddress(value); ok {
		return p.key(root, addr)
	}
	return root.With("=" + value)
}

// parseAddress is quick to pass over most values that are no IP address.
func parseAddress(s string) (netip.Addr, bool) {
	if len(s) > 64 || strings.Count(s, ".") != 3 && strings.Count(s, ":") < 2 {
		return netip.Addr{}, false
	}
	addr, err := netip.ParseAddr(s)
	return addr, err == nil
}

// clientAddress returns the address that Caddy found for the client, by way of
// trusted_proxies. It is invalid on a Unix socket with no trusted header.
func (a *App) clientAddress(r *http.Request, vars map[string]any) netip.Addr {
	text, _ := vars[caddyhttp.ClientIPVarKey].(string)
	addr, err := netip.ParseAddr(text)
	if err != nil && a.noAddressLog.first() {
		a.logger.Warn("a request has no client address, and all such requests count as one client; " +
			"behind a proxy on a Unix socket set trusted_proxies_unix; this is logged once")
	}
	if !a.proxyLog.done() && r.Header["X-Forwarded-For"] != nil && !fromTrustedProxy(r) && a.proxyLog.first() {
		a.logger.Warn("X-Forwarded-For came from a peer that Caddy does not trust, so limits count that peer as one client; "+
			"if it is your proxy, set trusted_proxies and trusted_proxies_strict; this is logged once", zap.String("peer", text))
	}
	return addr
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

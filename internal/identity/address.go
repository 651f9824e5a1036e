package identity

import (
	"net/netip"
	"strings"

	"github.com/caddyx429/caddy-x429/limiter"
)

// Prefixes say how many leading bits of an address make one client.
type Prefixes struct{ V4, V6 int }

// DefaultPrefixes allow for an IPv6 client having a whole /64 to pick from.
var DefaultPrefixes = Prefixes{32, 64}

// Mask returns the bits of addr that make the client.
func (p Prefixes) Mask(addr netip.Addr) [16]byte {
	bits := p.V6
	if addr = addr.Unmap(); addr.Is4() {
		bits = p.V4
	}
	prefix, _ := addr.Prefix(bits) // bits was checked; an invalid addr gives zeros
	return prefix.Addr().As16()
}

// key returns the key under root for the client at addr.
func (p Prefixes) key(root limiter.Key, addr netip.Addr) limiter.Key {
	masked := p.Mask(addr)
	return root.With("@" + string(masked[:]))
}

// with returns the key under root for a value, which may be an address.
func (p Prefixes) with(root limiter.Key, value string) limiter.Key {
	if addr, ok := ParseAddress(value); ok {
		return p.key(root, addr)
	}
	return root.With("=" + value)
}

// ParseAddress is quick to pass over most values that are no IP address.
func ParseAddress(s string) (netip.Addr, bool) {
	if len(s) > 64 || strings.Count(s, ".") != 3 && strings.Count(s, ":") < 2 {
		return netip.Addr{}, false
	}
	addr, err := netip.ParseAddr(s)
	return addr, err == nil
}

package identity

import (
	"encoding/binary"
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

// with returns the key under root for a value, which may be an address. The
// client stands in for an empty one.
func (p Prefixes) with(root limiter.Key, value string, client netip.Addr) limiter.Key {
	if value == "" {
		return p.key(root, client)
	}
	if addr, ok := ParseAddress(value); ok {
		return p.key(root, addr)
	}
	return root.With("=" + value)
}

// callerRoot is the key from which those of named callers derive.
var callerRoot = limiter.NewKey("caller")

// anonymousCaller returns the key of a caller known only by its address. Every
// request needs one, so it does without a digest: the 64 bits that make a client
// are only stirred. A store keeps just half of them, or a digest of its own.
func anonymousCaller(addr netip.Addr) (key limiter.Key) {
	masked := DefaultPrefixes.Mask(addr)
	bits := binary.BigEndian.Uint64(masked[:8]) | binary.BigEndian.Uint64(masked[8:]) // one half is zero
	bits *= 0x9e3779b97f4a7c15
	binary.LittleEndian.PutUint64(key[8:], bits^bits>>32)
	return key
}

// ParseAddress is quick to pass over most values that are no IP address.
func ParseAddress(s string) (netip.Addr, bool) {
	if len(s) > 64 || strings.Count(s, ".") != 3 && strings.Count(s, ":") < 2 {
		return netip.Addr{}, false
	}
	addr, err := netip.ParseAddr(s)
	return addr, err == nil
}

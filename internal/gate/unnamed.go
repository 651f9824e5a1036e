package gate

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// Origin ties together the handlers that one Caddyfile directive became.
type Origin struct {
	// Set by the Caddyfile adapter; leave it out when writing JSON. A site on
	// several listeners gets a handler on each server, and those with one
	// number share the counts of their `rate`.
	Directive int `json:"directive,omitempty"`
}

// describeMatchers returns text that stays the same while the matchers do.
func describeMatchers(sets caddyhttp.MatcherSets) (all, hosts string) {
	var matchers []string
	for _, set := range sets {
		for _, matcher := range set {
			config, _ := json.Marshal(matcher) // without it, the name and order still tell routes apart
			matchers = append(matchers, caddy.GetModuleName(matcher)+string(config))
			if _, ok := matcher.(*caddyhttp.MatchHost); ok {
				hosts += string(config)
			}
		}
	}
	slices.Sort(matchers)
	return strings.Join(matchers, " "), hosts
}

// identifyUnnamed names each unnamed limit after its position and window. So it
// keeps its counts through any edit but one to those, a change of count included.
func (l *layout) identifyUnnamed() {
	type twin struct {
		Origin
		definition string
	}
	type original struct {
		name, identity string
		servers        []*caddyhttp.Server
	}
	originals := map[twin]*original{}
	alike, numbers := map[string]int{}, map[string]int{}

	for _, p := range l.positions {
		r, origin, name := unnamedRule(p.handler)
		if r == nil {
			continue
		}
		key := twin{origin, r.definition}
		o := originals[key]
		if o == nil || origin.Directive == 0 || slices.Contains(o.servers, p.server) {
			identity := fmt.Sprintln(name, p.route, r.charge.Window)
			alike[identity]++
			o = &original{name: l.unusedName(name, numbers), identity: fmt.Sprint(identity, alike[identity])}
			originals[key] = o
		}
		o.servers = append(o.servers, p.server)
		r.identify(o.name, o.identity)
	}
}

// unnamedRule returns the handler's unnamed rule, if any, and what to call it.
func unnamedRule(handler caddyhttp.MiddlewareHandler) (r *rule, origin Origin, name string) {
	switch h := handler.(type) {
	case *Handler:
		if h.Rate != "" {
			return h.rules[0], h.Origin, "default"
		}
	case *Edge:
		return h.rule, h.Origin, "edge"
	}
	return nil, Origin{}, ""
}

// unusedName returns the next of base, base_2, base_3... that no limit has.
func (l *layout) unusedName(base string, numbers map[string]int) string {
	for {
		name := base
		if numbers[base]++; numbers[base] > 1 {
			name = fmt.Sprintf("%s_%d", base, numbers[base])
		}
		if _, taken := l.names[name]; !taken {
			return name
		}
	}
}

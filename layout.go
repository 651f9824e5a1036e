package x429

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/ticket"
)

// Origin ties together the handlers that one Caddyfile directive became.
type Origin struct {
	// Set by the Caddyfile adapter; leave it out when writing JSON. A site on
	// several listeners gets a handler on each server, and those with one
	// number share the counts of their `rate`.
	Directive int `json:"directive,omitempty"`
}

// A layout knows where in the config's routes each of this module's handlers
// sits. Caddy tells a handler nothing of the kind, and three things depend on
// it: an unnamed limit's identity from one config to the next, which handlers
// can decide together, and which belong to one site.
type layout struct {
	names     limitNames
	positions []*position
	servers   []*caddyhttp.Server
	rules     []*rule // one of each name
	byLimit   map[ticket.LimitID][]*Handler
}

// A position is where one handler sits.
type position struct {
	handler caddyhttp.MiddlewareHandler
	server  *caddyhttp.Server

	// These hold what must match for a request to get here, starting with the
	// listeners: all matchers, and those for hosts alone.
	route, site string

	// beforeUpstream is false inside handle_errors, handle_response and other
	// containers, where the request may have been served already.
	beforeUpstream bool
}

// add notes a handler that is being provisioned. Its position is complete
// after survey.
func (l *layout) add(ctx caddy.Context, handler caddyhttp.MiddlewareHandler) *position {
	p := &position{handler: handler}
	if p.server, _ = ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server); p.server != nil {
		p.site = fmt.Sprintln(slices.Sorted(slices.Values(p.server.Listen)))
		p.route = p.site
	}
	l.positions = append(l.positions, p)
	return p
}

// survey completes all positions, and hands out what depends on them.
func (l *layout) survey() {
	for _, p := range l.positions {
		if p.server != nil && !slices.Contains(l.servers, p.server) {
			l.servers = append(l.servers, p.server)
			l.walkServer(*p)
		}
	}
	// Caddy provisions servers in no fixed order, but each one's routes as written.
	slices.SortStableFunc(l.positions, func(p, q *position) int {
		listeners := func(p *position) string { first, _, _ := strings.Cut(p.site, "\n"); return first }
		return cmp.Compare(listeners(p), listeners(q))
	})
	l.identifyUnnamed()
	l.sharePublications()

	l.byLimit = map[ticket.LimitID][]*Handler{}
	listed := map[string]bool{}
	list := func(r *rule) {
		if r.resolveMetrics(); !listed[r.name] {
			l.rules, listed[r.name] = append(l.rules, r), true
		}
	}
	for _, p := range l.positions {
		switch h := p.handler.(type) {
		case *Edge:
			list(h.rule)
		case *Handler:
			for _, r := range h.rules {
				list(r)
				l.byLimit[r.id] = append(l.byLimit[r.id], h)
			}
			for _, u := range h.Upgrades {
				u.identify()
			}
		}
	}
}

// walkServer visits all routes of the server of from, a position not yet completed.
func (l *layout) walkServer(from position) {
	from.beforeUpstream = true
	l.walk(from.server.Routes, from, nil)
	for _, name := range slices.Sorted(maps.Keys(from.server.NamedRoutes)) {
		named := from
		named.route += "named " + name + "\n"
		l.walk(caddyhttp.RouteList{*from.server.NamedRoutes[name]}, named, nil)
	}
	if errors := from.server.Errors; errors != nil {
		from.route, from.beforeUpstream = from.route+"errors\n", false
		l.walk(errors.Routes, from, nil)
	}
}

// walk visits routes, after which come those of then.
func (l *layout) walk(routes caddyhttp.RouteList, outer position, then lookahead) {
	for i, route := range routes {
		here := outer
		if matchers, hosts := describeMatchers(route.MatcherSets); matchers != "" {
			here.route += matchers + "\n"
			if hosts != "" {
				here.site += hosts + "\n"
			}
		}
		for j, handler := range route.Handlers {
			switch h := handler.(type) {
			case *caddyhttp.Subroute:
				l.walk(h.Routes, here, newLookahead(routes, i, j, then))
			case *Handler:
				h.ahead = newLookahead(routes, i, j, then)
				h.position.complete(here)
			case *Edge:
				h.position.complete(here)
			case *Discovery:
				h.position.complete(here)
			}
		}
	}
}

func (p *position) complete(found position) {
	p.route, p.site, p.beforeUpstream = found.route, found.site, found.beforeUpstream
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

// sharePublications gives each handler its site's issuer, docs and rails, so that
// tickets and discovery agree whichever handlers they come from.
func (l *layout) sharePublications() {
	sites := map[string]Discovery{}
	for _, p := range l.positions {
		site := sites[p.site]
		switch h := p.handler.(type) {
		case *Discovery:
			site.Publication = site.or(h.Publication)
		case *Handler:
			site.Publication = site.or(h.Publication)
			for _, u := range h.Upgrades {
				if !slices.Contains(site.rails, u.rail.Name()) {
					site.rails = append(site.rails, u.rail.Name())
				}
			}
		}
		sites[p.site] = site
	}
	for _, p := range l.positions {
		d, _ := p.handler.(*Discovery)
		if h, ok := p.handler.(*Handler); ok {
			d = &h.discovery
		}
		if site := sites[p.site]; d != nil {
			d.Publication, d.rails = d.or(site.Publication), site.rails
		}
	}
}

// belongsElsewhere reports whether a limit is that of a handler, other than
// those here, that the same request may pass through.
func (l *layout) belongsElsewhere(id ticket.LimitID, here []*Handler) bool {
	site := here[0].position.site
	return slices.ContainsFunc(l.byLimit[id], func(h *Handler) bool {
		return !slices.Contains(here, h) && (strings.HasPrefix(site, h.position.site) || strings.HasPrefix(h.position.site, site))
	})
}

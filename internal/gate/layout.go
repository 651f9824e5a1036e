package gate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/ticket"
)

// A layout knows where in the config's routes each of this module's handlers
// sits. Caddy tells a handler nothing of the kind, and three things depend on
// it: an unnamed limit's identity from one config to the next, which handlers
// can decide together, and which belong to one site.
type layout struct {
	// anyListener leaves listeners out of an unnamed limit's identity, since the
	// nodes on a shared store may differ in them.
	anyListener bool

	names     Names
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
		if !l.anyListener {
			p.route = p.site
		}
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
			switch h := unwrap(handler).(type) {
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

package gate

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"

	"github.com/caddyx429/caddy-x429/discovery"
)

func (r *rule) kind() string {
	switch {
	case r.edge != nil:
		return "edge"
	case r.charge.Window == 0:
		return "concurrency"
	}
	return "rate"
}

// dimensions returns what the rule counts by.
func (r *rule) dimensions() []string {
	if len(r.scope.By) == 0 {
		return []string{"client address"}
	}
	return r.scope.By
}

// Describe returns the limits that can refuse, as an API's users see them.
func (g *Gate) Describe() discovery.API {
	g.surveyed.Do(g.layout.survey)
	limits := func(applies func(*rule) bool) (limits []discovery.Limit) {
		for _, r := range g.layout.rules {
			if !r.charge.DryRun && applies(r) {
				limits = append(limits, g.layout.describeRule(r))
			}
		}
		return limits
	}
	return discovery.API{
		Limits: limits(func(*rule) bool { return true }),
		Applying: func(method, path string) []discovery.Limit {
			met := g.layout.trace(method, path)
			return limits(func(r *rule) bool { return met[r.name] })
		},
	}
}

func (l *layout) describeRule(r *rule) discovery.Limit {
	d := discovery.Limit{
		Name: r.name, Count: r.charge.Count, Window: r.charge.Window, Per: strings.Join(r.dimensions(), " and "),
		Quota: r.quota != nil, Edge: r.edge != nil,
	}
	if r.everyone {
		d.Per = "all clients together"
	}
	if r.cost != nil {
		d.Cost = "{" + r.cost.Name() + "}"
	} else if r.charge.Cost > 1 {
		d.Cost = strconv.FormatInt(r.charge.Cost, 10)
	}
	if plan := r.scope.Plan; plan != nil {
		d.Plans = map[string]int64{}
		for name, count := range plan.Counts {
			d.Plans[name] = int64(count)
		}
	}
	for _, h := range l.byLimit[r.id] {
		d.RateLimitHeaders = d.RateLimitHeaders || h.styles&styleRateLimit != 0
		d.DraftHeaders = d.DraftHeaders || h.styles&styleDraft != 0
		d.LegacyHeaders = d.LegacyHeaders || h.styles&styleLegacy != 0
	}
	return d
}

var pathParameter = regexp.MustCompile(`\{[^{}]*\}`)

// trace returns the names of the limits that an OpenAPI operation may meet, with
// a number, a word or a UUID for its path parameters.
func (l *layout) trace(method, path string) map[string]bool {
	met := map[string]bool{}
	for _, server := range l.servers {
		for _, sample := range []string{"1", "x", "123e4567-e89b-42d3-a456-426614174000"} {
			r := &http.Request{Method: method, URL: &url.URL{Path: pathParameter.ReplaceAllString(path, sample)}}
			t := tracer{repl: caddy.NewReplacer().WithoutFile(), server: server, met: met}
			t.r = caddyhttp.PrepareRequest(r, t.repl, nil, nil)
			t.routes(server.Routes)
		}
	}
	return met
}

// A tracer follows a request of which only the method and path are known.
type tracer struct {
	r      *http.Request
	repl   *caddy.Replacer
	server *caddyhttp.Server
	met    map[string]bool
	closed []string // groups, and named routes being traced
}

// routes reports whether the request may get past them.
func (t *tracer) routes(routes caddyhttp.RouteList) bool {
	for _, route := range routes {
		if slices.Contains(t.closed, route.Group) {
			continue
		}
		switch t.matches(route.MatcherSets) {
		case maybe:
			branch := *t
			branch.r, branch.closed = t.r.Clone(t.r.Context()), slices.Clip(t.closed)
			branch.handlers(route.Handlers)
		case yes:
			if route.Group != "" {
				t.closed = append(t.closed, route.Group)
			}
			if !t.handlers(route.Handlers) || route.Terminal {
				return false
			}
		case no:
		}
	}
	return true
}

func (t *tracer) handlers(handlers []caddyhttp.MiddlewareHandler) bool {
	for _, handler := range handlers {
		switch h := unwrap(handler).(type) {
		case *Handler:
			for _, r := range h.rules {
				t.met[r.name] = t.met[r.name] || t.matches(r.match) != no
			}
		case *Edge:
			t.met[h.rule.name] = true
		case *rewrite.Rewrite:
			h.Rewrite(t.r, t.repl)
		case *caddyhttp.Subroute:
			if !t.routes(h.Routes) {
				return false
			}
		case *caddyhttp.Invoke:
			if named := t.server.NamedRoutes[h.Name]; named != nil && !slices.Contains(t.closed, "&"+h.Name) {
				t.closed = append(t.closed, "&"+h.Name)
				t.routes(caddyhttp.RouteList{*named})
			}
		case *caddyhttp.StaticResponse:
			return false
		}
	}
	return true
}

type likelihood int

const (
	no likelihood = iota
	maybe
	yes
)

func (t *tracer) matches(sets caddyhttp.MatcherSets) likelihood {
	if len(sets) == 0 {
		return yes
	}
	anySet := no
	for _, set := range sets {
		all := yes
		for _, matcher := range set {
			switch m := matcher.(type) {
			case *caddyhttp.MatchNot:
				all = min(all, yes-t.matches(m.MatcherSets))
			case *caddyhttp.MatchPath, *caddyhttp.MatchPathRE, *caddyhttp.MatchMethod:
				if ok, _ := m.(caddyhttp.RequestMatcherWithError).MatchWithError(t.r); !ok {
					all = no
				}
			default:
				all = min(all, maybe)
			}
		}
		anySet = max(anySet, all)
	}
	return anySet
}

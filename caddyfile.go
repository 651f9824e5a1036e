package x429

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/discovery"
)

func init() {
	httpcaddyfile.RegisterGlobalOption("x429", parseApp)

	// After header, so that refusals and the document carry CORS headers, and
	// before rewrites and authentication.
	httpcaddyfile.RegisterHandlerDirective("x429_edge", parseEdge)
	httpcaddyfile.RegisterDirectiveOrder("x429_edge", httpcaddyfile.Before, "redir")
	httpcaddyfile.RegisterHandlerDirective("x429_discovery", parseDiscovery)
	httpcaddyfile.RegisterDirectiveOrder("x429_discovery", httpcaddyfile.Before, "redir")

	// After authentication, so that keys come from verified identity.
	httpcaddyfile.RegisterDirective("x429", parseHandler)
	httpcaddyfile.RegisterDirectiveOrder("x429", httpcaddyfile.After, "forward_auth")
}

// adaptation is what the directives of one Caddyfile share while it is parsed.
type adaptation struct {
	directives int
	names      limitNames
}

func adaptationOf(h httpcaddyfile.Helper) *adaptation {
	a, ok := h.State["x429"].(*adaptation)
	if !ok {
		a = new(adaptation)
		h.State["x429"] = a
	}
	return a
}

func (a *adaptation) nextOrigin() Origin {
	a.directives++
	return Origin{a.directives}
}

func parseApp(d *caddyfile.Dispenser, existing any) (any, error) {
	d.Next()
	if existing != nil || d.CountRemainingArgs() > 0 {
		return nil, d.Errf("the global option x429 comes once, with a block: x429 { %s }; a rate goes into a site", keyUsage)
	}
	app := new(App)
	err := parseBlock(d, func() error { return checkKeys(app.Keys) },
		option{keyUsage, many, func(args []string) error {
			app.Keys = append(app.Keys, Key{args[0], args[1]})
			return nil
		}},
		option{"store <module> ...", single, func(args []string) error {
			module, err := parseGuest(d, "x429.stores", "store memory")
			if err == nil {
				app.StoreRaw = caddyconfig.JSONModuleObject(module, "module", args[0], nil)
			}
			return err
		}},
	)
	return httpcaddyfile.App{Name: "x429", Value: caddyconfig.JSON(app, nil)}, err
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (s *MemoryStore) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	if d.Next(); d.CountRemainingArgs() > 0 {
		return d.Err("the memory store takes only a block: store memory { max_keys <n> }")
	}
	return parseBlock(d, nil, option{"max_keys <n>", single, setNumber(&s.MaxKeys)})
}

func parseEdge(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	e := &Edge{Origin: adaptationOf(h).nextOrigin()}
	if h.Next(); !h.AllArgs(&e.Rate) || h.NextBlock(0) {
		return nil, h.Err("write x429_edge [<matcher>] <rate>, like x429_edge 600/1m")
	}
	if err := e.compile(); err != nil {
		return nil, h.WrapErr(err)
	}
	return e, nil
}

func parseDiscovery(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	d := new(Discovery)
	if h.Next(); h.CountRemainingArgs() > 0 {
		return nil, h.Err("x429_discovery takes no arguments; write it alone on its line")
	}
	return d, parseBlock(h.Dispenser, func() error { return d.check() }, d.options()...)
}

func (p *Publication) options() []option {
	return []option{
		{"issuer <url>", single, setString(&p.Issuer)},
		{"docs <url>", single, setString(&p.Docs)},
	}
}

// parseHandler returns a route that serves discovery whatever the directive's
// matcher, and the route of the handler.
func parseHandler(h httpcaddyfile.Helper) ([]httpcaddyfile.ConfigValue, error) {
	h.Next()
	matchers, err := h.ExtractMatcherSet()
	if err != nil {
		return nil, err
	}
	handler := new(Handler)
	if err := handler.parse(h.Dispenser, adaptationOf(h)); err != nil {
		return nil, err
	}
	routes := h.NewRoute(matchers, handler)

	// A handler without a matcher serves discovery itself. But in a named
	// route Caddy keeps only the first of several handlers unless some route
	// has a matcher, and would drop this one without a word.
	if matchers == nil && !h.IsNamedRoute() {
		return routes, nil
	}
	asSent := caddy.ModuleMap{"vars": h.JSON(caddyhttp.VarsMatcher{"{http.request.orig_uri.path}": {discovery.Path}})}
	return append(h.NewRoute(asSent, &Discovery{Publication: handler.Publication}), routes...), nil
}

func (h *Handler) parse(d *caddyfile.Dispenser, adaptation *adaptation) error {
	d.Next()
	directive := d.Token()
	switch args := d.RemainingArgs(); len(args) {
	case 0:
	case 1:
		h.Rate, h.Origin = args[0], adaptation.nextOrigin()
	default:
		return d.Err("too many arguments; write x429 [<matcher>] [<rate>], like x429 /api/* 100/1m")
	}
	if err := h.compile(); err != nil {
		return d.WrapErr(err)
	}

	// named parses the block of a limit just added to h.
	named := func(name string, options ...option) error {
		line := d.Token()
		if err := h.compile(); err != nil {
			return err
		}
		if err := parseBlock(d, h.compile, options...); err != nil {
			return err
		}
		i := slices.IndexFunc(h.rules, func(r *rule) bool { return r.name == name })
		return errorAt(line, adaptation.names.define(h.rules[i]))
	}
	err := parseBlock(d, h.compile, slices.Concat([]option{
		{"limit <name> <rate>", many, func(args []string) error {
			l := &Limit{Scope: Scope{Name: args[0]}, Rate: args[1]}
			h.Limits = append(h.Limits, l)
			return named(l.Name, l.options(d)...)
		}},
		{"concurrency <name> <count>", many, func(args []string) error {
			c := &Concurrency{Scope: Scope{Name: args[0]}}
			var err error
			if c.Count, err = strconv.ParseInt(args[1], 10, 64); err != nil {
				return fmt.Errorf("invalid count %q: write a whole number, like concurrency streams 4", args[1])
			}
			h.Concurrency = append(h.Concurrency, c)
			return named(c.Name, c.options(d)...)
		}},
	}, h.options(), []option{
		{"caller <placeholder>", single, setString(&h.Caller)},
		{"ticket_ttl <duration>", single, setDuration(&h.TicketTTL)},
		{"max_wait <duration>", single, setDuration(&h.MaxWait)},
		{"headers <style>...", single, setStrings(&h.Headers)},
	})...)
	if err == nil && len(h.rules) == 0 {
		return errorAt(directive, errNoLimit)
	}
	return err
}

func (l *Limit) options(d *caddyfile.Dispenser) []option {
	return append(l.Scope.options(d),
		option{"quota <placeholder>", single, setString(&l.Quota)},
		option{"cost <n or placeholder>", single, setString(&l.Cost)},
		option{"settle <response header>", single, setString(&l.Settle)},
		option{"count_status <code>...", single, func(args []string) error {
			for _, arg := range args {
				class, isClass := strings.CutSuffix(arg, "xx")
				status, err := strconv.Atoi(class)
				if err != nil || isClass != (status < 10) {
					return fmt.Errorf("invalid status %q: write codes or classes, like count_status 401 5xx", arg)
				}
				l.CountStatus = append(l.CountStatus, status)
			}
			return nil
		}},
	)
}

func (s *Scope) options(d *caddyfile.Dispenser) []option {
	return []option{
		{"by <placeholder>...", single, setStrings(&s.By)},
		{"ipv4_prefix <bits>", single, setNumber(&s.IPv4Prefix)},
		{"ipv6_prefix <bits>", single, setNumber(&s.IPv6Prefix)},
		{"match ...", many, func([]string) error {
			set, err := caddyhttp.ParseCaddyfileNestedMatcherSet(d)
			if err == nil && len(set) == 0 {
				return errors.New("match needs a matcher, like match { path /export }")
			}
			s.MatchRaw = append(s.MatchRaw, set)
			return err
		}},
		{"plan <placeholder>", single, func(args []string) error {
			s.Plan = &Plan{From: args[0], Counts: map[string]Count{}}
			return s.Plan.parseCounts(d)
		}},
		{"dry_run", single, func([]string) error {
			s.DryRun = true
			return nil
		}},
	}
}

func (p *Plan) parseCounts(d *caddyfile.Dispenser) (err error) {
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		name, count := d.Val(), ""
		if _, listed := p.Counts[name]; listed || !d.AllArgs(&count) {
			return errorAt(d.Token(), errors.New("list each plan once, as <plan> <count>|unlimited, like pro 1000"))
		}
		if p.Counts[name], err = parseCount(count); err != nil {
			return errorAt(d.Token(), err)
		}
	}
	return nil
}

var _ caddyfile.Unmarshaler = (*MemoryStore)(nil)

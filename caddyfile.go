package x429

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/discovery"
	"github.com/caddyx429/caddy-x429/internal/block"
	"github.com/caddyx429/caddy-x429/internal/gate"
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
	names      gate.Names
}

func adaptationOf(h httpcaddyfile.Helper) *adaptation {
	a, ok := h.State["x429"].(*adaptation)
	if !ok {
		a = new(adaptation)
		h.State["x429"] = a
	}
	return a
}

func (a *adaptation) nextOrigin() gate.Origin {
	a.directives++
	return gate.Origin{Directive: a.directives}
}

func parseApp(d *caddyfile.Dispenser, existing any) (any, error) {
	d.Next()
	if existing != nil || d.CountRemainingArgs() > 0 {
		return nil, d.Errf("the global option x429 comes once, with a block: x429 { %s }; a rate goes into a site", keyUsage)
	}
	app := new(App)
	err := block.Parse(d, func() error { return checkKeys(app.Keys) },
		block.Many(keyUsage, func(args []string) error {
			app.Keys = append(app.Keys, Key{args[0], args[1]})
			return nil
		}),
		block.Once("store <module> ...", func([]string) (err error) {
			app.StoreRaw, err = block.Guest(d, "x429.stores", "store memory")
			return err
		}),
	)
	return httpcaddyfile.App{Name: "x429", Value: caddyconfig.JSON(app, nil)}, err
}

func parseEdge(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	e := &Edge{Edge: gate.Edge{Origin: adaptationOf(h).nextOrigin()}}
	if h.Next(); !h.AllArgs(&e.Rate) || h.NextBlock(0) {
		return nil, h.Err("write x429_edge [<matcher>] <rate>, like x429_edge 600/1m")
	}
	if err := e.Check(); err != nil {
		return nil, h.WrapErr(err)
	}
	return e, nil
}

func parseDiscovery(h httpcaddyfile.Helper) (caddyhttp.MiddlewareHandler, error) {
	d := new(Discovery)
	if h.Next(); h.CountRemainingArgs() > 0 {
		return nil, h.Err("x429_discovery takes no arguments; write it alone on its line")
	}
	return d, block.Parse(h.Dispenser, d.Check, publicationOptions(&d.Publication)...)
}

func publicationOptions(p *gate.Publication) []block.Option {
	return []block.Option{
		block.Once("issuer <url>", block.String(&p.Issuer)),
		block.Once("docs <url>", block.String(&p.Docs)),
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

	var discoveryMatchers caddy.ModuleMap
	switch {
	case h.IsNamedRoute():
		// Unless some route there has a matcher, Caddy keeps only the first of
		// a named route's handlers, and would drop this one without a word.
		discoveryMatchers = caddy.ModuleMap{"vars": h.JSON(caddyhttp.VarsMatcher{"{http.request.orig_uri.path}": {discovery.Path}})}
	case matchers == nil:
		return routes, nil // the handler sees every request, and serves discovery itself
	}
	return append(h.NewRoute(discoveryMatchers, &Discovery{gate.Discovery{Publication: handler.Publication}}), routes...), nil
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
	if err := h.Check(); err != nil {
		return d.WrapErr(err)
	}

	var upgradeLines []caddyfile.Token
	// named parses the block of a limit just added to h.
	named := func(name string, options ...block.Option) error {
		line := d.Token()
		if err := h.Check(); err != nil {
			return err
		}
		if err := block.Parse(d, h.Check, options...); err != nil {
			return err
		}
		return block.ErrorAt(line, adaptation.names.Define(&h.Handler, name))
	}
	err := block.Parse(d, h.Check, slices.Concat([]block.Option{
		block.Many("limit <name> <rate>", func(args []string) error {
			l := &Limit{Scope: Scope{Name: args[0]}, Rate: args[1]}
			h.Limits = append(h.Limits, l)
			return named(l.Name, limitOptions(l, d)...)
		}),
		block.Many("concurrency <name> <count>", func(args []string) error {
			c := &Concurrency{Scope: Scope{Name: args[0]}}
			var err error
			if c.Count, err = strconv.ParseInt(args[1], 10, 64); err != nil {
				return fmt.Errorf("invalid count %q: write a whole number, like concurrency streams 4", args[1])
			}
			h.Concurrency = append(h.Concurrency, c)
			return named(c.Name, scopeOptions(&c.Scope, d)...)
		}),
		block.Many("upgrade <class>", func(args []string) error {
			u := &Upgrade{Class: args[0]}
			h.Upgrades, upgradeLines = append(h.Upgrades, u), append(upgradeLines, d.Token())
			return block.Parse(d, nil, upgradeOptions(u, d)...)
		}),
	}, publicationOptions(&h.Publication), []block.Option{
		block.Once("caller <placeholder>", block.String(&h.Caller)),
		block.Once("ticket_ttl <duration>", block.Duration(&h.TicketTTL)),
		block.Once("max_wait <duration>", block.Duration(&h.MaxWait)),
		block.Once("headers <style>...", block.Strings(&h.Headers)),
		block.Once("handle_errors <all|browsers>", block.String(&h.HandleErrors)),
	})...)
	if err != nil {
		return err
	}

	// An upgrade may name limits that come after it, so it is checked last.
	upgrades := h.Upgrades
	for i, line := range append([]caddyfile.Token{directive}, upgradeLines...) {
		h.Upgrades = upgrades[:i]
		if err := h.CheckWhole(); err != nil {
			return block.ErrorAt(line, err)
		}
	}
	return nil
}

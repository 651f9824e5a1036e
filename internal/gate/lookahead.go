package gate

import (
	"net/http"
	"slices"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/encode"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

// A lookahead is the routes that follow an x429 handler, as far as they lead to
// another.
//
// A ticket can promise a turn only at limits that were asked. So the first x429
// that a request meets finds the others that it is certain to meet, and decides
// for them all. It looks no further than a handler that could answer the
// request or change whose it is, such as authentication.
type lookahead caddyhttp.RouteList

// newLookahead returns the lookahead of the j'th handler of the i'th route, in
// a list whose own lookahead is then.
func newLookahead(routes caddyhttp.RouteList, i, j int, then lookahead) lookahead {
	ahead, own := lookahead{{Handlers: routes[i].Handlers[j+1:]}}, routes[i]
	if own.Terminal {
		routes, then = routes[:i+1], nil
	}
	for _, route := range routes[i+1:] {
		if route.Group != "" && route.Group == own.Group {
			continue
		}
		// Whether an earlier route has closed this one's group is Caddy's secret.
		if route.Group != "" && slices.ContainsFunc(routes[:i], func(r caddyhttp.Route) bool { return r.Group == route.Group }) {
			then = nil
			break
		}
		ahead = append(ahead, route)
	}
	ahead = append(ahead, then...)
	for len(ahead) > 0 && !leadsToLimits(ahead[len(ahead)-1]) {
		ahead = ahead[:len(ahead)-1]
	}
	return ahead
}

func leadsToLimits(route caddyhttp.Route) bool {
	return slices.ContainsFunc(route.Handlers, func(handler caddyhttp.MiddlewareHandler) bool {
		if sub, ok := handler.(*caddyhttp.Subroute); ok {
			return slices.ContainsFunc(sub.Routes, leadsToLimits)
		}
		_, ok := unwrap(handler).(*Handler)
		return ok
	})
}

// follow calls meet for each x429 handler that r will reach, with r as it will
// be then, until meet returns false.
func (a lookahead) follow(r *http.Request, meet func(*Handler) bool) {
	a.explore(scout{r: r}, meet)
}

// mayMeet reports whether r may reach a handler that is accepts, whatever stands
// before it.
func (a lookahead) mayMeet(r *http.Request, is func(*Handler) bool) (found bool) {
	a.explore(scout{r: r, bold: true}, func(h *Handler) bool {
		found = is(h)
		return !found
	})
	return found
}

func (a lookahead) explore(s scout, meet func(*Handler) bool) {
	if len(a) == 0 {
		return
	}
	r := s.r
	method, target, url := r.Method, r.RequestURI, *r.URL
	if s.routes(caddyhttp.RouteList(a), meet); s.rewrote {
		r.Method, r.RequestURI, *r.URL = method, target, url
	}
}

// A scout takes a request's way through routes without running them. Its
// methods report whether the way goes on.
type scout struct {
	r       *http.Request
	groups  []string // those that have had their one match
	rewrote bool
	bold    bool // it goes on past handlers that may or may not pass the request on
}

func (s *scout) routes(routes caddyhttp.RouteList, meet func(*Handler) bool) bool {
	for i := range routes {
		route := &routes[i]
		if slices.Contains(s.groups, route.Group) {
			continue
		}
		matches, err := route.MatcherSets.AnyMatchWithError(s.r)
		if err != nil {
			return false
		}
		if !matches {
			continue
		}
		if route.Group != "" {
			s.groups = append(s.groups, route.Group)
		}
		for _, handler := range route.Handlers {
			if !s.handler(handler, meet) {
				return false
			}
		}
		if route.Terminal {
			return false
		}
	}
	return true
}

func (s *scout) handler(handler caddyhttp.MiddlewareHandler, meet func(*Handler) bool) bool {
	switch h := unwrap(handler).(type) {
	case *Handler:
		return meet(h)
	case *caddyhttp.Subroute:
		return s.routes(h.Routes, meet)
	case *rewrite.Rewrite:
		h.Rewrite(s.r, replacerOf(s.r))
		s.rewrote = true
		return true
	case *headers.Handler:
		return h.Request == nil || s.bold
	case *Discovery, *encode.Encode:
		return true
	case *caddyhttp.StaticResponse:
		return false
	case *reverseproxy.Handler:
		return s.bold && h.HandleResponse != nil // as forward_auth has
	}
	return s.bold
}

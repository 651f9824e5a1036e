package gate

import (
	"slices"
	"strings"

	"github.com/caddyx429/caddy-x429/ticket"
)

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

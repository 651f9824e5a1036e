package gate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/discovery"
)

// Publication is how a site presents itself to x429 clients.
type Publication struct {
	// The URL that tickets name as their issuer. Default: the request's scheme
	// and host.
	Issuer string `json:"issuer,omitempty"`

	// The URL of a page that describes the limits, for the discovery document.
	Docs string `json:"docs,omitempty"`
}

// Check returns an error if a URL is invalid.
func (p *Publication) Check() error {
	for _, option := range []struct{ name, value string }{{"issuer", p.Issuer}, {"docs", p.Docs}} {
		u, err := url.Parse(option.value)
		valid := err == nil && (u.Scheme == "https" || u.Scheme == "http") && u.Host != "" && u.User == nil &&
			len(option.value) <= 256 && !strings.ContainsAny(option.value, `{}"\ `)
		if option.value != "" && !valid {
			return fmt.Errorf("%s must be an absolute URL of up to 256 bytes, without credentials or placeholders, like %[1]s https://api.example.com", option.name)
		}
	}
	return nil
}

// or fills in from q what p lacks.
func (p Publication) or(q Publication) Publication {
	return Publication{cmp.Or(p.Issuer, q.Issuer), cmp.Or(p.Docs, q.Docs)}
}

// issuerFor returns the issuer of tickets for r, which is likely to equal last.
func (p Publication) issuerFor(r *http.Request, last string) string {
	if p.Issuer != "" {
		return p.Issuer
	}
	return origin(r, last)
}

// origin returns the scheme and host that the client asked for.
func origin(r *http.Request, last string) string {
	scheme := "http"
	if proto := r.Header["X-Forwarded-Proto"]; r.TLS != nil || len(proto) > 0 && proto[0] == "https" && fromTrustedProxy(r) {
		scheme = "https"
	}
	return joinAgain(last, scheme, "://", strings.ToLower(r.Host))
}

// Discovery is the x429_discovery handler. Every Handler has one too.
type Discovery struct {
	Publication

	gate     *Gate
	position *position
	rails    []string
}

// Join checks the configuration and makes the handler one of g's.
func (d *Discovery) Join(ctx caddy.Context, g *Gate) error {
	d.gate = g
	d.position = d.gate.layout.add(ctx, d)
	return d.Check()
}

// ServeHTTP implements caddyhttp.MiddlewareHandler.
func (d *Discovery) ServeHTTP(w http.ResponseWriter, r *http.Request, next caddyhttp.Handler) error {
	if _, url := asSent(r); url.Path != discovery.Path {
		return next.ServeHTTP(w, r)
	}
	if err := d.gate.Ready(); err != nil {
		return err
	}
	return d.serve(w, r)
}

func (d *Discovery) serve(w http.ResponseWriter, r *http.Request) error {
	if method, _ := asSent(r); method != http.MethodGet && method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		w.WriteHeader(http.StatusMethodNotAllowed)
		return nil
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-cache") // a client that meets a new kid needs the new list
	return json.NewEncoder(w).Encode(discovery.New(d.issuerFor(r, ""), d.Docs, d.gate.issuer.Keys(), d.rails))
}

// asSent returns the method and URL of r before any rewrite.
func asSent(r *http.Request) (method string, url *url.URL) {
	original := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	return original.Method, original.URL
}

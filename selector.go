package x429

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/limiter"
)

var placeholderSyntax = regexp.MustCompile(`\{([^{}\s]+)\}`)

// A selector reads placeholders from a request. They are looked up one by one,
// never expanded as a template, so what a client sends stays text.
type selector []placeholder

type placeholder struct {
	name string
	read func(*http.Request) values
}

// values are the first and last value of a placeholder, which differ only when
// a client repeats it.
type values [2]string

// newSelector finds the placeholders in the arguments of an option. Text around
// them is the same for every request, and so is ignored.
func newSelector(option string, args ...string) (s selector, err error) {
	invalid := func(arg, cause string) (selector, error) {
		return nil, fmt.Errorf("%s: %q %s; write one like %[1]s {http.auth.user.id}, {http.request.header.X-Api-Key} or {http.vars.client_ip}", option, arg, cause)
	}
	for _, arg := range args {
		if rest := placeholderSyntax.ReplaceAllString(arg, ""); rest == arg || strings.ContainsAny(rest, "{}") {
			return invalid(arg, "is not a placeholder")
		}
		for _, m := range placeholderSyntax.FindAllStringSubmatch(arg, -1) {
			switch name := m[1]; {
			case strings.HasPrefix(name, "http.request.body"):
				return invalid(m[0], "would buffer every request body")
			case strings.HasPrefix(name, "http.request.") && !caddyKnows(name):
				return invalid(m[0], "is not a placeholder that Caddy knows")
			default:
				s = append(s, placeholder{name, readerOf(name)})
			}
		}
	}
	return s, nil
}

// caddyKnows asks Caddy's replacer about a placeholder, on a made-up request.
func caddyKnows(name string) bool {
	ctx := context.WithValue(context.Background(), http.LocalAddrContextKey, new(net.TCPAddr))
	req := (&http.Request{URL: new(url.URL)}).WithContext(ctx)
	repl := caddy.NewReplacer()
	caddyhttp.PrepareRequest(req, repl, nil, nil)
	_, known := repl.Get(name)
	return known
}

// keys returns the keys under root for the first values and for the last. The
// client's address stands in for an empty value, whose placeholder is then
// named, and is the whole key of an empty selector.
func (s selector) keys(root limiter.Key, r *http.Request, client netip.Addr, p prefixes) (keys [2]limiter.Key, empty string) {
	if len(s) == 0 {
		k := p.key(root, client)
		return [2]limiter.Key{k, k}, ""
	}
	with := func(k limiter.Key, name, value string) limiter.Key {
		if value == "" {
			empty = name
			return p.key(k, client)
		}
		if addr, ok := parseAddress(value); ok {
			return p.key(k, addr)
		}
		return k.With("=" + value)
	}
	keys = [2]limiter.Key{root, root}
	for _, ph := range s {
		v := ph.read(r)
		if first := with(keys[0], ph.name, v[0]); keys[0] == keys[1] && v[0] == v[1] {
			keys = [2]limiter.Key{first, first}
		} else {
			keys = [2]limiter.Key{first, with(keys[1], ph.name, v[1])}
		}
	}
	return keys, empty
}

// readerOf returns how to read a placeholder. Where a client has many ways to
// spell one thing, they all read the same, or each would be a fresh quota.
func readerOf(name string) func(*http.Request) values {
	lookUp := func(r *http.Request, name string) string {
		value, _ := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer).GetString(name)
		return value
	}
	spelled := func(name string, normal func(string) string) func(*http.Request) values {
		return func(r *http.Request) values {
			value := normal(lookUp(r, name))
			return values{value, value}
		}
	}

	if header, ok := strings.CutPrefix(name, "http.request.header."); ok {
		header, normal := http.CanonicalHeaderKey(header), strings.TrimSpace
		if header == "Authorization" {
			normal = normalCredentials
		}
		return func(r *http.Request) values { return ends(r.Header[header], normal) }
	}
	if param, ok := strings.CutPrefix(name, "http.request.uri.query."); ok {
		return func(r *http.Request) values { return ends(r.URL.Query()[param], strings.TrimSpace) }
	}
	if cookie, ok := strings.CutPrefix(name, "http.request.cookie."); ok {
		return func(r *http.Request) values {
			if named := r.CookiesNamed(cookie); len(named) > 0 {
				return values{named[0].Value, named[len(named)-1].Value}
			}
			return spelled(name, strings.TrimSpace)(r) // Caddy also takes the name in another case
		}
	}
	if m := pathPlaceholder.FindStringSubmatch(name); m != nil {
		return spelled(m[1]+".path", func(p string) string { return pathPart(p, m[2]) })
	}
	switch name {
	case "http.request.host", "http.request.hostport":
		return spelled("http.request.host", func(host string) string { return strings.TrimSuffix(strings.ToLower(host), ".") })
	case "http.request.remote":
		return spelled("http.request.remote.host", strings.TrimSpace)
	case "http.request.method", "http.request.orig_method":
		return spelled(name, strings.ToUpper)
	}
	return spelled(name, strings.TrimSpace)
}

var pathPlaceholder = regexp.MustCompile(`^(http\.request\.(?:orig_)?uri)\.path(?:\.(\d+|dir|file))?$`)

// pathPart returns the named part of p, or all of it, after folding the
// spellings that Caddy's path matcher treats alike and any trailing slash.
func pathPart(p, part string) string {
	p = path.Clean("/" + strings.ToLower(p))
	switch part {
	case "":
		return p
	case "dir":
		return path.Dir(p)
	case "file":
		return path.Base(p)
	}
	segments := strings.Split(p[1:], "/")
	if i, err := strconv.Atoi(part); err == nil && i < len(segments) {
		return segments[i]
	}
	return ""
}

// normalCredentials folds the case of the scheme and the spaces after it.
func normalCredentials(value string) string {
	fields := strings.Fields(value)
	if len(fields) > 1 {
		fields[0] = strings.ToLower(fields[0])
	}
	return strings.Join(fields, " ")
}

func ends(all []string, normal func(string) string) values {
	if len(all) == 0 {
		return values{}
	}
	first := normal(all[0])
	if len(all) == 1 {
		return values{first, first}
	}
	return values{first, normal(all[len(all)-1])}
}

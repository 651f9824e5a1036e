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
	name   string
	find   func(*http.Request) values
	normal func(string) string // folds the ways to spell one value
}

func (ph *placeholder) read(r *http.Request) values {
	v := ph.find(r)
	first := ph.normal(v[0])
	if v[1] == v[0] {
		return values{first, first}
	}
	return values{first, ph.normal(v[1])}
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
				s = append(s, newPlaceholder(name))
			}
		}
	}
	return s, nil
}

// newValue is newSelector for an option whose argument is one placeholder alone.
func newValue(option, arg string) (*placeholder, error) {
	s, err := newSelector(option, arg)
	if err != nil {
		return nil, err
	}
	if arg != "{"+s[0].name+"}" {
		return nil, fmt.Errorf("%s takes one placeholder and no other text, like %[1]s {%s}", option, s[0].name)
	}
	return &s[0], nil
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
		return p.with(k, value)
	}
	keys = [2]limiter.Key{root, root}
	for i := range s {
		ph := &s[i]
		v := ph.read(r)
		if first := with(keys[0], ph.name, v[0]); keys[0] == keys[1] && v[0] == v[1] {
			keys = [2]limiter.Key{first, first}
		} else {
			keys = [2]limiter.Key{first, with(keys[1], ph.name, v[1])}
		}
	}
	return keys, empty
}

// newPlaceholder works out how to read a placeholder. Where a client has many
// ways to spell one thing, they all read the same, or each would be a fresh quota.
func newPlaceholder(name string) placeholder {
	ph := placeholder{name, lookUp(name), strings.TrimSpace}
	if header, ok := strings.CutPrefix(name, "http.request.header."); ok {
		header = http.CanonicalHeaderKey(header)
		ph.find = func(r *http.Request) values { return ends(r.Header[header]) }
		if header == "Authorization" {
			ph.normal = normalCredentials
		}
	} else if param, ok := strings.CutPrefix(name, "http.request.uri.query."); ok {
		ph.find = func(r *http.Request) values { return ends(r.URL.Query()[param]) }
	} else if cookie, ok := strings.CutPrefix(name, "http.request.cookie."); ok {
		inAnyCase := ph.find
		ph.find = func(r *http.Request) values {
			if named := r.CookiesNamed(cookie); len(named) > 0 {
				return values{named[0].Value, named[len(named)-1].Value}
			}
			return inAnyCase(r)
		}
	} else if m := pathPlaceholder.FindStringSubmatch(name); m != nil {
		whole := lookUp(m[1] + ".path")
		ph.find = func(r *http.Request) values {
			part := pathPart(whole(r)[0], m[2])
			return values{part, part}
		}
		ph.normal = strings.ToLower
	}
	switch name {
	case "http.request.host", "http.request.hostport":
		ph.find = lookUp("http.request.host")
		ph.normal = func(host string) string { return strings.TrimSuffix(strings.ToLower(host), ".") }
	case "http.request.remote":
		ph.find = lookUp("http.request.remote.host")
	case "http.request.method", "http.request.orig_method":
		ph.normal = strings.ToUpper
	}
	return ph
}

func lookUp(name string) func(*http.Request) values {
	return func(r *http.Request) values {
		value, _ := r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer).GetString(name)
		return values{value, value}
	}
}

var pathPlaceholder = regexp.MustCompile(`^(http\.request\.(?:orig_)?uri)\.path(?:\.(\d+|dir|file))?$`)

// pathPart returns the named part of p, or all of it, after folding the
// spellings that Caddy's path matcher treats alike and any trailing slash.
func pathPart(p, part string) string {
	p = path.Clean("/" + p)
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

func ends(all []string) values {
	if len(all) == 0 {
		return values{}
	}
	return values{all[0], all[len(all)-1]}
}

// Package identity turns a request into the key that it is counted under, so that
// one client is one key however it spells itself.
package identity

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

// A Request is an HTTP request with what Caddy knows of it.
type Request struct {
	*http.Request
	Replacer *caddy.Replacer
	Client   netip.Addr // invalid if Caddy found none
}

// A Selector reads placeholders from a request. They are looked up one by one,
// never expanded as a template, so what a client sends stays text.
type Selector []Placeholder

// A Placeholder is one of Caddy's, read in a normal form.
type Placeholder struct {
	name   string
	find   func(*Request) Values
	normal func(string) string // folds the ways to spell one value
}

// Name returns the placeholder without its braces.
func (ph *Placeholder) Name() string { return ph.name }

// Read returns the placeholder's values in r.
func (ph *Placeholder) Read(r *Request) Values {
	v := ph.find(r)
	first := ph.normal(v[0])
	if v[1] == v[0] {
		return Values{first, first}
	}
	return Values{first, ph.normal(v[1])}
}

// Values are the first and last value of a placeholder, which differ only when
// a client repeats it.
type Values [2]string

// NewSelector finds the placeholders in the arguments of an option. Text around
// them is the same for every request, and so is ignored.
func NewSelector(option string, args ...string) (s Selector, err error) {
	invalid := func(arg, cause string) (Selector, error) {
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

// NewValue is NewSelector for an option whose argument is one placeholder alone.
func NewValue(option, arg string) (*Placeholder, error) {
	s, err := NewSelector(option, arg)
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

// Keys returns the keys under root for the first values and for the last. The
// client's address stands in for an empty value, whose placeholder is then
// named, and is the whole key of an empty selector.
func (s Selector) Keys(root limiter.Key, r *Request, p Prefixes) (first, last limiter.Key, empty string) {
	if len(s) == 0 {
		first = p.key(root, r.Client)
		return first, first, ""
	}
	first, last = root, root
	for i := range s {
		v := s[i].Read(r)
		if v[0] == "" || v[1] == "" {
			empty = s[i].name
		}
		alike := first == last && v[0] == v[1]
		first = p.with(first, v[0], r.Client)
		if alike {
			last = first
		} else {
			last = p.with(last, v[1], r.Client)
		}
	}
	return first, last, empty
}

// Caller returns the key of whoever the selector names, or else of the client.
func (s Selector) Caller(r *Request) limiter.Key {
	key := callerRoot
	for i := range s {
		value := s[i].Read(r)[0]
		if value == "" && len(s) == 1 {
			return anonymousCaller(r.Client)
		}
		key = DefaultPrefixes.with(key, value, r.Client)
	}
	return key
}

// KeyOf returns the key under root of a request with the given values: one for
// each placeholder, or a client's address in place of any or of none.
func (s Selector) KeyOf(root limiter.Key, values []string, p Prefixes) limiter.Key {
	for i, value := range values {
		if i < len(s) {
			value = s[i].normal(value)
		}
		root = p.with(root, value, netip.Addr{})
	}
	return root
}

// newPlaceholder works out how to read a placeholder. Where a client has many
// ways to spell one thing, they all read the same, or each would be a fresh quota.
func newPlaceholder(name string) Placeholder {
	ph := Placeholder{name, lookUp(name), strings.TrimSpace}
	if header, ok := strings.CutPrefix(name, "http.request.header."); ok {
		header = http.CanonicalHeaderKey(header)
		ph.find = func(r *Request) Values { return ends(r.Header[header]) }
		if header == "Authorization" {
			ph.normal = normalCredentials
		}
	} else if param, ok := strings.CutPrefix(name, "http.request.uri.query."); ok {
		ph.find = func(r *Request) Values { return queryValues(r.URL.RawQuery, param) }
	} else if cookie, ok := strings.CutPrefix(name, "http.request.cookie."); ok {
		inAnyCase := ph.find
		ph.find = func(r *Request) Values {
			if named := r.CookiesNamed(cookie); len(named) > 0 {
				return Values{named[0].Value, named[len(named)-1].Value}
			}
			return inAnyCase(r)
		}
	} else if m := pathPlaceholder.FindStringSubmatch(name); m != nil {
		whole := lookUp(m[1] + ".path")
		ph.find = func(r *Request) Values {
			part := pathPart(whole(r)[0], m[2])
			return Values{part, part}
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

func lookUp(name string) func(*Request) Values {
	return func(r *Request) Values {
		value, _ := r.Replacer.GetString(name)
		return Values{value, value}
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

// queryValues returns the ends of url.ParseQuery(query)[name]. It leaves the other
// parameters unparsed, since a client can send thousands.
func queryValues(query, name string) Values {
	const maxParams = 10_000 // past which net/url reads none
	if strings.Count(query, "&") >= maxParams {
		return Values{}
	}
	var values []string
	for pair := range strings.SplitSeq(query, "&") {
		key, value, _ := strings.Cut(pair, "=")
		if key, err := url.QueryUnescape(key); err != nil || key != name || pair == "" || strings.Contains(pair, ";") {
			continue
		}
		if value, err := url.QueryUnescape(value); err == nil {
			values = append(values, value)
		}
	}
	return ends(values)
}

func ends(all []string) Values {
	if len(all) == 0 {
		return Values{}
	}
	return Values{all[0], all[len(all)-1]}
}

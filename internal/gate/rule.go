package gate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/time/rate"

	"github.com/caddyx429/caddy-x429/internal/identity"
	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/ticket"
)

var nameSyntax = regexp.MustCompile(`^[A-Za-z][\w.-]{0,63}$`)

// A rule is a limit of any kind, checked and ready to apply to requests.
type rule struct {
	name       string // for an unnamed limit, empty until the layout is surveyed
	definition string // equal for limits that mean the same
	id         ticket.LimitID
	root       limiter.Key // all of its buckets derive from this
	handler    *Handler    // or else
	edge       *Edge
	charge     limiter.Charge // that of a request with no plan, quota or cost

	scope    *Scope
	match    caddyhttp.MatcherSets
	everyone bool
	by       identity.Selector
	prefixes identity.Prefixes

	plan, quota, cost *identity.Placeholder // each may be nil

	settle      string // a canonical header name
	countStatus []int

	limitHeader string // for the count in charge

	logger      *zap.Logger
	fallbackLog once
	dryRunLog   rate.Sometimes
	metrics     ruleMetrics
}

func compileRules(unnamed string, limits []*Limit, caps []*Concurrency) ([]*rule, error) {
	var rules []*rule
	if unnamed != "" {
		r, err := compileLimit(Limit{Rate: unnamed})
		if err != nil {
			return nil, err
		}
		rules = append(rules, r)
	}
	add := func(name string, r *rule, err error) error {
		switch {
		case !nameSyntax.MatchString(name):
			return fmt.Errorf("invalid limit name %q: use up to 64 letters, digits, '_', '.' and '-', starting with a letter, like limit per_user 100/1m", name)
		case err != nil:
			return fmt.Errorf("limit %q: %w", name, err)
		case slices.ContainsFunc(rules, func(other *rule) bool { return other.name == name }):
			return fmt.Errorf("limit %q appears twice in one handler; give each limit its own name", name)
		}
		r.identify(name, "name "+name)
		rules = append(rules, r)
		return nil
	}
	if slices.Contains(limits, nil) || slices.Contains(caps, nil) {
		return nil, errors.New("a limit is null")
	}
	for _, l := range limits {
		r, err := compileLimit(*l)
		if err := add(l.Name, r, err); err != nil {
			return nil, err
		}
	}
	for _, c := range caps {
		r, err := compileConcurrency(*c)
		if err := add(c.Name, r, err); err != nil {
			return nil, err
		}
	}
	return rules, nil
}

func compileLimit(l Limit) (*rule, error) {
	limit, err := limiter.ParseRate(l.Rate)
	if err != nil {
		return nil, err
	}
	r, err := compileScope(&l.Scope, limit)
	if err != nil {
		return nil, err
	}
	if l.Quota != "" {
		if r.quota, err = identity.NewValue("quota", l.Quota); err != nil {
			return nil, err
		}
	}
	switch n, whole := wholeNumber(l.Cost); {
	case strings.Contains(l.Cost, "{"):
		if r.cost, err = identity.NewValue("cost", l.Cost); err != nil {
			return nil, err
		}
	case whole && n > 0:
		r.charge.Cost = n
	case l.Cost != "":
		return nil, fmt.Errorf("invalid cost %q: write a whole number above 0 or a placeholder, like cost 5", l.Cost)
	}
	if l.Settle != "" && !httpguts.ValidHeaderFieldName(l.Settle) {
		return nil, fmt.Errorf("invalid settle %q: write the name of a response header, like settle X-Tokens-Used", l.Settle)
	}
	for _, status := range l.CountStatus {
		if (status < 1 || status > 5) && (status < 100 || status > 599) {
			return nil, fmt.Errorf("invalid status %d: write codes or classes, like count_status 401 5xx", status)
		}
	}
	r.settle, r.countStatus = http.CanonicalHeaderKey(l.Settle), l.CountStatus

	l.Rate, l.Settle = limit.String(), r.settle
	return r, r.define(l)
}

func compileConcurrency(c Concurrency) (*rule, error) {
	if c.Count < 0 || c.Count > limiter.MaxCount {
		return nil, fmt.Errorf("invalid count %d: write a whole number, like concurrency streams 4", c.Count)
	}
	r, err := compileScope(&c.Scope, limiter.Rate{Count: c.Count})
	if err != nil {
		return nil, err
	}
	return r, r.define(c)
}

// compileScope also fills in the defaults of s, which must be a copy.
func compileScope(s *Scope, limit limiter.Rate) (r *rule, err error) {
	r = &rule{
		scope:       s,
		charge:      limiter.Charge{Rate: limit, Cost: 1, DryRun: s.DryRun},
		everyone:    slices.Equal(s.By, []string{"everyone"}),
		limitHeader: formatLimit(limit),
		dryRunLog:   rate.Sometimes{Interval: 10 * time.Second},
	}
	if !r.everyone {
		if r.by, err = identity.NewSelector("by", s.By...); err != nil {
			return nil, fmt.Errorf("%w, or by everyone", err)
		}
	}
	s.IPv4Prefix, s.IPv6Prefix = cmp.Or(s.IPv4Prefix, identity.DefaultPrefixes.V4), cmp.Or(s.IPv6Prefix, identity.DefaultPrefixes.V6)
	if s.IPv4Prefix < 0 || s.IPv4Prefix > 32 || s.IPv6Prefix < 0 || s.IPv6Prefix > 128 {
		return nil, errors.New("ipv4_prefix must be from 1 to 32 and ipv6_prefix from 1 to 128, like ipv6_prefix 56")
	}
	r.prefixes = identity.Prefixes{V4: s.IPv4Prefix, V6: s.IPv6Prefix}
	if s.Plan != nil {
		if r.plan, err = identity.NewValue("plan", s.Plan.From); err != nil {
			return nil, err
		}
		if len(s.Plan.Counts) == 0 {
			return nil, errors.New("plan needs a block of counts, with a line like pro 1000 for each plan")
		}
	}
	return r, nil
}

// define records config, a Limit or a Concurrency in normal form.
func (r *rule) define(config any) error {
	definition, err := json.Marshal(config)
	r.definition = string(definition)
	return err
}

// identify names the rule. Rules of one identity share their buckets, in this
// config and the next.
func (r *rule) identify(name, identity string) {
	kind := "rate"
	if r.charge.Window == 0 {
		kind = "slots"
	}
	r.name, r.root = name, limiter.NewKey(kind+" "+identity)
	r.id = ticket.LimitID(r.root[:])
}

func (r *rule) provision(ctx caddy.Context) error {
	r.logger = ctx.Logger()
	if r.scope.MatchRaw == nil {
		return nil
	}
	matchers, err := ctx.LoadModule(r.scope, "MatchRaw")
	if err != nil {
		return err
	}
	return r.match.FromInterface(matchers)
}

// Names holds the definition of each named limit in a config.
type Names map[string]string

// Define records the limit of h with the given name, which h.Check has seen.
func (n *Names) Define(h *Handler, name string) error {
	return n.define(h.rules[slices.IndexFunc(h.rules, func(r *rule) bool { return r.name == name })])
}

func (n *Names) define(r *rule) error {
	if *n == nil {
		*n = Names{}
	}
	if r.name == "" {
		return nil
	}
	if other, ok := (*n)[r.name]; ok && other != r.definition {
		return fmt.Errorf("limit %q is defined in two ways, %s and %s; limits of one name share their counts, so make them equal or rename one",
			r.name, other, r.definition)
	}
	(*n)[r.name] = r.definition
	return nil
}

// wholeNumber reads digits. A number above limiter.MaxCount comes back as one more than that.
func wholeNumber(s string) (int64, bool) {
	if s == "" {
		return 0, false
	}
	n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 64)
	return int64(min(n, limiter.MaxCount+1)), err == nil || errors.Is(err, strconv.ErrRange)
}

package x429

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/payment/x402"
)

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
			if err != nil || len(set) == 0 {
				return errors.Join(err, errors.New("match needs a kind of matcher and its arguments, like match path /export, or a block of such lines"))
			}
			s.MatchRaw = append(s.MatchRaw, set)
			return nil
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

func (u *Upgrade) options(d *caddyfile.Dispenser) []option {
	return []option{
		{"price <amount> <asset>", single, func(args []string) (err error) {
			u.Price.Asset = args[1]
			u.Price.Amount, err = payment.ParseAmount(args[0])
			return err
		}},
		{"rail <module> ...", single, func(args []string) error {
			module, err := parseGuest(d, "x429.rails", "rail mock")
			if err == nil {
				u.RailRaw = caddyconfig.JSONModuleObject(module, "module", args[0], nil)
			}
			return err
		}},
		{"wait <duration>", single, func(args []string) error {
			u.Wait = new(caddy.Duration)
			if wait, err := caddy.ParseDuration(args[0]); err == nil && wait == 0 {
				return nil
			}
			return setDuration(u.Wait)(args)
		}},
		{"capacity <rate>", single, func(args []string) error {
			u.Capacity = args[0]
			_, err := limiter.ParseRate(u.Capacity)
			return err
		}},
		{"skips <limit>...", single, setStrings(&u.Skips)},
	}
}

// parseModule reads the block of a guest module that takes no arguments.
func parseModule(d *caddyfile.Dispenser, check func() error, options ...option) error {
	d.Next()
	line := d.Token()
	if d.CountRemainingArgs() > 0 {
		return errorAt(line, fmt.Errorf("%s takes its options in a block, with lines like %s", line.Text, options[0].usage))
	}
	if err := parseBlock(d, nil, options...); err != nil {
		return err
	}
	return errorAt(line, check())
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (m *MockRail) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return parseModule(d, func() error { return m.Provision(caddy.Context{}) }, option{"trust <public key or client>...", single, setStrings(&m.Trust)})
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (x *X402Rail) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	token := func() *x402.Token {
		if x.Token == nil {
			x.Token = new(x402.Token)
		}
		return x.Token
	}
	check := func() error {
		config := x.config()
		if strings.Contains(config.Facilitator, "{") {
			config.Facilitator = "https://placeholder" // it is read when the config is loaded
		}
		_, err := x402.New(config)
		return err
	}
	return parseModule(d, check,
		option{"facilitator <url>", single, setString(&x.Facilitator)},
		option{"header <name> <value>", many, func(args []string) error {
			if x.Headers == nil {
				x.Headers = map[string]string{}
			}
			x.Headers[args[0]] = args[1]
			return nil
		}},
		option{"network <eip155:chain>", single, setString(&x.Network)},
		option{"pay_to <address>", single, setString(&x.PayTo)},
		option{"token <address> <decimals>", single, func(args []string) (err error) {
			token().Address = args[0]
			if token().Decimals, err = strconv.Atoi(args[1]); err != nil {
				return errors.New("write token <address> <decimals>, with decimals like 6")
			}
			return nil
		}},
		option{"domain <name> <version>", single, func(args []string) error {
			token().Name, token().Version = args[0], args[1]
			return nil
		}},
		option{"timeout <duration>", single, setDuration(&x.Timeout)},
	)
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (s *MemoryStore) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return parseModule(d, func() error { return nil },
		option{"max_keys <n>", single, setNumber(&s.MaxKeys)},
		option{"state_file <path or off>", single, setString(&s.StateFile)},
	)
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (s *RedisStore) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	if d.Next(); !d.AllArgs(&s.URL) {
		return errors.New("write store redis <url>, like store redis {env.REDIS_URL} or store redis redis://localhost:6379")
	}
	if err := s.check(); err != nil {
		return err
	}
	return parseBlock(d, s.check,
		option{"prefix <text>", single, setString(&s.Prefix)},
		option{"timeout <duration>", single, setDuration(&s.Timeout)},
		option{"on_error <local|allow|deny>", single, setString(&s.OnError)},
	)
}

var (
	_ caddyfile.Unmarshaler = (*MockRail)(nil)
	_ caddyfile.Unmarshaler = (*X402Rail)(nil)
	_ caddyfile.Unmarshaler = (*MemoryStore)(nil)
	_ caddyfile.Unmarshaler = (*RedisStore)(nil)
)

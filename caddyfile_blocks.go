package x429

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/internal/block"
	"github.com/caddyx429/caddy-x429/internal/gate"
	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/payment/x402"
)

func limitOptions(l *Limit, d *caddyfile.Dispenser) []block.Option {
	return append(scopeOptions(&l.Scope, d),
		block.Once("quota <placeholder>", block.String(&l.Quota)),
		block.Once("cost <n or placeholder>", block.String(&l.Cost)),
		block.Once("settle <response header>", block.String(&l.Settle)),
		block.Once("count_status <code>...", func(args []string) error {
			for _, arg := range args {
				class, isClass := strings.CutSuffix(arg, "xx")
				status, err := strconv.Atoi(class)
				if err != nil || isClass != (status < 10) {
					return fmt.Errorf("invalid status %q: write codes or classes, like count_status 401 5xx", arg)
				}
				l.CountStatus = append(l.CountStatus, status)
			}
			return nil
		}),
	)
}

func scopeOptions(s *Scope, d *caddyfile.Dispenser) []block.Option {
	return []block.Option{
		block.Once("by <placeholder>...", block.Strings(&s.By)),
		block.Once("ipv4_prefix <bits>", block.Number(&s.IPv4Prefix)),
		block.Once("ipv6_prefix <bits>", block.Number(&s.IPv6Prefix)),
		block.Many("match ...", func([]string) error {
			set, err := caddyhttp.ParseCaddyfileNestedMatcherSet(d)
			if err != nil || len(set) == 0 {
				return errors.Join(err, errors.New("match needs a kind of matcher and its arguments, like match path /export, or a block of such lines"))
			}
			s.MatchRaw = append(s.MatchRaw, set)
			return nil
		}),
		block.Once("plan <placeholder>", func(args []string) error {
			s.Plan = &Plan{From: args[0], Counts: map[string]Count{}}
			return parseCounts(s.Plan, d)
		}),
		block.Once("dry_run", func([]string) error {
			s.DryRun = true
			return nil
		}),
	}
}

func parseCounts(p *Plan, d *caddyfile.Dispenser) (err error) {
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		name, count := d.Val(), ""
		if _, listed := p.Counts[name]; listed || !d.AllArgs(&count) {
			return block.ErrorAt(d.Token(), errors.New("list each plan once, as <plan> <count>|unlimited, like pro 1000"))
		}
		if p.Counts[name], err = gate.ParseCount(count); err != nil {
			return block.ErrorAt(d.Token(), err)
		}
	}
	return nil
}

func upgradeOptions(u *Upgrade, d *caddyfile.Dispenser) []block.Option {
	return []block.Option{
		block.Once("price <amount> <asset>", func(args []string) (err error) {
			u.Price.Asset = args[1]
			u.Price.Amount, err = payment.ParseAmount(args[0])
			return err
		}),
		block.Once("rail <module> ...", func([]string) (err error) {
			u.RailRaw, err = block.Guest(d, "x429.rails", "rail mock")
			return err
		}),
		block.Once("wait <duration>", func(args []string) error {
			u.Wait = new(caddy.Duration)
			if wait, err := caddy.ParseDuration(args[0]); err == nil && wait == 0 {
				return nil
			}
			return block.Duration(u.Wait)(args)
		}),
		block.Once("capacity <rate>", func(args []string) error {
			u.Capacity = args[0]
			_, err := limiter.ParseRate(u.Capacity)
			return err
		}),
		block.Once("skips <limit>...", block.Strings(&u.Skips)),
	}
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (m *MockRail) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return block.Module(d, func() error { return m.Provision(caddy.Context{}) }, block.Once("trust <public key or client>...", block.Strings(&m.Trust)))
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
	return block.Module(d, check,
		block.Once("facilitator <url>", block.String(&x.Facilitator)),
		block.Many("header <name> <value>", func(args []string) error {
			if x.Headers == nil {
				x.Headers = map[string]string{}
			}
			x.Headers[args[0]] = args[1]
			return nil
		}),
		block.Once("network <eip155:chain>", block.String(&x.Network)),
		block.Once("pay_to <address>", block.String(&x.PayTo)),
		block.Once("token <address> <decimals>", func(args []string) (err error) {
			token().Address = args[0]
			if token().Decimals, err = strconv.Atoi(args[1]); err != nil {
				return errors.New("write token <address> <decimals>, with decimals like 6")
			}
			return nil
		}),
		block.Once("domain <name> <version>", func(args []string) error {
			token().Name, token().Version = args[0], args[1]
			return nil
		}),
		block.Once("timeout <duration>", block.Duration(&x.Timeout)),
	)
}

// UnmarshalCaddyfile implements caddyfile.Unmarshaler.
func (s *MemoryStore) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	return block.Module(d, func() error { return nil },
		block.Once("max_keys <n>", block.Number(&s.MaxKeys)),
		block.Once("state_file <path or off>", block.String(&s.StateFile)),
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
	return block.Parse(d, s.check,
		block.Once("prefix <text>", block.String(&s.Prefix)),
		block.Once("timeout <duration>", block.Duration(&s.Timeout)),
		block.Once("on_error <local|allow|deny>", block.String(&s.OnError)),
	)
}

var (
	_ caddyfile.Unmarshaler = (*MockRail)(nil)
	_ caddyfile.Unmarshaler = (*X402Rail)(nil)
	_ caddyfile.Unmarshaler = (*MemoryStore)(nil)
	_ caddyfile.Unmarshaler = (*RedisStore)(nil)
)

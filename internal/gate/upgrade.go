package gate

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyx429/caddy-x429/internal/recent"
	"github.com/caddyx429/caddy-x429/limiter"
	"github.com/caddyx429/caddy-x429/payment"
	"github.com/caddyx429/caddy-x429/ticket"
)

const (
	defaultUpgradeWait = 500 * time.Millisecond
	maxUpgrades        = 8
)

var assetSyntax = regexp.MustCompile(`^[A-Za-z][\w.-]{0,31}$`)

// Upgrade sells an earlier turn.
type Upgrade struct {
	// What offers call it, such as `immediate`.
	Class string `json:"class"`

	// What one admission costs. The amount is a decimal number in a string.
	Price payment.Price `json:"price"`

	// The way to pay.
	RailRaw json.RawMessage `json:"rail" caddy:"namespace=x429.rails inline_key=module"`

	// The least time from the issue of a ticket to a paid admission.
	// Default: 500ms.
	Wait *caddy.Duration `json:"wait,omitempty"`

	// The rate of paid admissions, over all callers. They come on top of the
	// limits that they skip.
	Capacity string `json:"capacity"`

	// The names of the limits that paying skips; an unnamed one is `default`.
	// Required if the handler has more than one.
	Skips []string `json:"skips,omitempty"`

	rail  payment.Rail
	lane  limiter.Upgrade // less its Skips, which differ by request
	skips []*rule

	described *recent.Map[saleID, ticket.Upgrade]
}

// A RailModule is a Caddy module in the namespace x429.rails.
type RailModule interface {
	// Rail is called once the module is provisioned.
	Rail() payment.Rail
}

// compileUpgrades checks h.Upgrades against h.rules.
func (h *Handler) compileUpgrades() error {
	if len(h.Upgrades) > maxUpgrades || slices.Contains(h.Upgrades, nil) {
		return fmt.Errorf("one handler can have at most %d upgrades, none of them null", maxUpgrades)
	}
	for i, u := range h.Upgrades {
		if !nameSyntax.MatchString(u.Class) || u.Class == ticket.ClassFree ||
			slices.ContainsFunc(h.Upgrades[:i], func(other *Upgrade) bool { return other.Class == u.Class }) {
			return fmt.Errorf("invalid class %q: give each upgrade its own name, other than free, like upgrade immediate", u.Class)
		}
		if err := u.compile(h.rules); err != nil {
			return fmt.Errorf("upgrade %q: %w", u.Class, err)
		}
	}
	return nil
}

func (u *Upgrade) compile(rules []*rule) error {
	switch {
	case u.Price.Amount.IsZero() || !assetSyntax.MatchString(u.Price.Asset):
		return errors.New("it needs a price above zero, like price 0.004 USDC")
	case u.RailRaw == nil:
		return errors.New("it needs a rail, like rail mock or rail x402")
	case u.Capacity == "":
		return errors.New("it needs a cap on paid admissions, like capacity 50/1m")
	case u.Wait != nil && *u.Wait < 0:
		return errors.New("wait cannot be negative; write one like wait 500ms")
	}
	capacity, err := limiter.ParseRate(u.Capacity)
	if err != nil {
		return err
	}
	u.lane = limiter.Upgrade{Capacity: limiter.Charge{Rate: capacity, Cost: 1}, Wait: defaultUpgradeWait}
	if u.Wait != nil {
		u.lane.Wait = time.Duration(*u.Wait).Round(time.Millisecond)
	}

	enforced := slices.DeleteFunc(slices.Clone(rules), func(r *rule) bool { return r.charge.DryRun })
	if u.skips = nil; len(u.Skips) == 0 {
		if u.skips = enforced; len(enforced) != 1 {
			return errors.New("it must say which of the handler's limits it skips, like skips per_user")
		}
	}
	for _, name := range u.Skips {
		i := slices.IndexFunc(rules, func(r *rule) bool { return r.name == name })
		if i < 0 && name == "default" && len(rules) > 0 && rules[0].name == "" {
			i = 0
		}
		if i < 0 {
			return fmt.Errorf("it skips %q, which is not a limit of this handler; write skips <limit>..., where an unnamed limit is default", name)
		}
		u.skips = append(u.skips, rules[i])
	}
	return nil
}

func (u *Upgrade) provision(ctx caddy.Context) error {
	u.described = recent.New[saleID, ticket.Upgrade](repeatedSales)
	module, err := ctx.LoadModule(u, "RailRaw")
	if err != nil {
		return err
	}
	u.rail = module.(RailModule).Rail()
	return u.rail.CheckPrice(u.Price)
}

// identify names the bucket of the capacity after the limits skipped, so that
// it lasts, and is shared, just as they do and are.
func (u *Upgrade) identify() {
	roots := make([]string, len(u.skips))
	for i, r := range u.skips {
		roots[i] = string(r.root[:])
	}
	slices.Sort(roots)
	u.lane.Capacity.Bucket = limiter.NewKey(fmt.Sprintf("upgrade %s %v %x", u.Class, u.lane.Capacity.Window, roots))
}

package gate

import (
	"fmt"
	"math"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/caddyx429/caddy-x429/internal/identity"
	"github.com/caddyx429/caddy-x429/limiter"
)

// charges returns what the rule charges for req: nothing if it does not apply,
// and normally one bucket.
//
// A client can repeat a header, query parameter or cookie, and an upstream then
// reads the first value or the last. Such a request is charged under both, so
// a decoy value earns it nothing.
func (r *rule) charges(req *http.Request, client netip.Addr) (charges [2]limiter.Charge, n int, err error) {
	if r.match != nil {
		if matches, err := r.match.AnyMatchWithError(req); !matches {
			return charges, 0, err
		}
	}
	c := r.charge
	if c.Count = r.countFor(req); c.Count == math.MaxInt64 {
		return charges, 0, nil
	}
	if r.cost != nil {
		for _, value := range r.cost.Read(req) {
			cost, _ := wholeNumber(value)
			c.Cost = max(c.Cost, cost)
		}
	}

	buckets := r.buckets(req, client)
	c.Bucket = buckets[0]
	charges[0] = c
	if buckets[1] == buckets[0] {
		return charges, 1, nil
	}
	c.Bucket = buckets[1]
	charges[1] = c
	return charges, 2, nil
}

// countFor returns the count that applies to req, math.MaxInt64 if unlimited.
func (r *rule) countFor(req *http.Request) int64 {
	if r.plan == nil && r.quota == nil {
		return r.charge.Count
	}
	var plans, quotas identity.Values
	if r.plan != nil {
		plans = r.plan.Read(req)
	}
	if r.quota != nil {
		quotas = r.quota.Read(req)
	}
	return min(r.count(plans[0], quotas[0]), r.count(plans[1], quotas[1]))
}

func (r *rule) count(plan, quota string) int64 {
	if n, ok := wholeNumber(quota); ok {
		return min(n, limiter.MaxCount)
	}
	if r.plan != nil {
		if n, ok := r.scope.Plan.Counts[plan]; n == Unlimited {
			return math.MaxInt64
		} else if ok {
			return int64(n)
		}
	}
	return r.charge.Count
}

// buckets returns the request's bucket by its first values, and by its last.
func (r *rule) buckets(req *http.Request, client netip.Addr) [2]limiter.Key {
	if r.everyone {
		return [2]limiter.Key{r.root, r.root}
	}
	keys, empty := r.by.Keys(r.root, req, client, r.prefixes)
	if empty == "" {
		return keys
	}
	if r.metrics.fallbacks.Inc(); r.fallbackLog.first() {
		r.logger.Warn("a placeholder in a limit's key is empty, so the client address stands in for it; this is logged once",
			zap.String("limit", r.name), zap.String("placeholder", empty))
	}
	return keys
}

// bucketNamed returns the bucket that an operator means by key: a value for each
// placeholder that the rule counts by, or a client's address in place of any.
func (r *rule) bucketNamed(key []string) (limiter.Key, error) {
	if r.everyone {
		return r.root, nil
	}
	if len(key) != max(len(r.by), 1) || slices.Contains(key, "") {
		return limiter.Key{}, fmt.Errorf("the key of %q is one value for each of: %s", r.name, strings.Join(r.dimensions(), ", "))
	}
	addr, isAddress := identity.ParseAddress(key[0])
	switch {
	case len(r.by) == 0 && !isAddress:
		return limiter.Key{}, fmt.Errorf("the key of %q is a client's address, like 192.0.2.1", r.name)
	case r.edge != nil:
		return edgeBucket(r.root, r.prefixes.Mask(addr)), nil
	}
	return r.by.KeyOf(r.root, key, r.prefixes), nil
}

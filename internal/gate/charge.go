package gate

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/caddyx429/caddy-x429/internal/identity"
	"github.com/caddyx429/caddy-x429/limiter"
)

// priceOf returns the count that applies to req, and its cost. The cost is zero
// if the rule does not apply.
func (r *rule) priceOf(req *identity.Request) (count, cost int64, err error) {
	if r.match != nil {
		if matches, err := r.match.AnyMatchWithError(req.Request); !matches {
			return 0, 0, err
		}
	}
	if count = r.countFor(req); count == math.MaxInt64 {
		return 0, 0, nil
	}
	cost = r.charge.Cost
	if r.cost != nil {
		for _, value := range r.cost.Read(req) {
			stated, _ := wholeNumber(value)
			cost = max(cost, stated)
		}
	}
	return count, cost, nil
}

// countFor returns the count that applies to req, math.MaxInt64 if unlimited.
func (r *rule) countFor(req *identity.Request) int64 {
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
//
// They differ if a client repeats a header, query parameter or cookie, of which
// an upstream reads the first value or the last. Such a request is charged under
// both, so a decoy value earns it nothing.
func (r *rule) buckets(req *identity.Request) (first, last limiter.Key) {
	if r.everyone {
		return r.root, r.root
	}
	first, last, empty := r.by.Keys(r.root, req, r.prefixes)
	if empty != "" {
		r.reportFallback(empty)
	}
	return first, last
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

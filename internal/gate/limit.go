package gate

import (
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyx429/caddy-x429/limiter"
)

// Limit allows a count of requests, or of their cost, in any window of time.
type Limit struct {
	Scope

	// The count and the window, such as `100/1m`.
	Rate string `json:"rate"`

	// A placeholder that holds the count itself, as from an auth service. When
	// it is not a whole number, the plan's count or the limit's applies.
	Quota string `json:"quota,omitempty"`

	// What a request costs: a number or a placeholder. A request costs 1
	// unless this gives a whole number above 0.
	Cost string `json:"cost,omitempty"`

	// A response header or trailer with the true cost, which then replaces
	// the one charged.
	Settle string `json:"settle,omitempty"`

	// If set, a request is refunded unless its response has one of these
	// statuses. A single digit stands for a class: 4 is 4xx.
	CountStatus []int `json:"count_status,omitempty"`
}

// Concurrency caps the requests in progress. A request holds its slot until its
// response ends, streams and WebSockets included.
type Concurrency struct {
	Scope

	// The most requests in progress.
	Count int64 `json:"count"`
}

// Scope is what limits of both kinds have: which requests they count, and
// under which key.
type Scope struct {
	// The limit's identity. Limits of one name share their counts, and must
	// have one definition.
	Name string `json:"name"`

	// The placeholders whose values make up the key, or `everyone` for one
	// count over all clients. The client address is the default, and stands in
	// for a value that is empty.
	By []string `json:"by,omitempty"`

	// How many leading bits of an IPv4 address make a client. Default: 32.
	IPv4Prefix int `json:"ipv4_prefix,omitempty"`

	// How many leading bits of an IPv6 address make a client. Default: 64.
	IPv6Prefix int `json:"ipv6_prefix,omitempty"`

	// If set, the limit applies only to requests that match one of these sets.
	MatchRaw caddyhttp.RawMatcherSets `json:"match,omitempty" caddy:"namespace=http.matchers"`

	// Other counts for some callers.
	Plan *Plan `json:"plan,omitempty"`

	// Count and report, but never refuse.
	DryRun bool `json:"dry_run,omitempty"`
}

// Plan picks a limit's count by the value of a placeholder.
type Plan struct {
	// The placeholder that holds the name of the plan.
	From string `json:"from"`

	// The count of each plan. One that is not listed gets the limit's own.
	Counts map[string]Count `json:"counts"`
}

// Count is a whole number or, in JSON, the string `unlimited`.
type Count int64

// Unlimited exempts a plan from the limit.
const Unlimited Count = -1

// ParseCount reads a whole number or "unlimited".
func ParseCount(s string) (Count, error) {
	if s == "unlimited" {
		return Unlimited, nil
	}
	n, err := strconv.ParseUint(s, 10, 64)
	if err != nil || n > limiter.MaxCount {
		return 0, fmt.Errorf("invalid count %q: write a whole number from 0 to %d, or unlimited", s, limiter.MaxCount)
	}
	return Count(n), nil
}

// MarshalJSON implements json.Marshaler.
func (c Count) MarshalJSON() ([]byte, error) {
	if c == Unlimited {
		return json.Marshal("unlimited")
	}
	return json.Marshal(int64(c))
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *Count) UnmarshalJSON(b []byte) (err error) {
	text := string(b)
	if unquoted, err := strconv.Unquote(text); err == nil {
		text = unquoted
	}
	*c, err = ParseCount(text)
	return err
}

package discovery

import (
	"errors"
	"time"
)

// A Limit is what an OpenAPI document says about one limit.
type Limit struct {
	Name   string
	Count  int64
	Window time.Duration    // zero for a concurrency cap
	Per    string           // what is counted apart, in words, such as "client address"
	Plans  map[string]int64 // counts by plan; -1 is unlimited
	Quota  bool             // whether the auth service may set another count for a caller
	Cost   string           // a number or a placeholder; empty if each request costs 1

	// Edge marks a limit that refuses with a plain problem, without an offer,
	// and never sends budget headers.
	Edge bool

	// The styles of budget headers that the limit sends.
	RateLimitHeaders, DraftHeaders, LegacyHeaders bool
}

// An API describes a server's limits in OpenAPI.
type API struct {
	Limits []Limit

	// Applying returns the limits that may apply to an operation. The method is
	// in upper case. The path is as in the spec, such as /pets/{id}, after the
	// path of the operation's first server. If nil, all limits apply everywhere.
	Applying func(method, path string) []Limit
}

// OpenAPI returns an OpenAPI 3.1 document, in JSON, that has no paths.
func (a API) OpenAPI() ([]byte, error) { return nil, errors.ErrUnsupported }

// Merge adds the limits to an OpenAPI 3.0 or 3.1 document in YAML or JSON.
func (a API) Merge([]byte) ([]byte, error) { return nil, errors.ErrUnsupported }

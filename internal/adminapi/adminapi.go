// Package adminapi has the messages of x429's part of Caddy's admin API, for the
// server and the command line alike.
package adminapi

import "encoding/json"

// The endpoints.
const (
	LimitsPath  = "/x429/limits"
	UsagePath   = "/x429/usage"
	ResetPath   = "/x429/reset"
	OpenAPIPath = "/x429/openapi.json"
)

// Limits is the answer at LimitsPath.
type Limits struct {
	Limits []Limit `json:"limits"`
}

// A Limit is one limit and what goes on in it.
type Limit struct {
	Name   string   `json:"name"`
	Kind   string   `json:"kind"` // "rate", "concurrency" or "edge"
	Rate   string   `json:"rate"`
	By     []string `json:"by"`
	DryRun bool     `json:"dry_run"`

	Keys        int   `json:"keys"`
	Waiting     int   `json:"waiting"`
	LongestWait int64 `json:"longest_wait"` // in seconds
}

// A Bucket is the request at UsagePath and ResetPath.
type Bucket struct {
	Limit string `json:"limit"`
	Key   Key    `json:"key"`
}

// A Key has one value for each placeholder that a limit is counted by. In JSON,
// a single value needs no array.
type Key []string

// UnmarshalJSON implements json.Unmarshaler.
func (k *Key) UnmarshalJSON(b []byte) error {
	if b[0] == '"' {
		*k = Key{""}
		return json.Unmarshal(b, &(*k)[0])
	}
	return json.Unmarshal(b, (*[]string)(k))
}

// Usage is the answer at UsagePath and, after the reset, at ResetPath.
type Usage struct {
	Limit     string `json:"limit"`
	Count     int64  `json:"count"`
	Used      int64  `json:"used"`
	Remaining int64  `json:"remaining"`
	Reset     int64  `json:"reset"` // seconds until Remaining next rises
	Waiting   int    `json:"waiting"`
}

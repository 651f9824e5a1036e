package discovery

import (
	"bytes"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"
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

const emptySpec = `{
  "openapi": "3.1.0",
  "info": {
    "title": "Rate limits",
    "version": "1"
  },
  "paths": {}
}
`

// OpenAPI returns an OpenAPI 3.1 document, in JSON, that has no paths.
func (a API) OpenAPI() ([]byte, error) { return a.Merge([]byte(emptySpec)) }

// Merge adds the limits to an OpenAPI 3.0 or 3.1 document in YAML or JSON, or
// updates what an earlier call added. It edits the text in place, so the rest
// keeps its bytes. A YAML alias is written out if it can no longer mean the same
// as its anchor. References to other files are not followed.
func (a API) Merge(spec []byte) ([]byte, error) {
	have, err := parseSpec(spec)
	if err != nil {
		return nil, err
	}
	want, err := a.describe(have.root)
	if err != nil {
		return nil, err
	}
	merged, err := splice(have, want)
	if err != nil || have.json || bytes.Equal(merged, spec) {
		return merged, err
	}

	// YAML has too many spellings to trust an edit without reading it back.
	if got, err := parseSpec(merged); err != nil || !equal(got.root, want) {
		return nil, errUneditable
	}
	return merged, nil
}

var errUneditable = errors.New("this YAML cannot be edited in place without changing its meaning: reformat it, or convert it to JSON")

// A source is a parsed file.
type source struct {
	bom   []byte // the byte order mark, if any
	text  string // what follows it, and what offsets refer to
	root  *node
	json  bool
	quote byte // the first quotation mark that the file uses, if any
}

func parseSpec(spec []byte) (*source, error) {
	text := bytes.TrimPrefix(spec, []byte("\ufeff"))
	if !utf8.Valid(text) {
		line := 1
		for l := range bytes.Lines(text) {
			if !utf8.Valid(l) {
				break
			}
			line++
		}
		return nil, fmt.Errorf("line %d: the file is not UTF-8", line)
	}

	parse := parseYAML
	if looksLikeJSON(text) {
		parse = parseJSON
	}
	src, err := parse(text)
	if err != nil {
		return nil, err
	}
	src.bom = spec[:len(spec)-len(text)]
	return src, nil
}

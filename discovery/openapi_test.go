package discovery

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"
)

var (
	perUser = Limit{
		Name: "api", Count: 100, Window: time.Minute, Per: "{http.auth.user.id}",
		Plans: map[string]int64{"pro": 1000, "staff": -1}, Quota: true, RateLimitHeaders: true,
	}
	slots  = Limit{Name: "slots", Count: 2, Per: "all clients together", DraftHeaders: true}
	flood  = Limit{Name: "edge", Count: 600, Window: time.Minute, Per: "client address", Edge: true}
	silent = Limit{Name: "api", Count: 5, Window: time.Hour, Per: "client address", Cost: "2"}
)

// exceptFree applies the limits to all paths but those that end in /free.
func exceptFree(limits ...Limit) API {
	return API{Limits: limits, Applying: func(_, path string) []Limit {
		if strings.HasSuffix(path, "/free") {
			return nil
		}
		return limits
	}}
}

func mustMerge(t *testing.T, a API, spec string) string {
	t.Helper()
	merged, err := a.Merge([]byte(spec))
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, spec)
	}
	return string(merged)
}

// decoded is the part of a document that the tests read, by another decoder.
type decoded struct {
	Paths map[string]struct {
		Get struct {
			Limits    []string `yaml:"x-rate-limits"`
			Responses map[string]decodedResponse
		}
	}
	Components struct {
		Headers   map[string]struct{ Required bool }
		Responses map[string]decodedResponse
	}
}

type decodedResponse struct {
	Ref         string `yaml:"$ref"`
	Description string
	Headers     map[string]struct {
		Ref string `yaml:"$ref"`
	}
	Content map[string]yaml.Node
}

func decode(t *testing.T, spec string) (d decoded) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(spec), &d); err != nil {
		t.Fatalf("%v, in:\n%s", err, spec)
	}
	return d
}

func TestOpenAPIDescribesOnlyWhatIsSent(t *testing.T) {
	for name, tt := range map[string]struct {
		limits           []Limit
		headers, content string // a required header ends in !
	}{
		"rate": {
			[]Limit{perUser},
			"Cache-Control! Link! RateLimit-Limit RateLimit-Remaining RateLimit-Reset Retry-After! Retry-After-Ms! X-Request-Id! X-Should-Retry X429-Error! X429-Version!",
			"application/json text/html",
		},
		"edge": {[]Limit{flood}, "Cache-Control! Retry-After! X-Request-Id! X429-Error!", "application/problem+json"},
		"concurrency and edge": {
			[]Limit{slots, flood},
			"Cache-Control! Link RateLimit RateLimit-Policy Retry-After! Retry-After-Ms X-Request-Id! X429-Error! X429-Version",
			"application/json application/problem+json text/html",
		},
		"no limits": {},
	} {
		t.Run(name, func(t *testing.T) {
			doc, err := API{Limits: tt.limits}.OpenAPI()
			if err != nil {
				t.Fatal(err)
			}
			var indented bytes.Buffer
			if err := json.Indent(&indented, doc, "", "  "); err != nil || !bytes.Equal(indented.Bytes(), doc) {
				t.Errorf("not indented JSON (%v):\n%s", err, doc)
			}
			components := decode(t, string(doc)).Components
			refusal := components.Responses[refusalName]
			headers := slices.Sorted(maps.Keys(refusal.Headers))
			for i, name := range headers {
				if components.Headers[strings.TrimPrefix(refusal.Headers[name].Ref, "#/components/headers/")].Required {
					headers[i] += "!"
				}
			}
			if got := strings.Join(headers, " "); got != tt.headers || len(headers) != len(components.Headers) {
				t.Errorf("headers = %s, in %d components; want %s", got, len(components.Headers), tt.headers)
			}
			if got := strings.Join(slices.Sorted(maps.Keys(refusal.Content)), " "); got != tt.content {
				t.Errorf("content = %s, want %s", got, tt.content)
			}
		})
	}
}

func TestLimitsAreStatedInWordsAndData(t *testing.T) {
	for _, tt := range []struct {
		limit       Limit
		words, data string
	}{
		{
			perUser,
			"`api`: 100 requests in a sliding window of 1 minute, per {http.auth.user.id}. By plan: `pro` 1000, `staff` unlimited. A caller may have a count of its own.",
			`{"name":"api","kind":"sliding-window","count":100,"windowSeconds":60,"per":"{http.auth.user.id}","plans":{"pro":1000,"staff":-1},"callerQuota":true}`,
		},
		{
			slots,
			"`slots`: 2 requests at once, for all clients together.",
			`{"name":"slots","kind":"concurrency","count":2,"per":"all clients together"}`,
		},
		{
			silent,
			"`api`: 5 units in a sliding window of 1 hour, per client address. Each request costs `2`.",
			`{"name":"api","kind":"sliding-window","count":5,"windowSeconds":3600,"per":"client address","cost":"2"}`,
		},
	} {
		got := mustMerge(t, exceptFree(tt.limit), `{"openapi":"3.0.3"}`)
		if !strings.Contains(got, tt.words) || !strings.Contains(got, tt.data) {
			t.Errorf("want %s and %s in:\n%s", tt.words, tt.data, got)
		}
	}
}

const head = "openapi: 3.0.3\ninfo: {title: t, version: '1'}\n"

// shapes are ways to write a GET of /a with a 200, and perhaps one of /free.
var shapes = map[string]struct {
	spec     string
	rewrites bool // whether some of its lines have to change
}{
	"comments and blank lines": {spec: "# top\n---\n" + head + `
paths:
    /a:   # the first
        get:
            responses:
                200:
                    description: "ok"  # fine
                # more to come

    /free:
        get:
            responses:
                2XX: {description: ok}
x-big: 123456789012345678901234567890.10
...
`},
	"CRLF and BOM":       {spec: "\ufeff" + strings.ReplaceAll(head+"paths:\n /a:\n  get:\n   responses:\n    200:\n     description: |+\n      é\n\n", "\n", "\r\n")},
	"block scalars":      {spec: head + "paths:\n  /a:\n    get:\n      responses:\n        '200':\n          description: |+ # kept\n            a\n\n            # text\n\n\nx-z: >-\n  b\n   \n"},
	"open-ended scalar":  {spec: head + "paths:\n  /a:\n    get:\n      responses:\n        '200':\n          description: |\n            ok"},
	"no final newline":   {spec: head + "paths:\n  /a:\n    get:\n      responses:\n        '200':\n          description: ok"},
	"multi-line scalars": {spec: head + "paths:\n  /a:\n    get:\n      responses:\n        '200':\n          description: 'it''s\n            # text'\n      summary: two\n\n        lines\n      tags:\n      - a\n      -\n"},
	"explicit key":       {spec: head + "paths:\n  ? /a\n  : get:\n      responses:\n        ? '200'\n        : description: !!str ok\n"},
	"line separator":     {spec: head + "x-a: \"a\u2028  b\"\npaths:\n  /a:\n    get:\n      responses:\n        200:\n          description: ok\n"},
	"alias that agrees":  {spec: head + "paths:\n  /b:\n    get:\n      responses: &r\n        200:\n          description: ok\n  /a:\n    get:\n      responses: *r\n"},
	"merge that agrees":  {spec: head + "paths:\n  /b:\n    get: &op\n      responses:\n        200:\n          description: ok\n  /a:\n    get:\n      <<: *op\n      summary: a\n"},
	"merge of errors":    {spec: head + "x-errors: &e\n  404: {description: gone}\npaths:\n  /a:\n    get:\n      responses:\n        <<: [*e]\n        200:\n          description: ok\n"},

	"anchor is limited":   {rewrites: true, spec: head + "paths:\n  /a:\n    get:\n      responses: &r\n        200: &ok {description: ok}\n  /free:\n    get:\n      responses: *r # same\nx-list: [*ok]\n"},
	"alias is limited":    {rewrites: true, spec: head + "paths:\n  /free: &item\n    get:\n      tags: &t [a]\n      responses: {200: {description: ok}}\n  /a: *item\n"},
	"merge of a limited":  {rewrites: true, spec: head + "paths:\n  /a:\n    get: &op\n      responses: {200: {description: ok}}\n  /free:\n    get:\n      <<: *op\n"},
	"flow":                {rewrites: true, spec: head + "paths: {/a: {get: {tags: [a: b], responses: {200: {description: é, headers: {}, }, # c\n  }}}}\ncomponents: {schemas}\n"},
	"flow at the top":     {rewrites: true, spec: "{openapi: 3.1.0, paths: {/a: {get: {responses: {200: {description: ok}}}}}, x-null: }"},
	"empty containers":    {rewrites: true, spec: head + "components:\n  schemas: {} # none\n  headers: ~\n  responses:\npaths:\n  /b:\n    get: {}\n  /a:\n    get:\n      responses:\n        200:\n          headers:\n"},
	"minified JSON":       {rewrites: true, spec: `{"openapi":"3.1.0","paths":{"/a":{"get":{"responses":{"200":{"description":"ok"}}}}},"x-n":1e400}`},
	"JSON with tabs":      {rewrites: true, spec: "{\n\t\"openapi\": \"3.1.0\",\n\t\"paths\": {\n\t\t\"/a\": {\"get\": {\"responses\": {\"200\": { \"description\": \"ok\" }}}}\n\t}\n}\n"},
	"JSON with an object": {rewrites: true, spec: `{"openapi": "3.1.0", "components": {}, "paths": {"/a": {"get": {"responses": {"200": {}}}}}}`},
}

func TestMergeEditsAnyShapeInPlace(t *testing.T) {
	for name, tt := range shapes {
		t.Run(name, func(t *testing.T) {
			merged := mustMerge(t, exceptFree(perUser, flood), tt.spec)
			paths := decode(t, merged).Paths
			if op := paths["/a"].Get; op.Responses["429"].Ref != refusalRef || len(op.Responses["200"].Headers) != 3 ||
				!slices.Equal(op.Limits, []string{"api", "edge"}) {
				t.Errorf("/a is not described:\n%s", merged)
			}
			if got, want := paths["/free"], decode(t, tt.spec).Paths["/free"]; !reflect.DeepEqual(got, want) {
				t.Errorf("/free = %v, want %v", got, want)
			}
			if looksLikeJSON([]byte(tt.spec)) && !json.Valid([]byte(merged)) {
				t.Errorf("no longer JSON:\n%s", merged)
			}
			if again := mustMerge(t, exceptFree(perUser, flood), merged); again != merged {
				t.Errorf("a second merge gave:\n%s\nafter:\n%s", again, merged)
			}

			updated, fresh := mustMerge(t, exceptFree(slots), merged), mustMerge(t, exceptFree(slots), tt.spec)
			if !equal(mustParse(t, updated), mustParse(t, fresh)) {
				t.Errorf("an update gave:\n%s\nwant:\n%s", updated, fresh)
			}
			if undone := mustMerge(t, API{}, updated); !tt.rewrites && undone != tt.spec {
				t.Errorf("without limits:\n%q\nwant the original:\n%q", undone, tt.spec)
			}
		})
	}
}

func mustParse(t *testing.T, spec string) *node {
	t.Helper()
	src, err := parseSpec([]byte(spec))
	if err != nil {
		t.Fatalf("%v, in:\n%s", err, spec)
	}
	return src.root
}

func TestMergeWritesInTheMannerOfTheFile(t *testing.T) {
	for name, tt := range map[string]struct{ spec, want string }{
		"four spaces and double quotes": {
			"openapi: \"3.1.0\"\npaths:\n    /a:\n        get:\n            responses: {} # later\n",
			"            responses: # later\n                \"429\":\n                    $ref: \"" + refusalRef + "\"\n            x-rate-limits: [api]\ncomponents:\n    headers:\n",
		},
		"minified JSON with escapes": {
			`{"openapi":"3.0.0","paths":{"\/a":{"get":{"summary":"\ud83d\ude00"}}}}`,
			`{"\/a":{"get":{"summary":"\ud83d\ude00","x-rate-limits":["api"],"responses":{"429":{"$ref":"` + refusalRef + `"}}}}},"components":{"headers":{`,
		},
		"its own 429": {
			head + "paths:\n  /a:\n    get:\n      responses:\n        429: {description: mine}\n",
			"        429: {description: mine}\n      x-rate-limits: [api]\n",
		},
		"a shared success": {
			head + "paths:\n  /a:\n    get:\n      responses:\n        200: {$ref: 'other.yaml#/ok'}\n",
			"        200: {$ref: 'other.yaml#/ok'}\n        '429':\n",
		},
		"a path item by reference": {
			head + "paths:\n  /a: {$ref: '#/x-items/~1a%20b'}\n  /b: {$ref: other.yaml}\nx-items:\n  /a b:\n    get:\n      summary: a\n",
			"  /b: {$ref: other.yaml}\nx-items:\n  /a b:\n    get:\n      summary: a\n      x-rate-limits: [api]\n      responses:\n        '429':\n",
		},
		"an alias inside one written out": {
			shapes["alias is limited"].spec,
			"  /a:\n    get:\n      tags: *t\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := mustMerge(t, exceptFree(silent), tt.spec); !strings.Contains(got, tt.want) {
				t.Errorf("got:\n%s\nwant in it:\n%s", got, tt.want)
			}
		})
	}
}

func TestMergeKeepsWhatTheUserWrote(t *testing.T) {
	spec := head + "paths:\n  /a:\n    get:\n      responses:\n        200:\n          headers:\n            ratelimit-limit: {description: mine}\n"
	merged := mustMerge(t, exceptFree(perUser), spec)
	if headers := decode(t, merged).Paths["/a"].Get.Responses["200"].Headers; len(headers) != 3 || headers["ratelimit-limit"].Ref != "" {
		t.Errorf("headers = %v, want the user's and two more", headers)
	}

	merged += "x-mine: {$ref: '#/components/headers/X429RateLimitReset'}\n"
	headers := decode(t, mustMerge(t, API{}, merged)).Components.Headers
	if got := slices.Collect(maps.Keys(headers)); !slices.Equal(got, []string{"X429RateLimitReset"}) {
		t.Errorf("components left = %v, want only the one still referred to", got)
	}
}

func TestApplyingSeesTheServersPath(t *testing.T) {
	var got []string
	mustMerge(t, API{Limits: []Limit{perUser}, Applying: func(method, path string) []Limit {
		got = append(got, method+" "+path)
		return nil
	}}, head+`
servers:
  - url: https://{host}/{version}/
    variables: {version: {default: v1}}
  - url: /unused
paths:
  x-note: {get: {}}
  /pets/{id}:
    parameters: []
    get: {}
    put: {servers: [{url: 'https://example.com'}]}
  /files:
    servers: [{url: ./static}]
    head: {}
webhooks:
  ping: {post: {}}
`)
	if want := []string{"GET /v1/pets/{id}", "PUT /pets/{id}", "HEAD /static/files"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

var refused = map[string]struct{ spec, want string }{
	"empty":           {"# nothing\n", "line 1: not an OpenAPI document"},
	"another file":    {"- a\n", "line 1: not an OpenAPI document"},
	"Swagger":         {"\nswagger: '2.0'\n", "line 2: Swagger 2.0 is not supported"},
	"a later version": {"openapi: 3.10.0\n", `line 1: OpenAPI version "3.10.0"`},
	"broken YAML":     {head + "a: b: c\n", "invalid YAML: yaml: line 3"},
	"broken JSON":     {"{\"openapi\": \"3.0.0\",\n}", "line 2: invalid JSON"},
	"Latin-1":         {head + "a: \xe9\n", "line 3: the file is not UTF-8"},
	"two documents":   {head + "---\na: b\n", "line 3: the file holds a second"},
	"repeated key":    {head + "openapi: 3.1.0\n", `line 3: the key "openapi" is repeated`},
	"endless alias":   {head + "a: &a [*a]\n", "line 3: the alias *a is inside"},
	"paths as a list": {head + "paths: []\n", `line 3: "paths" must be an object`},
	"dangling $ref":   {head + "paths: {/a: {$ref: '#/b'}}\n", "line 3: the $ref \"#/b\" leads nowhere"},
	"circular $ref":   {head + "paths: {/a: {$ref: '#/paths/~1a'}}\n", "leads in a circle"},
	"own response":    {head + "components: {responses: {TooManyRequests: {}}}\n", "line 3: components.responses.TooManyRequests was not written by x429"},
	"own schema":      {head + "components: {schemas: {X429Offer: {}}}\n", "line 3: components.schemas.X429Offer was not"},
	"own extension":   {head + "paths: {/a: {get: {x-rate-limits: {rpm: 5}}}}\n", "line 3: this x-rate-limits was not"},
}

func TestMergeNamesTheCauseAndLine(t *testing.T) {
	for name, tt := range refused {
		if _, err := exceptFree(perUser).Merge([]byte(tt.spec)); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%s: got %v, want %s", name, err, tt.want)
		}
	}
}

func TestNestedAliasesAreNotExpanded(t *testing.T) {
	var spec strings.Builder
	spec.WriteString(head + "x-0: &a0 [a]\n")
	for i := range 64 {
		fmt.Fprintf(&spec, "x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	spec.WriteString("x-op: &op {tags: *a64}\npaths: {/a: {get: *op}}\n")
	mustMerge(t, exceptFree(slots), mustMerge(t, exceptFree(perUser), spec.String()))
}

func FuzzMerge(f *testing.F) {
	for _, tt := range shapes {
		f.Add([]byte(tt.spec))
	}
	for _, tt := range refused {
		f.Add([]byte(tt.spec))
	}
	f.Fuzz(func(t *testing.T, spec []byte) {
		for _, a := range []API{exceptFree(perUser), exceptFree(slots, flood), {}} {
			merged, err := a.Merge(spec)
			if err != nil {
				return
			}
			if again, err := a.Merge(merged); err != nil || !bytes.Equal(again, merged) {
				t.Fatalf("a second merge gave %v:\n%s\nafter:\n%s", err, again, merged)
			}
			spec = merged
		}
	})
}

// BenchmarkMerge merges into files of 5 MB.
func BenchmarkMerge(b *testing.B) {
	const item = `  /things%d/{id}:
    get:
      summary: Fetch one thing by its identifier
      parameters:
        - name: id
          in: path
          required: true
          schema:
            type: string
      responses:
        '200':
          description: The thing, with all that is known about it.
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Thing'
`
	const size = 5 << 20
	asYAML := []byte(head + "paths:\n")
	for i := 0; len(asYAML) < size; i++ {
		asYAML = fmt.Appendf(asYAML, item, i)
	}
	var doc map[string]any
	if err := yaml.Unmarshal([]byte(item), &doc); err != nil {
		b.Fatal(err)
	}
	one, _ := json.Marshal(doc)
	asJSON := []byte(`{"openapi":"3.0.3","paths":{"/":{}`)
	for i := 0; len(asJSON) < size; i++ {
		asJSON = fmt.Appendf(append(asJSON, ','), string(one[1:len(one)-1]), i)
	}
	asJSON = append(asJSON, "}}"...)

	for name, spec := range map[string][]byte{"YAML": asYAML, "minified JSON": asJSON} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := exceptFree(perUser).Merge(spec); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

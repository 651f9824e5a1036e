package x429

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	_ "github.com/caddyserver/caddy/v2/modules/standard"
)

func adapt(text string) ([]byte, error) {
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(text), nil)
	return config, err
}

func TestEveryOptionHasItsJSONForm(t *testing.T) {
	file, err := os.ReadFile("testdata/every_option.caddyfile")
	if err != nil {
		t.Fatal(err)
	}
	golden, err := os.ReadFile("testdata/every_option.json")
	if err != nil {
		t.Fatal(err)
	}
	var want bytes.Buffer
	if err := json.Compact(&want, golden); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"as it is":       string(file),
		"CRLF and a BOM": "\ufeff" + strings.ReplaceAll(string(file), "\n", "\r\n\r\n"),
	} {
		if got, err := adapt(text); err != nil || !bytes.Equal(got, want.Bytes()) {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
	}
}

// In these, ";" is a line break and "!" marks the line at fault.
func TestSlipsNameTheLineAndAValidForm(t *testing.T) {
	const seed = "nWGxne_9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A"
	site := func(lines string) string { return ":80 {;" + lines + ";}" }
	handler := func(lines string) string { return site("x429 1/s {;" + lines + ";}") }
	limit := func(lines string) string { return handler("limit a 1/s {;" + lines + ";}") }
	upgrade := func(lines string) string { return handler("!upgrade now {;" + lines + ";}") }
	const price, capacity, rail = "price 1 USDC;", "capacity 1/s;", "rail mock {;trust client;};"
	global := func(lines string) string { return "{;x429 {;" + lines + ";};}" }

	for text, want := range map[string]string{
		site("!x429"):                         "x429 100/1m",
		site("!x429 100"):                     "like 100/1m",
		site("!x429 100 per minute"):          "x429 [<matcher>] [<rate>]",
		site("!x429 /api/*"):                  "there is no limit",
		site("!x429 {;ticket_ttl 5s;}"):       "there is no limit",
		site("!x429_edge"):                    "like x429_edge 600/1m",
		site("!x429_edge 0/s"):                "like x429_edge 600/1m",
		site("!x429_edge 5/fortnight"):        "like 100/1m",
		site("!x429_discovery on"):            "takes no arguments",
		handler("!limt a 1/s"):                "limit <name> <rate>",
		handler("!by {host}"):                 `unknown option "by"`,
		handler("!limit 100/1m"):              "limit <name> <rate>",
		handler("!limit 100/1m api"):          "like limit per_user 100/1m",
		handler("!limit a 1/month"):           "like 100/1m",
		handler("limit a 1/s;!limit a 1/s"):   "appears twice",
		handler("!concurrency a 1/s"):         "like concurrency streams 4",
		handler("!concurrency a -1"):          "like concurrency streams 4",
		handler("!issuer api.example.com"):    "like issuer https://api.example.com",
		handler("!docs /limits"):              "like docs https://",
		handler("!caller user"):               "like caller {http.auth.user.id}",
		handler("!ticket_ttl 30"):             "like 30s",
		handler("!ticket_ttl 10ms"):           "from 1s to 24h",
		handler("!max_wait 0s"):               "like 30s",
		handler("max_wait 1m;!max_wait 2m"):   "given twice",
		handler("!headers off draft"):         "off alone",
		limit("!by"):                          "by <placeholder>...",
		limit("!by ip"):                       "or by everyone",
		limit("!by everyone {host}"):          "is not a placeholder",
		limit("!by {header.A"):                "is not a placeholder",
		limit("!by {http.request.remote_ip}"): "not a placeholder that Caddy knows",
		limit("!by {http.request.body}"):      "would buffer",
		limit("!ipv4_prefix 33"):              "from 1 to 32",
		limit("!ipv6_prefix /64"):             "whole number",
		limit("!match"):                       "like match path /export",
		limit("!plan {header.Plan}"):          "block of counts",
		limit("plan {header.Plan} {;!pro;}"):  "like pro 1000",
		limit("plan {header.P} {;!a 5/s;}"):   "or unlimited",
		limit("!quota 5"):                     "is not a placeholder",
		limit("!cost 0"):                      "like cost 5",
		limit("!settle {header.Used}"):        "like settle X-Tokens-Used",
		limit("!count_status 42"):             "like count_status 401 5xx",
		limit("!dry_run true"):                "write dry_run",
		limit("!issuer https://a.example"):    `unknown option "issuer"`,

		handler("concurrency a 1 {;!cost 2;}"):                         `unknown option "cost"`,
		site("x429 {;limit a 1/s;};x429 /b {;!limit a 2/s;}"):          "defined in two ways",
		site("x429 {;limit a 1/s;};x429 {;!concurrency a 1;}"):         "defined in two ways",
		site("x429 {;limit a 1/s;};x429 {;!limit a 1/s {;dry_run;};}"): "defined in two ways",

		upgrade(capacity + rail):                         "like price 0.004 USDC",
		upgrade(price + rail):                            "like capacity 50/1m",
		upgrade(price + capacity):                        "like rail mock",
		upgrade(price + capacity + rail + "skips other"): "not a limit of this handler",
		handler("limit b 1/s;!upgrade now {;" + price + capacity + rail + "}"): "which of the handler's limits it skips",
		handler("upgrade now {;!price $1 USDC;}"):                              "like 0.004",
		handler("upgrade now {;!rail mock;}"):                                  "trust client",
		handler("upgrade now {;!rail cash;}"):                                  "this Caddy has mock and x402",
		handler("upgrade now {;!rail x402 {;network eip155:8453;};}"):          "like facilitator https://",
		handler("!handle_errors some"):                                         "handle_errors browsers",
		limit("!cost {header.K}000"):                                           "no other text",
		global("!store redis"):                                                 "like store redis {env.REDIS_URL}",
		global("!store redis localhost:6379"):                                  "like redis://",
		global("store redis redis://a {;!on_error panic;}"):                    "on_error local",

		"{;!x429 100/1m;}":                                   "a rate goes into a site",
		global("!key signing.pem"):                           "key <kid> <file or {env.NAME}>",
		global("key a a.pem;!key a b.pem"):                   "a kid of its own",
		global("!key a ed25519:" + seed):                     "must not be written into the config",
		global("!key " + seed + " a"):                        "must not be written into the config",
		global("!key a -----BEGIN PRIVATE KEY-----;" + seed): "key <kid> <file or {env.NAME}>",
		global("!" + seed):                                   "key <kid> <file or {env.NAME}>",
		global("!store disk"):                                "as in store memory",
		global("store memory {;!max_keys many;}"):            "whole number",
	} {
		line := 1 + strings.Count(text[:strings.Index(text, "!")], ";")
		_, err := adapt(strings.NewReplacer(";", "\n", "!", "").Replace(text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), seed) ||
			!strings.Contains(err.Error(), fmt.Sprintf("at Caddyfile:%d", line)) {
			t.Errorf("%s\n got: %v\nwant: %q at line %d", text, err, want, line)
		}
	}
}

// Whatever the directive's parser accepts is valid as JSON too.
func FuzzDirective(f *testing.F) {
	file, err := os.ReadFile("testdata/every_option.caddyfile")
	if err != nil {
		f.Fatal(err)
	}
	_, directive, _ := strings.Cut(string(file), "x429 /api/*")
	f.Add(directive[:strings.LastIndex(directive, "}")])
	f.Add(" 100/1m")
	f.Fuzz(func(t *testing.T, directive string) {
		tokens, err := caddyfile.Tokenize([]byte("x429"+directive), "Caddyfile")
		parsed, loaded := new(Handler), new(Handler)
		if err != nil || !utf8.ValidString(directive) || parsed.parse(caddyfile.NewDispenser(tokens), new(adaptation)) != nil {
			return
		}
		config, err := json.Marshal(parsed)
		if err := errors.Join(err, json.Unmarshal(config, loaded), loaded.Check(), loaded.CheckWhole()); err != nil {
			t.Errorf("%s: %v", config, err)
		}
	})
}

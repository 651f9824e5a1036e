package tests

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
)

var configBlock = regexp.MustCompile("(?s)```(caddyfile|json config)\n(.*?)```")

func TestEveryConfigInTheDocsLoads(t *testing.T) {
	t.Parallel()
	pages, _ := filepath.Glob("../docs/*.md")
	found := 0
	for _, page := range append(pages, "../README.md", "../xcaddy.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range configBlock.FindAllStringSubmatch(string(text), -1) {
			found++
			s, name := newServer(t), map[string]string{"caddyfile": "Caddyfile", "json config": "caddy.json"}[block[1]]
			s.write("x429.pem", newKeyFile(t))
			cmd := caddyCommand("validate", "--config", s.write(name, strings.ReplaceAll(block[2], "/etc/caddy", s.dir)))
			cmd.Env = append(cmd.Env, "XDG_DATA_HOME="+s.dir, "X429_KEY="+newKeyFile(t), "REDIS_URL=redis://"+s.second)
			if out, err := cmd.CombinedOutput(); err != nil {
				t.Errorf("%s:\n%s\n%s", page, block[2], out)
			}
		}
	}
	if found == 0 {
		t.Error("no configs were found")
	}
}

// recipe starts the Caddyfile under a heading of the recipes, on loopback.
func recipe(t *testing.T, heading string) *server {
	t.Parallel()
	text, err := os.ReadFile("../docs/recipes.md")
	_, section, found := strings.Cut(string(text), "\n## "+heading+"\n")
	if err != nil || !found {
		t.Fatalf("no recipe %q: %v", heading, err)
	}
	config := strings.NewReplacer("localhost:8080", "UPSTREAM", "localhost:9091", "UPSTREAM", "203.0.113.0/24", "127.0.0.1/32").
		Replace(configBlock.FindStringSubmatch(section)[2])
	config = regexp.MustCompile(`(?m)^\w+\.example\.com \{`).ReplaceAllString(config, "http://SITE {")
	config = regexp.MustCompile(`\$2a\$\S+`).ReplaceAllLiteralString(config, passwordHash)

	s := newServer(t)
	if global, ok := strings.CutPrefix(config, "{\n"); ok {
		s.global, config, _ = strings.Cut(global, "\n}\n")
	}
	return s.start(config)
}

// authenticate makes the upstream an auth service too. It takes the API key
// "<workspace>/<member>/<key>/<plan>/<token quota>", and counts its calls.
func (s *server) authenticate() *atomic.Int64 {
	calls := new(atomic.Int64)
	s.mux.HandleFunc("/verify", func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		f := strings.Split(r.Header.Get("Api-Key"), "/")
		if len(f) != 5 {
			w.WriteHeader(401)
			return
		}
		for name, value := range map[string]string{"X-Workspace": f[0], "X-Member": f[1], "X-Principal": f[1] + f[2], "X-Plan": f[3], "X-Token-Quota": f[4]} {
			if value != "" {
				w.Header().Set(name, value)
			}
		}
	})
	return calls
}

// admits returns how many of n requests are served.
func admits(n int, send func(i int) *answer) (served int) {
	for i := range n {
		if send(i).status == 200 {
			served++
		}
	}
	return served
}

func TestRecipeBehindACDN(t *testing.T) {
	s := recipe(t, "Behind a CDN")
	cdn := s.client(0)
	if n := admits(110, func(i int) *answer { return cdn.get("/", fmt.Sprintf("X-Forwarded-For: 192.0.2.%d, 198.51.100.7", i)) }); n != 100 {
		t.Errorf("a client that made up addresses got %d requests in", n)
	}
	if got := cdn.get("/", "X-Forwarded-For: 198.51.100.7", "X-Forwarded-Proto: https").limited().body.Issuer; got != "https://"+s.address {
		t.Errorf("the issuer is %s", got)
	}
	cdn.get("/", "X-Forwarded-For: 198.51.100.8").served()
	cdn.get("/", "X-Forwarded-For: 2001:db8::1").wantHeaders("RateLimit-Remaining: 99")
	cdn.get("/", "X-Forwarded-For: 2001:db8::2").wantHeaders("RateLimit-Remaining: 98")

	s.client(1).get("/", "X-Forwarded-For: 198.51.100.7").served()
	s.awaitLog("X-Forwarded-For came from a peer that Caddy does not trust")
}

func TestRecipeSaaSPlans(t *testing.T) {
	s := recipe(t, "SaaS plans")
	authCalls := s.authenticate()
	s.get("/.well-known/x429.json").served()
	mcp := func(c *client, tool string, headers ...string) *answer {
		return c.send("POST", "/mcp", "{}", append(headers, "MCP-Protocol-Version: 2026-07-28", "Mcp-Method: tools/call", "Mcp-Name: "+tool)...)
	}

	// Neither more keys nor claiming another workspace or plan spreads the load.
	// The first two keys each end with a place booked in the workspace's 300.
	for key, want := range []int{120, 120, 60} {
		c := s.client(1+key, fmt.Sprintf("Api-Key: acme/ann/%d//", key), "X-Plan: enterprise")
		got := admits(125, func(i int) *answer {
			claims := []string{fmt.Sprint("X-Workspace: other", i), fmt.Sprint("X-Principal: other", i)}
			if i%2 == 0 {
				return mcp(c, "search", claims...)
			}
			return c.get("/v1/inboxes", claims...)
		})
		if got > want || got < want-key {
			t.Errorf("key %d got %d requests in, want %d", key, got, want)
		}
	}
	if got := s.client(4, "Api-Key: acme/bob/1//").get("/v1/inboxes").limited().body.Violated; fmt.Sprint(got) != "[workspace]" {
		t.Errorf("the refusal names %v", got)
	}

	cat, catsOtherKey := s.client(5, "Api-Key: zeta/cat/1/pro/"), s.client(5, "Api-Key: zeta/cat/2/pro/")
	cat.send("POST", "/v1/projects/1/exports", "").served()
	mcp(catsOtherKey, "create_export").served()
	cat.send("POST", "/V1//projects/2/exports/", "").limited().wantHeaders("RateLimit-Limit: 2; window=3600")
	mcp(cat, "create_export").limited()
	mcp(cat, "=?base64?Y3JlYXRlX2V4cG9ydA==?=").want(400, "")
	cat.send("POST", "/mcp", "{}").want(400, "")
	cat.get("/v1/projects/1/exports").served()
	s.client(5, "Api-Key: new/dan/1/trial/").send("POST", "/v1/projects/1/exports", "").want(403, "not_in_plan")

	cat.send("POST", "/v1/projects/1/webhooks/wh1/test", "").served()
	cat.send("POST", "/v1/projects/1/webhooks/wh2/test", "").served()
	mcp(catsOtherKey, "test_webhook", "Mcp-Param-Webhook: wh1").booked()

	before, flood := authCalls.Load(), s.client(6)
	admits(650, func(int) *answer { return flood.get("/") })
	if calls := authCalls.Load() - before; calls != 600 {
		t.Errorf("a flood made %d auth calls, want 600", calls)
	}
}

func TestRecipeLoginAndExports(t *testing.T) {
	s := recipe(t, "Login and exports")
	c := s.client(0)
	c.wantStatuses("200 200 200 200 200 200 200", "/login")
	if got := together(20, func(int) *answer { return c.get("/login?status=401") }); got[401] != 5 {
		t.Errorf("guessing in parallel got %v", got)
	}
	c.wantStatuses("429", "/login")

	c.wantStatuses("401", "/export")
	c.wantStatuses("500 500 500", "/export?status=500", as("ann"))
	c.wantStatuses("200 200 429", "/export", as("ann"))
}

func TestRecipeLLMInference(t *testing.T) {
	s := recipe(t, "LLM inference")
	s.authenticate()
	finish := s.stream("X-Tokens-Used", "25000")
	ann := s.client(0, "Api-Key: acme/ann/1//")
	first, second := ann.open(s.Context()), ann.open(s.Context())
	if got := ann.get("/").limited().body.Violated; fmt.Sprint(got) != "[streams]" {
		t.Errorf("the refusal names %v", got)
	}
	finish()
	first()
	second()
	ann.get("/").booked().wantHeaders("RateLimit-Limit: 40000; window=60")

	s.client(0, "Api-Key: acme/bob/1//5000").get("/?header=X-Tokens-Used:42").served().
		wantHeaders("RateLimit-Limit: 5000; window=60", "RateLimit-Remaining: 4958")
}

func TestRecipeBrowserAppWithCORS(t *testing.T) {
	s := recipe(t, "A browser app with CORS")
	const allowed = "Access-Control-Allow-Origin: https://app.example.com"
	c := s.client(0)
	if n := admits(101, func(int) *answer {
		c.send("OPTIONS", "/", "").want(204, "").wantHeaders(allowed)
		return c.get("/")
	}); n != 100 {
		t.Errorf("%d requests got in beside their preflights", n)
	}
	c.get("/").limited().wantHeaders(allowed)
	c.get("/.well-known/x429.json").served().wantHeaders(allowed)
}

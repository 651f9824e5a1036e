package tests

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddyx429/caddy-x429/ticket"
)

// passwordHash is "secret" under bcrypt, at the lowest cost.
const passwordHash = "$2a$04$khZDpmubCUe93ZGoXki0oe74YTBO1PXpt51v1nFg5Pvf3gfsQK6im"

func as(user string) string {
	return "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":secret"))
}

func newKeyFile(t *testing.T) string {
	file, err := ticket.GenerateKeyFile()
	if err != nil {
		t.Fatal(err)
	}
	return string(file)
}

// kids returns the key IDs in the discovery document.
func (s *server) kids() string {
	s.Helper()
	var doc struct{ Keys []struct{ Kid string } }
	if err := json.Unmarshal([]byte(s.get("/.well-known/x429.json").raw), &doc); err != nil {
		s.Fatal(err)
	}
	return fmt.Sprint(doc.Keys)
}

func TestExampleCaddyfile(t *testing.T) {
	t.Parallel()
	example, err := os.ReadFile("../Caddyfile.example")
	if err != nil {
		t.Fatal(err)
	}
	s := newServer(t)
	_, port, _ := net.SplitHostPort(s.address)
	c := s.startFile(s.write("Caddyfile.example", strings.ReplaceAll(string(example), "8429", port))).client(0, clientKey(1))
	c.wantStatuses("200 200 200", "/")
	if out, _, err := x429("get", "--pay", "0.004", "--max-time", "5", s.address); out != "Your turn!\n" {
		t.Errorf("paying got %q, %v", out, err)
	}
	ticket := c.get("/").booked().due()
	c.wantStatuses("200 410", "/", ticket)
	s.awaitLog("ticket_spent")
	if log := s.Output(); strings.Contains(log, strings.Fields(ticket)[1]) || strings.Contains(log, "X429-Mock-Payment") {
		t.Errorf("a ticket or payment is in the log: %s", log)
	}
	if strings.Contains(s.Output(), "not formatted") {
		t.Error("the example is not as caddy fmt writes it")
	}
}

func TestJSONConfigThroughTheAdminAPI(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.write("signing.pem", newKeyFile(t))
	s.start(`{"admin": {"listen": "ADMIN"}}`)
	s.reload(`{"admin": {"listen": "ADMIN"}, "apps": {
		"x429": {"keys": [{"kid": "k1", "source": "DIR/signing.pem"}], "store": {"module": "memory", "max_keys": 1000}},
		"http": {"servers": {"api": {"listen": ["SITE"], "routes": [{"handle": [
			{"handler": "x429", "rate": "3/1h", "issuer": "https://api.example.com", "ticket_ttl": "7s",
			 "limits": [{"name": "user", "rate": "1/1h", "by": ["{http.request.header.User}"]}]},
			{"handler": "static_response"}
		]}]}}}}}`)
	c := s.client(0)
	c.wantStatuses("200 429", "/", "User: ann")
	if got := c.get("/", "User: ann").ticket(); got.Kid != "k1" || got.Issuer != "https://api.example.com" || got.NotAfter.Sub(got.NotBefore).Seconds() != 7 {
		t.Errorf("the ticket is %+v", got)
	}
	if got := s.kids(); got != "[{k1}]" {
		t.Errorf("discovery lists %s", got)
	}

	const handler = "/config/apps/http/servers/api/routes/0/handle/0"
	if status, body := s.adminCall("PATCH", handler+"/rate", "application/json", `"2/1h"`); status != 200 {
		t.Fatal(body)
	}
	time.Sleep(500 * time.Millisecond) // for the old server to stop
	c.wantStatuses("200", "/", "User: bob")
	c.wantStatuses("429", "/", "User: cat")
	if status, body := s.adminCall("PATCH", handler+"/limits/0/rate", "application/json", `"often"`); status == 200 || !strings.Contains(body, "like 100/1m") {
		t.Errorf("a bad rate got %d %s", status, body)
	}
}

func TestCountsAndTicketsSurviveReloads(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]string{
		"unnamed": "x429 /api/* %s {\n ticket_ttl 30s\n}",
		"named":   "x429 /api/* {\n limit api %s\n ticket_ttl 30s\n}",
	} {
		t.Run(name, func(t *testing.T) {
			eachStore(t, func(s *server) {
				config := func(rate, more string) string { return site(more + "\n" + fmt.Sprintf(limit, rate)) }
				c := s.start(config("2/12s", "")).client(0, clientKey(1))
				c.wantStatuses("200 200", "/api/a")
				offer := c.get("/api/a").booked()

				// They fail as they are parsed, provisioned and started.
				taken := strings.Replace(site(""), "SITE", "UPSTREAM", 1)
				for _, bad := range []string{config("9/12s", "x429"), config("9/12s", "@re path_regexp (\nabort @re"), config("9/12s", "") + taken} {
					if s.load(bad) == "" {
						s.Fatalf("this loaded: %s", bad)
					}
				}
				c = s.client(0, clientKey(1))
				c.get("/api/a").limited().wantHeaders("RateLimit-Limit: 2; window=12")

				// Another limit comes first in the file, and the count rises.
				s.reload(config("5/12s", "x429 /another/* 1/12s"))
				c = s.client(0, clientKey(1))
				c.get("/api/a").served().wantHeaders("RateLimit-Limit: 5; window=12", "RateLimit-Remaining: 2")
				c.wantStatuses("200 410", "/api/a", offer.due())
				s.reload(config("5/12s", ""))
				s.client(0, clientKey(1)).get("/api/a", offer.presented()).want(410, "ticket_spent")
			})
		})
	}
}

func TestWhichLimitsShareCounts(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	s.start(`
		(unnamed) {
			x429 /snippet 1/1h
		}
		http://SITE, http://SITE2 {
			x429 /site 1/1h
			x429 /a 1/1h
			x429 /b 1/1h
			x429 /named/a {
				limit named 1/1h
			}
			import unnamed
		}
		http://other.test:` + strings.Split(s.address, ":")[1] + ` {
			x429 /named/b {
				limit named 1/60m
			}
			import unnamed
		}`)
	c := s.client(0)
	c.wantStatuses("200", "/site")
	c.wantStatuses("429", "http://"+s.second+"/site")
	c.wantStatuses("200", "/a")
	c.wantStatuses("200", "/b")
	c.wantStatuses("200", "/named/a")
	c.wantStatuses("429", "/named/b", "Host: other.test")
	c.wantStatuses("200", "/snippet")
	c.wantStatuses("200 429", "/snippet", "Host: other.test")
}

func TestLimitInANamedRouteIsNotDropped(t *testing.T) {
	t.Parallel()
	s := newServer(t).start("&(guard) {\n header X-Guarded yes\n x429 1/1h\n}\n" + site("invoke guard"))
	s.client(0).wantStatuses("200 429", "/")
}

func TestKeysRotate(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	oldKey := newKeyFile(t)
	s.write("old.pem", "\ufeff"+strings.ReplaceAll(oldKey, "\n", "\r\n"))
	_, private, _ := ed25519.GenerateKey(nil)
	seed := base64.RawURLEncoding.EncodeToString(private.Seed())
	s.env = []string{"NEW_KEY=ed25519:" + seed}
	config := site("log\nx429 1/3s {\n ticket_ttl 30s\n}")

	s.global = "debug\nx429 {\n key old DIR/old.pem\n}"
	c := s.start(config).client(0)
	c.get("/").served()
	first, second := c.get("/").booked(), c.get("/", clientKey(1)).booked()

	s.global = "debug\nx429 {\n key new {env.NEW_KEY}\n key old DIR/old.pem\n}"
	s.reload(config)
	c = s.client(0)
	if kids, kid := s.kids(), c.get("/", clientKey(1)).ticket().Kid; kids != "[{new} {old}]" || kid != "new" {
		t.Errorf("discovery lists %s, and %s signs", kids, kid)
	}
	c.get("/", first.due()).served()

	_, shown := s.adminCall("GET", "/config/", "", "")
	saved, _ := os.ReadFile(filepath.Join(s.dir, "caddy", "autosave.json"))
	for _, secret := range []string{seed, strings.Split(oldKey, "\n")[1]} {
		if all := shown + string(saved) + s.Output(); strings.Contains(all, secret) || !strings.Contains(string(saved), "NEW_KEY") {
			t.Errorf("a private key shows in %s", all)
		}
	}

	s.global = "x429 {\n key new {env.NEW_KEY}\n}"
	s.reload(config)
	s.get("/", clientKey(1), second.presented()).want(403, "ticket_invalid_signature")
}

func TestGeneratedKeyIsMadeOnceAndNotByValidation(t *testing.T) {
	t.Parallel()
	s, config := newServer(t), site("x429 100/1m")
	stored := filepath.Join(s.dir, "caddy", "x429", "signing.key")

	validate := caddyCommand("validate", "--config", s.write("Caddyfile", s.expand(config)))
	validate.Env = append(validate.Env, "XDG_DATA_HOME="+s.dir)
	if out, err := validate.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if _, err := os.Stat(stored); err == nil {
		t.Error("validating made a key")
	}

	first := s.start(config).kids()
	s.stop()
	if again := s.start(config).kids(); again != first {
		t.Errorf("the key was %s, and after a restart %s", first, again)
	}
	if info, err := os.Stat(stored); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the stored key: %v, %v", info, err)
	}

	s.write("caddy/x429/signing.key", "damaged")
	if failure := s.load(config); !strings.Contains(failure, "signing.key in storage is damaged") {
		t.Errorf("a damaged key gave %q", failure)
	}
}

func TestKeyThatCannotSignFailsAtLoad(t *testing.T) {
	s := serve(t, "x429 100/1m")
	s.write("public.pem", "-----BEGIN PUBLIC KEY-----\nAAAA\n-----END PUBLIC KEY-----\n")
	for source, want := range map[string]string{
		"DIR/missing.pem": "missing.pem: no such file",
		"DIR/public.pem":  "this is a public key",
		"{env.NOT_SET}":   "NOT_SET is not set",
	} {
		s.global = "x429 {\n key k1 " + source + "\n}"
		if failure := s.load(site("x429 100/1m")); !strings.Contains(failure, want) || !strings.Contains(failure, "k1") {
			t.Errorf("%s gave %q, want %q", source, failure, want)
		}
	}
}

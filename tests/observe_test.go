package tests

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

const browser = "Accept: text/html,application/xhtml+xml"

func (s *server) wantAdmin(path, body string, status int, want string) {
	s.Helper()
	method := map[bool]string{true: "GET", false: "POST"}[body == ""]
	if got, answer := s.adminCall(method, path, "application/json", body); got != status || !regexp.MustCompile(want).MatchString(answer) {
		s.Errorf("%s %s %s: got %d %s, want %d %s", method, path, body, got, answer, status, want)
	}
}

func TestAdminAPI(t *testing.T) {
	eachStore(t, func(s *server) {
		config := site("x429_edge 99/1h\nx429 50/1h {\n limit user 2/50s {\n by {header.User} {path}\n }\n concurrency streams 4 {\n by everyone\n }\n}")
		c := s.start(config).client(0)
		s.stream("Done", "yes")
		s.client(0, "User: bob").open(s.Context())
		c.wantStatuses("200 200 429", "/a", "User: ann")
		if s.load(config+site("")) == "" {
			s.Fatal("a bad config loaded")
		}

		s.wantAdmin("/x429/limits", "", 200, `"name":"edge","kind":"edge","rate":"99/1h",[^}]*"keys":1,.*`+
			`"name":"user","kind":"rate","rate":"2/50s",.*"keys":2,"waiting":1,"longest_wait":(4\d|50)\}.*"rate":"4 at once"[^}]*"keys":1`)
		const ann = `{"limit": "user", "key": ["ann", "/A"]}`
		s.wantAdmin("/x429/usage", ann, 200, `"count":2,"used":2,"remaining":0,"reset":\d+,"waiting":1`)
		s.wantAdmin("/x429/usage", `{"limit": "default", "key": "127.0.0.1"}`, 200, `"used":3,"remaining":46`)
		s.wantAdmin("/x429/usage", `{"limit": "edge", "key": "::ffff:127.0.0.1"}`, 200, `"used":4`)
		s.wantAdmin("/x429/usage", `{"limit": "streams"}`, 200, `"used":1,"remaining":3`)
		s.wantAdmin("/x429/usage", `{"limit": "user", "key": ["nobody", "/"]}`, 200, `"used":0,"remaining":2,"reset":0`)
		s.wantAdmin("/x429/usage", `{"limit": "user", "key": "ann"}`, 400, `one value for each of`)
		s.wantAdmin("/x429/usage", `{"limit": "nope"}`, 404, `no limit`)
		s.wantAdmin("/x429/usage", `{"limit": "`+strings.Repeat("x", 70_000)+`"}`, 400, `too large`)
		s.wantAdmin("/x429/reset", "", 405, `takes POST`)
		s.wantAdmin("/x429/openapi.json", "", 200, `"TooManyRequests"`)

		s.wantAdmin("/x429/reset", ann, 200, `"used":0,"remaining":2`)
		c.wantStatuses("200 200 429", "/a", "User: ann")

		for want, args := range map[string][]string{
			`user +2/50s +2 +\d +\d+s`: {"status"},
			`"longest_wait"`:           {"status", "--json"},
			`streams +4 +1 +3`:         {"status", "streams"},
			`default +50 +0 +50`:       {"reset", "default", "127.0.0.1"},
		} {
			if out, log, _ := x429(append(args, "--address", s.admin)...); !regexp.MustCompile(want).MatchString(out) {
				s.Errorf("%v printed %s%s", args, out, log)
			}
		}
	})
}

func TestMetrics(t *testing.T) {
	eachStore(t, func(s *server) {
		config := site(selling("limit api 1/3s {\n by {header.User}\n }\n limit trial 1/1h {\n dry_run\n }\n ticket_ttl 3s", "capacity 9/1h", "wait 0s"))
		c := s.start(config).client(0, clientKey(1))
		c.get("/").served()
		redeemed, paid, _ := c.get("/").booked(), c.get("/").booked(), c.get("/").booked()
		c.get("/", paid.paid()...).served()
		c.wantStatuses("200 410", "/", redeemed.due())
		s.reload(config)
		if s.load(config+strings.Replace(site(""), "SITE", "UPSTREAM", 1)) == "" {
			s.Fatal("a bad config loaded")
		}

		var metrics string
		until(s.T, "a place expires", func() bool {
			_, metrics = s.adminCall("GET", "/metrics", "", "")
			return strings.Contains(metrics, `caddy_x429_tickets_expired_total{limit="api"} 1`)
		})
		for _, want := range []string{
			`decisions_total{limit="api",outcome="admitted"} 3`, `decisions_total{limit="api",outcome="refused"} 3`,
			`decisions_total{limit="trial",outcome="dry_run_admitted"} 1`, `decisions_total{limit="trial",outcome="dry_run_refused"} 2`,
			`tickets_issued_total{limit="api",reserved="true"} 3`, `tickets_redeemed_total{limit="api"} 1`,
			`tickets_rejected_total{limit="api",reason="ticket_spent"} 1`, `wait_seconds_count{limit="api"} 3`,
			`payments_total{class="immediate",limit="api",outcome="paid",rail="mock"} 1`, `key_fallbacks_total{limit="api"} 7`,
			`store_duration_seconds_count{limit="api"} ` + map[bool]string{true: "1", false: "6"}[s.redis == nil],
			`store_errors_total{limit="api"} 0`, `places_waiting{limit="api"} 0`, `keys{limit="trial"} 1`,
		} {
			if !strings.Contains(metrics, "\ncaddy_x429_"+want+"\n") {
				s.Errorf("no %s in:\n%s", want, strings.Join(regexp.MustCompile(`(?m)^caddy_x429.*`).FindAllString(metrics, -1), "\n"))
			}
		}

		rules, err := os.ReadFile("../docs/alerts.yml")
		if err != nil {
			s.Fatal(err)
		}
		for _, name := range regexp.MustCompile(`caddy_x429_\w+`).FindAllString(string(rules), -1) {
			if !strings.Contains(metrics, name+"{") {
				s.Errorf("an alert uses %s, which does not exist", name)
			}
		}
	})
}

func TestRequestIDFindsItsLogLine(t *testing.T) {
	s := serve(t, "log\nheader >Outcome \"{http.x429.outcome} at {http.x429.limit}\"\nx429 1/1h\nx429_edge 2/1h")
	s.get("/").served().wantHeaders("Outcome: admitted at default")
	for _, limit := range []string{"default", "edge"} {
		a := s.get("/").limited().wantHeaders("Outcome: rate_limited at " + limit)
		s.awaitLog(fmt.Sprintf(`"x429_outcome":"rate_limited","x429_limit":%q,"x429_request_id":%q`, limit, a.body.Error.RequestID))
	}
}

func TestClientsTextStaysText(t *testing.T) {
	const text = `{env.HOME}</script>"\`
	s := serve(t, "log\n"+limit("1/1m", "by {header.User}"))
	c := s.client(0, "User: "+text)
	c.get("/{env.HOME}%22%3C").served()
	ticket := c.get("/{env.HOME}%22%3C", "X429-Client-Key: "+text).limited().ticket()
	page := c.get("/<script>", browser)
	if ticket.Bind.Value != text || ticket.Resource != "GET /%7Benv.HOME%7D%22%3C" || strings.Count(page.raw, "<script>") != 1 {
		t.Errorf("the ticket is %+v, and the page %s", ticket, page.raw)
	}
	s.client(0, "User: "+s.dir+`</script>"\`).get("/").served() // which is what expanding it would give
	for line := range strings.Lines(s.Output()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("the log has the line %s", line)
		}
	}
}

func TestWaitingPage(t *testing.T) {
	s := serve(t, "x429 1/1m")
	s.get("/").served()
	page := s.get("/", browser).wantHeaders("Content-Type: text/html; charset=utf-8", "X429-Error: rate_limited", "RateLimit-Remaining: 0", "Cache-Control: no-store")
	if page.status != 429 || !strings.Contains(page.raw, fmt.Sprintf(`http-equiv="refresh" content="%d"`, page.number("Retry-After"))) {
		t.Errorf("got %d %s", page.status, page.raw)
	}
	if form := s.client(0).send("POST", "/", "a=1", browser); strings.Contains(form.raw, "refresh") || !strings.Contains(form.raw, "Nothing was submitted") {
		t.Errorf("a form got %s", form.raw)
	}
	s.get("/", browser, "Sec-Fetch-Mode: cors").limited()
}

func TestBrowserGetsInAtItsTurn(t *testing.T) {
	chromium := rig.NeedProgram(t, "chromium", "chromium")
	s := serve(t, "log\nx429 /page 1/5s")
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-port=0",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	profile, err := os.MkdirTemp("", "x429-chromium")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(profile)

	// However long the browser takes to start, it finds the limit used up.
	s.mux.HandleFunc("/start", func(w http.ResponseWriter, r *http.Request) {
		s.get("/page")
		http.Redirect(w, r, "/page", http.StatusFound)
	})
	process, err := rig.Start(exec.Command(chromium, append(args, "--user-data-dir="+profile, "http://"+s.address+"/start")...), "")
	if err != nil {
		t.Fatal(err)
	}
	defer process.Stop(os.Interrupt)
	until(t, "the browser is in", func() bool { return strings.Contains(s.Output(), `"x429_outcome":"redeemed"`) })
	if n := strings.Count(s.Output(), `"x429_outcome":"rate_limited"`); n != 1 || !strings.Contains(s.arrivals()[1].header.Get("User-Agent"), "Chrome") {
		t.Errorf("the browser was refused %d times", n)
	}
}

func TestOwnErrorPage(t *testing.T) {
	s := serve(t, `x429 1/1m {
			handle_errors browsers
		}
		handle_errors 429 {
			respond "Back in {http.x429.retry_after} s, {err.id}"
		}`)
	s.get("/").served()
	a := s.get("/", browser).wantHeaders("X429-Version: ", "RateLimit-Remaining: 0")
	if a.status != 429 || a.raw != fmt.Sprintf("Back in %d s, %s", a.number("Retry-After"), a.header.Get("X-Request-Id")) {
		t.Errorf("got %d %s", a.status, a.raw)
	}
	s.get("/").booked()
}

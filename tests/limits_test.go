package tests

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/websocket"
)

func limit(rate string, lines ...string) string {
	return "x429 {\n limit test " + rate + " {\n" + strings.Join(lines, "\n") + "\n }\n}"
}

// stream has the upstream serve /stream: one event, and after finish a trailer.
func (s *server) stream(trailer, value string) (finish func()) {
	finished := make(chan struct{})
	s.mux.HandleFunc("/stream", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: hello\n\n")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-finished:
			w.Header().Set(http.TrailerPrefix+trailer, value)
		case <-r.Context().Done():
		}
	})
	return sync.OnceFunc(func() { close(finished) })
}

// open returns once the first event of /stream has come, which shows that
// nothing buffers it. The function returned reads the rest.
func (c *client) open(ctx context.Context) (drain func()) {
	c.Helper()
	resp, err := c.http.Do(c.request("GET", "/stream", "").WithContext(ctx)) //nolint:bodyclose // drain or ctx does
	if err != nil {
		c.Fatal(err)
	}
	if line, _ := bufio.NewReader(resp.Body).ReadString('\n'); line != "data: hello\n" {
		c.Fatalf("the stream began with %s %q", resp.Status, line)
	}
	return func() {
		_, _ = io.Copy(io.Discard, resp.Body)
		resp.Body.Close()
	}
}

// eventually waits for a status that follows from what the server learns of in
// its own time, such as a connection's end.
func (c *client) eventually(status int, path string) {
	c.Helper()
	until(c.T, fmt.Sprintf("GET %s gets %d", path, status), func() bool { return c.get(path).status == status })
}

func TestOneIdentityIsOneBucketHoweverSpelled(t *testing.T) {
	t.Parallel()
	type request struct {
		path    string
		headers []string
	}
	paths := func(all ...string) (requests []request) {
		for _, path := range all {
			requests = append(requests, request{path: path})
		}
		return requests
	}
	headers := func(all ...string) (requests []request) {
		for _, lines := range all {
			requests = append(requests, request{"/", strings.Split(lines, "|")})
		}
		return requests
	}
	// The last request of each is somebody else.
	cases := map[string][]request{
		"{path}":                 paths("/api/x", "/API/X", "//api/x", "/a/../api/x", "/api%2fx", "/api/x/", "/api/x?q", "/api/y"),
		"{path.1}":               paths("/hooks/a/test", "//hooks/./A/test", "/hooks/b/test"),
		"{query.key}":            paths("/?key=a", "/?key=%61", "/?key=a&key=decoy", "/?key=decoy&key=a", "/?key=b"),
		"{header.Key}":           headers("Key: a", "key: a", "Key: a|Key: decoy", "Key: decoy|Key: a", "Key: A"),
		"{header.Authorization}": headers("Authorization: Bearer a", "Authorization: bEARER   a", "Authorization: Bearer A"),
		"{cookie.id}":            headers("Cookie: id=a", `Cookie: ID=decoy; id="a"`, "Cookie: id=decoy; id=a", "Cookie: id=b"),
		"{host}":                 headers("Host: a.test", "Host: A.Test.:80", "Host: b.test"),
		"{header.Real-IP}":       headers("Real-IP: 192.0.2.1", "Real-IP: ::ffff:192.0.2.1", "Real-IP: 192.0.2.2"),
		"{header.V6}":            headers("V6: 2001:db8::1", "V6: 2001:DB8:0:0:ffff::2", "V6: 2001:db8:0:1::1"),
		"{header.A} {header.B}":  headers("A: ab|B: c", "B: c|A: ab", "A: a|B: bc"),
	}
	config := "http://:" + "PORT {\n"
	for by := range cases {
		config += fmt.Sprintf("x429 {\n limit l%x 1/1h {\n by %s\n match header Case %[1]x\n }\n}\n", by, by)
	}
	s := newServer(t)
	_, port, _ := net.SplitHostPort(s.address)
	c := s.start(strings.Replace(config, "PORT", port, 1) + "}").client(0)
	for by, requests := range cases {
		for i, r := range requests {
			want := 429
			if i == 0 || i == len(requests)-1 {
				want = 200
			}
			if got := c.get(r.path, append(r.headers, fmt.Sprintf("Case: %x", by))...).status; got != want {
				t.Errorf("by %s: %v got %d, want %d", by, r, got, want)
			}
		}
	}
}

func TestAddressPrefix(t *testing.T) {
	s := serve(t, limit("1/1h", "ipv4_prefix 24"))
	s.client(1).get("/").served()
	s.client(2).get("/").limited()
	s.client(300).get("/").served()
}

func TestEmptyKeyFallsBackToTheAddress(t *testing.T) {
	s := serve(t, limit("1/1h", "by {http.auth.user.id} {header.Team}"))
	s.client(1).wantStatuses("200 429", "/", "Team: a")
	s.client(2).wantStatuses("200 429", "/", "Team: a")
	s.awaitLog("the client address stands in")
	if n := strings.Count(s.Output(), "the client address stands in"); n != 1 {
		t.Errorf("the fallback was logged %d times", n)
	}
}

func TestVerifiedUserIsOneCallerFromAnyAddress(t *testing.T) {
	s := serve(t, "basic_auth {\n ann "+passwordHash+"\n bob "+passwordHash+"\n}\n"+limit("1/30s", "by {http.auth.user.id}"))
	s.client(1).get("/", as("ann")).served()
	here, there := s.client(1).get("/", as("ann")).booked(), s.client(2).get("/", as("ann")).booked()
	if here.presented() != there.presented() {
		t.Error("another address got the user a second place")
	}
	s.client(1).get("/", as("bob")).served()
}

func TestCallerOption(t *testing.T) {
	s := serve(t, fmt.Sprintf(shared, "1/10s", "caller {header.Device}"))
	s.get("/").served()
	if a, b := s.get("/", "Device: a").booked(), s.get("/", "Device: b").booked(); a.ticket().ID == b.ticket().ID {
		t.Error("two callers at one address share a ticket")
	}
}

func TestPlansAndQuotas(t *testing.T) {
	eachStore(t, func(s *server) {
		s.start(site(limit("2/1h", "by {header.User}", "quota {header.Quota}", "plan {header.Plan} {", "pro 5", "trial 0", "staff unlimited", "}")))
		for i, c := range []struct{ headers, limit string }{
			{"Plan: pro", "5"}, {"Plan: unheard-of", "2"}, {"Plan: pro|Quota: 7", "7"}, {"Plan: pro|Quota: lots", "5"},
			{"Quota: unlimited", "2"}, {"Quota: -1", "2"}, {"Plan: staff|Plan: pro", "5"}, {"Plan: staff|Quota: 3", "3"},
		} {
			s.get("/", append(strings.Split(c.headers, "|"), fmt.Sprint("User: ", i))...).served().
				wantHeaders("RateLimit-Limit: " + c.limit + "; window=3600")
		}
		s.get("/", "Plan: trial").want(403, "not_in_plan")
		s.get("/", "Quota: 0").want(403, "not_in_plan")
		s.client(0).wantStatuses("200 200 200 200", "/", "Plan: staff")
		s.get("/", "Plan: staff").wantHeaders("RateLimit-Limit: ")
	})
}

func TestNothingAClientSendsIsFree(t *testing.T) {
	eachStore(t, func(s *server) {
		s.start(site(limit("100/1h", "cost {header.Cost}")))
		for i, cost := range []string{"0", "-5", "", "0.5", "1e1", "NaN", "{env.HOME}"} {
			s.get("/", "Cost: "+cost).served().wantHeaders(fmt.Sprint("RateLimit-Remaining: ", 99-i))
		}
		s.get("/", "Cost: 1", "Cost: 50").served().wantHeaders("RateLimit-Remaining: 43")
		s.get("/", "Cost: 44").limited().wantHeaders("RateLimit-Remaining: 43")
		s.get("/", "Cost: 99999999999999999999999").want(403, "not_in_plan")
	})
}

func TestSettle(t *testing.T) {
	eachStore(t, func(s *server) {
		c := s.start(site(limit("100/1h", "cost 10", "settle x-used"))).client(0)
		c.get("/?header=X-Used:3").wantHeaders("RateLimit-Remaining: 97")
		c.get("/?header=X-Used:0").wantHeaders("RateLimit-Remaining: 97")
		c.get("/?header=X-Used:-50", "X-Used: 0").wantHeaders("RateLimit-Remaining: 87")

		finish := s.stream("X-Used", "500")
		drain := c.open(s.Context())
		c.get("/").served().wantHeaders("RateLimit-Remaining: 67")
		finish()
		drain()
		c.get("/").limited()
	})
}

func TestCountStatus(t *testing.T) {
	eachStore(t, func(s *server) {
		s.start(site("route {\n" + limit("3/1h", "count_status 401") + "\nbasic_auth {\n ann " + passwordHash + "\n}\n}"))
		c, hungUp := s.client(0), make(chan struct{})
		c.wantStatuses("200 200 200 200", "/", as("ann"))
		c.wantStatuses("401 401", "/", as("mallory"))

		// A client that hangs up before its answer gets no refund.
		ctx, hangUp := context.WithCancel(s.Context())
		s.mux.HandleFunc("/slow", func(_ http.ResponseWriter, r *http.Request) {
			hangUp()
			<-r.Context().Done()
			close(hungUp)
		})
		if resp, err := c.http.Do(c.request("GET", "/slow", "", as("ann")).WithContext(ctx)); err == nil {
			resp.Body.Close()
		}
		<-hungUp
		time.Sleep(200 * time.Millisecond)
		c.wantStatuses("429", "/", as("ann"))
	})
}

func TestConcurrencySlotIsFreedHoweverTheRequestEnds(t *testing.T) {
	eachStore(t, func(s *server) {
		config := site("x429 {\n concurrency streams 1\n}\nerror /error 500\nabort /abort")
		c := s.start(config).client(0)
		busy := func() {
			s.Helper()
			if a := c.get("/").limited().wantHeaders("Retry-After: 1", "RateLimit-Limit: 1", "X429-Version: 1"); a.body.Reserved {
				s.Errorf("a slot was reserved: %s", a.raw)
			}
		}
		c.wantStatuses("500 500", "/error")
		if resp, err := c.http.Do(c.request("POST", "/abort", "")); err == nil {
			resp.Body.Close()
			s.Error("the request was not aborted")
		}
		c.wantStatuses("200 200", "/")

		finish := s.stream("Done", "yes")
		ctx, hangUp := context.WithCancel(s.Context())
		c.open(ctx)
		busy()
		hangUp()
		c.eventually(200, "/")

		s.mux.Handle("/socket", websocket.Handler(func(ws *websocket.Conn) { _, _ = io.Copy(ws, ws) }))
		ws, err := websocket.Dial("ws://"+s.address+"/socket", "", "http://"+s.address)
		var echo string
		if err != nil || websocket.Message.Send(ws, "hi") != nil || websocket.Message.Receive(ws, &echo) != nil || echo != "hi" {
			s.Fatalf("the WebSocket echoed %q: %v", echo, err)
		}
		busy()
		ws.Close()
		c.eventually(200, "/")

		drain := c.open(s.Context())
		s.reload(config)
		c = s.client(0)
		busy()
		finish()
		drain()
		c.eventually(200, "/")
	})
}

func TestReservedTicketOutlastsABusySlot(t *testing.T) {
	eachStore(t, func(s *server) {
		c := s.start(site("x429 1/2s {\n concurrency streams 1\n ticket_ttl 20s\n}")).client(0, clientKey(1))
		finish := s.stream("Done", "yes")
		drain := c.open(s.Context())
		ticket := c.get("/").booked().due()
		if a := c.get("/", ticket).limited().wantHeaders("Retry-After: 1"); a.presented() != ticket {
			s.Errorf("the holder was offered %s", a.raw)
		}
		finish()
		drain()
		c.wantStatuses("200 410", "/", ticket)
	})
}

func TestDryRun(t *testing.T) {
	eachStore(t, func(s *server) {
		config := site("x429 {\n limit trial 1/1h {\n %s\n }\n limit real 3/1h\n concurrency none 0 {\n dry_run\n }\n}")
		c := s.start(fmt.Sprintf(config, "dry_run")).client(0)
		c.get("/").served().wantHeaders("RateLimit-Limit: 3; window=3600")
		c.wantStatuses("200 200", "/")
		if got := c.get("/").limited().body.Violated; fmt.Sprint(got) != "[real]" {
			s.Errorf("the refusal names %v", got)
		}
		s.awaitLog(`at most every ten seconds","limit":"trial"`)

		s.reload(strings.Replace(fmt.Sprintf(config, ""), "3/1h", "9/1h", 1))
		s.get("/").limited().wantHeaders("RateLimit-Limit: 1; window=3600")
	})
}

func TestHeaderStyles(t *testing.T) {
	s := serve(t, `x429 /all {
			limit api 5/1m
			limit daily 100/day
			concurrency streams 2
			headers ratelimit draft legacy
		}
		x429 /off 1/1m {
			headers off
		}`)
	s.get("/all?header=RateLimit:theirs&header=X-RateLimit-Limit:9").wantHeaders(
		"RateLimit-Limit: 5; window=60", "RateLimit-Remaining: 4", "RateLimit-Reset: 60",
		"X-RateLimit-Limit: 5", "X-RateLimit-Remaining: 4", "X-RateLimit-Reset: 60",
		`RateLimit: "api";r=4;t=60;a=4;w=60`,
		`RateLimit-Policy: "api";q=5;w=60, "daily";q=100;w=86400, "streams";q=2;qu="concurrent-requests"`)
	s.get("/off").served().wantHeaders("RateLimit-Limit: ", "RateLimit: ", "X-RateLimit-Limit: ")
	s.get("/off").limited().wantHeaders("RateLimit-Limit: ", "X429-Version: 1")
}

func TestEdge(t *testing.T) {
	t.Parallel()
	config := site("x429_edge 3/1h\nbasic_auth {\n ann " + passwordHash + "\n}\nx429 100/1h")
	s := newServer(t).start(config)
	s.client(1).wantStatuses("401 401 401 429", "/")
	s.reload(config)
	a := s.client(1).get("/", as("ann")).limited().wantHeaders("X429-Version: ", "Content-Type: application/problem+json", "X-Should-Retry: false")
	if a.body.Ticket != nil || a.number("Retry-After") < 3500 || !a.body.Error.Retryable {
		t.Errorf("got %s", a.raw)
	}
	s.client(2).get("/", as("ann")).served().wantHeaders("RateLimit-Limit: 100; window=3600")
}

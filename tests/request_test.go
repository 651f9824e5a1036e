package tests

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

// A client sends requests from one address, with some headers of its own.
type client struct {
	*testing.T
	http    *http.Client
	base    string
	headers []string
}

// client returns the client at the n'th loopback address. Headers are given as
// "Name: value".
func (s *server) client(n int, headers ...string) *client {
	if n > 0 {
		needManyAddresses(s.T)
	}
	return &client{s.T, rig.Client(n), "http://" + s.address, headers}
}

func (s *server) get(path string, headers ...string) *answer {
	s.Helper()
	return s.client(0).get(path, headers...)
}

func (c *client) get(path string, headers ...string) *answer {
	c.Helper()
	return c.send("GET", path, "", headers...)
}

func (c *client) request(method, path, body string, headers ...string) *http.Request {
	c.Helper()
	if strings.HasPrefix(path, "/") {
		path = c.base + path
	}
	req, err := http.NewRequestWithContext(c.Context(), method, path, strings.NewReader(body))
	if err != nil {
		c.Fatal(err)
	}
	for _, line := range slices.Concat(c.headers, headers) {
		if name, value, _ := strings.Cut(line, ": "); name == "Host" {
			req.Host = value
		} else {
			req.Header.Add(name, value)
		}
	}
	return req
}

// send may be called from any goroutine. A request that fails has status 0.
func (c *client) send(method, path, body string, headers ...string) *answer {
	c.Helper()
	a := &answer{t: c.T}
	resp, err := despiteReload(c.http, func() *http.Request { return c.request(method, path, body, headers...) })
	if err != nil {
		c.Error(err)
		return a
	}
	defer resp.Body.Close()
	raw, _ := io.ReadAll(resp.Body)
	a.status, a.header, a.raw, a.at = resp.StatusCode, resp.Header, string(raw), time.Now()
	if a.header.Get("X429-Error") != "" && method != "HEAD" && strings.HasSuffix(a.header.Get("Content-Type"), "json") {
		if err := json.Unmarshal(raw, &a.body); err != nil {
			c.Errorf("%v in %s", err, raw)
		}
	}
	return a
}

// statuses sends n requests one after the other, and returns "200 200 429".
func (c *client) statuses(n int, path string, headers ...string) string {
	c.Helper()
	all := make([]string, n)
	for i := range all {
		all[i] = strconv.Itoa(c.get(path, headers...).status)
	}
	return strings.Join(all, " ")
}

func (c *client) wantStatuses(want, path string, headers ...string) {
	c.Helper()
	if got := c.statuses(len(strings.Fields(want)), path, headers...); got != want {
		c.Fatalf("GET %s %q: got %s, want %s", path, headers, got, want)
	}
}

// together runs do n times at once, and counts the statuses.
func together(n int, do func(i int) *answer) map[int]int {
	answers := make([]*answer, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { answers[i] = do(i) })
	}
	wg.Wait()
	counts := map[int]int{}
	for _, a := range answers {
		counts[a.status]++
	}
	return counts
}

type answer struct {
	t      *testing.T
	status int
	header http.Header
	raw    string
	at     time.Time

	body struct {
		Issuer   string
		Ticket   json.RawMessage
		Reserved bool
		Upgrades []struct {
			Class string
			X402  json.RawMessage
		}
		RetryAfterSeconds int
		Limit             string
		Violated          []string `json:"violated-policies"`
		Error             struct {
			Code, Message string
			RequestID     string `json:"request_id"`
			Retryable     bool
		}
	}
}

// want checks the status and the error code, which is "" for a request served.
func (a *answer) want(status int, code string) *answer {
	a.t.Helper()
	if a.status != status || a.body.Error.Code != code || a.header.Get("X429-Error") != code {
		a.t.Fatalf("got %d %s, want %d %s", a.status, a.raw, status, code)
	}
	return a
}

func (a *answer) served() *answer {
	a.t.Helper()
	return a.want(200, "")
}

func (a *answer) limited() *answer {
	a.t.Helper()
	return a.want(429, "rate_limited")
}

func (a *answer) booked() *answer {
	a.t.Helper()
	if !a.limited().body.Reserved {
		a.t.Fatalf("no place was booked: %s", a.raw)
	}
	return a
}

// wantHeaders checks lines of the form "Name: value"; "Name: " means absent.
func (a *answer) wantHeaders(lines ...string) *answer {
	a.t.Helper()
	for _, line := range lines {
		name, want, _ := strings.Cut(line, ": ")
		if got := strings.Join(a.header.Values(name), " | "); got != want {
			a.t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	return a
}

func (a *answer) number(header string) int {
	n, _ := strconv.Atoi(cmp.Or(a.header.Get(header), "-1"))
	return n
}

type ticketFields struct {
	ID, Kid, Issuer, Resource, Scope, Class string
	Bind                                    struct{ Type, Value string }
	NotBefore, NotAfter                     time.Time
}

func (a *answer) ticket() (t ticketFields) {
	a.t.Helper()
	if err := json.Unmarshal(a.body.Ticket, &t); err != nil {
		a.t.Errorf("no ticket in %d %s", a.status, a.raw)
	}
	return t
}

// presented returns the header line that presents the answer's ticket.
func (a *answer) presented() string { return present(a.body.Ticket) }

func present(ticket []byte) string {
	return "X429-Ticket: " + base64.RawURLEncoding.EncodeToString(ticket)
}

// due sleeps until the answer's ticket is due, and returns presented.
func (a *answer) due() string {
	time.Sleep(time.Until(a.ticket().NotBefore))
	return a.presented()
}

// obey sleeps for Retry-After.
func (a *answer) obey() { a.sleep(time.Duration(a.number("Retry-After")) * time.Second) }

// sleep returns once d has passed since the answer came.
func (a *answer) sleep(d time.Duration) { time.Sleep(time.Until(a.at.Add(d))) }

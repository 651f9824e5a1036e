package tests

import (
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

// A server is a Caddy process in front of an upstream that records arrivals.
type server struct {
	*testing.T
	*rig.Process
	*upstream

	dir     string
	address string // SITE in a config
	second  string // SITE2
	admin   string
	env     []string
	global  string // lines for the global options block
	redis   *rig.Redis
}

func newServer(t *testing.T) *server {
	return &server{
		T: t, upstream: newUpstream(t), dir: t.TempDir(),
		address: rig.FreeAddress(), second: rig.FreeAddress(), admin: rig.FreeAddress(),
	}
}

// serve starts a server with one site, which has the given directives.
func serve(t *testing.T, directives string) *server {
	t.Parallel()
	return newServer(t).start(site(directives))
}

func site(directives string) string {
	return "http://SITE {\n" + directives + "\nreverse_proxy UPSTREAM\n}\n"
}

// expand completes a Caddyfile, or a JSON config, with this server's addresses.
func (s *server) expand(config string) string {
	if !strings.HasPrefix(config, `{"`) {
		config = "{\nadmin ADMIN\ndefault_bind 127.0.0.1\ngrace_period 1s\n" + s.global + "\n}\n" + config
	}
	return strings.NewReplacer(
		"SITE2", s.second, "SITE", s.address, "ADMIN", s.admin, "DIR", s.dir,
		"UPSTREAM", s.Listener.Addr().String(),
	).Replace(config)
}

func (s *server) write(name, content string) string {
	s.Helper()
	path := filepath.Join(s.dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		s.Fatal(err)
	}
	return path
}

func (s *server) start(config string) *server {
	s.Helper()
	name := "Caddyfile"
	if strings.HasPrefix(config, `{"`) {
		name = "caddy.json"
	}
	return s.startFile(s.write(name, s.expand(config)))
}

func (s *server) startFile(path string) *server {
	s.Helper()
	cmd := caddyCommand()
	cmd.Env = append(cmd.Env, s.env...)
	process, err := rig.StartCaddy(cmd, s.dir, path)
	if err != nil {
		s.Fatal(err)
	}
	s.Process = process
	s.Cleanup(func() {
		process.Stop(os.Kill)
		if out := process.Output(); strings.Contains(out, "DATA RACE") || strings.Contains(out, "panic") || s.Failed() {
			s.Errorf("Caddy's output:\n%s", out)
		}
	})
	return s
}

func (s *server) stop() { s.Stop(syscall.SIGTERM) }

func (s *server) crash() { s.Stop(os.Kill) }

// adminCall returns the status and body of the admin API's answer.
func (s *server) adminCall(method, path, contentType, body string) (int, string) {
	s.Helper()
	resp, err := despiteReload(http.DefaultClient, func() *http.Request {
		req, _ := http.NewRequest(method, "http://"+s.admin+path, strings.NewReader(body))
		req.Header.Set("Content-Type", contentType)
		req.Header.Set("Cache-Control", "must-revalidate") // reload even if nothing changed
		req.Close = true
		return req
	})
	if err != nil {
		s.Fatal(err)
	}
	defer resp.Body.Close()
	answer, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, string(answer)
}

// despiteReload sends a request again if a server that a reload is replacing
// accepted its connection and closed it unread.
func despiteReload(client *http.Client, request func() *http.Request) (resp *http.Response, err error) {
	for range 5 {
		if resp, err = client.Do(request()); err == nil || !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) && !strings.Contains(err.Error(), "closed idle") {
			break
		}
	}
	return resp, err
}

// load returns why the config was not loaded, or "". Caddy answers before the
// servers that it is done with have stopped, so load gives them time to.
func (s *server) load(config string) string {
	s.Helper()
	defer time.Sleep(500 * time.Millisecond)
	return s.post(config)
}

func (s *server) post(config string) string {
	s.Helper()
	contentType := "text/caddyfile"
	if strings.HasPrefix(config, `{"`) {
		contentType = "application/json"
	}
	// With warnings to report, Caddy sends 200 before it knows the outcome.
	if status, body := s.adminCall("POST", "/load", contentType, s.expand(config)); status != 200 || strings.Contains(body, `"error"`) {
		return body
	}
	return ""
}

func (s *server) reload(config string) {
	s.Helper()
	if failure := s.load(config); failure != "" {
		s.Fatal(failure)
	}
}

func (s *server) awaitLog(text string) {
	s.Helper()
	if err := s.Await(text, 10*time.Second); err != nil {
		s.Fatal(err)
	}
}

func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("a minute passed before " + what)
		}
	}
}

// An upstream answers as a request's query tells it to, and records what
// reaches it.
type upstream struct {
	*httptest.Server
	mux *http.ServeMux

	mu   sync.Mutex
	seen []arrival
}

type arrival struct {
	at     time.Time
	header http.Header
	body   string
}

func newUpstream(t *testing.T) *upstream {
	u := &upstream{mux: http.NewServeMux()}
	u.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, pattern := u.mux.Handler(r); pattern != "" {
			u.mux.ServeHTTP(w, r)
			return
		}
		at := time.Now()
		body, _ := io.ReadAll(r.Body)
		u.mu.Lock()
		u.seen = append(u.seen, arrival{at, r.Header, string(body)})
		u.mu.Unlock()

		for _, line := range r.URL.Query()["header"] {
			name, value, _ := strings.Cut(line, ":")
			w.Header().Add(name, value)
		}
		if status, err := strconv.Atoi(r.URL.Query().Get("status")); err == nil {
			w.WriteHeader(status)
		}
		_, _ = io.WriteString(w, "served")
	}))
	t.Cleanup(u.Close)
	return u
}

func (u *upstream) arrivals() []arrival {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.SortedFunc(slices.Values(u.seen), func(a, b arrival) int { return a.at.Compare(b.at) })
}

func (s *server) wantArrivals(n int) {
	s.Helper()
	if got := len(s.arrivals()); got != n {
		s.Fatalf("%d requests reached the upstream, want %d", got, n)
	}
}

// wantWithinLimit checks the limit at the upstream. The way there takes some
// requests longer than others, for which a fifth of the window is allowed.
func (s *server) wantWithinLimit(count int, window time.Duration) {
	s.Helper()
	if span := shortestSpan(s.arrivals(), count+1); span < window*4/5 {
		s.Fatalf("%d requests reached the upstream within %v, at a limit of %d per %v", count+1, span, count, window)
	}
}

// shortestSpan returns the least time in which n of the arrivals came.
func shortestSpan(arrivals []arrival, n int) time.Duration {
	shortest := time.Duration(math.MaxInt64)
	for i := n - 1; i < len(arrivals); i++ {
		shortest = min(shortest, arrivals[i].at.Sub(arrivals[i-n+1].at))
	}
	return shortest
}

// eachStore runs a test on a server with each kind of store.
func eachStore(t *testing.T, test func(s *server)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		test(newServer(t))
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		redis := rig.NewRedis(t.TempDir()).Start(t)
		s := newServer(t).onRedis(redis.URL(), "on_error deny", "timeout 10s")
		s.redis = redis
		test(s)
	})
}

// sharedKey signs for every server on Redis.
const sharedKey = "ed25519:c2hhcmVkIGJ5IGFsbCBub2RlcyBpbiB0aGUgdGVzdHM"

// onRedis has the server use the store at url, with the given options.
func (s *server) onRedis(url string, options ...string) *server {
	s.env = append(s.env, "SHARED_KEY="+sharedKey, "REDIS_URL="+url)
	s.global = "x429 {\n key shared {env.SHARED_KEY}\n store redis {env.REDIS_URL} {\n" + strings.Join(options, "\n") + "\n}\n}"
	return s
}

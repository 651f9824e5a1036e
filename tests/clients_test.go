package tests

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	x429client "github.com/caddyx429/caddy-x429/client"
	"github.com/caddyx429/caddy-x429/internal/rig"
)

// x429 runs `caddy x429`.
func x429(args ...string) (stdout, stderr string, err error) {
	var out, log bytes.Buffer
	cmd := caddyCommand(append([]string{"x429"}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &log
	err = cmd.Run()
	return out.String(), log.String(), err
}

func TestGoClientTakesItsTurns(t *testing.T) {
	eachStore(t, func(s *server) {
		var retries atomic.Int64
		c := s.start(site("x429 10/2s")).client(0)
		c.http.Transport = &x429client.Transport{OnWait: func(w x429client.Wait) {
			if retries.Add(1); w.Attempt > 1 || !w.Reserved {
				s.Errorf("a request waits like this: %+v", w)
			}
		}}
		if got := together(30, func(i int) *answer { return c.send("POST", "/", fmt.Sprint("body ", i)) }); got[200] != 30 || retries.Load() == 0 {
			s.Errorf("statuses after %d retries: %v", retries.Load(), got)
		}
		bodies := map[string]bool{}
		for _, a := range s.arrivals() {
			bodies[a.body] = true
		}
		if len(bodies) != 30 {
			s.Errorf("the upstream got the bodies %v", bodies)
		}
		s.wantWithinLimit(10, 2*time.Second)
	})
}

func TestCurlGetsInOnItsFirstRetry(t *testing.T) {
	curl := rig.NeedProgram(t, "curl", "curl")
	s := serve(t, fmt.Sprintf(shared, "2/2s", ""))
	defer hammer(s.client(1))()
	s.client(1).statuses(2, "/")
	if out, err := exec.Command(curl, "--retry", "1", "--fail", "--silent", "--noproxy", "*", s.address).Output(); string(out) != "served" {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestGetCommand(t *testing.T) {
	s := serve(t, "x429 1/4s")
	s.get("/").served()
	out, log, err := x429("get", "-d", "@"+s.write("body.json", `{"a":1}`), "-H", "Content-Type: application/json", "-i", s.address+"/path")
	if out != "served" || !strings.Contains(log, "200 OK") || err != nil {
		t.Errorf("got %q and %q, %v", out, log, err)
	}
	if got := s.arrivals()[1]; got.body != `{"a":1}` || got.header.Get("Content-Type") != "application/json" {
		t.Errorf("the upstream got %+v", got)
	}

	s.reload(site("x429 1/1h"))
	s.get("/")
	if out, log, err := x429("get", "-m", "30", s.address); out != "" || !strings.Contains(log, "the wait is longer") || err == nil {
		t.Errorf("got %q and %q, %v", out, log, err)
	}
}

func TestKeygenAndInspectCommands(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	keyFile := filepath.Join(s.dir, "key.pem")
	_, log, err := x429("keygen", keyFile)
	info, _ := os.Stat(keyFile)
	if _, _, again := x429("keygen", keyFile); err != nil || again == nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("keygen: %v; over the same file: %v", err, again)
	}
	public := strings.Fields(log)[2]

	s.global = "x429 {\n key k1 DIR/key.pem\n}"
	s.start(site("x429 1/1h")).get("/a").served()
	offer := s.get("/a", clientKey(1)).limited()
	header := strings.Fields(offer.presented())[1]
	var expired struct {
		PublicKey string
		Valid     []struct{ Header string }
	}
	vectors, _ := os.ReadFile("../ticket/testdata/vectors.json")
	_ = json.Unmarshal(vectors, &expired)

	for _, c := range []struct {
		args []string
		good bool
		want string
	}{
		{[]string{header}, true, "It is too early"},
		{[]string{s.write("offer.json", "\ufeff"+offer.raw), "--public-key", public}, true, "The signature is valid"},
		{[]string{strings.Replace(offer.raw, `"free"`, `"paid"`, 1)}, false, "The signature is invalid"},
		{[]string{offer.presented(), "--url", s.address + "/b", "--client-key", "other"}, false, "another method or path.\nThe ticket is bound to another client"},
		{[]string{expired.Valid[0].Header, "--url", s.address}, false, `no key "vectors"`},
		{[]string{header[:40]}, false, "not a JSON object"},
	} {
		if out, log, err := x429(append([]string{"inspect"}, c.args...)...); !strings.Contains(out+log, c.want) || (err == nil) != c.good {
			t.Errorf("want %q, got %s%s%v", c.want, out, log, err)
		}
	}
}

func TestMockCommand(t *testing.T) {
	t.Parallel()
	for flag, version := range map[string]string{"--price=0.004": "1", "--plain": ""} {
		s := newServer(t)
		cmd := caddyCommand("x429", "mock", "--listen", s.address, "--rate", "2/min", flag)
		cmd.Env = append(cmd.Env, "XDG_DATA_HOME="+s.dir)
		mock, err := rig.Start(cmd, "Serving")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { mock.Stop(syscall.SIGTERM) })
		s.client(0).wantStatuses("200 200", "/")
		s.get("/").limited().wantHeaders("X429-Version: " + version).wantUpgrades(len(version))
	}
}

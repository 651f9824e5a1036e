// Package sdk tests x429 with other people's clients and validators.
package sdk

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

var caddy string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "x429-sdk")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	caddy = filepath.Join(dir, "caddy")
	if out, err := exec.Command("go", "build", "-C", "../..", "-o", caddy, "./cmd/caddy").CombinedOutput(); err != nil {
		log.Panicf("%v: %s", err, out)
	}
	m.Run()
}

// serve runs Caddy in front of upstream, and returns its URL and its Caddyfile.
func serve(t *testing.T, directives string, upstream http.Handler) (url, caddyfile string) {
	backend := httptest.NewServer(upstream)
	t.Cleanup(backend.Close)
	dir := t.TempDir()
	url, caddyfile = "http://"+rig.FreeAddress(), filepath.Join(dir, "Caddyfile")
	config := fmt.Sprintf("{\nadmin off\ndefault_bind 127.0.0.1\n}\n%s {\n%s\nreverse_proxy %s\n}\n", url, directives, backend.URL)
	if err := os.WriteFile(caddyfile, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	process, err := rig.StartCaddy(exec.Command(caddy), dir, caddyfile)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { process.Stop(os.Kill) })
	return url, caddyfile
}

func reply(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(body))
	}
}

// Package tests drives x429 from outside, through real Caddy processes.
package tests

import (
	"flag"
	"os"
	"os/exec"
	"runtime"
	"testing"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddyx429/caddy-x429"
	"github.com/caddyx429/caddy-x429/internal/rig"
)

const asCaddy = "X429_TEST_AS_CADDY"

// TestMain makes this binary double as Caddy. That saves a build, and puts the
// server under the race detector whenever the tests are.
func TestMain(m *testing.M) {
	if os.Getenv(asCaddy) != "" {
		caddycmd.Main()
		return
	}
	// The tests mostly wait for their turn, so many can share a core.
	_ = flag.Set("test.parallel", "10")
	os.Exit(m.Run())
}

func caddyCommand(args ...string) *exec.Cmd {
	self, _ := os.Executable()
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), asCaddy+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

func needManyAddresses(t *testing.T) {
	t.Helper()
	rig.Need(t, runtime.GOOS == "linux", "all of 127.0.0.0/8 on loopback, as on Linux")
}

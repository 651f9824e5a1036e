package rig

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// A Redis is a redis-server on loopback.
type Redis struct {
	*Process
	Address, Port string
	Dir           string
}

// NewRedis picks an address for a server that keeps its files in dir.
func NewRedis(dir string) *Redis {
	r := &Redis{Address: FreeAddress(), Dir: dir}
	_, r.Port, _ = net.SplitHostPort(r.Address)
	return r
}

// Command returns the command that runs the server, with more arguments.
func (r *Redis) Command(args ...string) *exec.Cmd {
	return exec.Command("redis-server", append([]string{"--bind", "127.0.0.1", "--port", r.Port, "--dir", r.Dir, "--save", ""}, args...)...)
}

// RedisReady is what the server prints once it is.
const RedisReady = "Ready to accept connections"

// Start runs the server, or runs it again, until the test ends.
func (r *Redis) Start(t testing.TB, args ...string) *Redis {
	t.Helper()
	NeedProgram(t, "redis-server", "redis-server")
	process, err := Start(r.Command(args...), RedisReady)
	if err != nil {
		t.Fatal(err)
	}
	r.Process = process
	t.Cleanup(func() { process.Stop(os.Kill) })
	return r
}

// URL returns the server's URL.
func (r *Redis) URL() string { return "redis://" + r.Address }

// CLI runs redis-cli against the server, and returns what it prints.
func (r *Redis) CLI(args ...string) string {
	out, _ := exec.Command("redis-cli", append([]string{"-p", r.Port}, args...)...).CombinedOutput()
	return strings.TrimSpace(string(out))
}

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

// A setup is one way to configure Caddy.
type setup struct {
	name       string
	directives string // for the site, which otherwise responds "ok"
	global     string
	peer       bool // it needs the peer's build
}

var noLimiter = setup{name: "no limiter"}

// peerSetup limits each value of key to a count per window.
func peerSetup(key string, count int, window string) setup {
	return setup{
		name:       "caddy-ratelimit",
		directives: fmt.Sprintf("rate_limit {\n zone z {\n key %s\n events %d\n window %s\n }\n}", key, count, window),
		peer:       true,
	}
}

// A server is a Caddy that has the first core to itself.
type server struct {
	setup
	*rig.Process
	url, admin string
	config     string // the path of its Caddyfile
}

// start runs the setups, leaving out the peer's if there is no peer.
func (b *bench) start(setups ...setup) (servers []*server, err error) {
	for _, setup := range setups {
		if setup.peer && b.peer == "" {
			continue
		}
		address := rig.FreeAddress()
		s := &server{setup: setup, url: "http://" + address, admin: rig.FreeAddress()}
		dir, err := os.MkdirTemp(b.dir, "")
		if err != nil {
			return nil, err
		}
		s.config = filepath.Join(dir, "Caddyfile")
		config := fmt.Sprintf("{\nadmin %s\ndefault_bind 127.0.0.1\n%s\n}\nhttp://%s {\n%s\nrespond ok\n}\n", s.admin, setup.global, address, setup.directives)
		if err := os.WriteFile(s.config, []byte(config), 0o600); err != nil {
			return nil, err
		}
		if err := b.launch(s); err != nil {
			return nil, err
		}
		servers, b.servers = append(servers, s), append(b.servers, s)
	}
	return servers, nil
}

func (b *bench) launch(s *server) (err error) {
	program, _ := os.Executable()
	if s.peer {
		program = b.peer
	}
	cmd := exec.Command("taskset", "-c", "0", program)
	cmd.Env = append(os.Environ(), asCaddy+"=1")
	if s.Process, err = rig.StartCaddy(cmd, filepath.Dir(s.config), s.config); err != nil {
		return fmt.Errorf("starting %s: %w", s.name, err)
	}
	b.processes = append(b.processes, s.Process)
	return nil
}

func (b *bench) stopProcesses() {
	for _, p := range b.processes {
		p.Stop(os.Kill)
	}
	b.servers, b.processes = nil, nil
}

// write puts a file into the run's folder, and returns its path.
func (b *bench) write(name, content string) (string, error) {
	path := filepath.Join(b.dir, name)
	return path, os.WriteFile(path, []byte(content), 0o600)
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

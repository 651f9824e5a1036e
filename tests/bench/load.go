package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/caddyx429/caddy-x429/internal/rig"
)

var (
	wrkRequests = regexp.MustCompile(`(\d+) requests in`)
	wrkRefused  = regexp.MustCompile(`Non-2xx or 3xx responses: (\d+)`)
)

// A load is what wrk sends.
type load struct {
	script  string // in Lua; without one, a plain GET
	refused bool   // whether a server with a limit should refuse it all
}

// compareUnder starts the setups and compares them under l.
func (b *bench) compareUnder(l load, setups ...setup) ([]costs, error) {
	servers, err := b.start(setups...)
	if err != nil {
		return nil, err
	}
	return b.compare(servers, b.wrk(l))
}

// A wrk is a driver that runs that program, frozen between its turns.
type wrk struct {
	*rig.Process
	wantRefused bool
}

func (b *bench) wrk(l load) func(*server) (driver, error) {
	return func(s *server) (driver, error) {
		// It stops itself before its first request.
		script, err := b.write("load.lua", l.script+`
			setup = function() os.execute("echo ready; kill -STOP $PPID") end`)
		if err != nil {
			return nil, err
		}
		p, err := rig.Start(exec.Command("wrk", "-t1", "-c32", "-d1h", "--timeout", "1m", "-s", script, s.url), "ready")
		if err != nil {
			return nil, fmt.Errorf("running wrk (apt-get install wrk): %w", err)
		}
		b.processes = append(b.processes, p)
		return &wrk{p, l.refused && s.directives != ""}, nil
	}
}

func (w *wrk) turn() error {
	w.Signal(syscall.SIGCONT)
	time.Sleep(turnLength)
	w.Signal(syscall.SIGSTOP)
	return nil
}

func (w *wrk) end() (int, error) {
	w.Signal(syscall.SIGCONT)
	for range 100 { // it ends only when the signal happens to reach its main thread
		if w.Signal(os.Interrupt); w.Await("Transfer/sec", turnLength/4) == nil {
			break
		}
	}
	count := func(pattern *regexp.Regexp) (n int) {
		if m := pattern.FindStringSubmatch(w.Output()); m != nil {
			n, _ = strconv.Atoi(m[1])
		}
		return n
	}
	requests, refused := count(wrkRequests), count(wrkRefused)
	if requests == 0 || w.wantRefused && refused < requests*99/100 || !w.wantRefused && refused > 0 {
		return 0, fmt.Errorf("the load did not go as meant:\n%s", w.Output())
	}
	return requests, nil
}

// A batches is a driver that calls send with 0, 1 and so on, size times a turn.
type batches struct {
	size, sent int
	send       func(i int) error
}

func (b *batches) turn() error {
	first := b.sent
	b.sent += b.size
	return spread(b.size, func(i int) error { return b.send(first + i) })
}

func (b *batches) end() (int, error) { return b.sent, nil }

// Bench measures x429 from outside, through real Caddy processes on loopback.
//
//	go run ./tests/bench [-run regexp] [-peer path] [-chart file]
//
// It needs Linux, two cores, taskset, wrk and redis-server, and takes about fifteen
// minutes. Figures from different runs do not compare; ratios within one run do.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"time"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddyx429/caddy-x429"
	"github.com/caddyx429/caddy-x429/internal/rig"
)

// asCaddy makes this program be Caddy, so that it needs no other build.
const asCaddy = "X429_BENCH_AS_CADDY"

// A bench is one run: its settings, and the servers of the current section.
type bench struct {
	peer      string
	rounds    int
	length    time.Duration
	dir       string
	section   string
	servers   []*server
	processes []*rig.Process // the servers and all else that is running
	bars      []bar
	missed    int
}

type section struct {
	name string
	run  func(*bench) error
}

var sections = []section{
	{"crowd", (*bench).crowd},
	{"hammer", (*bench).hammer},
	{"admit", (*bench).admit},
	{"keys", (*bench).manyKeys},
	{"flood", (*bench).flood},
	{"issue", (*bench).issue},
	{"redeem", (*bench).redeem},
	{"client", (*bench).batch},
	{"x402", (*bench).x402},
	{"limiter", (*bench).limiter},
	{"redis", (*bench).redis},
	{"options", (*bench).options},
	{"refusals", (*bench).refusals},
	{"large", (*bench).large},
	{"http2", (*bench).http2},
	{"admin", (*bench).admin},
	{"commands", (*bench).commands},
}

func main() {
	if os.Getenv(asCaddy) != "" {
		caddycmd.Main()
		return
	}
	log.SetFlags(0)
	b := new(bench)
	only := flag.String("run", "", "run only the sections that match this `regexp`")
	flag.StringVar(&b.peer, "peer", "", "compare with the Caddy at this `path`, built with mholt/caddy-ratelimit")
	flag.IntVar(&b.rounds, "rounds", 5, "rounds per CPU figure")
	flag.DurationVar(&b.length, "length", time.Second, "how long each server runs in a round")
	chart := flag.String("chart", "", "draw the CPU figures into this SVG `file`")
	flag.Parse()
	if err := b.run(*only); err != nil {
		log.Fatal(err)
	}
	if *chart != "" {
		if err := b.drawChart(*chart); err != nil {
			log.Fatal(err)
		}
	}
}

func (b *bench) run(only string) error {
	selected, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	// The clients and all other programs keep off the servers' core.
	if out, err := exec.Command("taskset", "-a", "-p", "-c", "1", strconv.Itoa(os.Getpid())).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	if b.dir, err = os.MkdirTemp("", "x429-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)

	for _, s := range sections {
		if !selected.MatchString(s.name) {
			continue
		}
		fmt.Printf("\n%s\n", s.name)
		b.section = s.name
		err := s.run(b)
		b.stopProcesses()
		if err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	fmt.Printf("\ntargets missed: %d\n", b.missed)
	return nil
}

// note prints a figure that has no target.
func note(what string, got float64) { fmt.Printf("  %-68s %9.2f\n", what, got) }

func (b *bench) atMost(what string, got, target float64) {
	b.judge(what, got, "<=", target, got <= target)
}

func (b *bench) atLeast(what string, got, target float64) {
	b.judge(what, got, ">=", target, got >= target)
}

func (b *bench) judge(what string, got float64, relation string, target float64, met bool) {
	verdict := "met"
	if !met {
		verdict = "MISSED"
		b.missed++
	}
	fmt.Printf("  %-68s %9.2f   %s %-6g %s\n", what, got, relation, target, verdict)
}

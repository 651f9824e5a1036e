package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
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

// costs holds, for each round, a server's CPU time per request in microseconds.
type costs []float64

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// against returns the median of compare over the rounds, which pairs each
// figure with the one taken closest in time.
func (c costs) against(other costs, compare func(a, b float64) float64) float64 {
	paired := make([]float64, len(c))
	for i := range c {
		paired[i] = compare(c[i], other[i])
	}
	return median(paired)
}

func (c costs) over(other costs) float64 {
	return c.against(other, func(a, b float64) float64 { return a / b })
}

func (c costs) minus(other costs) float64 {
	return c.against(other, func(a, b float64) float64 { return a - b })
}

// compare takes turns measuring each server, after a round to warm up, and
// prints and returns their costs.
func (b *bench) compare(servers []*server, measure func(*server) (float64, error)) ([]costs, error) {
	all := make([]costs, len(servers))
	for round := range 1 + b.rounds {
		for i, s := range servers {
			cost, err := measure(s)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", s.name, err)
			}
			if round > 0 {
				all[i] = append(all[i], cost)
			}
		}
	}
	for i, s := range servers {
		note(s.name+": server CPU per request, µs", median(all[i]))
		b.bars = append(b.bars, bar{b.section, s.name, median(all[i])})
	}
	return all, nil
}

// compareUnder starts the setups and compares them under l.
func (b *bench) compareUnder(l load, setups ...setup) ([]costs, error) {
	servers, err := b.start(setups...)
	if err != nil {
		return nil, err
	}
	return b.compare(servers, func(s *server) (float64, error) { return b.wrk(s, l) })
}

// wrk loads s from the second core, and returns its CPU time per request.
func (b *bench) wrk(s *server, l load) (float64, error) {
	args := []string{"-c", "1", "wrk", "-t1", "-c32", fmt.Sprintf("-d%.0fs", b.length.Seconds()), s.url}
	if l.script != "" {
		script, err := b.write("load.lua", l.script)
		if err != nil {
			return 0, err
		}
		args = append(args, "-s", script)
	}
	before := s.CPUTime()
	out, err := exec.Command("taskset", args...).CombinedOutput()
	used := s.CPUTime() - before
	if err != nil {
		return 0, fmt.Errorf("running wrk (apt-get install wrk): %w: %s", err, out)
	}

	count := func(pattern *regexp.Regexp) (n float64) {
		if m := pattern.FindSubmatch(out); m != nil {
			n, _ = strconv.ParseFloat(string(m[1]), 64)
		}
		return n
	}
	requests, refused := count(wrkRequests), count(wrkRefused)
	wantRefused := l.refused && s.directives != ""
	if requests == 0 || wantRefused && refused < 0.99*requests || !wantRefused && refused > 0 {
		return 0, fmt.Errorf("the load did not go as meant:\n%s", out)
	}
	return micros(used) / requests, nil
}

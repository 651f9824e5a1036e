package main

import (
	"fmt"
	"slices"
	"syscall"
	"time"
)

// A shared machine changes speed from one second to the next. So within a round
// the servers take many short turns, and each meets the same conditions.
const turnLength = 100 * time.Millisecond

// A driver sends one server its requests for one round.
type driver interface {
	// turn sends requests for about turnLength.
	turn() error
	// end returns how many requests there were.
	end() (int, error)
}

// compare measures the servers, each under a new driver every round, and prints
// and returns their costs. The first round only warms them up.
func (b *bench) compare(servers []*server, drive func(*server) (driver, error)) ([]costs, error) {
	all := make([]costs, len(servers))
	for round := range 1 + b.rounds {
		measured, err := b.round(servers, drive)
		if err != nil {
			return nil, err
		}
		for i := 0; i < len(servers) && round > 0; i++ {
			all[i] = append(all[i], measured[i])
		}
	}
	for i, s := range servers {
		note(s.name+": server CPU per request, µs", median(all[i]))
		b.bars = append(b.bars, bar{b.section, s.name, median(all[i])})
	}
	return all, nil
}

// round returns each server's CPU time per request. A server is frozen between
// its turns, so it can neither collect garbage unmeasured nor disturb another.
func (b *bench) round(servers []*server, drive func(*server) (driver, error)) (measured []float64, err error) {
	drivers, before := make([]driver, len(servers)), make([]time.Duration, len(servers))
	for i, s := range servers {
		if drivers[i], err = drive(s); err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
		s.Signal(syscall.SIGSTOP)
		before[i] = s.CPUTime()
	}
	for range b.turns() {
		for i, s := range servers {
			s.Signal(syscall.SIGCONT)
			if err := drivers[i].turn(); err != nil {
				return nil, fmt.Errorf("%s: %w", s.name, err)
			}
			s.Signal(syscall.SIGSTOP)
		}
	}
	for i, s := range servers {
		s.Signal(syscall.SIGCONT)
		requests, err := drivers[i].end()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", s.name, err)
		}
		s.Signal(syscall.SIGSTOP)
		measured = append(measured, micros(s.CPUTime()-before[i])/float64(requests))
	}
	for _, s := range servers {
		s.Signal(syscall.SIGCONT)
	}
	return measured, nil
}

// turns returns how many a server has in a round.
func (b *bench) turns() int { return max(int(b.length/turnLength), 1) }

// costs holds, for each round, a server's CPU time per request in microseconds.
type costs []float64

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// against returns the median of compare over the rounds.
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

package main

import (
	"net/http"
	"time"
)

// plenty is a rate that no load here reaches.
const plenty = "1000000000/1m"

func oneLimit(name, rate, options string) setup {
	return setup{name: name, directives: "x429 {\n limit api " + rate + " {\n" + options + "\n}\n}"}
}

// compareWithFloor compares the setups, of which the second is x429, and that
// one's floor. The floor's costs come first.
func (b *bench) compareWithFloor(l load, header http.Header, sign bool, setups ...setup) (floor costs, others []costs, err error) {
	servers, err := b.start(setups...)
	if err != nil {
		return nil, nil, err
	}
	if err := b.startFloor(servers[1], header, sign); err != nil {
		return nil, nil, err
	}
	all, err := b.compare(b.servers, b.wrk(l))
	if err != nil {
		return nil, nil, err
	}
	return all[len(servers)], all, nil
}

func (b *bench) admit() error {
	floor, c, err := b.compareWithFloor(load{}, nil, false,
		noLimiter,
		setup{name: "x429", directives: "x429 " + plenty},
		setup{name: "x429, three limits", directives: `x429 {
			limit client ` + plenty + `
			limit site ` + plenty + ` {
				by {host}
			}
			limit all ` + plenty + ` {
				by everyone
			}
		}`},
		peerSetup("{client_ip}", 200_000, "1s"),
	)
	if err != nil {
		return err
	}
	b.atLeast("speed: x429 / no limiter", c[0].over(c[1]), 0.9)
	b.atMost("CPU: x429 / the same bytes", c[1].over(floor), 1.1)
	b.atMost("three limits - one, µs", c[2].minus(c[1]), 1.5)
	return nil
}

func (b *bench) manyKeys() error {
	// A heap of gigabytes is collected seldom, and a median of short rounds would
	// count that always or never.
	defer func(rounds int, length time.Duration) { b.rounds, b.length = rounds, length }(b.rounds, b.length)
	b.rounds, b.length = min(b.rounds, 3), 15*b.length

	c, err := b.compareUnder(load{script: `
		request = function() return wrk.format(nil, nil, {Key = "k" .. math.random(100000)}) end
		init = function() math.randomseed(os.time()) end`},
		noLimiter,
		oneLimit("x429", "1000/1m", "by {header.Key}"),
		peerSetup("{header.Key}", 1000, "1m"),
	)
	if err != nil {
		return err
	}
	for _, s := range b.servers {
		resident, err := s.ResidentMiB()
		if err != nil {
			return err
		}
		note(s.name+": resident memory, MiB", resident)
	}
	b.atLeast("speed: x429 / no limiter", c[0].over(c[1]), 0.85)
	if b.peer != "" {
		b.atLeast("speed: x429 / caddy-ratelimit", c[2].over(c[1]), 2)
	}
	return nil
}

func (b *bench) flood() error {
	floor, c, err := b.compareWithFloor(load{refused: true}, nil, false,
		noLimiter,
		setup{name: "x429", directives: "x429 1/1m"},
		setup{name: "x429_edge", directives: "x429_edge 1/1m"},
		peerSetup("{client_ip}", 1, "1m"),
	)
	if err != nil {
		return err
	}
	b.atMost("CPU: x429 / the same bytes", c[1].over(floor), 1.1)
	b.atMost("CPU: x429_edge / no limiter", c[2].over(c[0]), 1.25)
	if b.peer != "" {
		b.atLeast("speed: x429 / caddy-ratelimit", c[3].over(c[1]), 1.2)
	}
	return nil
}

// issue is a flood with a client key, in which every refusal is a new ticket.
func (b *bench) issue() error {
	floor, c, err := b.compareWithFloor(load{refused: true, script: `wrk.headers["X429-Client-Key"] = "bench"`},
		http.Header{"X429-Client-Key": {"bench"}}, true,
		noLimiter, setup{name: "x429", directives: "x429 1/1m"})
	if err == nil {
		b.atMost("CPU: x429 / the same bytes and a signature", c[1].over(floor), 1.15)
	}
	return err
}

package main

// plenty is a rate that no load here reaches.
const plenty = "1000000000/1m"

func (b *bench) admit() error {
	c, err := b.compareUnder(load{},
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
	b.atMost("x429 / no limiter", c[1].over(c[0]), 1.2)
	b.atMost("three limits - one, µs", c[2].minus(c[1]), 1.5)
	return nil
}

func (b *bench) manyKeys() error {
	c, err := b.compareUnder(load{script: `
		request = function() return wrk.format(nil, nil, {Key = "k" .. math.random(100000)}) end
		init = function() math.randomseed(os.time()) end`},
		noLimiter,
		setup{name: "x429", directives: "x429 {\n limit key 1000/1m {\n by {header.Key}\n }\n}"},
		peerSetup("{header.Key}", 1000, "1m"),
	)
	if err != nil {
		return err
	}
	for _, s := range b.servers {
		resident, err := s.residentMiB()
		if err != nil {
			return err
		}
		note(s.name+": resident memory, MiB", resident)
	}
	b.atLeast("speed over 100,000 keys: x429 / no limiter", c[0].over(c[1]), 0.85)
	if b.peer != "" {
		b.atLeast("speed over 100,000 keys: x429 / caddy-ratelimit", c[2].over(c[1]), 2)
	}
	return nil
}

func (b *bench) flood() error {
	c, err := b.compareUnder(load{refused: true},
		noLimiter,
		setup{name: "x429", directives: "x429 1/1m"},
		setup{name: "x429_edge", directives: "x429_edge 1/1m"},
		peerSetup("{client_ip}", 1, "1m"),
	)
	if err != nil {
		return err
	}
	b.atMost("x429_edge / no limiter", c[2].over(c[0]), 1.25)
	if b.peer != "" {
		b.atLeast("speed of refusing: x429 / caddy-ratelimit", c[3].over(c[1]), 1.2)
	}
	return nil
}
